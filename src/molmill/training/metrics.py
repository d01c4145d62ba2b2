"""Errors that can be summed over shards in any grouping."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

COLUMNS = ("target", "unit", "group", "n", "mae", "rmse", "mse", "r2")


class Errors(NamedTuple):
    n: int
    absolute: float
    squared: float
    mean: float  # of the reference
    spread: float  # the reference's sum of squares about that mean
    low: float  # of reference and prediction
    high: float

    @classmethod
    def of(cls, reference: np.ndarray, predicted: np.ndarray) -> "Errors":
        errors, both, mean = predicted - reference, np.concatenate([reference, predicted]), reference.mean()
        sums = (np.abs(errors).sum(), np.square(errors).sum(), mean, np.square(reference - mean).sum())
        return cls(len(errors), *map(float, (*sums, both.min(), both.max())))

    @classmethod
    def total(cls, parts: Iterable["Errors"]) -> "Errors":
        n, absolute, squared, means, spreads, lows, highs = map(np.array, zip(*parts, strict=True))
        mean = (n * means).sum() / n.sum()
        spread = spreads.sum() + (n * (means - mean) ** 2).sum()
        return cls(int(n.sum()), *map(float, (absolute.sum(), squared.sum(), mean, spread, lows.min(), highs.max())))

    def summary(self) -> dict[str, float | None]:
        mse = self.squared / self.n
        r2 = 1 - self.squared / self.spread if self.spread > self.n * (1e-12 * self.mean) ** 2 else None
        return {"n": self.n, "mae": self.absolute / self.n, "rmse": math.sqrt(mse), "mse": mse, "r2": r2}
