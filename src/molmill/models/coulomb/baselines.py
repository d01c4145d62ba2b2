"""What the Coulomb network is left to learn: each target less a sum of one term an atom, all in float64."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from molmill.descriptors.coulomb import atomic_numbers
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.models.coulomb.inputs import square
from molmill.training.batches import in_order
from molmill.training.examples import Examples, Rows


@dataclass(frozen=True)
class Residuals:
    """The (targets,) range and root mean square of the training labels less a baseline."""

    low: np.ndarray
    high: np.ndarray
    spread: np.ndarray


def composition(matrices: np.ndarray) -> np.ndarray:
    """Return (rows, elements) atom counts by atomic number. Column 0 is 1, for a baseline's constant."""
    places = atomic_numbers(matrices) + len(SYMBOLS) * np.arange(len(matrices))[:, None]
    counts = np.bincount(places.ravel(), minlength=len(matrices) * len(SYMBOLS)).reshape(-1, len(SYMBOLS))
    counts[:, 0] = 1
    return counts.astype(np.float64)


def subtract(baseline: np.ndarray, rows: Rows) -> np.ndarray:
    """Return the (rows, targets) labels less an (elements, targets) baseline."""
    # einsum does not wake NumPy's BLAS threads, which would then spin on the cores that torch is using.
    return rows.targets - np.einsum("re,et->rt", composition(square(rows.inputs)), baseline)


def fit_baseline(examples: Examples, targets: Sequence[str]) -> np.ndarray:
    """Return the (elements, targets) least-squares baseline. It takes all rows, since an element may be rare."""
    gram, moments = np.zeros((len(targets), len(SYMBOLS), len(SYMBOLS))), np.zeros((len(targets), len(SYMBOLS)))
    for rows in in_order(examples):
        counts = composition(square(rows.inputs))
        present = np.flatnonzero(counts.any(axis=0))
        for target, labels in enumerate(rows.targets.T):
            if np.isinf(labels).any():
                structure = rows.structures[np.isinf(labels).argmax()]
                raise MolmillError(f'structure {structure}: "{targets[target]}" is infinite; correct it or remove it')
            known = counts[:, present][~np.isnan(labels)]
            gram[target][np.ix_(present, present)] += known.T @ known
            moments[target, present] += labels[~np.isnan(labels)] @ known
    baseline = np.zeros((len(SYMBOLS), len(targets)))
    for target, name in enumerate(targets):
        if not gram[target, 0, 0]:
            raise MolmillError(f'no training structure has a value of "{name}"')
        # Centred, so that counts which the data cannot tell from the constant get no weight.
        means = gram[target, 0] / gram[target, 0, 0]
        centred = gram[target] - np.outer(gram[target, 0], means)
        terms = np.linalg.lstsq(centred, moments[target] - means * moments[target, 0], rcond=1e-11)[0]
        terms[0] = moments[target, 0] / gram[target, 0, 0] - means[1:] @ terms[1:]
        baseline[:, target] = terms
    return baseline


def residuals(examples: Examples, baseline: np.ndarray) -> Residuals:
    """Describe what a baseline leaves of the labels."""
    count = baseline.shape[1]
    low, high, squares, labels = np.full(count, np.inf), np.full(count, -np.inf), np.zeros(count), np.zeros(count)
    for rows in in_order(examples):
        values = subtract(baseline, rows)
        low, high = np.fmin(low, np.fmin.reduce(values)), np.fmax(high, np.fmax.reduce(values))
        squares += np.nansum(values**2, axis=0)
        labels += (~np.isnan(values)).sum(axis=0)
    return Residuals(low, high, np.sqrt(squares / labels))
