"""A graph network's keys in a study."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from molmill.chemistry.geometries import BUILT, GEOMETRIES, INPUT
from molmill.models.settings import NetworkSettings
from molmill.sections import Count


def _one_or_two_geometries(given: str | list[str]) -> str | list[str]:
    if isinstance(given, list):
        if len(given) != 2 or INPUT not in given or not set(given) & set(GEOMETRIES):
            raise ValueError("list input and one force field, as in [input, gaff]")
    elif given not in (INPUT, *GEOMETRIES, "both"):
        raise ValueError(f'a geometry is {", ".join([INPUT, *GEOMETRIES])} or both, not "{given[:60]}"')
    return given


class Settings(NetworkSettings):
    """The keys of `kind: graph`."""

    learns_forces: ClassVar[bool] = True

    kind: Literal["graph"]
    geometry: Annotated[str | list[str], AfterValidator(_one_or_two_geometries)] = INPUT  # type: ignore[assignment]
    effort: Literal["quick", "standard", "best"] = "standard"
    members: Count | None = None
    cutoff: float | None = Field(default=None, ge=2, le=10)  # Å
    pooling: dict[str, Literal["extensive", "intensive", "dipole", "extent"]] = {}
    sum_to_charge: bool | None = None

    @property
    def stated_pooling(self) -> dict[str, str]:
        """The poolings that the study states, by target. The others are decided from the labels."""
        return dict(self.pooling)

    @property
    def stated_charges(self) -> bool | None:
        """Whether its targets of atoms are charges, or None to let the labels tell."""
        return self.sum_to_charge

    @property
    def trained_on(self) -> list[str]:
        """Its geometries. `both` means the input's, and the force field that it is tested on or else MMFF94."""
        if isinstance(self.geometry, list):
            return [INPUT, *(name for name in self.geometry if name != INPUT)]
        if self.geometry == "both":
            return [INPUT, self.test_geometry if self.test_geometry in GEOMETRIES else BUILT]
        return [self.geometry]
