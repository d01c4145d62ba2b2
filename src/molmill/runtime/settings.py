"""What the plan tells each stage. A job stores its settings as JSON, and `Context.settings` gives them back typed."""

from dataclasses import dataclass, field
from typing import Any

from molmill.formats.options import ReadOptions
from molmill.study.schema import SettingsOfAnyKind, Study
from molmill.targets import Per
from molmill.training.split_settings import Split


@dataclass(frozen=True)
class IngestSettings:
    """Which records to read, and how."""

    path: str
    reading: ReadOptions
    limit: int | None  # the size of a random sample of the records
    seed: int | None  # of that sample
    exclude: list[int]  # as `Rejection.number` counts them
    shard_atoms: int


@dataclass(frozen=True)
class LabelSettings:
    """Which label to compute."""

    label: str  # a key of COMPUTED_LABELS


@dataclass(frozen=True)
class RelaxSettings:
    """Which force field to relax with."""

    geometry: str  # a key of GEOMETRIES
    keep_distorted: bool


@dataclass(frozen=True)
class ScreenSettings:
    """Which fingerprints to rank, for which targets, and on what sample."""

    targets: list[str]
    columns: list[str]
    structures: int  # at most, in the sample
    trees: int
    seed: int
    split: Split
    max_rejected: float


@dataclass(frozen=True)
class DescriptorRequest:
    """A descriptor whose settings may still wait for earlier jobs. These are also the settings of featurize."""

    stored: dict[str, Any]  # as `Featurizer.stored`
    screened: dict[str, int] = field(default_factory=dict)  # how many columns to add from each screen, by its job's id


@dataclass(frozen=True)
class GatherSettings:
    """Which labels and inputs make up a model's training set."""

    targets: list[str]
    learns: tuple[Per, ...]  # what the model's targets may have a value for
    descriptors: list[DescriptorRequest]  # with none, the training set holds the structures themselves
    both_geometries: bool  # each structure comes as it was read and relaxed
    report_units: dict[str, str]  # which are checked here, before any training
    max_rejected: float


@dataclass(frozen=True)
class SplitSettings:
    """How to split."""

    split: Split
    seed: int


@dataclass(frozen=True)
class TrainSettings:
    """What to train. Models that differ only in how they are tested share the job of the first one."""

    model: SettingsOfAnyKind
    seed: int


@dataclass(frozen=True)
class EvaluateSettings:
    """How to test a model."""

    model: str  # its name
    geometry: str
    keep_distorted: bool
    report_units: dict[str, str]


@dataclass(frozen=True)
class ReportSettings:
    """The study that the report describes."""

    study: Study  # with only the names of its files, since the page is sent to others


@dataclass(frozen=True)
class Relaxation:
    """How a potential relaxes structures before it predicts them."""

    fmax: float  # eV/Å, the largest force that may be left
    cell: bool  # whether a periodic structure's cell is relaxed too


@dataclass(frozen=True)
class PredictSettings:
    """Which model to apply to which input."""

    model: str  # its path
    model_checksum: str
    path: str
    reading: ReadOptions
    suffix: str  # of the file to write, or empty for a folder of shards
    shard_atoms: int
    relaxation: Relaxation | None = None
