"""The settings of each descriptor, as a job receives them and a model stores them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from molmill.descriptors.fingerprints import Fingerprint, in_order

MatrixForm = Literal["plain", "sorted", "eigenvalues", "random"]
MAX_MATRIX = 128  # atoms, by default: the network's limit, and one large structure must not inflate every matrix


@dataclass(frozen=True)
class DescriptorSettings:
    """The settings of a descriptor that has none, and the base of all others."""

    def completed(self, largest: int, screened: Sequence[str]) -> Self:
        """Fill in what only earlier jobs can tell: the atoms of the largest structure, and a screen's best columns."""
        return self

    @property
    def column_names(self) -> list[str] | None:
        """The columns to take from a shard that may hold more of them, or None for all."""
        return None

    def estimated_width(self, largest: int) -> int:
        """Estimate the numbers in a row, for a dry run. `largest` is the atoms of the largest structure."""
        return 16


@dataclass(frozen=True)
class FingerprintSettings(DescriptorSettings):
    """Which bond-orientational fingerprints to compute."""

    columns: list[str]

    def completed(self, largest: int, screened: Sequence[str]) -> Self:
        """Add the fingerprints that a screen chose."""
        return replace(self, columns=list(in_order([*self.columns, *screened]))) if screened else self

    @property
    def column_names(self) -> list[str]:
        """The atom's own atomic number, and the fingerprints."""
        return ["Z", *self.columns]

    def estimated_width(self, largest: int) -> int:
        """Count the fingerprints."""
        return len(self.columns)

    @property
    def cutoff(self) -> float:
        """The largest of their cutoffs, in Å."""
        return max(Fingerprint.parse(name).cutoff for name in self.columns)


@dataclass(frozen=True)
class MatrixSettings(DescriptorSettings):
    """Which Coulomb matrices to compute."""

    form: MatrixForm
    size: int | None = None  # the atoms to which a matrix is padded
    seed: int | None = None  # of the random form

    def completed(self, largest: int, screened: Sequence[str]) -> Self:
        """Pad to the largest structure, unless the study gives a size."""
        return replace(self, size=self.size or min(largest, MAX_MATRIX))

    def estimated_width(self, largest: int) -> int:
        """Count the entries of a matrix, or its eigenvalues."""
        size = self.size or min(largest, MAX_MATRIX)
        return size if self.form == "eigenvalues" else size**2
