"""Dipole moments from point charges."""

import numpy as np

from molmill.structures import Structures
from molmill.units import DEBYE_PER_E_ANGSTROM


def dipole_vectors(structures: Structures, charges: np.ndarray) -> np.ndarray:
    """(structures, 3) sums of q r, in e Å. A periodic structure gets NaN."""
    moments = np.column_stack([structures.sum_by_structure(charges * axis) for axis in structures.centred_positions.T])
    return np.where(structures.periodic[:, None], np.nan, moments)


def dipoles(structures: Structures, charges: np.ndarray) -> np.ndarray:
    """Their lengths, in D."""
    return DEBYE_PER_E_ANGSTROM * np.linalg.norm(dipole_vectors(structures, charges), axis=1)
