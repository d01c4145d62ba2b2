"""A wall between atoms that come closer than any pair of their elements did in training.

A network knows nothing of such distances, and may well attract there, so that a run of dynamics collapses. The wall
starts a little inside the shortest distance seen. It therefore changes nothing that was learned.
"""

import numpy as np

from molmill.elements import RADII
from molmill.models.graph.potential.references import References

ONSET_SHARE = 0.92  # of the shortest distance seen
# Two elements that never came close in training get no wall beyond the sum of their covalent radii and this many Å.
WIDEST_GAP = 1.0
HEIGHT = 1000.0  # eV at half the onset; that gives about 10 eV/Å at a tenth inside it


def onsets(references: References) -> np.ndarray:
    """Return the (elements, elements) distances in Å at which the wall starts."""
    radii = RADII[references.elements]
    return ONSET_SHARE * np.minimum(references.closest, radii[:, None] + radii + WIDEST_GAP)


def wall(distances: np.ndarray, onset: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the energies and their derivatives for (pairs,) distances below their onsets.

    The energy is a cube, so the force and its slope start from zero. `scale` is the size of the training forces, which
    raises the wall for labels in a smaller unit than eV.
    """
    height, depth = HEIGHT * max(1.0, scale), onset / distances - 1
    return height * depth**3, -3 * height * depth**2 * onset / distances**2
