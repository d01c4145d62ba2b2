"""`predict`: a small input in this process, and a large one through the workflow, in a folder beside the output."""

import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from molmill.errors import MolmillError
from molmill.formats.frames import input_files, small_input
from molmill.formats.options import ReadOptions
from molmill.formats.records import Numbered
from molmill.formats.writing import WRITERS
from molmill.report.numbers import counted
from molmill.storage.atomic import replacing

if TYPE_CHECKING:
    from molmill.stages.jobs import Plan

SUFFIXES = (".csv", ".parquet", *WRITERS)
SHARD_ATOMS = 65536


def work_folder(out: Path) -> Path:
    """Beside the output, which then holds nothing but parts and opens as one table."""
    return out.resolve().with_name(f"{out.resolve().name}.molmill")


@dataclass(frozen=True)
class Prediction:
    model: Path
    source: Path
    out: Path
    options: ReadOptions
    ranks: int | None = None
    verify: bool = False

    @property
    def folder(self) -> Path:
        return work_folder(self.out)

    @property
    def suffix(self) -> str:
        """Empty for a folder of shards."""
        return "" if self.out.is_dir() else self.out.suffix.lower()

    def check(self) -> None:
        if self.suffix and self.suffix not in SUFFIXES:
            raise MolmillError(f"{self.out}: predictions are written as {', '.join(SUFFIXES)}, or into a folder")
        inputs = [Path(file) for _, file in input_files(self.source, self.options)]
        if self.out.is_file() and (not self.suffix or any(map(self.out.samefile, inputs))):
            raise MolmillError(f"--out {self.out} would overwrite {'the input' if self.suffix else 'a file'}")
        if self.suffix != ".csv" and self.source.resolve() in self.folder.parents:
            raise MolmillError(f"--out {self.out} lies in the input's folder, and would be read as input")
        if self.out.is_dir() and (foreign := next(filter(_is_foreign, self.out.iterdir()), None)):
            raise MolmillError(
                f"{self.out} holds {foreign.name}, which is not a part of predictions; use another --out"
            )
        if self.folder.exists() and not (self.folder / ".molmill").is_dir():
            raise MolmillError(f"{self.folder} is in the way of this output's own work; use another --out")

    def small_input(self) -> list[Numbered] | None:
        return None if self.folder.exists() else small_input(self.source, self.options)

    def run_here(self, batch: list[Numbered]) -> None:
        from molmill.models.model import load_model
        from molmill.stages.predictions import write_batch

        model, first = load_model(self.model), self.out / "part-000000.parquet"
        with replacing(self.out if self.suffix else first, self.folder.parent) as temporary:
            counts = write_batch(model, batch, self.options, self.suffix or ".parquet", temporary)
        for stale in () if self.suffix else set(self.out.iterdir()) - {first}:
            stale.unlink()
        self._summarise(counts)

    def fetch(self) -> None:
        """Nothing is downloaded."""

    def needs_ranks(self) -> bool:
        return True

    def plan(self) -> "Plan":
        from molmill.models.model import describe_model
        from molmill.stages.plan import prediction_plan

        describe_model(self.model)
        return prediction_plan(self.model, self.source, self.options, self.suffix, SHARD_ATOMS, self.verify)

    def prepare(self) -> None:
        from molmill.stages.predict import FOLDER

        if not self.suffix:
            self.out.mkdir(exist_ok=True)
            (self.folder / FOLDER).unlink(missing_ok=True)
            (self.folder / FOLDER).symlink_to(Path("..", self.out.resolve().name))

    def preview(self, plan: "Plan") -> None:
        from molmill.models.model import describe_model
        from molmill.stages.estimate import sample_input

        about, (structures, atoms, _, exact) = describe_model(self.model), sample_input(self.source, self.options)
        size = f"{'' if exact else 'about '}{counted(structures, 'structure')} with {counted(atoms, 'atom')}"
        where = "in one process" if self.small_input() else f"over MPI ranks, with its work in {self.folder}"
        print(f"Would predict {', '.join(about['targets'])} for {size} into {self.out}, {where}.")

    def conclude(self, plan: "Plan") -> None:
        from molmill.stages.predict import JOINED

        [manifest] = plan.manifests(self.folder).values()
        if self.suffix:
            (self.folder / JOINED).replace(self.out.resolve())
            shutil.rmtree(self.folder, ignore_errors=True)
        self._summarise(manifest.facts)

    def _summarise(self, counts: Mapping[str, Any]) -> None:
        if not counts["predicted"]:
            raise MolmillError(f"no structure of {self.source} could be predicted. The first: {counts['cause'][0]}")
        print(f"{counted(counts['predicted'], 'structure')} predicted: {self.out}")
        if targets := ", ".join(counts["unbounded"]):
            print(f"No intervals for {targets}: the model had too few labels to calibrate them", file=sys.stderr)
        if counts["flagged"]:
            print(f'{counts["flagged"]:,} unlike the training set; "flag" gives each reason', file=sys.stderr)
        if counts["rejected"]:
            first = counts["cause"][0]
            print(f'{counts["rejected"]:,} rejected; "rejected" gives each cause. The first: {first}', file=sys.stderr)


def _is_foreign(file: Path) -> bool:
    from molmill.storage.shards import about_file

    return not re.fullmatch(r"part-\d+\.parquet", file.name) or "predictions" not in about_file(file)
