"""A dry run's estimate of the input's size, the shards and the disk."""

from dataclasses import dataclass
from pathlib import Path

from molmill.formats.options import ReadOptions
from molmill.inputs.downloads import DATASETS
from molmill.inputs.frames import input_files, shard_atoms, split_file
from molmill.planning.source import data_path
from molmill.runtime.jobs import Plan
from molmill.study import Study

ENOUGH_ATOMS = 100_000  # read before the rest is inferred from the share of the bytes
TREE_BYTES = 3.0  # for each tree and training atom: QM9's charges take from 1.5 (Gasteiger) to 4.5 (Mulliken)
NETWORK_BYTES = 12e6


@dataclass(frozen=True)
class Extent:
    structures: int
    atoms: int
    largest: int
    shards: int
    exact: bool


def measure_input(study: Study) -> Extent:
    known = next((d for d in DATASETS.values() if d.files[0].name == data_path(study).name), None)
    if known:
        structures, atoms, largest, exact = known.structures, known.atoms, known.largest, False
    else:
        structures, atoms, largest, exact = sample_input(data_path(study), study.data.reading)
    if (stride := study.data.reading.stride) > 1:
        structures, atoms, exact = -(-structures // stride), atoms // stride, False
    if study.data.limit and study.data.limit < structures:
        structures, atoms, exact = study.data.limit, atoms * study.data.limit // structures, False
    shards, held = 0, 0
    while held < atoms:
        shards, held = shards + 1, held + max(shard_atoms(shards, study.data.shard_atoms), atoms // max(1, structures))
    return Extent(structures, atoms, largest, shards, exact)


def sample_input(path: Path, options: ReadOptions) -> tuple[int, int, int, bool]:
    files = input_files(path, options)
    total = sum(Path(file).stat().st_size for _, file in files)
    structures, atoms, largest, passed, exact = 0, 0, 0, 0, True
    for name, file in files:
        with Path(file).open("rb") as raw:
            for frame in split_file(raw, name, options):
                structures, atoms, largest = structures + 1, atoms + frame.atoms, max(largest, frame.atoms)
                exact &= frame.layout not in ("smiles", "cif")  # whose atoms are known only once they are built
                # A library that opens the file itself leaves its position at 0.
                if atoms > ENOUGH_ATOMS and 0 < (read := passed + raw.tell()) < 0.8 * total:
                    return structures * total // read, atoms * total // read, largest, False
        passed += Path(file).stat().st_size
    return structures, atoms, largest, exact


def disk_by_job(study: Study, plan: Plan, extent: Extent) -> dict[str, float]:
    """Bytes. Columns are counted exactly; a forest's size depends on its target."""
    atoms, structures = extent.atoms, extent.structures
    disk: dict[str, float] = {}
    one_fit: dict[str, float] = {}
    for name, job in plan.jobs.items():
        settings = job.settings
        columns = len(settings.get("columns", ())) + sum(settings.get("select", {}).values())
        values = (columns + 4) * atoms if columns else (study.coulomb.size or extent.largest) ** 2 * structures
        if job.stage == "train":
            folds = plan.jobs[job.needs["split"]].settings["split"].get("folds", 0)
            curve = settings["learning_curve"] or {"sizes": [], "repeats": 0}
            targets = len(plan.jobs[job.needs["training"]].settings["targets"])
            one_fit[name] = NETWORK_BYTES if job.is_network else TREE_BYTES * settings["trees"] * atoms * targets
            disk[name] = one_fit[name] * (1 + folds + len(curve["sizes"]) * curve["repeats"])
        elif job.stage == "evaluate":
            disk[name] = one_fit[job.needs["fits"]] + 30 * atoms
        elif job.stage == "gather" and "descriptors" not in job.needs:
            disk[name] = (1 + settings["both"]) * 33 * atoms
        elif job.stage == "screen":
            disk[name] = 4 * columns * atoms * min(0.2, settings["structures"] / max(1, structures))
        else:
            sizes = {
                "ingest": 34 * atoms + 200 * structures,
                "label": 20 * atoms,
                "relax": 25 * atoms + 40 * structures,
            }
            disk[name] = (sizes | {"split": 17 * structures, "report": 1e6}).get(job.stage, 4 * values)
    return disk
