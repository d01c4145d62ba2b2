"""A Coulomb network's keys in a study."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from molmill.models.settings import NetworkSettings
from molmill.targets import Per


class Settings(NetworkSettings):
    """The keys of `kind: coulomb`."""

    learns: ClassVar[tuple[Per, ...]] = ("structure",)
    shows_layers: ClassVar[bool] = True

    kind: Literal["coulomb"]
    recipe: Literal["fast", "paper"] = "fast"

    @property
    def descriptors(self) -> Sequence[str]:
        """It learns from plain Coulomb matrices, and orders their atoms at random itself."""
        return ["coulomb"]
