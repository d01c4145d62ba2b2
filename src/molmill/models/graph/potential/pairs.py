"""The pairs of atoms within a cutoff, each listed once, and a list of them that serves many steps of dynamics."""

from dataclasses import dataclass

import numpy as np

from molmill.descriptors.neighbours import find_neighbours
from molmill.structures import Structures

SKIN = 0.6  # Å beyond the cutoff, within which a list that is to be reused holds pairs
_SKEW_AXIS = np.array([1, 2**-0.5, np.pi / 10])  # no lattice vector is perpendicular to it


@dataclass(frozen=True)
class Pairs:
    """Pairs of atoms in a batch. Each periodic image makes a pair of its own."""

    firsts: np.ndarray  # (pairs,) int64, indices into the batch
    seconds: np.ndarray
    vectors: np.ndarray  # (pairs, 3) float64, from the first atom to the second, in Å

    @property
    def distances(self) -> np.ndarray:
        """The (pairs,) distances in Å."""
        return np.sqrt(np.einsum("pa,pa->p", self.vectors, self.vectors))

    def __getitem__(self, chosen: np.ndarray) -> "Pairs":
        """Take the pairs in a mask."""
        return Pairs(self.firsts[chosen], self.seconds[chosen], self.vectors.compress(chosen, axis=0))


def find_pairs(structures: Structures, cutoff: float) -> Pairs:
    """List the pairs that are nearer than `cutoff` Å."""
    near = find_neighbours(structures, cutoff)
    both_ways = Pairs(near.centres, near.atoms, near.vectors)
    is_own_image = both_ways.firsts == both_ways.seconds
    points_forward = np.einsum("pa,a->p", both_ways.vectors, _SKEW_AXIS) > 0
    return both_ways[np.where(is_own_image, points_forward, both_ways.firsts < both_ways.seconds)]


class ReusedPairs:
    """Does as `find_pairs` for one structure that moves, and searches again only when a pair could be missing."""

    def __init__(self) -> None:
        self.searches = 0
        self._searched: tuple[Structures, Pairs] | None = None

    def __call__(self, structure: Structures, cutoff: float) -> Pairs:
        """Return the pairs that are nearer than `cutoff` Å, which must be the same at each call."""
        pairs = _carried_along(*self._searched, structure, cutoff) if self._searched else None
        if pairs is None:
            pairs = find_pairs(structure, cutoff + SKIN)
            self._searched = structure, pairs
            self.searches += 1
        return pairs[pairs.distances < cutoff]


def _carried_along(before: Structures, pairs: Pairs, now: Structures, cutoff: float) -> Pairs | None:
    """Move the pairs with the atoms and the cell. Return None if a pair from beyond the skin may have come near."""
    if before.positions.shape != now.positions.shape or (before.pbc != now.pbc).any():
        return None
    deformation, least_stretch = np.eye(3), 1.0
    if (before.cells != now.cells).any():
        if np.linalg.matrix_rank(before.cells[0]) < 3:
            return None
        deformation = np.linalg.solve(before.cells[0], now.cells[0])
        least_stretch = np.linalg.svd(deformation, compute_uv=False).min()

    moves = now.positions - before.positions @ deformation
    longest_move = np.sqrt(np.square(moves).sum(axis=1).max())
    if least_stretch * (cutoff + SKIN) - 2 * longest_move < cutoff:
        return None
    vectors = pairs.vectors @ deformation + moves.take(pairs.seconds, axis=0) - moves.take(pairs.firsts, axis=0)
    return Pairs(pairs.firsts, pairs.seconds, vectors)
