"""Labels that look like failed calculations: an energy of 0 among ones of -11,000 eV, or a gap of 9999.

The rule comes from the training labels alone, and never from a model's errors. A label's distance is measured from a
robust baseline, in units of the distance within which nine training labels in ten lie. It has failed if it is at least
OUTLIER_DISTANCE such units away and a clear gap parts it from the others, or if it is CERTAIN_DISTANCE away.
"""

import numpy as np

from molmill.targets import leaves_span
from molmill.training.label_table import LabelTable, in_chunks
from molmill.training.least_squares import least_squares, unvaried_directions

OUTLIER_DISTANCE = 10.0
CERTAIN_DISTANCE = 100.0
GAP_RATIO = 2.5  # a clear gap is a distance of more than this many times the next smaller one
ABSURD = 1e30  # no property has such a value in any unit, and float32 ends soon after it
MIN_LABELS = 20  # training labels, below which only absurd ones are told
# If a larger share of the labels outside training is far, they are another kind of data and no accidents.
MAX_HELD_OUT_SHARE = 0.1
SAMPLE_SIZE = 5000  # labels that the robust baseline is fitted to
REWEIGHTING_ROUNDS = 25


def usual_value(labels: np.ndarray) -> float | None:
    """Return the value that more than half of the labels have, but not all of them, or None if there is none."""
    median = float(np.median(labels))
    return median if len(labels) > np.count_nonzero(labels == median) > len(labels) / 2 else None


def failed_structure_labels(table: LabelTable, column: int, training: np.ndarray) -> np.ndarray:
    """Return a (structures,) mask of the labels that look failed, for a target with one value a structure.

    `column` is the target's column in `table.lowest`, and `training` is a mask of the structures that set the rule.
    """
    labels = table.lowest[:, column]
    sizes = table.sizes
    judged = (np.abs(labels) <= ABSURD) & (sizes > 1)  # a free atom is rightly far from any baseline
    if np.count_nonzero(judged & training) >= MIN_LABELS:
        usual = usual_value(labels[judged & training])
        if usual is not None:
            judged &= labels != usual
    sample = np.flatnonzero(judged & training)
    if len(sample) < MIN_LABELS:
        return np.zeros(len(labels), bool)
    sample = sample[:: 1 + len(sample) // SAMPLE_SIZE]
    residuals = _robust_residuals(table, labels, sample, np.flatnonzero(judged))
    spread = _ninetieth_percentile(np.abs(labels[sample] - np.median(labels[sample])))
    floor = 1e-4 * spread  # for a target that is exactly a sum
    # A large structure is far from the baseline of a sum just for being large, so its error for each atom counts too.
    whole = _scaled_distances(residuals, sample, floor)
    by_atom = _scaled_distances(residuals / sizes, sample, floor / np.median(sizes[sample]))
    return _beyond_gap(np.minimum(whole, by_atom), training)


def failed_atom_labels(table: LabelTable, column: int, atom_column: int, training: np.ndarray) -> np.ndarray:
    """Return a (structures,) mask of those whose most extreme label looks failed, for a target of atoms.

    `column` and `atom_column` are the target's columns in `table.lowest` and `table.highest`. `training` is a mask of
    the structures that set the rule.
    """
    lowest, highest = table.lowest[:, column], table.highest[:, atom_column]
    judged = (np.abs(lowest) <= ABSURD) & (np.abs(highest) <= ABSURD) & ((lowest != 0) | (highest != 0))
    sample = np.flatnonzero(judged & training)
    if len(sample) < MIN_LABELS:
        return np.zeros(len(lowest), bool)
    centre = np.median(lowest[sample] + highest[sample]) / 2
    distances = np.where(judged, np.maximum(highest - centre, centre - lowest), 0)
    return _beyond_gap(_scaled_distances(distances, sample, 0), training)


def _ninetieth_percentile(distances: np.ndarray) -> float:
    return float(np.quantile(distances, 0.9, method="lower"))


def _scaled_distances(distances: np.ndarray, sample: np.ndarray, floor: float) -> np.ndarray:
    """Divide distances by the 90th percentile of those in `sample`, or by `floor` if that is larger."""
    unit = max(_ninetieth_percentile(distances[sample]), floor)
    return distances / unit if unit else np.zeros(len(distances))


def _beyond_gap(distances: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Return a mask of the scaled distances that are outliers by the rule at the top of this module."""
    ascending = np.sort(distances[training])
    gaps = np.flatnonzero((ascending[1:] > OUTLIER_DISTANCE) & (ascending[1:] > GAP_RATIO * ascending[:-1]))
    last_ordinary = ascending[gaps[0]] if len(gaps) else ascending[-1]
    far = distances > np.clip(GAP_RATIO * last_ordinary, OUTLIER_DISTANCE, CERTAIN_DISTANCE)
    others = far & ~training
    if others.sum() > max(1, MAX_HELD_OUT_SHARE * np.count_nonzero(~training)):
        return far & training
    return far


def _robust_residuals(table: LabelTable, labels: np.ndarray, sample: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """Each judged label's distance from the best of three baselines: the median, per-element sums and means.

    It is 0 for a composition whose baseline the sample does not fix.
    """
    terms = table.terms(sample)
    median = np.median(labels[sample])
    candidates = [np.zeros(terms.shape[1])]
    candidates[0][table.columns("intensive")[:-3]] = median  # the shares add up to 1
    for pooling in "extensive", "intensive":
        if 3 * np.linalg.matrix_rank(terms[:, table.columns(pooling)]) <= len(sample):
            candidates.append(_least_absolute_deviations(terms, labels[sample], table.columns(pooling)))
    best = min(
        candidates, key=lambda coefficients: _ninetieth_percentile(np.abs(labels[sample] - terms @ coefficients))
    )
    counted = table.columns("extensive")
    unvaried = unvaried_directions(terms[:, counted].T @ terms[:, counted])
    residuals = np.zeros(len(labels))
    for rows in in_chunks(judged):
        terms = table.terms(rows)
        residuals[rows] = np.abs(labels[rows] - terms @ best) * ~leaves_span(terms[:, counted], unvaried)
    return residuals


def _least_absolute_deviations(terms: np.ndarray, labels: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Minimise the absolute errors, by least squares with each row weighted by the inverse of its last error."""
    rows = np.column_stack([terms, labels])
    errors = np.abs(labels - np.median(labels))
    for _ in range(REWEIGHTING_ROUNDS):
        weights = 1 / np.maximum(errors, 0.1 * np.median(errors) + 1e-30)
        coefficients = least_squares((rows.T * weights) @ rows, columns).coefficients
        errors = np.abs(labels - terms @ coefficients)
    return coefficients
