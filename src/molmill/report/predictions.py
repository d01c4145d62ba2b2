"""One pass over a model's predictions, in bounded memory: their densities, and the worst of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from molmill.elements import SYMBOLS
from molmill.storage.shards import as_numpy
from molmill.training.metrics import Errors, MetricRow

WORST = 10  # predictions that the report lists
BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Density:
    """A histogram of predictions against references. Both axes run from `low` to `high`."""

    low: float
    high: float
    counts: np.ndarray  # (bins, bins), by reference and then by prediction

    @classmethod
    def empty(cls, errors: Errors) -> "Density":
        """Make a histogram that has room for the rows which gave these errors."""
        margin = 0.04 * (errors.high - errors.low) or 0.5
        bins = 140 if errors.n > 20_000 else 70
        return cls(errors.low - margin, errors.high + margin, np.zeros((bins, bins), np.int64))

    def add(self, reference: np.ndarray, predicted: np.ndarray) -> None:
        """Count some more (rows,) values."""
        bins = len(self.counts)
        cells = self._bins_of(reference) * bins + self._bins_of(predicted)
        self.counts[:] += np.bincount(cells, minlength=bins * bins).reshape(bins, bins)

    def _bins_of(self, values: np.ndarray) -> np.ndarray:
        bins = len(self.counts)
        return ((values - self.low) * (bins / (self.high - self.low))).astype(int).clip(0, bins - 1)


@dataclass(frozen=True)
class Miss:
    """One of the worst predictions."""

    structure: int
    atom: int | None
    number: int | None  # the atom's atomic number
    target: str
    reference: float
    predicted: float
    multiple: float  # of the target's MAE
    component: str | None = None  # of a force or a stress
    name: str = ""
    detail: str = ""  # the structure's SMILES, or where it was read


def scan_predictions(
    files: Iterable[Path], metrics: Sequence[MetricRow], targets: Sequence[str]
) -> tuple[dict[tuple[str, str], Density], list[Miss]]:
    """Return a density for each target and group, and the rows whose error is the largest multiple of their MAE."""
    densities = {(row.target, row.group): Density.empty(row.errors) for row in metrics}
    maes = {row.target: row.errors.mae for row in metrics if row.group == "all"}
    worst: list[Miss] = []
    for file in files:
        for batch in pq.ParquetFile(file, page_checksum_verification=True).iter_batches(BATCH_ROWS):
            coded = pc.dictionary_encode(batch["target"])
            codes, numbers = as_numpy(coded.indices), as_numpy(batch["Z"])
            reference, predicted = as_numpy(batch["reference"]), as_numpy(batch["predicted"])
            for code, target in enumerate(coded.dictionary.to_pylist()):
                rows = np.flatnonzero(codes == code)
                densities[target, "all"].add(reference[rows], predicted[rows])
                for number in np.unique(numbers[rows][numbers[rows] > 0]):
                    own = rows[numbers[rows] == number]
                    densities[target, SYMBOLS[int(number)]].add(reference[own], predicted[own])
                if target not in targets:
                    continue
                multiples = np.abs(predicted[rows] - reference[rows]) / (maes[target] or 1)
                for place in np.argpartition(-multiples, min(WORST, len(rows)) - 1)[:WORST]:
                    [row] = batch.slice(rows[place], 1).to_pylist()
                    miss = Miss(
                        structure=row["structure"],
                        atom=row["atom"],
                        number=row["Z"],
                        target=target,
                        reference=row["reference"],
                        predicted=row["predicted"],
                        multiple=float(multiples[place]),
                        component=row.get("component"),
                    )
                    worst.append(miss)
            worst = sorted(worst, key=lambda miss: -miss.multiple)[:WORST]
    return densities, worst
