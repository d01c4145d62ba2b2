"""A dry run's estimate of the input's size, the shards and the disk."""

from dataclasses import dataclass, replace
from pathlib import Path

from molmill.descriptors.featurizer import Featurizer
from molmill.formats.options import ReadOptions
from molmill.inputs.downloads import DATASETS
from molmill.inputs.files import input_files
from molmill.inputs.frames import shard_atoms, split_file
from molmill.planning.source import data_path
from molmill.runtime.jobs import Job, Plan
from molmill.runtime.settings import DescriptorRequest, GatherSettings, ScreenSettings, SplitSettings, TrainSettings
from molmill.study import Study

ENOUGH_ATOMS = 100_000  # read before the rest is inferred from the share of the bytes
# For the stages whose files do not depend on their settings: bytes for each atom, for each structure, and in all.
_FIXED_BYTES = {
    "ingest": (34, 200, 0),
    "label": (20, 0, 0),
    "relax": (25, 40, 0),
    "split": (0, 17, 0),
    "report": (0, 0, 1e6),
}


@dataclass(frozen=True)
class Extent:
    """The size of an input."""

    structures: int
    atoms: int
    largest: int  # atoms in one structure
    exact: bool  # whether it was counted, and not estimated


def measure_input(study: Study) -> Extent:
    """Count or estimate what a study will read, after its stride and its limit."""
    path, stride, limit = data_path(study), study.data.reading.stride, study.data.limit
    known = next((dataset for dataset in DATASETS.values() if dataset.files[0].name == path.name), None)
    if known:
        extent = Extent(known.structures, known.atoms, known.largest, exact=False)
    else:
        extent = sample_input(path, study.data.reading)
    if stride > 1:
        extent = replace(extent, structures=-(-extent.structures // stride), atoms=extent.atoms // stride, exact=False)
    if limit and limit < extent.structures:
        extent = replace(extent, structures=limit, atoms=extent.atoms * limit // extent.structures, exact=False)
    return extent


def sample_input(path: Path, options: ReadOptions) -> Extent:
    """Count a small input. Of a large one, count the start and scale that by the bytes."""
    files = input_files(path, options)
    total_bytes = sum(Path(file).stat().st_size for _, file in files)
    structures, atoms, largest, earlier_bytes, exact = 0, 0, 0, 0, True
    for name, file in files:
        with Path(file).open("rb") as raw:
            for frame in split_file(raw, name, options):
                structures += 1
                atoms += frame.atoms
                largest = max(largest, frame.atoms)
                exact &= frame.layout not in ("smiles", "cif")  # whose atoms are known only once they are built
                read = earlier_bytes + raw.tell() if atoms > ENOUGH_ATOMS else 0
                if 0 < read < 0.8 * total_bytes:  # a library that opens the file itself leaves its position at 0
                    return Extent(structures * total_bytes // read, atoms * total_bytes // read, largest, exact=False)
        earlier_bytes += Path(file).stat().st_size
    return Extent(structures, atoms, largest, exact)


def count_shards(extent: Extent, full_atoms: int) -> int:
    """Estimate the shards of an input. The first ones are smaller than `full_atoms`."""
    mean_atoms = extent.atoms // max(1, extent.structures)
    shards, held = 0, 0
    while held < extent.atoms:
        held += max(shard_atoms(shards, full_atoms), mean_atoms)
        shards += 1
    return shards


def disk_bytes(job: Job, plan: Plan, extent: Extent) -> float:
    """Estimate the size of a job's files. Columns are counted exactly, and each kind of model gives its own size."""
    if job.stage == "screen":
        screen = job.read_settings(ScreenSettings)
        return 4 * len(screen.columns) * extent.atoms * min(0.2, screen.structures / max(1, extent.structures))
    if job.stage == "featurize":
        return _descriptor_bytes(job.read_settings(DescriptorRequest), extent)
    if job.stage == "gather":
        gather = job.read_settings(GatherSettings)
        of_structures = 33 * extent.atoms * (2 if gather.both_geometries else 1)
        return sum(_descriptor_bytes(request, extent) for request in gather.descriptors) or of_structures
    if job.stage == "train":
        model = job.read_settings(TrainSettings).model
        folds = plan.jobs[job.needs["split"]].read_settings(SplitSettings).split.folds or 0
        curve = len(model.learning_curve.sizes) * model.learning_curve.repeats if model.learning_curve else 0
        return model.estimated_bytes(extent.atoms) * (1 + folds + curve)
    if job.stage == "evaluate":
        model = plan.jobs[job.needs["fits"]].read_settings(TrainSettings).model
        return model.estimated_bytes(extent.atoms) + 30 * extent.atoms
    for_atom, for_structure, fixed = _FIXED_BYTES.get(job.stage, (0, 0, 0))
    return for_atom * extent.atoms + for_structure * extent.structures + fixed


def _descriptor_bytes(request: DescriptorRequest, extent: Extent) -> float:
    featurizer = Featurizer.restore(request.stored)
    rows = extent.atoms if featurizer.descriptor.per_atom else extent.structures
    columns = featurizer.settings.estimated_width(extent.largest) + sum(request.screened.values())
    return 4 * (columns + 4) * rows  # with the columns that say what a row is about
