"""`predict`: a small input in this process, and a large one through the workflow, in a folder beside the output."""

import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from molmill.display import counted
from molmill.errors import MolmillError
from molmill.formats.options import ReadOptions
from molmill.formats.records import Numbered
from molmill.formats.table import WRITERS
from molmill.inputs.files import input_files
from molmill.inputs.frames import small_input
from molmill.inputs.own_output import is_prediction
from molmill.inputs.sources import is_part_of
from molmill.parallel.slurm import in_slurm_job
from molmill.parallel.wishes import Wishes
from molmill.planning.estimates import sample_input
from molmill.planning.planner import prediction_plan
from molmill.runtime.facts import PredictFacts
from molmill.runtime.jobs import Plan
from molmill.runtime.settings import PredictSettings, Relaxation
from molmill.storage.atomic import replacing
from molmill.storage.receipts import checksum

SUFFIXES = (".csv", ".parquet", *WRITERS)
SHARD_ATOMS = 65536
RELAXED_SHARD_ATOMS = 512  # a relaxation takes about a hundred predictions


def work_folder(out: Path) -> Path:
    """Return where a prediction's job works. It lies beside the output, which then holds nothing but its parts."""
    return out.resolve().with_name(f"{out.resolve().name}.molmill")


@dataclass(frozen=True)
class Prediction:
    """The `Request` of `predict`."""

    model: Path
    source: Path
    out: Path
    options: ReadOptions
    wishes: Wishes = field(default_factory=Wishes)
    verify: bool = False
    force: bool = False  # replace a file that is not an earlier prediction
    relaxation: Relaxation | None = None

    @property
    def folder(self) -> Path:
        """Where its job works."""
        return work_folder(self.out)

    @property
    def suffix(self) -> str:
        """The suffix of the file to write, which is empty for a folder of shards."""
        return "" if self.out.is_dir() else self.out.suffix.lower()

    def check(self) -> None:
        """Raise if the output would replace anything but an earlier prediction, or be read as input."""
        if self.suffix and self.suffix not in SUFFIXES:
            raise MolmillError(f"{self.out}: predictions are written as {', '.join(SUFFIXES)}, or into a folder")
        inputs = [self.model, *(Path(file) for _, file in input_files(self.source, self.options))]
        inputs += [Path(self.options.topology)] if self.options.topology else []
        if self.out.is_file() and any(file.exists() and self.out.samefile(file) for file in inputs):
            raise MolmillError(f"--out {self.out} would overwrite the input")
        if self.out.is_file() and not self.suffix:
            raise MolmillError(f"--out {self.out} would overwrite a file")
        if self.out.is_file() and not (self.force or is_prediction(self.out, self._repeated_columns())):
            raise MolmillError(
                f"--out {self.out} exists and is no earlier prediction; use another name, or replace it with --force"
            )
        if self.suffix != ".csv" and is_part_of(self.out, self.source):
            raise MolmillError(f"--out {self.out} lies among the input's files, and would be read as input")
        if self.out.is_dir() and (foreign := next(filter(_is_foreign, self.out.iterdir()), None)):
            raise MolmillError(
                f"{self.out} holds {foreign.name}, which is not a part of predictions; use another --out"
            )
        if self.folder.exists() and not (self.folder / ".molmill").is_dir():
            raise MolmillError(f"{self.folder} is in the way of this output's own work; use another --out")
        if self.relaxation:
            self._check_relaxation(self.relaxation)

    def _check_relaxation(self, relaxation: Relaxation) -> None:
        from molmill.models.model import describe_model

        description = describe_model(self.model)
        if not description.is_potential:
            raise MolmillError(
                f"--relax needs a model that learned forces, and this one has {', '.join(description.names)}"
            )
        if not relaxation.fmax > 0:
            raise MolmillError("--fmax is the largest force that may be left, so it must be above 0")

    def _repeated_columns(self) -> list[str]:
        from molmill.stages.predict.identifiers import identifier_columns

        return identifier_columns(self.source, self.options, self.suffix)

    def small_input(self) -> list[Numbered] | None:
        """Return all the input's frames if they are few, and no earlier job is there to resume."""
        batch = None if self.folder.exists() else small_input(self.source, self.options)
        if batch and self.relaxation and len(batch) > 1 and sum(own.atoms for _, own in batch) > RELAXED_SHARD_ATOMS:
            return None
        return batch

    def run_here(self, batch: list[Numbered]) -> None:
        """Predict a small input in this process. The CPU finishes before a GPU has started, so it is the default."""
        from molmill.models.model import load_model
        from molmill.stages.predict.output import check_predicted, write_batch

        model = load_model(self.model, device="cuda" if self.wishes.device == "cuda" else "cpu")
        first = self.out / "part-000000.parquet"
        with replacing(self.out if self.suffix else first, self.folder.parent) as temporary:
            facts = write_batch(
                model,
                batch,
                self.options,
                self.suffix or ".parquet",
                temporary,
                self._repeated_columns(),
                self.relaxation,
            )
            check_predicted(facts, self.source)
        self._remove_other_parts({first.name})
        self._summarise(facts)

    def has_networks(self) -> bool:
        """Tell whether the model is a network that can use a GPU."""
        from molmill.models.kinds import can_use_gpu
        from molmill.models.model import describe_model

        return can_use_gpu(describe_model(self.model))

    def fetch(self) -> None:
        """Nothing is downloaded."""

    def needs_ranks(self) -> bool:
        """Tell whether the input is too large for this process. A Slurm job's work always goes to its nodes."""
        return self.small_input() is None or in_slurm_job()

    def plan(self) -> Plan:
        """Check the model's file, and plan the one job."""
        from molmill.models.model import describe_model

        describe_model(self.model)
        settings = PredictSettings(
            model=str(self.model.absolute()),
            model_checksum=checksum(self.model),
            path=str(self.source.absolute()),
            reading=self.options,
            suffix=self.suffix,
            shard_atoms=RELAXED_SHARD_ATOMS if self.relaxation else SHARD_ATOMS,
            relaxation=self.relaxation,
        )
        return prediction_plan(settings, self.folder, self.verify)

    def prepare(self) -> None:
        """Bring a work folder that molmill 0.1 left up to date."""
        from molmill.stages.predict import FOLDER

        if (self.folder / FOLDER).is_symlink():  # molmill 0.1 wrote the parts through a link into the output itself
            (self.folder / FOLDER).unlink()

    def preview(self, plan: Plan) -> None:
        """Say what would be predicted, and how."""
        from molmill.models.model import describe_model

        targets = ", ".join(describe_model(self.model).names)
        extent = sample_input(self.source, self.options)
        size = f"{counted(extent.structures, 'structure')} with {counted(extent.atoms, 'atom')}"
        where = "in one process" if self.small_input() else f"over MPI ranks, with its work in {self.folder}"
        action = "relax the structures, and predict" if self.relaxation else "predict"
        print(f"Would {action} {targets} for {'' if extent.exact else 'about '}{size} into {self.out}, {where}.")

    def conclude(self, plan: Plan) -> None:
        """Move the finished predictions to the output, and say how the records fared."""
        from molmill.stages.predict import JOINED

        [manifest] = plan.manifests(self.folder).values()
        if self.suffix:
            self.check()  # hours may have passed since the start
            (self.folder / JOINED).replace(self.out.resolve())
            shutil.rmtree(self.folder, ignore_errors=True)
        else:
            self._publish([self.folder / receipt.path for receipt in manifest.receipts["shards"]])
        self._summarise(manifest.read_facts(PredictFacts))

    def _publish(self, parts: list[Path]) -> None:
        """The output gets the parts only once all are made. They are links, so a rerun finds its own and skips them."""
        for part in parts:
            with replacing(self.out / part.name, self.folder) as temporary:
                temporary.hardlink_to(part)
        self._remove_other_parts({part.name for part in parts})

    def _remove_other_parts(self, kept: set[str]) -> None:
        for file in () if self.suffix else list(self.out.iterdir()):
            if file.name not in kept and not _is_foreign(file):
                file.unlink()

    def _summarise(self, facts: PredictFacts) -> None:
        print(f"{counted(facts.predicted, 'structure')} predicted: {self.out}")
        for decision in facts.decisions:
            print(f"{decision.topic}: {decision.choice} ({decision.evidence})")
        if facts.without_intervals:
            targets = ", ".join(facts.without_intervals)
            print(f"No intervals for {targets}: the model had too few labels to calibrate them", file=sys.stderr)
        if facts.flagged:
            what = "unlike the training set" + " or not fully relaxed" * bool(self.relaxation)
            print(f'{facts.flagged:,} {what}; "flag" gives each reason', file=sys.stderr)
        if facts.rejected:
            first = facts.first_cause
            print(f'{facts.rejected:,} rejected; "rejected" gives each cause. The first: {first}', file=sys.stderr)


def _is_foreign(file: Path) -> bool:
    return not re.fullmatch(r"part-\d+\.parquet", file.name) or not is_prediction(file)
