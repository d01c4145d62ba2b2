"""The metrics. Each is computed from sums, which can be added up over shards in any grouping.

docs/extending.md says how to add one.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from molmill import display
from molmill.targets import Target


class Metric(NamedTuple):
    """How the report and the terminal show a metric."""

    title: str
    written: Callable[[Any], str]
    is_headline: bool = True  # otherwise it is only in each model's full table


# By the name of the property of `Errors` that computes each.
METRICS = {
    "mae": Metric("MAE", display.error),
    "rmse": Metric("RMSE", display.error),
    "mse": Metric("MSE", display.error, is_headline=False),
    "r2": Metric("R²", display.fit_quality),
    "coverage": Metric("in 90% interval", display.share),
    "half_width": Metric("half-width", display.error, is_headline=False),
}


def metrics_of(targets: Iterable[Target]) -> dict[str, Metric]:
    """Return the metrics that any of these targets is judged on, by name."""
    return {name: METRICS[name] for target in targets for name in target.learning.metrics}


@dataclass(frozen=True)
class Errors:
    """Sums over some predictions, in the target's unit or its square."""

    n: int
    absolute: float
    squared: float
    mean: float  # of the reference
    spread: float  # the reference's sum of squares about that mean
    low: float  # the least of all the references and predictions
    high: float
    covered: float  # references that lie in their interval; NaN without intervals
    widths: float  # the sum of the half-widths
    trivial_absolute: float  # the sums of the trivial baseline's errors
    trivial_squared: float

    @classmethod
    def of(cls, reference: np.ndarray, predicted: np.ndarray, widths: np.ndarray, trivial: np.ndarray) -> "Errors":
        """Sum over (rows,) labels, predictions, half-widths of intervals, and predictions of the trivial baseline."""
        errors = predicted - reference
        mean = reference.mean()
        return cls(
            n=len(errors),
            absolute=float(np.abs(errors).sum()),
            squared=float(np.square(errors).sum()),
            mean=float(mean),
            spread=float(np.square(reference - mean).sum()),
            low=float(min(reference.min(), predicted.min())),
            high=float(max(reference.max(), predicted.max())),
            covered=math.nan if np.isnan(widths).any() else float((np.abs(errors) <= widths).sum()),
            widths=float(widths.sum()),
            trivial_absolute=float(np.abs(trivial - reference).sum()),
            trivial_squared=float(np.square(trivial - reference).sum()),
        )

    @classmethod
    def total(cls, parts: Sequence["Errors"]) -> "Errors":
        """Join the sums of several parts. Every field adds up, except for the four that are replaced at the end."""
        columns = {field.name: np.array([getattr(part, field.name) for part in parts]) for field in fields(cls)}
        sums = cls(**{name: values.sum().item() for name, values in columns.items()})
        counts, means = columns["n"], columns["mean"]
        mean = float((counts * means).sum() / counts.sum())
        return replace(
            sums,
            mean=mean,
            spread=sums.spread + float((counts * (means - mean) ** 2).sum()),
            low=min(part.low for part in parts),
            high=max(part.high for part in parts),
        )

    @property
    def mae(self) -> float:
        """The mean absolute error."""
        return self.absolute / self.n

    @property
    def mse(self) -> float:
        """The mean squared error."""
        return self.squared / self.n

    @property
    def rmse(self) -> float:
        """The root of the mean squared error."""
        return math.sqrt(self.mse)

    @property
    def r2(self) -> float | None:
        """The coefficient of determination, or None if the references are all equal."""
        is_constant = self.spread <= self.n * (1e-12 * self.mean) ** 2
        return None if is_constant else 1 - self.squared / self.spread

    @property
    def coverage(self) -> float | None:
        """The share of the references that lie in their interval, or None without intervals."""
        return None if math.isnan(self.covered) else self.covered / self.n

    @property
    def half_width(self) -> float | None:
        """The intervals' mean half-width, or None without intervals."""
        return None if math.isnan(self.widths) else self.widths / self.n

    @property
    def of_baseline(self) -> "Errors":
        """The errors of the trivial baseline on the same rows."""
        return replace(self, absolute=self.trivial_absolute, squared=self.trivial_squared)


@dataclass(frozen=True)
class MetricRow:
    """The errors of one target on one group of test rows: a line of metrics.csv."""

    target: str
    unit: str  # empty if it is not known
    group: str  # "all", an element's symbol, a third of the rows by the width of their intervals, or "flagged"
    baseline: str  # the trivial model, in words
    errors: Errors


def metrics_table(rows: Iterable[MetricRow], targets: Sequence[Target]) -> tuple[list[str], list[list[object]]]:
    """Return the header and the lines of a table that has a column for each metric of these targets."""
    metrics = metrics_of(targets)
    header = ["target", "unit", "group", "n", *metrics, "baseline", "baseline_mae", "baseline_rmse"]
    lines: list[list[object]] = []
    for row in rows:
        values = [getattr(row.errors, name) for name in metrics]
        trivial = row.errors.of_baseline
        lines.append([row.target, row.unit, row.group, row.errors.n, *values, row.baseline, trivial.mae, trivial.rmse])
    return header, lines
