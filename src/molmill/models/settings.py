"""The keys that every model of a study has. Each kind adds its own in a subclass."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from molmill.chemistry.geometries import GEOMETRIES, INPUT
from molmill.sections import Count, Section, Share, without_repeats
from molmill.targets import Per
from molmill.training.split_settings import Split


def _known_geometry(name: str) -> str:
    if name != INPUT and name not in GEOMETRIES:
        raise ValueError(f'a geometry is {", ".join([INPUT, *GEOMETRIES])}, not "{name[:60]}"')
    return name


GeometryName = Annotated[str, AfterValidator(_known_geometry)]


class LearningCurve(Section):
    """Further fits on nested subsets of the training structures."""

    sizes: Annotated[list[Count], Field(min_length=1), AfterValidator(without_repeats)]
    repeats: Count = 3


class Reference(Section):
    """Published errors, which the report shows beside the model's."""

    source: str
    values: dict[str, dict[str, dict[Literal["mae", "rmse", "mse", "r2"], float]]]  # by target, then by group


class ModelSettings(Section):
    """One entry under a study's `models`.

    The class variables and properties are what the workflow asks of a kind. The defaults suit one that reads the
    structures themselves and learns any target.
    """

    learns: ClassVar[tuple[Per, ...]] = ("structure", "atom")  # what its targets may have a value for
    learns_forces: ClassVar[bool] = False  # whether its targets may be those of a potential
    shows_layers: ClassVar[bool] = False  # whether its predictor is a `LayeredPredictor`, for a picture in the report

    kind: str
    targets: Annotated[list[str], Field(min_length=1), AfterValidator(without_repeats)]
    split: Split | None = None
    geometry: GeometryName = INPUT
    test_geometry: GeometryName | None = None
    learning_curve: LearningCurve | None = None
    reference: Reference | None = None
    calibration: Share | Literal[0] | None = None
    report_units: dict[str, str] = {}
    optional: bool = False
    keep_outliers: bool = False

    @model_validator(mode="after")
    def _names_only_its_targets(self) -> Self:
        for key, names in ("report_units", self.report_units), ("pooling", self.stated_pooling or {}):
            if others := sorted(set(names) - set(self.targets)):
                raise ValueError(f'{key}: "{others[0]}" is not one of its targets')
        return self

    @property
    def descriptors(self) -> Sequence[str]:
        """The descriptors that it learns from. With none, it is given the structures themselves."""
        return ()

    @property
    def fingerprints(self) -> int | Sequence[str] | None:
        """Which columns of steinhardt it takes: so many from a screen, those with these names, or None for all."""
        return None

    @property
    def stated_pooling(self) -> dict[str, str] | None:
        """The poolings that the study states, by target, or None for a kind that does not pool atoms."""
        return None

    @property
    def stated_charges(self) -> bool | None:
        """Whether its targets of atoms are charges that it makes add up, or None to let the labels tell."""
        return False

    @property
    def trained_on(self) -> list[str]:
        """Its geometries: one, or the input's and then a force field's."""
        return [self.geometry]

    @property
    def tested_on(self) -> str:
        """The geometry that it is tested on, and in which it later predicts."""
        return self.test_geometry or self.trained_on[0]

    def own_keys(self) -> dict[str, Any]:
        """Return its kind and the keys that the kind adds, as JSON."""
        return self.model_dump(exclude=set(ModelSettings.model_fields) - {"kind"})

    def training_options(self) -> dict[str, Any]:
        """Return those of its `own_keys` that decide, with the training data, what a fit learns."""
        return self.own_keys()

    def estimated_bytes(self, atoms: int) -> float:
        """Estimate the size of one fit on so many atoms, for a dry run."""
        return 12e6


class NetworkSettings(ModelSettings):
    """The keys of a kind that is trained in steps with torch, and so has checkpoints, a learning log and a device."""

    epochs: Count | None = None
    steps: Count | None = None
    distribute: bool | None = None
    checkpoint_seconds: float = Field(60, gt=0)

    def training_options(self) -> dict[str, Any]:
        """Leave out the keys that say only where it trains and how often it saves."""
        options = self.own_keys()
        return {key: value for key, value in options.items() if key not in ("distribute", "checkpoint_seconds")}
