"""What a fit sees of its training data."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Rows:
    """Rows of a training set: one an atom or one a structure, as the descriptor has it."""

    inputs: np.ndarray  # (rows, columns) float32
    targets: np.ndarray  # (rows, targets) float64, NaN where a label is missing
    structures: np.ndarray  # (rows,) int64, each row's structure as its position in the input


class Examples(Protocol):
    """The training rows of one fit. They may not fit in memory, so a fit reads a bounded number at a time."""

    @property
    def width(self) -> int:
        """The number of input columns."""

    def __len__(self) -> int: ...

    def read(self, rows: np.ndarray) -> Rows:
        """Read the rows with these ascending indices. Runs of neighbouring rows are the cheapest."""
