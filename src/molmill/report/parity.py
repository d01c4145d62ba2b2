"""One pass over a model's predictions, in bounded memory: their densities, and the worst of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from molmill.elements import SYMBOLS
from molmill.storage.shards import as_numpy

WORST = 10


@dataclass(frozen=True)
class Density:
    low: float
    high: float
    counts: np.ndarray  # (bins, bins), by reference and then by prediction

    @classmethod
    def empty(cls, metrics: Mapping[str, Any]) -> "Density":
        margin = 0.04 * (metrics["high"] - metrics["low"]) or 0.5
        bins = 140 if metrics["n"] > 20_000 else 70
        return cls(metrics["low"] - margin, metrics["high"] + margin, np.zeros((bins, bins), np.int64))

    def add(self, reference: np.ndarray, predicted: np.ndarray) -> None:
        bins = len(self.counts)
        x, y = (
            ((v - self.low) * (bins / (self.high - self.low))).astype(int).clip(0, bins - 1)
            for v in (reference, predicted)
        )
        self.counts[:] += np.bincount(x * bins + y, minlength=bins * bins).reshape(bins, bins)


def survey(
    files: Iterable[Path], metrics: Sequence[Mapping[str, Any]], targets: Sequence[str]
) -> tuple[dict[tuple[str, str], Density], list[dict[str, Any]]]:
    """A density for each target and group, and the rows whose error is the largest multiple of their target's MAE."""
    densities = {(row["target"], row["group"]): Density.empty(row) for row in metrics}
    maes = {row["target"]: row["mae"] for row in metrics if row["group"] == "all"}
    worst: list[dict[str, Any]] = []
    for file in files:
        for batch in pq.ParquetFile(file, page_checksum_verification=True).iter_batches(1 << 18):
            coded = pc.dictionary_encode(batch["target"])
            codes, reference, predicted, numbers = map(
                as_numpy, (coded.indices, batch["reference"], batch["predicted"], batch["Z"])
            )
            for code, target in enumerate(coded.dictionary.to_pylist()):
                rows = np.flatnonzero(codes == code)
                densities[target, "all"].add(reference[rows], predicted[rows])
                for number in np.unique(numbers[rows][numbers[rows] > 0]):
                    own = rows[numbers[rows] == number]
                    densities[target, SYMBOLS[int(number)]].add(reference[own], predicted[own])
                if target in targets:
                    errors = np.abs(predicted[rows] - reference[rows]) / (maes[target] or 1)
                    for place in np.argpartition(-errors, min(WORST, len(rows)) - 1)[:WORST]:
                        worst.append({**batch.slice(rows[place], 1).to_pylist()[0], "multiple": float(errors[place])})
            worst = sorted(worst, key=lambda row: -row["multiple"])[:WORST]
    return densities, worst
