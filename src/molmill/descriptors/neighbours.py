"""Neighbour lists: all pairs for small molecules, vesin's cell list for large or periodic structures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from molmill.errors import MolmillError
from molmill.kernels import kernel
from molmill.structures import Structures

SMALL = 400  # atoms; below this, trying every pair is faster than a cell list
MAX_NEIGHBOURS = 2000


@dataclass(frozen=True)
class Neighbours:
    """Atom i has the neighbours `offsets[i]:offsets[i + 1]`. Each periodic image counts as one."""

    offsets: np.ndarray  # (atoms + 1,) int64
    atoms: np.ndarray  # (pairs,) int64, indices into the batch
    vectors: np.ndarray  # (pairs, 3) float64, from the centre to the neighbour, in Å

    @property
    def centres(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @property
    def distances(self) -> np.ndarray:
        return np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors))


def find_neighbours(structures: Structures, cutoff: float) -> Neighbours:
    """List, for each atom, the atoms of its own structure that are nearer than `cutoff` Å."""
    large = np.flatnonzero(needs_cell_list(structures))
    counts, atoms, vectors = [], [], []
    start = 0
    for index in [*large, len(structures)]:
        parts = [_all_pairs(structures.offsets[start : index + 1], structures.positions, float(cutoff))]
        if index < len(structures):
            parts.append(_cell_list(structures, index, cutoff))
        for part in parts:
            counts.append(part[0])
            atoms.append(part[1])
            vectors.append(part[2])
        start = index + 1
    offsets = np.concatenate([[0], np.cumsum(np.concatenate(counts))])
    if len(large) == 0:
        return Neighbours(offsets, atoms[0], vectors[0])
    return Neighbours(offsets, np.concatenate(atoms), np.concatenate(vectors))


def needs_cell_list(structures: Structures) -> np.ndarray:
    return ((structures.sizes > SMALL) | structures.periodic) & (structures.sizes > 0)


def too_crowded(structures: Structures, cutoff: Callable[[Structures], float]) -> dict[int, str]:
    """The structures that `crowding` refuses at their own cutoff, by index in the batch."""
    large = np.flatnonzero(needs_cell_list(structures)).tolist()
    return {index: cause for index in large if (cause := crowding(structures, index, cutoff(structures[index])))}


def crowding(structures: Structures, index: int, cutoff: float) -> str | None:
    """Why a structure's neighbour list would be absurdly long, if it would. This takes linear time to tell."""
    positions = structures.positions[structures.offsets[index] : structures.offsets[index + 1]]
    periodic = structures.cells[index][structures.pbc[index]]
    images = 1.0
    if len(periodic):
        if not np.isfinite(periodic).all() or np.linalg.matrix_rank(periodic, tol=1e-3) < len(periodic):
            return "it is periodic, but its cell vectors are missing or flat"
        reciprocal = np.linalg.pinv(periodic)
        positions = positions - np.floor(positions @ reciprocal) @ periodic
        images = np.prod(np.maximum(1, cutoff * np.linalg.norm(reciprocal, axis=0)))
    cubes = np.floor(positions / cutoff) @ [1.0, 2.0**17, 2.0**34]
    if np.unique(cubes, return_counts=True)[1].max() * images > MAX_NEIGHBOURS / 4:  # a sphere holds four cubes
        return f"it has more than {MAX_NEIGHBOURS} atoms within {cutoff:.3g} Å of one atom; are its lengths in Å?"
    return None


def _cell_list(structures: Structures, index: int, cutoff: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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
    counts = np.empty(offsets[-1] - offsets[0], np.int64)
    room, found = 8 * len(counts), -1
    while found < 0:
        atoms, vectors = np.empty(room + SMALL, np.int64), np.empty((room + SMALL, 3))
        found, room = _try_all_pairs(offsets, positions, cutoff, counts, atoms, vectors), 4 * room
    return counts, atoms[:found], vectors[:found]


@kernel
def _try_all_pairs(
    offsets: np.ndarray,
    positions: np.ndarray,
    cutoff: float,
    counts: np.ndarray,
    atoms: np.ndarray,
    vectors: np.ndarray,
) -> int:
    """The number of pairs, or -1 if there is no room for them."""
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
