"""Bond graphs from distances, so that duplicates and conformers can be told from other molecules."""

import numpy as np
from ase.data import covalent_radii

from molmill.descriptors.neighbours import find_neighbours, needs_cell_list
from molmill.structures import Structures

STRETCH = 1.2  # atoms are bonded within this multiple of their covalent radii's sum
ROUNDS = 6


def longest_bond(structures: Structures) -> float:
    return 2 * STRETCH * float(covalent_radii[structures.numbers].max(initial=0.3))


def bond_graph_keys(structures: Structures) -> np.ndarray:
    """A uint64 for each structure that is equal for equal bond graphs, in any atom order.

    It is a Weisfeiler-Lehman hash. The few distinct graphs that share one merely stay together in a split.
    """
    keys = np.empty(len(structures), np.uint64)
    large = needs_cell_list(structures)  # each gets its own search radius, the one that its crowding was checked for
    for rows in np.flatnonzero(~large), *np.flatnonzero(large)[:, None]:
        batch = structures[rows]
        near = find_neighbours(batch, longest_bond(batch))
        radii = covalent_radii[batch.numbers]
        bonded = near.distances < STRETCH * (radii[near.centres] + radii[near.atoms])
        colours = batch.numbers.astype(np.uint64)
        for _ in range(ROUNDS):
            colours = scrambled(colours + _segment_sums(scrambled(colours)[near.atoms] * bonded, near.offsets))
        keys[rows] = _segment_sums(colours, batch.offsets)
    return keys


def atom_order_keys(structures: Structures) -> np.ndarray:
    """A uint64 for each structure that is equal for the same elements in the same order."""
    atoms = (structures.atom_indices * 256 + structures.numbers).astype(np.uint64)
    return _segment_sums(scrambled(atoms), structures.offsets)


def _segment_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.diff(np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])[offsets])


def scrambled(values: np.ndarray) -> np.ndarray:
    for _ in range(2):
        values = (values ^ (values >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ (values >> np.uint64(29))
