"""Neighbour lists: all pairs for small molecules, vesin's cell list for large or periodic structures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from molmill.errors import MolmillError
from molmill.kernels import kernel
from molmill.structures import Structures

MAX_ALL_PAIRS_ATOMS = 400  # atoms; below this, trying every pair is faster than a cell list
MAX_NEIGHBOURS = 2000


@dataclass(frozen=True)
class Neighbours:
    """The neighbour list of a batch: atom i has the entries `offsets[i]:offsets[i + 1]`.

    Each pair is listed from both of its ends, and each periodic image counts as a neighbour of its own.
    """

    offsets: np.ndarray  # (atoms + 1,) int64
    atoms: np.ndarray  # (pairs,) int64, indices into the batch
    vectors: np.ndarray  # (pairs, 3) float64, from the centre to the neighbour, in Å

    @property
    def centres(self) -> np.ndarray:
        """A (pairs,) array with the index of the atom whose neighbour each entry is."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def distances(self) -> np.ndarray:
        """The (pairs,) distances in Å from each centre to its neighbour."""
        return np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))


def find_neighbours(structures: Structures, cutoff: float) -> Neighbours:
    """List, for each atom, the atoms of its own structure that are nearer than `cutoff` Å."""
    large = np.flatnonzero(needs_cell_list(structures))
    counts, atoms, vectors = [], [], []
    start = 0
    # Each round takes the small molecules up to the next large structure, and then that structure.
    for index in [*large, len(structures)]:
        parts = [_all_pairs(structures.offsets[start : index + 1], structures.positions, float(cutoff))]
        if index < len(structures):
            parts.append(_cell_list(structures, index, cutoff))
        for part_counts, part_atoms, part_vectors in parts:
            counts.append(part_counts)
            atoms.append(part_atoms)
            vectors.append(part_vectors)
        start = index + 1
    offsets = np.concatenate([[0], np.cumsum(np.concatenate(counts))])
    if len(large) == 0:  # there is only one part, and joining would copy it
        return Neighbours(offsets, atoms[0], vectors[0])
    return Neighbours(offsets, np.concatenate(atoms), np.concatenate(vectors))


def needs_cell_list(structures: Structures) -> np.ndarray:
    """Return a (structures,) mask of those that are periodic, or too large to try every pair of atoms."""
    return ((structures.sizes > MAX_ALL_PAIRS_ATOMS) | structures.periodic) & (structures.sizes > 0)


def too_crowded(structures: Structures, cutoff: Callable[[Structures], float]) -> dict[int, str]:
    """Say why `crowding` refuses a structure, by its index in the batch.

    `cutoff` gives the search radius in Å for a batch of one structure. Small molecules are never refused.
    """
    causes = {}
    for index in np.flatnonzero(needs_cell_list(structures)).tolist():
        if cause := crowding(structures, index, cutoff(structures[index])):
            causes[index] = cause
    return causes


def crowding(structures: Structures, index: int, cutoff: float) -> str | None:
    """Say why the structure at `index` can have no neighbour list within `cutoff` Å, or return None if it can.

    Its cell may be flat, or its atoms so dense that the list would be absurdly long. They are only counted in cubes, so
    this is quick where the search itself would not be.
    """
    positions = structures.positions[structures.offsets[index] : structures.offsets[index + 1]]
    periodic = structures.cells[index][structures.pbc[index]]
    images = 1.0
    if len(periodic):
        if not np.isfinite(periodic).all() or np.linalg.matrix_rank(periodic, tol=1e-3) < len(periodic):
            return "it is periodic, but its cell vectors are missing or flat"
        reciprocal = np.linalg.pinv(periodic)
        positions = positions - np.floor(positions @ reciprocal) @ periodic
        images = np.prod(np.maximum(1, cutoff * np.linalg.norm(reciprocal, axis=0)))
    cubes = np.floor(positions / cutoff) @ [1.0, 2.0**17, 2.0**34]  # one number for each atom's cube
    _, atoms_per_cube = np.unique(cubes, return_counts=True)
    if atoms_per_cube.max() * images > MAX_NEIGHBOURS / 4:  # a sphere holds four cubes
        return f"it has more than {MAX_NEIGHBOURS} atoms within {cutoff:.3g} Å of one atom; are its lengths in Å?"
    return None


def _cell_list(structures: Structures, index: int, cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search one structure with vesin. Return each atom's neighbour count, the neighbours and their vectors."""
    import vesin

    if cause := crowding(structures, index, cutoff):
        raise MolmillError(f"{structures.describe(index)}: {cause}")
    first, last = structures.offsets[index : index + 2]
    periodic = structures.pbc[index]
    cell = structures.cells[index] * periodic[:, None]
    cell[~periodic] = np.linalg.svd(cell)[2][periodic.sum() :]  # vesin wants a whole cell
    finder = vesin.NeighborList(cutoff=float(cutoff), full_list=True, sorted=True, n_threads=1)
    centres, atoms, vectors = finder.compute(
        points=structures.positions[first:last], box=cell, periodic=periodic.tolist(), quantities="ijD"
    )
    return np.bincount(centres, minlength=last - first), atoms + first, vectors


def _all_pairs(offsets: np.ndarray, positions: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Search consecutive small molecules by trying every pair. The result is as that of `_cell_list`."""
    counts = np.empty(offsets[-1] - offsets[0], np.int64)
    room = 8 * len(counts)
    while True:
        atoms = np.empty(room + MAX_ALL_PAIRS_ATOMS, np.int64)
        vectors = np.empty((room + MAX_ALL_PAIRS_ATOMS, 3))
        found = _try_all_pairs(offsets, positions, cutoff, counts, atoms, vectors)
        if found >= 0:
            return counts, atoms[:found], vectors[:found]
        room *= 4


@kernel
def _try_all_pairs(
    offsets: np.ndarray,
    positions: np.ndarray,
    cutoff: float,
    counts: np.ndarray,
    atoms: np.ndarray,
    vectors: np.ndarray,
) -> int:
    """Fill `counts`, `atoms` and `vectors`, and return the number of pairs, or -1 if there is no room for them."""
    found = 0
    for structure in range(len(offsets) - 1):
        first, last = offsets[structure], offsets[structure + 1]
        for i in range(first, last):
            if found + last - first > len(atoms):
                return -1
            before = found
            for j in range(first, last):
                pair, other, squared = np.uint64(found), np.uint64(j), 0.0
                for axis in range(3):
                    vectors[pair, axis] = step = positions[other, axis] - positions[np.uint64(i), axis]
                    squared += step * step
                atoms[pair] = j  # always written and only sometimes kept: a branch here is unpredictable
                found += (squared < cutoff * cutoff) & (j != i)
            counts[i - offsets[0]] = found - before
    return found
