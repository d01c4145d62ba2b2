"""Shuffled batches as a function of the seed and the step, with a bounded number of rows in memory."""

import math
from collections.abc import Iterator
from typing import Any, Generic

import numpy as np

from molmill.training.examples import Batch, Examples

WINDOW_BYTES = 512 << 20  # of inputs in memory at once
PASS_BYTES = 32 << 20  # read at once in a pass over all the rows
RUNS = 256  # of neighbouring rows in a window, so that it mixes all parts of sorted data


class Batches(Generic[Batch]):
    """Every epoch presents each row once, in batches of at most `size` rows whose lengths are nearly equal.

    Data that fits in one window is read once. Larger data is cut into runs of neighbouring rows, which each epoch deals
    into windows afresh; batches are drawn within a window.
    """

    def __init__(self, examples: Examples[Batch], size: int, seed: int, window_bytes: int = WINDOW_BYTES) -> None:
        self.examples, self.seed = examples, seed % 2**64
        self.windows = math.ceil(len(examples) / max(2 * size, window_bytes // (4 * examples.width)))
        self.per_window = math.ceil(math.ceil(len(examples) / self.windows) / size)
        self.per_epoch = self.windows * self.per_window
        self._held: tuple[int, Any, list[np.ndarray]] | None = None

    def __getitem__(self, step: int) -> Batch:
        """Return the global batch of a 0-based step."""
        visit, place = divmod(step, self.per_window)
        if self._held is None or self._held[0] != visit:
            resident = self._held[1] if self._held and self.windows == 1 else None
            self._held = None  # frees the last window before the next is read
            rows: Any = resident or self.examples.read(self._window(visit))
            order = np.random.default_rng([self.seed, 1, visit]).permutation(len(rows))
            self._held = visit, rows, np.array_split(order, self.per_window)
        _, rows, batches = self._held
        return rows[batches[place]]

    def _window(self, visit: int) -> np.ndarray:
        epoch, window = divmod(visit, self.windows)
        runs = np.array_split(np.arange(len(self.examples)), self.windows * RUNS)
        dealt = np.concatenate(
            [runs[run] for run in np.random.default_rng([self.seed, 0, epoch]).permutation(len(runs))]
        )
        return np.sort(np.array_split(dealt, self.windows)[window])


def in_order(examples: Examples[Batch]) -> Iterator[Batch]:
    """Read all the rows once, a bounded number at a time."""
    length = max(1, PASS_BYTES // (4 * examples.width))
    for start in range(0, len(examples), length):
        yield examples.read(np.arange(start, min(start + length, len(examples))))
