"""The keys of a study. `study.data` has those of its data, and each kind of model has its own."""

import re
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from molmill.descriptors import fingerprints
from molmill.descriptors.settings import MatrixForm
from molmill.descriptors.table import DESCRIPTORS
from molmill.errors import suggestion
from molmill.models.kinds import KINDS
from molmill.models.settings import GeometryName, ModelSettings
from molmill.record import READ_AS
from molmill.sections import Count, Section, without_repeats
from molmill.study.data import Data
from molmill.training.split_settings import Split

# The settings of whichever kind a model's `kind` names.
if TYPE_CHECKING:
    SettingsOfAnyKind = ModelSettings
else:
    SettingsOfAnyKind = Annotated[reduce(or_, [kind.Settings for kind in KINDS.values()]), Field(discriminator="kind")]


def _model_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("a model's name becomes a folder, so use up to 64 letters, digits, '.', '_' and '-'")
    return name


def _descriptor(name: str) -> str:
    if name not in DESCRIPTORS:
        raise ValueError(f'there is no descriptor "{name}"{suggestion(name, DESCRIPTORS)}')
    return name


class Gaff(Section):
    """What becomes of a molecule that GAFF distorts."""

    keep_distorted: bool = False


class Steinhardt(Section):
    """The fingerprints of the study: one for each degree, cutoff (in Å) and weight."""

    degrees: list[int] = list(fingerprints.DEGREES)
    cutoffs: list[float] = list(fingerprints.CUTOFFS)
    weights: list[int] = list(fingerprints.WEIGHTS)

    @property
    def names(self) -> list[str]:
        """The names of their columns, in order."""
        return fingerprints.steinhardt_names(self.degrees, self.cutoffs, self.weights)

    @model_validator(mode="after")
    def _in_range(self) -> Self:
        if len(self.names) > fingerprints.MAX_COLUMNS:
            raise ValueError(f"that is {len(self.names)} columns, and the limit is {fingerprints.MAX_COLUMNS}")
        return self


class Coulomb(Section):
    """The Coulomb matrices of the study."""

    form: MatrixForm = "sorted"
    size: Count | None = None


class Screen(Section):
    """The forest that ranks the fingerprints, for a model that selects the best of them."""

    structures: Count = 10_000
    trees: Count = 16
    target: str | None = None
    geometry: GeometryName | None = None


class Study(Section):
    """A whole study file, checked."""

    title: str | None = None
    data: Data
    seed: int = Field(0, ge=0, strict=True)
    split: Split = Split()
    gaff: Gaff = Gaff()
    descriptors: list[Annotated[str, AfterValidator(_descriptor)]] = []
    steinhardt: Steinhardt = Steinhardt()
    coulomb: Coulomb = Coulomb()
    screen: Screen = Screen()
    models: dict[Annotated[str, AfterValidator(_model_name)], SettingsOfAnyKind] = {}

    def split_of(self, model: ModelSettings) -> Split:
        """Return the model's own split or the study's, with what is tested filled in. It inherits the `group`."""
        split = model.split or self.split
        split = split.model_copy(update={"group": split.group or self.split.group})
        if self.data.reading.test:
            return split.model_copy(update={"field": READ_AS, "tested": ["test"]})
        is_sized = split.test or split.train or split.folds or split.field
        return split if is_sized else split.model_copy(update={"test": 0.2})

    def keeps_distorted(self, geometry: str) -> bool:
        """Tell whether a molecule that this geometry's force field distorts is used nevertheless."""
        return geometry == "gaff" and self.gaff.keep_distorted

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
        without_repeats([name.lower() for name in self.models])
        available = len(self.steinhardt.names)
        for name, model in self.models.items():
            if isinstance(model.fingerprints, int) and model.fingerprints > available:
                raise ValueError(f"models.{name}.select: there are only {available} fingerprints")
        return self
