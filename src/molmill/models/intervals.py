"""Intervals by split conformal prediction, from structures that the fit never saw.

A predictor gives each value some doubts, such as the spread of its trees. The half-width is
`scale * prod(doubts ** powers)`. The powers are a quantile regression that all targets share, and each target's scale
is its conformal quantile, for each element if the target is given per atom.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from molmill.elements import SYMBOLS

LEVEL = 0.9
POWERS = np.linspace(0, 1.5, 16)
ROWS_FOR_POWERS = 4000  # of each target
FLAGGED = 0.01  # of the calibration structures have intervals so wide that they would be flagged
FEWEST = math.ceil(round(LEVEL / (1 - LEVEL), 6))  # labels, below which there is no interval


@dataclass(frozen=True, eq=False)
class Intervals:
    powers: np.ndarray  # (doubts,)
    floors: np.ndarray  # (targets, doubts), added to the doubts, since one of zero does not mean an error of zero
    scales: np.ndarray  # (targets, elements), NaN for a target with too few labels
    thirds: np.ndarray  # (targets, 2) the half-widths that cut the calibration values into thirds
    widest: np.ndarray  # (1,) the `looseness` above which a structure is flagged
    caps: np.ndarray  # (targets,) the largest half-width, or infinity

    @classmethod
    def fit(
        cls,
        errors: Sequence[np.ndarray],
        doubts: Sequence[np.ndarray],
        owners: Sequence[np.ndarray],
        elements: Sequence[np.ndarray],
        rare: Sequence[np.ndarray] = (),
    ) -> "Intervals":
        """For each target, its rows' absolute errors (NaN without a label), doubts, structures and atomic numbers.

        `rare` marks the rows that differ from the value which a target mostly has. The intervals hold those as well,
        or they could hold nine values in ten by holding nothing but zeros.
        """
        floors = np.array([0.05 * part.mean(axis=0) + 1e-30 for part in doubts])
        logs = [np.log(part + floor) for part, floor in zip(doubts, floors, strict=True)]
        known = [
            (np.log(e[e == e] + 1e-30), part[e == e], z[e == e])
            for e, part, z in zip(errors, logs, elements, strict=True)
        ]
        powers = _powers([(e, part) for e, part, _ in known if len(e) >= FEWEST], floors.shape[1])
        scales = np.array([_scales(e - part @ powers, z) for e, part, z in known])
        caps = np.full(len(errors), np.inf)
        for index, rows in enumerate(rare):
            if rows.any():
                scores = np.log(errors[index][rows] + 1e-30) - logs[index][rows] @ powers
                score = _conformal(scores, LEVEL) if len(scores) >= FEWEST else scores.max()
                scales[index] = np.maximum(scales[index], np.exp(score))
                # That scale is set by values which the model was sure were usual, and is far too large for the rest.
                caps[index] = max(np.nanmax(errors[index]), 1e-30)
        widths = [
            np.minimum(own[z] * np.exp(part @ powers), cap)
            for own, z, part, cap in zip(scales, elements, logs, caps, strict=True)
        ]
        thirds = np.array([np.quantile(part, [1 / 3, 2 / 3]) for part in widths])
        loose = looseness(widths, owners, thirds, 1 + max(int(rows.max()) for rows in owners))
        return cls(powers, floors, scales, thirds, np.array([_conformal(loose, 1 - FLAGGED)]), caps)

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray]) -> "Intervals | None":
        arrays = {key.removeprefix("intervals/"): state[key] for key in state if key.startswith("intervals/")}
        if not arrays:
            return None
        arrays.setdefault("caps", np.full(len(arrays["scales"]), np.inf))  # model format 1 has none
        return cls(**arrays)

    def state(self) -> dict[str, np.ndarray]:
        return {f"intervals/{name}": values for name, values in vars(self).items()}

    def half_widths(self, target: int, doubts: np.ndarray, elements: np.ndarray) -> np.ndarray:
        widths = self.scales[target, elements] * ((doubts + self.floors[target]) ** self.powers).prod(axis=1)
        return np.minimum(widths, self.caps[target])


def looseness(widths: Sequence[np.ndarray], owners: Sequence[np.ndarray], thirds: np.ndarray, count: int) -> np.ndarray:
    """How many times as wide as usual each structure's intervals are, as a geometric mean."""
    ratios = [
        np.bincount(rows, np.log(part / usual), count) / np.bincount(rows, minlength=count).clip(1)
        for part, rows, usual in zip(widths, owners, thirds.mean(axis=1), strict=True)
        if usual > 0
    ]
    return np.exp(np.mean(ratios, axis=0)) if ratios else np.ones(count)


def _scales(scores: np.ndarray, elements: np.ndarray) -> np.ndarray:
    """An element with too few labels takes the scale of all atoms."""
    logs = np.full(len(SYMBOLS), _conformal(scores, LEVEL))
    for element in np.flatnonzero(np.bincount(elements) >= FEWEST):
        logs[element] = _conformal(scores[elements == element], LEVEL)
    return np.exp(logs)


def _conformal(scores: np.ndarray, level: float) -> float:
    """The score that a new one stays below with at least this chance, or NaN if there are too few to tell."""
    rank = math.ceil(round((len(scores) + 1) * level, 6))
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.nan


def _powers(targets: Sequence[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """Minimise the pinball loss of the logarithms, one power at a time."""
    samples = [(e[:: 1 + len(e) // ROWS_FOR_POWERS], part[:: 1 + len(e) // ROWS_FOR_POWERS]) for e, part in targets]

    def loss(powers: np.ndarray) -> float:
        excesses = [(scores := e - part @ powers) - _conformal(scores, LEVEL) for e, part in samples]
        return sum(np.maximum(LEVEL * excess, (LEVEL - 1) * excess).mean() for excess in excesses)

    powers = np.full(count, 0.5 / count)
    for index in [*range(count)] * 4:
        powers = min((np.where(np.arange(count) == index, power, powers) for power in POWERS), key=loss)
    return powers
