"""Linear fits from a Gram matrix, which can be summed over any number of rows in bounded memory."""

from typing import NamedTuple

import numpy as np


class LinearFit(NamedTuple):
    """The result of a least-squares fit: its coefficients, the sum of its squared errors and the rank of its terms."""

    coefficients: np.ndarray  # one for each column of the Gram matrix but the last, and 0 for those not taken
    squared_error: float
    rank: int


def least_squares(gram: np.ndarray, columns: np.ndarray) -> LinearFit:
    """Fit the last column of some data by its `columns`, given only the Gram matrix `data.T @ data`.

    Of equally good fits, it gives the one with the smallest scaled terms.
    """
    coefficients = np.zeros(len(gram) - 1)
    moments = gram[columns, -1]
    norms = np.sqrt(gram[columns, columns]).clip(1e-30)
    scaled = gram[np.ix_(columns, columns)] / np.outer(norms, norms)
    solution, _, rank, _ = np.linalg.lstsq(scaled, moments / norms, rcond=1e-11)
    coefficients[columns] = solution / norms
    squared_error = max(gram[-1, -1] - coefficients[columns] @ moments, 1e-13 * gram[-1, -1])
    return LinearFit(coefficients, squared_error, int(rank))


def unvaried_directions(gram: np.ndarray) -> np.ndarray:
    """Find the combinations of columns that are zero on every row of the data, from its Gram matrix.

    They are returned as (directions, columns) unit vectors. No fit to the data can fix a coefficient along them.
    """
    norms = np.sqrt(np.diag(gram))
    norms[norms == 0] = 1
    values, vectors = np.linalg.eigh(gram / np.outer(norms, norms))
    directions = vectors[:, values < 1e-11 * values[-1]].T / norms
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)
