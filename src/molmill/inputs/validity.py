"""Validity checks, which reject structures that parse but are physically impossible.

They find coordinates that are not finite, atoms on top of each other, and flat or overfull cells. No option turns them
off, unlike the checks in `plausibility.py`. Only numpy is used, so that reading starts quickly.
"""

import numpy as np

from molmill.structures import Structures

MIN_DISTANCE = 0.3  # Å; H2, the shortest bond there is, has 0.74
MAX_COORDINATE = 1e6  # Å from the origin
MAX_DENSITY = 2.0  # atoms in a Å³; diamond has 0.18
_FEW_ATOMS = 64  # atoms, among which trying every pair is quicker than the grids
_HASH_FACTORS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0xD6E8FEB86659FD93], np.uint64)


def find_invalid(structures: Structures) -> dict[int, str]:
    """Return the cause for each impossible structure, by its index in the batch."""
    causes = _invalid_cells(structures) | _invalid_numbers(structures)
    remaining = np.setdiff1d(np.arange(len(structures)), list(causes)) if causes else range(len(structures))
    coincident = _coincident(structures.without(causes))
    return causes | {int(remaining[index]): cause for index, cause in coincident.items()}


def _invalid_numbers(structures: Structures) -> dict[int, str]:
    """Return the cause for each structure with an unusable coordinate, total charge or field, by its index."""
    causes: dict[int, str] = {}
    owners, offsets = structures.owners, structures.offsets
    in_range = np.abs(structures.positions) < MAX_COORDINATE
    if not in_range.all():
        astray = np.flatnonzero(~in_range.all(axis=1))
        for atom in astray[np.unique(owners[astray], return_index=True)[1]]:  # the first in each structure
            coordinates = " ".join(f"{value:g}" for value in structures.positions[atom])
            fault = "is NaN" if np.isnan(structures.positions[atom]).any() else f"lies beyond {MAX_COORDINATE:g} Å"
            place = atom - offsets[owners[atom]] + 1
            causes[int(owners[atom])] = f"a coordinate of atom {place} {fault}: {coordinates}"
    for index in np.flatnonzero(~np.isfinite(structures.charges)):
        causes.setdefault(int(index), "its total charge is not a finite number")
    of_structures = structures.fields | structures.vector_fields
    of_atoms = structures.atom_fields | structures.atom_vector_fields
    for columns, rows in (of_structures, np.arange(len(structures))), (of_atoms, owners):
        for name, values in columns.items():
            infinite = np.isinf(values)
            if np.count_nonzero(infinite):
                for index in np.unique(rows[np.nonzero(infinite)[0]]).tolist():
                    causes.setdefault(index, f'its field "{name}" is infinite')
    return causes


def reciprocal_cells(structures: Structures) -> np.ndarray:
    """Return the (structures, 3, 3) inverse cells, in 1/Å.

    A position times its structure's matrix gives fractions of the periodic cell vectors, and 0 along other axes.
    """
    periodic, inverse = structures.periodic, np.zeros((len(structures), 3, 3))
    cells = np.where(structures.pbc[:, :, None] & (np.abs(structures.cells) < MAX_COORDINATE), structures.cells, 0)
    if periodic.any():
        inverse[periodic] = np.linalg.pinv(cells[periodic], rcond=1e-9)
    return inverse


def _invalid_cells(structures: Structures) -> dict[int, str]:
    """Return the cause for each periodic structure whose cell is missing, flat or too small, by its index."""
    rows = np.flatnonzero(structures.periodic)
    if not len(rows):
        return {}
    pbc, cells = structures.pbc[rows], structures.cells[rows]
    known = (np.abs(cells) < MAX_COORDINATE).all(axis=(1, 2))
    spans = np.linalg.svd(np.where(pbc[:, :, None] & known[:, None, None], cells, 0), compute_uv=False)
    flat = (spans > 1e-3).sum(axis=1) < pbc.sum(axis=1)
    thin = np.linalg.norm(reciprocal_cells(structures)[rows], axis=1).max(axis=1) > 1 / MIN_DISTANCE
    dense = pbc.all(axis=1) & (structures.sizes[rows] > MAX_DENSITY * spans.prod(axis=1))
    crowded = "its cell is too small for its atoms; if its lengths are not in Å, set data.length_unit"
    missing = "it is periodic, but its cell vectors are missing or flat"
    return dict.fromkeys(rows[thin | dense].tolist(), crowded) | dict.fromkeys(rows[flat].tolist(), missing)


def _coincident(structures: Structures) -> dict[int, str]:
    """Return the cause for each structure with two atoms within MIN_DISTANCE, in linear time but for a sort.

    Four grids of cubes with sides of 4 MIN_DISTANCE are shifted by MIN_DISTANCE along the diagonal. Each axis can part
    two such atoms in only one of the grids, so the two share a cube in at least one. The tests compare the result with
    ASE's neighbour list.
    """
    atoms, positions = _with_images(structures)
    if len(atoms) <= _FEW_ATOMS:
        vectors = positions[:, None] - positions
        if np.count_nonzero(np.einsum("ijk,ijk->ij", vectors, vectors) < MIN_DISTANCE**2) == len(atoms):
            return {}
    owners = structures.owners[atoms]
    bits = np.uint64(len(atoms).bit_length())
    steps = np.floor(np.ascontiguousarray(positions.T) / MIN_DISTANCE).astype(np.int64)
    salt = owners.astype(np.uint64) * _HASH_FACTORS[3]  # keeps the cubes of different structures apart
    places = np.arange(len(atoms), dtype=np.uint64)
    causes: dict[int, str] = {}
    invalid = np.zeros(len(structures), bool)
    for shift in range(4):
        x, y, z = ((steps + shift) >> 2).view(np.uint64)
        hashes = x * _HASH_FACTORS[0] + y * _HASH_FACTORS[1] + z * _HASH_FACTORS[2] + salt
        # A key has its cube's hash in the high bits and its atom in the low ones, so one sort groups atoms by cube.
        keys = np.sort(hashes >> bits << bits | places)
        cubes = keys >> bits
        order = (keys & ((np.uint64(1) << bits) - np.uint64(1))).astype(np.int64)
        # Each round compares the atoms of one cube that stand `gap` apart in the sorted order.
        starts = np.flatnonzero(cubes[1:] == cubes[:-1])
        gap = 1
        while len(starts):  # a cube holds few atoms unless some coincide, and then its structure drops out
            first, second = order[starts], order[starts + gap]
            vectors = positions[first] - positions[second]
            squares = np.einsum("ij,ij->i", vectors, vectors)
            close = np.flatnonzero(
                (squares < MIN_DISTANCE**2) & (owners[first] == owners[second]) & ~invalid[owners[first]]
            )
            for pair in close[np.unique(owners[first[close]], return_index=True)[1]] if len(close) else ():
                owner = int(owners[first[pair]])
                one, other = sorted(atoms[[first[pair], second[pair]]] - structures.offsets[owner] + 1)
                causes[owner] = f"coincident atoms: {one} and {other} are {squares[pair] ** 0.5:.2g} Å apart"
                invalid[owner] = True
            gap += 1
            starts = starts[(starts + gap < len(keys)) & ~invalid[owners[first]]]
            starts = starts[cubes[starts + gap] == cubes[starts]]
    return causes


def _with_images(structures: Structures) -> tuple[np.ndarray, np.ndarray]:
    """Wrap the atoms into their cells, and add a periodic image of each that is near a cell's lower face.

    Returns the (points,) index of the atom that each point is or mirrors, and the (points, 3) positions in Å.
    """
    atoms, positions = np.arange(len(structures.numbers)), structures.positions
    if not structures.pbc.any():
        return atoms, positions
    inverse, owners = reciprocal_cells(structures), structures.owners
    cells = np.where(structures.pbc[:, :, None], structures.cells, 0)
    fractions = _transformed(positions, inverse, structures)
    whole = np.floor(fractions)
    positions = positions - _transformed(whole, cells, structures)
    fractions = fractions - whole
    margins = MIN_DISTANCE * np.linalg.norm(inverse, axis=1) * structures.pbc
    for axis in range(3):
        near = np.flatnonzero(fractions[atoms, axis] < margins[owners[atoms], axis])
        positions = np.concatenate([positions, positions[near] + cells[owners[atoms[near]], axis]])
        atoms = np.concatenate([atoms, atoms[near]])
    return atoms, positions


def _transformed(vectors: np.ndarray, matrices: np.ndarray, structures: Structures) -> np.ndarray:
    """Multiply each of the (atoms, 3) vectors by its structure's one of the (structures, 3, 3) matrices."""
    ends = structures.offsets.tolist()
    return np.concatenate([vectors[ends[index] : ends[index + 1]] @ matrix for index, matrix in enumerate(matrices)])
