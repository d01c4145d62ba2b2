"""Coulomb matrices.

    M_II = 0.5 Z_I^2.4        M_IJ = Z_I Z_J / |R_I - R_J|, with distances in bohr

Montavon et al., New J. Phys. 15, 095003 (2013), doi:10.1088/1367-2630/15/9/095003.
"""

from collections.abc import Iterator
from typing import Literal, get_args

import numpy as np

from molmill.errors import MolmillError
from molmill.structures import Structures, StructuresLike, as_structures
from molmill.units import BOHR

Form = Literal["plain", "sorted", "eigenvalues", "random"]

MAX_SIZE = 1000  # atoms; one such matrix takes 8 MB
MIN_DISTANCE = 1e-3  # Å; nearer atoms are one atom written twice
TIE = 1e-10  # row norms this close, relatively, differ only by floating-point rounding
CHUNK_ENTRIES = 1 << 18  # matrix entries worked on at once


def coulomb_matrix(
    structures: StructuresLike, form: Form = "sorted", size: int | None = None, seed: int = 0
) -> np.ndarray:
    """Return (structures, size, size) matrices, or (structures, size) eigenvalues, in hartree and padded with zeros.

    `size` defaults to the largest structure's atom count, and is at most 1,000. The forms:

    - plain: atoms in the order given.
    - sorted: by falling row norm, with ties settled independently of the order given.
    - eigenvalues: by falling absolute value.
    - random: by row norm plus N(0, 1) noise, which depends only on `seed` and the structure's id.
    """
    if form not in get_args(Form):
        raise MolmillError(f'no Coulomb matrix of form "{form}" (the forms are {", ".join(get_args(Form))})')
    batch = as_structures(structures)
    if size is None:
        size = min(int(batch.sizes.max(initial=1)), MAX_SIZE)
    for index, cause in refusals(batch, size).items():
        raise MolmillError(f"{batch.describe(index)}: {cause}")
    result = np.zeros((len(batch), size) if form == "eigenvalues" else (len(batch), size, size))
    for rows, atoms in _equal_sized(batch, np.arange(len(batch))):
        count = atoms.shape[1]
        matrices = _plain(batch.numbers[atoms], batch.positions[atoms])
        if form == "eigenvalues":
            values = np.linalg.eigvalsh(matrices)
            result[rows, :count] = np.take_along_axis(values, np.argsort(-np.abs(values), axis=1), axis=1)
            continue
        if form == "sorted":
            matrices = reorder(matrices, canonical_order(matrices, TIE))
        elif form == "random":
            noisy = np.linalg.norm(matrices, axis=2) + keyed_noise(batch.ids[rows], count, seed)
            matrices = reorder(matrices, np.argsort(-noisy, axis=1))
        result[rows, :count, :count] = matrices
    return result


def refusals(structures: Structures, size: int) -> dict[int, str]:
    """Say why a structure has no Coulomb matrix of this size, by its index in the batch."""
    if not 1 <= size <= MAX_SIZE:
        raise MolmillError(f"a Coulomb matrix holds 1 to {MAX_SIZE} atoms, not {size}")
    sizes, periodic = structures.sizes, structures.periodic
    causes = {
        int(i): f"its {sizes[i]} atoms do not fit a Coulomb matrix of {size}" for i in np.flatnonzero(sizes > size)
    }
    causes |= {int(i): "it is periodic, and a Coulomb matrix describes a molecule" for i in np.flatnonzero(periodic)}
    for rows, atoms in _equal_sized(structures, np.flatnonzero((sizes <= size) & ~periodic)):
        close = _distances(structures.positions[atoms]) < MIN_DISTANCE
        for row in np.flatnonzero(close.any(axis=(1, 2))):
            first, second = np.argwhere(close[row])[0]
            causes[int(rows[row])] = f"atoms {first} and {second} (counted from 0) are in the same place"
    return dict(sorted(causes.items()))


def canonical_order(matrices: np.ndarray, tie: float = 1.0) -> np.ndarray:
    """Return a (structures, size) order of the atoms that does not depend on the order given, with padding last.

    The row norms of symmetric atoms differ only by rounding, so a plain sort would walk round a benzene ring in an
    arbitrary order. Here the next atom is the one whose norm and entries with the atoms already placed are largest,
    which leaves to the rounding only choices that a symmetry makes equal. Only atoms whose norm is within the share
    `tie` of the largest one left compete: all by default, and a tiny `tie` sorts by norm.
    """
    total, count = matrices.shape[:2]
    rows, order = np.arange(total), np.empty((total, count), np.int64)
    norms, nearness = np.linalg.norm(matrices, axis=2), np.zeros((total, count))
    for place in range(count):
        tied = norms >= norms.max(axis=1, keepdims=True) * (1 - tie)
        order[:, place] = chosen = np.where(tied, norms + nearness, -np.inf).argmax(axis=1)
        norms[rows, chosen] = -np.inf
        # Irrational weights keep different sets of entries from having one sum.
        nearness += matrices[rows, chosen] / (place + np.pi)
    return order


def atomic_numbers(matrices: np.ndarray) -> np.ndarray:
    """Read (structures, size) atomic numbers off the diagonals, with 0 for padding."""
    return np.rint((2 * np.diagonal(matrices, axis1=1, axis2=2)) ** (1 / 2.4)).astype(np.int64)


def keyed_noise(ids: np.ndarray, count: int, *keys: int) -> np.ndarray:
    """Return (ids, count) N(0, 1) numbers, each a function of the keys, its row's id and its column alone."""
    state = np.zeros(1, np.uint64)
    for key in keys:
        state = _mix(state + np.uint64(key % 2**64))
    bits = _mix(_mix(state + ids.astype(np.uint64))[:, None] + np.arange(count, dtype=np.uint64))
    # Box and Muller's transform of the two halves of each word
    radius = np.sqrt(-2 * np.log(((bits >> np.uint64(32)) + 0.5) / 2**32))
    return radius * np.cos(bits.astype(np.uint32) * (2 * np.pi / 2**32))


def _mix(words: np.ndarray) -> np.ndarray:
    """Hash 64-bit words with SplitMix64."""
    words = words + np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _equal_sized(structures: Structures, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield bounded groups of rows with one atom count, and the (rows, count) indices of their atoms."""
    sizes = structures.sizes[rows]
    for count in np.unique(sizes[sizes > 0]):
        group, length = rows[sizes == count], max(1, CHUNK_ENTRIES // count**2)
        for start in range(0, len(group), length):
            chunk = group[start : start + length]
            yield chunk, structures.offsets[chunk, None] + np.arange(count)


def _distances(positions: np.ndarray) -> np.ndarray:
    """Return (structures, atoms, atoms) distances, infinite from an atom to itself."""
    squares = sum((axis[:, :, None] - axis[:, None, :]) ** 2 for axis in np.moveaxis(positions, 2, 0))
    return np.sqrt(squares + np.diag(np.full(positions.shape[1], np.inf)))


def _plain(numbers: np.ndarray, positions: np.ndarray) -> np.ndarray:
    charges, atoms = numbers.astype(np.float64), np.arange(numbers.shape[1])
    matrices = charges[:, :, None] * charges[:, None, :] * BOHR / _distances(positions)
    matrices[:, atoms, atoms] = 0.5 * charges**2.4
    return matrices


def reorder(matrices: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Put the rows and columns of each matrix in its (structures, size) order."""
    return matrices[np.arange(len(order))[:, None, None], order[:, :, None], order[:, None, :]]
