"""Errors that can be summed over shards in any grouping."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_OF_THE_MODEL = ("target", "unit", "group", "n", "mae", "rmse", "mse", "r2", "coverage", "half_width")
COLUMNS = (*_OF_THE_MODEL, "baseline", "baseline_mae", "baseline_rmse")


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
    trivial_absolute: float  # the sums of the trivial baseline's errors; NaN without one
    trivial_squared: float

    @classmethod
    def of(cls, reference: np.ndarray, predicted: np.ndarray, widths: np.ndarray, trivial: np.ndarray) -> "Errors":
        """`trivial` are the baseline's predictions."""
        errors, both, mean = predicted - reference, np.concatenate([reference, predicted]), reference.mean()
        return cls(
            n=len(errors),
            absolute=float(np.abs(errors).sum()),
            squared=float(np.square(errors).sum()),
            mean=float(mean),
            spread=float(np.square(reference - mean).sum()),
            low=float(both.min()),
            high=float(both.max()),
            covered=math.nan if np.isnan(widths).any() else float((np.abs(errors) <= widths).sum()),
            widths=float(widths.sum()),
            trivial_absolute=float(np.abs(trivial - reference).sum()),
            trivial_squared=float(np.square(trivial - reference).sum()),
        )

    @classmethod
    def total(cls, parts: Iterable["Errors"]) -> "Errors":
        columns = dict(zip(cls._fields, map(np.array, zip(*parts, strict=True)), strict=True))
        counts, means = columns["n"], columns["mean"]
        mean = float((counts * means).sum() / counts.sum())
        sums = cls(*(values.sum().item() for values in columns.values()))
        spread = sums.spread + float((counts * (means - mean) ** 2).sum())
        return sums._replace(
            mean=mean, spread=spread, low=columns["low"].min().item(), high=columns["high"].max().item()
        )

    def summary(self) -> dict[str, float | None]:
        def mean_of(total: float) -> float | None:
            return None if math.isnan(total) else total / self.n

        mse, trivial_mse = self.squared / self.n, mean_of(self.trivial_squared)
        return {
            "n": self.n,
            "mae": self.absolute / self.n,
            "rmse": math.sqrt(mse),
            "mse": mse,
            "r2": 1 - self.squared / self.spread if self.spread > self.n * (1e-12 * self.mean) ** 2 else None,
            "coverage": mean_of(self.covered),
            "half_width": mean_of(self.widths),
            "baseline_mae": mean_of(self.trivial_absolute),
            "baseline_rmse": trivial_mse and math.sqrt(trivial_mse),
        }
