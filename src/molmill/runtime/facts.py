"""What each stage tells later ones, so that they need not open its files.

A job's facts are stored in its manifest, and a task's in its receipt. `read_facts` on either gives them back typed.
"""

from dataclasses import dataclass, field
from typing import Any

from molmill.decisions import Decision
from molmill.models.description import Description
from molmill.rejections import Rejection
from molmill.training.metrics import MetricRow


@dataclass(frozen=True, kw_only=True)
class JobFacts:
    """What any job may tell: the decisions that it took."""

    decisions: list[Decision] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ShardFacts:
    """What the task for one shard may tell: the structures that it failed on, each as its position and the cause."""

    failures: list[tuple[int, str]] = field(default_factory=list)


@dataclass(frozen=True)
class FieldNames:
    """The sorted names of the values that some structures carry."""

    fields: list[str]
    atom_fields: list[str]
    tags: list[str]
    vector_fields: list[str] = field(default_factory=list)
    atom_vector_fields: list[str] = field(default_factory=list)
    atom_tags: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class StructureShardFacts:
    """One shard of ingest."""

    structures: int
    atoms: int
    largest: int  # atoms in one structure
    elements: list[int]  # ascending atomic numbers
    geometry_digest: str  # of the atoms, their places, the bonds and the charges
    value_digests: dict[str, str]  # of each field and tag
    units: dict[str, str]
    valued_fields: list[str]  # that have a value somewhere
    vectors: list[str]
    preparations: dict[str, int]
    from_smiles: int
    own_names: FieldNames  # that its records have
    stored_names: FieldNames  # that its file has columns for
    rejected: list[Rejection]
    qm9_indices: dict[int, int]  # by position, where users know a record by another number


@dataclass(frozen=True)
class IngestFacts(JobFacts):
    """The whole input."""

    records: int  # with those that could not be read
    structures: int
    atoms: int
    largest: int
    elements: list[int]  # ascending atomic numbers
    names: FieldNames
    vectors: list[str]
    units: dict[str, str]
    stated_units: dict[str, str]  # by the study
    from_smiles: int
    notes: list[str]  # about the table of labels


@dataclass(frozen=True)
class ScreenFacts(JobFacts):
    """The fingerprints, best first."""

    ranking: list[str]
    importance: list[float]  # each one's share
    importance_of_z: float
    structures: int
    shared_with_paper: int  # among the best 60


@dataclass(frozen=True)
class FeaturizeFacts(JobFacts):
    """The descriptor with all its settings filled in."""

    stored: dict[str, Any]  # as `Featurizer.stored`


@dataclass(frozen=True)
class GatherFacts(JobFacts):
    """The gaps in a training set."""

    unlabelled: dict[str, int]  # the structures without a label, by target


@dataclass(frozen=True)
class SplitFacts(JobFacts):
    """How many structures are on each side."""

    unused: int
    trained: int  # and never tested
    tested: list[int]  # in each fold


@dataclass(frozen=True)
class FitFacts:
    """One trained fit."""

    name: str
    fold: int | None  # that tests it
    curve_size: int | None  # its nominal training size, if it is a point of the learning curve
    description: Description
    failed_labels: dict[int, str]  # by a structure's position: why its labels look like a failed calculation
    pieces: list[str]  # the paths of the files that hold its state


@dataclass(frozen=True)
class TrainFacts(JobFacts):
    """A model's fits. The first is the one that is saved."""

    fits: list[FitFacts]


@dataclass(frozen=True)
class CurvePoint:
    """The errors of one fit of a learning curve on one target."""

    size: int
    fit: str
    row: MetricRow


@dataclass(frozen=True)
class EvaluateFacts(JobFacts):
    """How good a model is."""

    description: Description  # of the saved fit
    metrics: list[MetricRow]  # of the targets and of what is derived from them, in all and by element
    subsets: list[MetricRow]  # of the targets, by the width of the interval and for flagged structures
    curve: list[CurvePoint]
    verdicts: list[str]  # a sentence for each target on which it does not beat the trivial baseline


@dataclass(frozen=True)
class PredictFacts(JobFacts):
    """How the records of a prediction fared, in one shard or in all."""

    predicted: int
    flagged: int
    rejected: int
    first_cause: str | None  # of a rejection
    without_intervals: list[str]  # targets
