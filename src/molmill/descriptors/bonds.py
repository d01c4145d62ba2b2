"""Bond graphs, so that duplicates and conformers can be told from other molecules."""

from typing import NamedTuple

import numpy as np

from molmill.descriptors.hashing import scrambled
from molmill.descriptors.neighbours import crowding, find_neighbours, needs_cell_list
from molmill.elements import RADII
from molmill.structures import Structures

STRETCH = 1.2  # atoms are bonded within this multiple of their covalent radii's sum
HASH_ROUNDS = 6
_NO_PAIRS = np.empty((0, 2), np.int64)


def longest_bond(structures: Structures) -> float:
    """Return the greatest distance in Å at which any two atoms of this batch could count as bonded."""
    return 2 * STRETCH * float(RADII[structures.numbers].max(initial=0.3))


class BondKeys(NamedTuple):
    """Four (structures,) arrays that identify each structure's bond graph, in any atom order or conformer.

    The uint64 keys are Weisfeiler-Lehman hashes. The few graphs that share one merely stay together in a split.
    """

    graphs: np.ndarray  # equal for equal bond graphs
    skeletons: np.ndarray  # equal for equal graphs of the atoms other than hydrogen
    hydrogens: np.ndarray  # int64: their count less the charge, which neither a tautomer nor a protonation changes
    crystals: np.ndarray  # like `graphs`, and equal for a cell and its supercells too


def bond_keys(structures: Structures, *, own_bonds: bool = True) -> BondKeys:
    """Hash the bond graph of each structure.

    The bonds are the input's own where it has them, as those hold in any conformer, and otherwise come from distances.
    With `own_bonds=False`, they always come from distances.
    """
    graphs, skeletons, crystals = np.empty((3, len(structures)), np.uint64)
    stated = np.array([own_bonds and bonds is not None for bonds in structures.bonds], bool)
    large = needs_cell_list(structures) & ~stated  # each gets its own search radius
    selections = [np.flatnonzero(stated), np.flatnonzero(~stated & ~large)]
    selections += [np.array([index]) for index in np.flatnonzero(large)]
    for rows in selections:
        batch = structures[rows]
        pairs = _stated_pairs(batch) if stated[rows].all() else _pairs_from_distances(batch)
        hashes = _atom_hashes(batch.numbers, pairs)
        graphs[rows] = _segment_sums(hashes, batch.offsets)
        # The mean of the hashes' top 24 bits, in fixed point, which a supercell leaves exactly as it is.
        sums = _segment_sums(hashes >> np.uint64(40), batch.offsets)
        crystals[rows] = (sums << np.uint64(16)) // batch.sizes.astype(np.uint64)
        is_heavy = batch.numbers > 1
        heavy_hashes = _atom_hashes(batch.numbers, pairs[:, is_heavy[pairs].all(axis=0)])
        skeletons[rows] = _segment_sums(np.where(is_heavy, heavy_hashes, np.uint64(0)), batch.offsets)
    hydrogens = np.rint(structures.sum_by_structure(structures.numbers == 1) - structures.charges).astype(np.int64)
    return BondKeys(graphs=graphs, skeletons=skeletons, hydrogens=hydrogens, crystals=crystals)


def bond_graph_keys(structures: Structures, *, own_bonds: bool = True) -> np.ndarray:
    """Return (structures,) uint64 keys that are equal for equal bond graphs, in any atom order."""
    return bond_keys(structures, own_bonds=own_bonds).graphs


def _atom_hashes(numbers: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Hash each atom's element together with the atoms up to HASH_ROUNDS bonds away."""
    centres, others = pairs
    offsets = np.searchsorted(centres, np.arange(len(numbers) + 1))
    hashes = numbers.astype(np.uint64)
    for _ in range(HASH_ROUNDS):
        hashes = scrambled(hashes + _segment_sums(scrambled(hashes)[others], offsets))
    return hashes


def _stated_pairs(structures: Structures) -> np.ndarray:
    """List the input's own bonds as (2, pairs) atom indices, in both directions and sorted by the first atom."""
    own = (bonds[:, :2] + first for bonds, first in zip(structures.bonds, structures.offsets, strict=False))
    pairs = np.concatenate([_NO_PAIRS, *own])
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    return pairs[pairs[:, 0].argsort()].T


def _pairs_from_distances(structures: Structures) -> np.ndarray:
    """List the atoms that are near enough to be bonded, in the same form as `_stated_pairs`."""
    reach = longest_bond(structures)
    if needs_cell_list(structures).any() and crowding(structures, 0, reach):
        return _NO_PAIRS.T  # the descriptors refuse it with that cause
    near = find_neighbours(structures, reach)
    radii = RADII[structures.numbers]
    pairs = np.array([near.centres, near.atoms])
    return pairs[:, near.distances < STRETCH * radii[pairs].sum(axis=0)]


def _segment_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Add up `values[offsets[i]:offsets[i + 1]]` for each i, modulo 2^64."""
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])[offsets])
