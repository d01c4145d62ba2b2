"""A few numbers for each structure that tell frames of one run, and copies, from independent structures.

They use only numpy, so that `inspect` and a dry run can look for runs without starting numba.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from molmill.descriptors.hashing import scrambled
from molmill.structures import Structures

PAIRS = 32  # of atoms, whose distances stand for a whole frame
WINDOW = 9  # successive steps that are judged together, and the fewest that make a run
CORRELATED = 0.75  # a run's steps are shorter than this share of the distance between two of its frames at random
JUMP = 3.0  # a step this many times as long as those around it starts another run
IDENTICAL = 0.05  # Å; successive frames that differ by less belong together, however few they are
LONGEST_STEP = 0.4  # Å; in a molecule or a cluster, longer steps are as likely to lead to another isomer
EMPTY = 120.0  # Å³ for each atom, above which a cell is mostly vacuum; caesium has 116
_LATTICE_VECTORS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]])


def atom_order_keys(structures: Structures) -> np.ndarray:
    """A uint64 for each structure that is equal for the same elements in the same order, as a run's frames have."""
    atoms = (structures.atom_indices * 256 + structures.numbers).astype(np.uint64)
    return np.add.reduceat(scrambled(atoms), structures.offsets[:-1])


def formula_keys(structures: Structures) -> np.ndarray:
    """A uint64 for each structure that is equal for the same elements in any order."""
    return np.add.reduceat(scrambled(structures.numbers.astype(np.uint64)), structures.offsets[:-1])


def are_condensed(structures: Structures) -> np.ndarray:
    """A mask of the periodic structures that are more than a molecule in a box of vacuum."""
    volumes = np.abs(np.linalg.det(structures.cells))
    return structures.periodic & (volumes < EMPTY * structures.sizes)


def pair_distances(structures: Structures) -> np.ndarray:
    """(structures, PAIRS) distances in Å between pairs of atoms, which are the same pairs for the same atom count.

    In a cell they are periodic functions of the pair's fractional coordinates, so wrapping an atom changes nothing.
    They change about as much as the true distance does, which is all that is compared.
    """
    draws = scrambled(np.arange(2 * PAIRS, dtype=np.uint64)).reshape(2, PAIRS) >> np.uint64(1)
    first_draw, second_draw = draws.astype(np.int64)
    sizes, starts = structures.sizes[:, None], structures.offsets[:-1, None]
    first = first_draw % sizes
    second = (first + 1 + second_draw % np.maximum(1, sizes - 1)) % sizes
    vectors = structures.positions[starts + second] - structures.positions[starts + first]
    distances = np.linalg.norm(vectors, axis=2)
    if len(rows := np.flatnonzero(structures.periodic)):
        cells = structures.cells[rows] * structures.pbc[rows, :, None]
        fractions, lengths = vectors[rows] @ np.linalg.pinv(cells), np.linalg.norm(cells, axis=2)[:, None]
        outside = np.linalg.norm(vectors[rows] - fractions @ cells, axis=2)
        # Chords give a small molecule its true distances, however it turns in its box. They would not change for
        # atoms that are half a cell apart, as a crystal's often are, so a crystal gets waves with arbitrary phases.
        chords = np.linalg.norm(np.sin(np.pi * fractions) * lengths, axis=2) / np.pi
        waves = (np.sin(2 * np.pi * fractions + np.arange(3 * PAIRS).reshape(PAIRS, 3)) * lengths).sum(axis=2)
        in_crystal = outside + waves / (2 * np.pi * np.sqrt(1.5))
        distances[rows] = np.where(are_condensed(structures)[rows, None], in_crystal, np.hypot(outside, chords))
    return distances.astype(np.float32)


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far apart frames are, from rows of their `pair_distances`: the root mean square change, in Å."""
    return np.sqrt(np.square(first - second).mean(axis=-1))


def typical_difference(distances: np.ndarray) -> float:
    """The median difference between two of these frames at random."""
    first, second = np.random.default_rng(0).integers(len(distances), size=(2, min(500, 10 * len(distances))))
    distinct = first != second
    return float(np.median(difference(distances[first[distinct]], distances[second[distinct]])))


def shape_invariants(structures: Structures) -> np.ndarray:
    """(structures, 6) lengths in Å that a copy shares, in any atom order and however it is turned or moved.

    A molecule has its radii of gyration and three moments of its atoms' distance from the centre. A periodic
    structure has six lattice vectors, each lengthened by the size of its structure factor.
    """
    sizes, owners, starts = structures.sizes, structures.owners, structures.offsets[:-1]

    def mean(values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, starts).T / sizes).T

    centred = structures.positions - mean(structures.positions)[owners]
    gyration = np.linalg.eigvalsh(mean(centred[:, :, None] * centred[:, None, :])).clip(0)
    radii, numbers = np.linalg.norm(centred, axis=1), structures.numbers.astype(float)
    moments = [mean(radii), mean(radii * numbers) / mean(numbers), mean(radii**4) ** 0.25]
    invariants = np.column_stack([np.sqrt(gyration), *moments])
    if len(rows := np.flatnonzero(structures.pbc.all(axis=1))):
        inverses = np.zeros_like(structures.cells)
        inverses[rows] = np.linalg.inv(structures.cells[rows])
        phases = 2 * np.pi * np.einsum("ai,aij->aj", structures.positions, inverses[owners]) @ _LATTICE_VECTORS.T
        factors = np.abs(mean(numbers[:, None] * np.exp(1j * phases))) / mean(numbers)[:, None]
        lengths = np.linalg.norm(_LATTICE_VECTORS @ structures.cells[rows], axis=2)
        invariants[rows] = lengths * (1 + factors[rows])
    return invariants.astype(np.float32)


def alike_in_atoms(atom_orders: np.ndarray, fewest: int) -> list[np.ndarray]:
    """The ascending indices of each set of at least `fewest` structures with the same atoms in the same order."""
    order = np.argsort(atom_orders, kind="stable")
    _, starts, counts = np.unique(atom_orders[order], return_index=True, return_counts=True)
    enough = counts >= fewest
    return [order[start : start + count] for start, count in zip(starts[enough], counts[enough], strict=True)]


def steps_of_runs(atom_orders: np.ndarray, distances: np.ndarray, condensed: np.ndarray) -> np.ndarray:
    """(2, steps): each frame of a run with the one that follows it. Other structures may lie between the two."""
    steps = [np.empty((2, 0), np.int64)]
    for rows in alike_in_atoms(atom_orders, WINDOW + 1):
        lengths = difference(distances[rows[1:]], distances[rows[:-1]])
        usual = np.median(sliding_window_view(lengths, WINDOW), axis=1)
        usual = np.pad(usual, WINDOW // 2, mode="edge")
        small = (usual < CORRELATED * typical_difference(distances[rows])) & (lengths <= JUMP * usual)
        small &= condensed[rows[1:]] | (lengths < LONGEST_STEP)
        steps.append(np.array([rows[:-1], rows[1:]])[:, _in_long_stretches(small)])
    return np.hstack(steps)


def repeated_frames(atom_orders: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """(2, steps): each frame that the next one hardly differs from, as in the last steps of a relaxation."""
    order = np.argsort(atom_orders, kind="stable")
    steps = np.array([order[:-1], order[1:]])
    is_short = difference(*distances[steps]) < IDENTICAL
    return steps[:, is_short & (atom_orders[steps[0]] == atom_orders[steps[1]])]


def _in_long_stretches(small: np.ndarray) -> np.ndarray:
    """A few small steps in a row happen by chance."""
    stretches = np.cumsum(~small)
    return small & (np.bincount(stretches, small)[stretches] >= WINDOW)
