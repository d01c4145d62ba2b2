"""Intervals by split conformal prediction, from structures that the fit never saw.

A predictor gives each value some uncertainty features, such as the spread of its trees. The half-width is
`scale * prod(features ** powers)`. The powers are a quantile regression that all targets share, and each target's scale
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
FEWEST_LABELS = math.ceil(round(LEVEL / (1 - LEVEL), 6))  # labels, below which there is no interval


@dataclass(frozen=True, eq=False)
class Intervals:
    """What turns the uncertainty features of a prediction into the half-width of its 90% interval."""

    powers: np.ndarray  # (features,)
    floors: np.ndarray  # (targets, features), added to the features, since one of zero does not mean an error of zero
    scales: np.ndarray  # (targets, elements), NaN for a target with too few labels
    thirds: np.ndarray  # (targets, 2) the half-widths that cut the calibration values into thirds
    widest: np.ndarray  # (1,) the relative width above which a structure is flagged
    caps: np.ndarray  # (targets,) the largest half-width, or infinity

    @classmethod
    def fit(
        cls,
        errors: Sequence[np.ndarray],
        features: Sequence[np.ndarray],
        owners: Sequence[np.ndarray],
        elements: Sequence[np.ndarray],
        rare: Sequence[np.ndarray] = (),
    ) -> "Intervals":
        """For each target, its rows' absolute errors (NaN without a label), features, structures and atomic numbers.

        `rare` marks the rows that differ from the value which a target mostly has. The intervals hold those as well,
        or they could hold nine values in ten by holding nothing but zeros.
        """
        floors = np.array([0.05 * part.mean(axis=0) + 1e-30 for part in features])
        logs = [np.log(part + floor) for part, floor in zip(features, floors, strict=True)]
        log_errors, known_logs, known_elements = [], [], []
        for own_errors, own_logs, own_elements in zip(errors, logs, elements, strict=True):
            labelled = ~np.isnan(own_errors)
            log_errors.append(np.log(own_errors[labelled] + 1e-30))
            known_logs.append(own_logs[labelled])
            known_elements.append(own_elements[labelled])
        samples = list(zip(log_errors, known_logs, strict=True))
        powers = _powers([sample for sample in samples if len(sample[0]) >= FEWEST_LABELS], floors.shape[1])
        scores_by_target = [own_errors - own_logs @ powers for own_errors, own_logs in samples]
        scales = np.array(list(map(_scales, scores_by_target, known_elements)))

        caps = np.full(len(errors), np.inf)
        for index, rows in enumerate(rare):
            if rows.any():
                scores = np.log(errors[index][rows] + 1e-30) - logs[index][rows] @ powers
                score = _conformal(scores, LEVEL) if len(scores) >= FEWEST_LABELS else scores.max()
                scales[index] = np.maximum(scales[index], np.exp(score))
                # That scale is set by values which the model was sure were usual, and is far too large for the rest.
                caps[index] = max(np.nanmax(errors[index]), 1e-30)
        widths = [
            np.minimum(own[z] * np.exp(part @ powers), cap)
            for own, z, part, cap in zip(scales, elements, logs, caps, strict=True)
        ]
        thirds = np.array([np.quantile(part, [1 / 3, 2 / 3]) for part in widths])
        ratios = relative_widths(widths, owners, thirds, 1 + max(int(rows.max()) for rows in owners))
        return cls(powers, floors, scales, thirds, np.array([_conformal(ratios, 1 - FLAGGED)]), caps)

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray]) -> "Intervals | None":
        """Find the intervals among a model's arrays. One that was not calibrated has none."""
        arrays = {key.removeprefix("intervals/"): state[key] for key in state if key.startswith("intervals/")}
        if not arrays:
            return None
        arrays.setdefault("caps", np.full(len(arrays["scales"]), np.inf))  # model format 1 has none
        return cls(**arrays)

    def state(self) -> dict[str, np.ndarray]:
        """Return its arrays, under the names that a model file has for them."""
        return {f"intervals/{name}": values for name, values in vars(self).items()}

    def half_widths(self, target: int, features: np.ndarray, elements: np.ndarray) -> np.ndarray:
        """Return (rows,) half-widths in the target's unit, from (rows, features) and the rows' atomic numbers."""
        widths = self.scales[target, elements] * ((features + self.floors[target]) ** self.powers).prod(axis=1)
        return np.minimum(widths, self.caps[target])


def relative_widths(
    widths: Sequence[np.ndarray], owners: Sequence[np.ndarray], thirds: np.ndarray, count: int
) -> np.ndarray:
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
    for element in np.flatnonzero(np.bincount(elements) >= FEWEST_LABELS):
        logs[element] = _conformal(scores[elements == element], LEVEL)
    return np.exp(logs)


def _conformal(scores: np.ndarray, level: float) -> float:
    """The score that a new one stays below with at least this chance, or NaN if there are too few to tell."""
    rank = math.ceil(round((len(scores) + 1) * level, 6))
    return float(np.partition(scores, rank - 1)[rank - 1]) if rank <= len(scores) else math.nan


def _powers(targets: Sequence[tuple[np.ndarray, np.ndarray]], count: int) -> np.ndarray:
    """Minimise the pinball loss of the logarithms, one power at a time."""
    samples = []
    for log_errors, log_features in targets:
        stride = 1 + len(log_errors) // ROWS_FOR_POWERS
        samples.append((log_errors[::stride], log_features[::stride]))

    def loss(powers: np.ndarray) -> float:
        total = 0.0
        for log_errors, log_features in samples:
            scores = log_errors - log_features @ powers
            excess = scores - _conformal(scores, LEVEL)
            total += np.maximum(LEVEL * excess, (LEVEL - 1) * excess).mean()
        return total

    powers = np.full(count, 0.5 / count)
    for index in [*range(count)] * 4:
        powers = min((np.where(np.arange(count) == index, power, powers) for power in POWERS), key=loss)
    return powers
