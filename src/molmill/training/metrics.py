"""Errors that can be summed over shards in any grouping."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

COLUMNS = ("target", "unit", "group", "n", "mae", "rmse", "mse", "r2", "coverage", "half_width")


class Errors(NamedTuple):
    n: int
    absolute: float
    squared: float
    mean: float  # of the reference
    spread: float  # the reference's sum of squares about that mean
    low: float  # of reference and prediction
    high: float
    covered: float  # references that lie in their interval; NaN without intervals
    widths: float  # the sum of the half-widths

    @classmethod
    def of(cls, reference: np.ndarray, predicted: np.ndarray, widths: np.ndarray) -> "Errors":
        errors, both, mean = predicted - reference, np.concatenate([reference, predicted]), reference.mean()
        sums = (np.abs(errors).sum(), np.square(errors).sum(), mean, np.square(reference - mean).sum())
        covered = np.nan if np.isnan(widths).any() else (np.abs(errors) <= widths).sum()
        return cls(len(errors), *map(float, (*sums, both.min(), both.max(), covered, widths.sum())))

    @classmethod
    def total(cls, parts: Iterable["Errors"]) -> "Errors":
        n, absolute, squared, means, spreads, lows, highs, covered, widths = map(np.array, zip(*parts, strict=True))
        mean = (n * means).sum() / n.sum()
        spread = spreads.sum() + (n * (means - mean) ** 2).sum()
        sums = absolute.sum(), squared.sum(), mean, spread, lows.min(), highs.max(), covered.sum(), widths.sum()
        return cls(int(n.sum()), *map(float, sums))

    def summary(self) -> dict[str, float | None]:
        mse = self.squared / self.n
        r2 = 1 - self.squared / self.spread if self.spread > self.n * (1e-12 * self.mean) ** 2 else None
        coverage, width = (None if math.isnan(total) else total / self.n for total in (self.covered, self.widths))
        errors = {"n": self.n, "mae": self.absolute / self.n, "rmse": math.sqrt(mse), "mse": mse, "r2": r2}
        return errors | {"coverage": coverage, "half_width": width}
