"""Bond graphs, so that duplicates and conformers can be told from other molecules."""

import numpy as np

from molmill.descriptors.hashing import scrambled
from molmill.descriptors.neighbours import crowding, find_neighbours, needs_cell_list
from molmill.elements import RADII
from molmill.structures import Structures

STRETCH = 1.2  # atoms are bonded within this multiple of their covalent radii's sum
ROUNDS = 6
_NO_PAIRS = np.empty((0, 2), np.int64)


def longest_bond(structures: Structures) -> float:
    return 2 * STRETCH * float(RADII[structures.numbers].max(initial=0.3))


def bond_graph_keys(structures: Structures, *, own_bonds: bool = True) -> np.ndarray:
    """A uint64 for each structure that is equal for equal bond graphs, in any atom order.

    It is a Weisfeiler-Lehman hash. The few distinct graphs that share one merely stay together in a split. The bonds
    are the input's own where it has them, as those hold however strained a conformer is, or else come from distances.
    """
    keys = np.empty(len(structures), np.uint64)
    stated = np.array([own_bonds and bonds is not None for bonds in structures.bonds], bool)
    large = needs_cell_list(structures) & ~stated  # each gets its own search radius
    for rows in np.flatnonzero(stated), np.flatnonzero(~stated & ~large), *np.flatnonzero(large)[:, None]:
        batch = structures[rows]
        centres, others = _stated_pairs(batch) if stated[rows].all() else _near_pairs(batch)
        offsets = np.searchsorted(centres, np.arange(len(batch.numbers) + 1))
        colours = batch.numbers.astype(np.uint64)
        for _ in range(ROUNDS):
            colours = scrambled(colours + _segment_sums(scrambled(colours)[others], offsets))
        keys[rows] = _segment_sums(colours, batch.offsets)
    return keys


def _stated_pairs(structures: Structures) -> np.ndarray:
    """(2, pairs): each bond in both directions, sorted by its first atom."""
    own = (bonds[:, :2] + first for bonds, first in zip(structures.bonds, structures.offsets, strict=False))
    pairs = np.concatenate([_NO_PAIRS, *own])
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    return pairs[pairs[:, 0].argsort()].T


def _near_pairs(structures: Structures) -> np.ndarray:
    reach = longest_bond(structures)
    if needs_cell_list(structures).any() and crowding(structures, 0, reach):
        return _NO_PAIRS.T  # the descriptors refuse it with that cause
    near, radii = find_neighbours(structures, reach), RADII[structures.numbers]
    pairs = np.array([near.centres, near.atoms])
    return pairs[:, near.distances < STRETCH * radii[pairs].sum(axis=0)]


def atom_order_keys(structures: Structures) -> np.ndarray:
    """A uint64 for each structure that is equal for the same elements in the same order."""
    atoms = (structures.atom_indices * 256 + structures.numbers).astype(np.uint64)
    return _segment_sums(scrambled(atoms), structures.offsets)


def _segment_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])[offsets])
