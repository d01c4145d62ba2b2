"""Coulomb matrices.

    M_II = 0.5 Z_I^2.4        M_IJ = Z_I Z_J / |R_I - R_J|, with distances in bohr

Montavon et al., New J. Phys. 15, 095003 (2013), doi:10.1088/1367-2630/15/9/095003.
The plain reference for the kernels is `reference` in tests/descriptors/test_coulomb.py.
"""

from typing import Literal, get_args

import numpy as np

from molmill.descriptors.hashing import keyed_noise
from molmill.errors import MolmillError
from molmill.kernels import kernel
from molmill.structures import Structures, StructuresLike, as_structures
from molmill.units import BOHR

Form = Literal["plain", "sorted", "eigenvalues", "random"]
FORMS = get_args(Form)

MAX_SIZE = 1000  # atoms; one such matrix takes 8 MB
MIN_DISTANCE = 1e-3  # Å; nearer atoms are one atom written twice
TIE_TOLERANCE = 1e-10  # row norms this close, relatively, differ only by floating-point rounding
CHUNK_ENTRIES = 1 << 18  # matrix entries worked on at once
_DIAGONAL = 0.5 * np.arange(256.0) ** 2.4  # by atomic number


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
    if form not in FORMS:
        raise MolmillError(f'no Coulomb matrix of form "{form}" (the forms are {", ".join(FORMS)})')
    batch = as_structures(structures)
    if size is None:
        size = min(int(batch.sizes.max(initial=1)), MAX_SIZE)
    causes = refusals(batch, size)
    if causes:
        index, cause = next(iter(causes.items()))
        raise MolmillError(f"{batch.describe(index)}: {cause}")
    if form == "eigenvalues":
        return _eigenvalues(batch, size)
    result = np.zeros((len(batch), size, size))
    noise = keyed_noise(batch.ids, size, seed) if form == "random" else np.empty((0, 0))
    by_norm = form == "sorted"
    _fill_matrices(batch.offsets, batch.numbers, batch.positions, by_norm, noise, result)
    return result


def _eigenvalues(batch: Structures, size: int) -> np.ndarray:
    """Return (structures, size) eigenvalues. Structures of one atom count are solved together, without padding."""
    result = np.zeros((len(batch), size))
    sizes = batch.sizes
    for count in np.unique(sizes[sizes > 0]).tolist():
        group = np.flatnonzero(sizes == count)
        chunks = min(len(group), 1 + len(group) * count**2 // CHUNK_ENTRIES)
        for rows in np.array_split(group, chunks):
            values = np.linalg.eigvalsh(coulomb_matrix(batch[rows], "plain", count))
            result[rows, :count] = np.take_along_axis(values, np.argsort(-np.abs(values), axis=1), axis=1)
    return result


def refusals(structures: Structures, size: int) -> dict[int, str]:
    """Say why a structure has no Coulomb matrix of this size, by its index in the batch."""
    if not 1 <= size <= MAX_SIZE:
        raise MolmillError(f"a Coulomb matrix holds 1 to {MAX_SIZE} atoms, not {size}")
    found = _find_refused(structures.offsets, structures.positions, structures.pbc, size)
    causes = {}
    for index, first, second in found.tolist():
        if first >= 0:
            causes[index] = f"atoms {first} and {second} (counted from 0) are in the same place"
        elif structures.pbc[index].any():
            causes[index] = "it is periodic, and a Coulomb matrix describes a molecule"
        else:
            causes[index] = f"its {structures.sizes[index]} atoms do not fit a Coulomb matrix of {size}"
    return causes


@kernel
def _find_refused(offsets: np.ndarray, positions: np.ndarray, pbc: np.ndarray, size: int) -> np.ndarray:
    """Return a row for each refused structure: its index, and two atoms that are in one place or else -1 twice."""
    found, count = np.empty((len(pbc), 3), np.int64), 0
    for index in range(len(pbc)):
        first, atoms, one, other = offsets[index], offsets[index + 1] - offsets[index], -1, -1
        refused = atoms > size or pbc[index, 0] or pbc[index, 1] or pbc[index, 2]
        for i in range(0 if refused else atoms):
            for j in range(i + 1, atoms):
                if _squared_distance(positions, first + i, first + j) < MIN_DISTANCE**2 and not refused:
                    refused, one, other = True, i, j
        found[count, 0], found[count, 1], found[count, 2] = index, one, other
        count += refused
    return found[:count]


@kernel
def _squared_distance(positions: np.ndarray, i: int, j: int) -> float:
    a, b = np.uint64(i), np.uint64(j)
    x, y, z = positions[a, 0] - positions[b, 0], positions[a, 1] - positions[b, 1], positions[a, 2] - positions[b, 2]
    return x * x + y * y + z * z


@kernel
def _fill_matrices(
    offsets: np.ndarray, numbers: np.ndarray, positions: np.ndarray, by_norm: bool, noise: np.ndarray, out: np.ndarray
) -> None:
    """Write each structure's matrix into `out`, which is (structures, size, size) and holds zeros.

    With `by_norm`, the atoms go by falling row norm. With (structures, size) `noise`, they go by norm plus noise. With
    neither, they stay in the order given.
    """
    size = out.shape[1]
    matrix, order, work = np.empty((size, size)), np.empty(size, np.uint64), np.empty((2, size))
    for index in range(len(out)):
        first, count = offsets[index], offsets[index + 1] - offsets[index]
        for i in range(count):
            order[i], charge = i, np.float64(numbers[first + i])
            for j in range(i):
                distance = np.sqrt(_squared_distance(positions, first + i, first + j))
                matrix[i, j] = matrix[j, i] = charge * numbers[first + j] * BOHR / distance
            matrix[i, i] = _DIAGONAL[numbers[first + i]]
        if by_norm or len(noise):
            _row_norms(matrix, count, work[0])
            for i in range(count if len(noise) else 0):
                work[0, i] += noise[index, i] + 100  # positive, as a norm is
            _order_atoms(matrix, count, TIE_TOLERANCE if by_norm else 0.0, work, order)
        for i in range(count):
            for j in range(count):
                out[index, i, j] = matrix[order[i], order[j]]


@kernel
def _row_norms(matrix: np.ndarray, count: int, norms: np.ndarray) -> None:
    """Write the norms of the first `count` rows into `norms`.

    The matrix is symmetric, so these equal the norms of its columns, which can be summed side by side.
    """
    for j in range(count):
        norms[j] = 0.0
    for i in range(count):
        for j in range(count):
            norms[j] += matrix[i, j] * matrix[i, j]
    for j in range(count):
        norms[j] = np.sqrt(norms[j])


@kernel
def _order_atoms(matrix: np.ndarray, count: int, tie: float, work: np.ndarray, order: np.ndarray) -> None:
    """Write into `order` the atoms by falling row norm, with ties settled as `canonical_order` describes.

    Norms within the share `tie` of the largest one left are tied. `work[0]` holds the norms, and `work[1]` is scratch
    space. Meanwhile `order` keeps the atoms still to place, by falling norm, behind those placed.
    """
    norms, nearness = work[0], work[1]
    for i in range(count):
        place, nearness[i] = i, 0.0
        while place and norms[order[place - 1]] < norms[i]:
            order[place], place = order[place - 1], place - 1
        order[place] = i
    for place in range(count):
        best, rival, floor = place, place + 1, norms[order[place]] * (1 - tie)
        while rival < count and norms[order[rival]] >= floor:
            if norms[order[rival]] + nearness[order[rival]] > norms[order[best]] + nearness[order[best]]:
                best = rival
            rival += 1
        chosen = order[best]
        for later in range(best, place, -1):
            order[later] = order[later - 1]
        order[place], weight = chosen, 1 / (place + np.pi)  # irrational, so that different entries have different sums
        for j in range(count):
            nearness[j] += matrix[chosen, j] * weight


@kernel
def canonical_order(matrices: np.ndarray) -> np.ndarray:
    """Return a (structures, size) order of the atoms that does not depend on the order given, with padding last.

    The row norms of symmetric atoms differ only by rounding, so a plain sort would walk round a benzene ring in an
    arbitrary order. Here the next atom is the one whose norm and entries with the atoms already placed are largest,
    which leaves to the rounding only choices that a symmetry makes equal. All atoms compete here; for the sorted form,
    only those whose norm is within the share TIE_TOLERANCE of the largest one left.
    """
    count = matrices.shape[1]
    orders, work = np.empty((len(matrices), count), np.uint64), np.empty((2, count))
    for index in range(len(matrices)):
        _row_norms(matrices[index], count, work[0])
        _order_atoms(matrices[index], count, 1.0, work, orders[index])
    return orders.view(np.int64)


def atomic_numbers(matrices: np.ndarray) -> np.ndarray:
    """Read (structures, size) atomic numbers off the diagonals, with 0 for padding."""
    return np.rint((2 * np.diagonal(matrices, axis1=1, axis2=2)) ** (1 / 2.4)).astype(np.int64)


def reorder(matrices: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Put the rows and columns of each matrix in its (structures, size) order."""
    return matrices[np.arange(len(order))[:, None, None], order[:, :, None], order[:, None, :]]
