"""What a fit sees of its training data."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

Batch = TypeVar("Batch", covariant=True)


@dataclass(frozen=True)
class Rows:
    """Rows of a training set: one an atom or one a structure, as the descriptor has it."""

    inputs: np.ndarray  # (rows, columns) float32
    targets: np.ndarray  # (rows, targets) float64, NaN where a label is missing
    structures: np.ndarray  # (rows,) int64, each row's structure as its position in the input

    def __len__(self) -> int:
        return len(self.structures)

    def __getitem__(self, rows: Any) -> "Rows":
        return Rows(self.inputs[rows], self.targets[rows], self.structures[rows])


class Examples(Protocol[Batch]):
    """The training rows of one fit, as `Rows` or as `Structures`. A fit reads a bounded number at a time."""

    @property
    def width(self) -> int:
        """The number of input columns, or about as many numbers as a structure holds."""

    def __len__(self) -> int: ...

    def read(self, rows: np.ndarray) -> Batch:
        """Read the rows with these ascending indices. Runs of neighbouring rows are the cheapest."""


def evenly_spaced(examples: Examples[Batch], most: int) -> Batch:
    """Read a sample of at most so many rows, from all parts of the examples."""
    count = min(len(examples), most)
    return examples.read(np.arange(count) * len(examples) // count)


@dataclass(frozen=True)
class InMemory:
    """Examples that are loaded already."""

    rows: Any  # Rows or Structures

    @property
    def width(self) -> int:
        """The number of input columns, or 1 for structures."""
        return self.rows.inputs.shape[1] if isinstance(self.rows, Rows) else 1

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, rows: np.ndarray) -> Any:
        """Return the rows with these indices."""
        return self.rows[rows]
