"""Bond graphs, so that duplicates and conformers can be told from other molecules."""

from typing import NamedTuple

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


class BondKeys(NamedTuple):
    """Numbers for each structure that do not depend on its atom order or its conformer.

    The uint64 keys are Weisfeiler-Lehman hashes. The few graphs that share one merely stay together in a split.
    """

    graphs: np.ndarray  # equal for equal bond graphs
    skeletons: np.ndarray  # equal for equal graphs of the atoms other than hydrogen
    hydrogens: np.ndarray  # int64: their count less the charge, which neither a tautomer nor a protonation changes
    crystals: np.ndarray  # like `graphs`, and equal for a cell and its supercells too


def bond_keys(structures: Structures, *, own_bonds: bool = True) -> BondKeys:
    """The bonds are the input's own where it has them, as those hold in any conformer, or else come from distances."""
    graphs, skeletons, crystals = np.empty((3, len(structures)), np.uint64)
    stated = np.array([own_bonds and bonds is not None for bonds in structures.bonds], bool)
    large = needs_cell_list(structures) & ~stated  # each gets its own search radius
    for rows in np.flatnonzero(stated), np.flatnonzero(~stated & ~large), *np.flatnonzero(large)[:, None]:
        batch = structures[rows]
        pairs = _stated_pairs(batch) if stated[rows].all() else _near_pairs(batch)
        colours, is_heavy = _colours(batch.numbers, pairs), batch.numbers > 1
        graphs[rows] = _segment_sums(colours, batch.offsets)
        # The mean of the colours' top 24 bits, in fixed point, which a supercell leaves exactly as it is.
        sums = _segment_sums(colours >> np.uint64(40), batch.offsets)
        crystals[rows] = (sums << np.uint64(16)) // batch.sizes.astype(np.uint64)
        heavy_colours = _colours(batch.numbers, pairs[:, is_heavy[pairs].all(axis=0)])
        skeletons[rows] = _segment_sums(heavy_colours * is_heavy, batch.offsets)
    hydrogens = np.rint(structures.sum_by_structure(structures.numbers == 1) - structures.charges).astype(np.int64)
    return BondKeys(graphs, skeletons, hydrogens, crystals)


def bond_graph_keys(structures: Structures, *, own_bonds: bool = True) -> np.ndarray:
    """A uint64 for each structure that is equal for equal bond graphs, in any atom order."""
    return bond_keys(structures, own_bonds=own_bonds).graphs


def _colours(numbers: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """A hash of each atom's element and of the atoms up to ROUNDS bonds away."""
    centres, others = pairs
    offsets = np.searchsorted(centres, np.arange(len(numbers) + 1))
    colours = numbers.astype(np.uint64)
    for _ in range(ROUNDS):
        colours = scrambled(colours + _segment_sums(scrambled(colours)[others], offsets))
    return colours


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


def _segment_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])[offsets])
