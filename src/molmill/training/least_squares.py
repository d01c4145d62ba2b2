"""Linear fits from a Gram matrix, which can be summed over any number of rows in bounded memory."""

from typing import NamedTuple

import numpy as np


class LinearFit(NamedTuple):
    coefficients: np.ndarray  # one for each column of the Gram matrix but the last, and 0 for those not taken
    squared_error: float
    rank: int


def least_squares(gram: np.ndarray, columns: np.ndarray) -> LinearFit:
    """Fit the last column by these ones. Of equally good fits, it gives the one with the smallest scaled terms."""
    coefficients, moments = np.zeros(len(gram) - 1), gram[columns, -1]
    norms = np.sqrt(gram[columns, columns]).clip(1e-30)
    scaled = gram[np.ix_(columns, columns)] / np.outer(norms, norms)
    solution, _, rank, _ = np.linalg.lstsq(scaled, moments / norms, rcond=1e-11)
    coefficients[columns] = solution / norms
    squared_error = max(gram[-1, -1] - coefficients[columns] @ moments, 1e-13 * gram[-1, -1])
    return LinearFit(coefficients, squared_error, int(rank))


def unvaried_directions(gram: np.ndarray) -> np.ndarray:
    """(directions, columns): unit vectors that span what is zero on every row."""
    norms = np.sqrt(np.diag(gram))
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    directions = vectors[:, values < 1e-11 * values[-1]].T / norms
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
