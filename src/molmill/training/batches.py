"""Shuffled batches as a function of the seed and the step, with a bounded number of rows in memory."""

import math
from collections.abc import Iterator
from typing import Any, Generic, NamedTuple

import numpy as np

from molmill.training.examples import Batch, Examples

WINDOW_BYTES = 512 << 20  # of inputs in memory at once
PASS_BYTES = 32 << 20  # read at once in a pass over all the rows
STRETCHES_PER_WINDOW = 256  # of neighbouring rows in a window, so that it mixes all parts of sorted data


class _Window(NamedTuple):
    visit: int  # how many windows came before it, over all epochs
    rows: Any  # its examples, in memory
    batches: list[np.ndarray]  # the indices into `rows` of each of its batches


class Batches(Generic[Batch]):
    """The shuffled training batches of a set of examples, indexed by the step.

    Every epoch presents each row once, in batches of at most `size` rows whose lengths are nearly equal. A window is
    the rows that are in memory at once, and data that fits in one is read once. Larger data is cut into stretches of
    neighbouring rows, which each epoch deals into windows afresh. Batches are drawn within a window.
    """

    def __init__(self, examples: Examples[Batch], size: int, seed: int, window_bytes: int = WINDOW_BYTES) -> None:
        self.examples = examples
        self.seed = seed % 2**64
        rows_per_window = max(2 * size, window_bytes // (4 * examples.width))
        self.windows = math.ceil(len(examples) / rows_per_window)
        self.per_window = math.ceil(math.ceil(len(examples) / self.windows) / size)
        self.per_epoch = self.windows * self.per_window
        self._held: _Window | None = None

    def __getitem__(self, step: int) -> Batch:
        """Return the global batch of a 0-based step."""
        visit, place = divmod(step, self.per_window)
        if self._held is None or self._held.visit != visit:
            resident = self._held.rows if self._held and self.windows == 1 else None
            self._held = None  # frees the last window before the next is read
            rows: Any = resident or self.examples.read(self._rows_of_window(visit))
            order = np.random.default_rng([self.seed, 1, visit]).permutation(len(rows))
            self._held = _Window(visit=visit, rows=rows, batches=np.array_split(order, self.per_window))
        return self._held.rows[self._held.batches[place]]

    def _rows_of_window(self, visit: int) -> np.ndarray:
        epoch, window = divmod(visit, self.windows)
        stretches = np.array_split(np.arange(len(self.examples)), self.windows * STRETCHES_PER_WINDOW)
        order = np.random.default_rng([self.seed, 0, epoch]).permutation(len(stretches))
        dealt = np.concatenate([stretches[index] for index in order])
        return np.sort(np.array_split(dealt, self.windows)[window])


def in_order(examples: Examples[Batch]) -> Iterator[Batch]:
    """Read all the rows once, a bounded number at a time."""
    length = max(1, PASS_BYTES // (4 * examples.width))
    for start in range(0, len(examples), length):
        yield examples.read(np.arange(start, min(start + length, len(examples))))
