"""The keys of a study."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictFloat, model_validator

from molmill.descriptors import fingerprints
from molmill.descriptors.table import DESCRIPTORS
from molmill.errors import suggestion
from molmill.record import READ_AS
from molmill.study.data import Data
from molmill.study.section import Count, Section


def _model_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("a model's name becomes a folder, so use up to 64 letters, digits, '.', '_' and '-'")
    return name


def _descriptor(name: str) -> str:
    if name not in DESCRIPTORS:
        raise ValueError(f'there is no descriptor "{name}"{suggestion(name, DESCRIPTORS)}')
    return name


def _distinct(values: list[Any]) -> list[Any]:
    if len(set(values)) < len(values):
        raise ValueError("it lists a value twice")
    return values


def _share(value: float) -> float:
    if value >= 1 and not value.is_integer():
        raise ValueError("give a share below 1 or a whole number of structures")
    return value if value < 1 else int(value)


Share = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True), AfterValidator(_share)]
Geometry = Literal["input", "mmff", "gaff"]
GROUPINGS = ("skeleton", "bonds", "none")  # any other `group` is a field


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _input_and_force_field(geometries: list[str]) -> list[str]:
    if len(geometries) != 2 or geometries.count("input") != 1:
        raise ValueError("list input and one force field, as in [input, gaff]")
    return geometries


TwoGeometries = Annotated[list[Geometry], AfterValidator(_input_and_force_field)]


class Split(Section):
    test: Share | None = None
    train: Share | None = None
    folds: int | None = Field(default=None, ge=2, le=100)
    field: str | None = None
    tested: Annotated[list[StrictBool | StrictFloat | str], BeforeValidator(_listed)] | None = None  # values of `field`
    latest: str | None = None  # a field of dates
    group: str | None = None  # one of GROUPINGS, or a field

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.tested is not None and (not self.field or self.folds):
            raise ValueError("tested lists the values of field that are tested, so it needs field, and no folds")
        if self.latest and (self.train or self.folds or self.field):
            raise ValueError("latest goes only with test, the share of the latest structures to test")
        if (self.test or self.train) and (self.folds or self.field):
            raise ValueError("give one of: test and/or train, folds, field")
        return self

    @property
    def is_stated(self) -> bool:
        """Whether it says what is tested."""
        return any((self.test, self.train, self.folds, self.field, self.latest))

    @property
    def fields(self) -> dict[str, str]:
        """The data's fields that it reads, by the key that names each."""
        named = {"field": self.field, "latest": self.latest, "group": None if self.group in GROUPINGS else self.group}
        return {key: name for key, name in named.items() if name}


class Gaff(Section):
    keep_distorted: bool = False


class Steinhardt(Section):
    degrees: list[int] = list(fingerprints.DEGREES)
    cutoffs: list[float] = list(fingerprints.CUTOFFS)
    weights: list[int] = list(fingerprints.WEIGHTS)

    @property
    def names(self) -> list[str]:
        return fingerprints.steinhardt_names(self.degrees, self.cutoffs, self.weights)

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if len(self.names) > fingerprints.MAX_COLUMNS:
            raise ValueError(f"that is {len(self.names)} columns, and the limit is {fingerprints.MAX_COLUMNS}")
        return self


class Coulomb(Section):
    form: Literal["plain", "sorted", "eigenvalues", "random"] = "sorted"
    size: Count | None = None


class Screen(Section):
    structures: Count = 10_000
    trees: Count = 16
    target: str | None = None
    geometry: Geometry | None = None


class LearningCurve(Section):
    sizes: Annotated[list[Count], Field(min_length=1), AfterValidator(_distinct)]
    repeats: Count = 3


class Reference(Section):
    source: str
    values: dict[str, dict[str, dict[Literal["mae", "rmse", "mse", "r2"], float]]]  # by target, then by group


class ModelSection(Section):
    targets: Annotated[list[str], Field(min_length=1), AfterValidator(_distinct)]
    split: Split | None = None
    geometry: Geometry = "input"
    test_geometry: Geometry | None = None
    learning_curve: LearningCurve | None = None
    reference: Reference | None = None
    calibration: Share | Literal[0] | None = None
    report_units: dict[str, str] = {}
    optional: bool = False
    keep_outliers: bool = False

    @property
    def trained_on(self) -> list[str]:
        """Its geometries: one, or the input's and then a force field's."""
        return [self.geometry]

    @property
    def tested_on(self) -> str:
        return self.test_geometry or self.trained_on[0]

    @model_validator(mode="after")
    def _names_targets(self) -> Self:
        for key in "report_units", "pooling":
            for name in set(getattr(self, key, ())) - set(self.targets):
                raise ValueError(f'{key}: "{name}" is not one of its targets')
        return self


class Forest(ModelSection):
    kind: Literal["forest"]
    select: Any = None
    trees: Count = 32
    inputs_per_node: float = Field(1 / 3, gt=0, le=1)
    leaf_rows: Count = 2
    max_rows: Count = 4_000_000
    sum_to_charge: bool | None = None

    @model_validator(mode="after")
    def _selection(self) -> Self:
        if isinstance(self.select, list) and self.select:
            _distinct([fingerprints.Fingerprint.parse(str(name)) for name in self.select])
        elif self.select not in (None, "paper") and not (type(self.select) is int and self.select > 0):
            raise ValueError('select is a number of fingerprints, "paper", or a list of their names')
        return self


class Network(ModelSection):
    epochs: Count | None = None
    steps: Count | None = None
    distribute: bool | None = None
    checkpoint_seconds: float = Field(60, gt=0)


class CoulombNetwork(Network):
    kind: Literal["coulomb"]
    recipe: Literal["fast", "paper"] = "fast"


class GraphNetwork(Network):
    kind: Literal["graph"]
    geometry: Geometry | Literal["both"] | TwoGeometries = "input"  # type: ignore[assignment]
    effort: Literal["quick", "standard", "best"] = "standard"
    members: Count | None = None
    cutoff: float | None = Field(default=None, ge=2, le=10)
    pooling: dict[str, Literal["extensive", "intensive", "dipole", "extent"]] = {}
    sum_to_charge: bool | None = None

    @property
    def trained_on(self) -> list[str]:
        if self.geometry == "both":
            return ["input", "gaff" if self.test_geometry == "gaff" else "mmff"]
        return sorted(self.geometry, key="input".__ne__) if isinstance(self.geometry, list) else [self.geometry]


ModelSettings = Annotated[Forest | CoulombNetwork | GraphNetwork, Field(discriminator="kind")]


class Study(Section):
    title: str | None = None
    data: Data
    seed: int = Field(0, ge=0, strict=True)
    split: Split = Split()
    gaff: Gaff = Gaff()
    descriptors: list[Annotated[str, AfterValidator(_descriptor)]] = []
    steinhardt: Steinhardt = Steinhardt()
    coulomb: Coulomb = Coulomb()
    screen: Screen = Screen()
    models: dict[Annotated[str, AfterValidator(_model_name)], ModelSettings] = {}

    def split_of(self, model: ModelSection) -> Split:
        """The model's own split or the study's, with what is tested filled in. A model inherits the study's `group`."""
        split = model.split or self.split
        split = split.model_copy(update={"group": split.group or self.split.group})
        if self.data.reading.test:
            return split.model_copy(update={"field": READ_AS, "tested": ["test"]})
        is_sized = split.test or split.train or split.folds or split.field
        return split if is_sized else split.model_copy(update={"test": 0.2})

    @model_validator(mode="after")
    def _tests_one_way(self) -> Self:
        splits = [self.split, *(model.split for model in self.models.values() if model.split)]
        if self.data.reading.test and any(split.is_stated for split in splits):
            raise ValueError("data.test says what is tested, so remove split, or keep only its group")
        return self

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not self.models and not self.descriptors:
            raise ValueError("it names no models and no descriptors")
        _distinct([name.lower() for name in self.models])
        for name, model in self.models.items():
            if (
                isinstance(model, Forest)
                and isinstance(model.select, int)
                and model.select > len(self.steinhardt.names)
            ):
                raise ValueError(f"models.{name}.select: there are only {len(self.steinhardt.names)} fingerprints")
        return self
