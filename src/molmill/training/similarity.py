"""A few numbers for each structure that tell frames of one run, and copies, from independent structures.

A run is a sequence of frames from one simulation, such as a trajectory, and a step leads from one frame to the next.
The functions use only numpy, so that `inspect` and a dry run can look for runs without starting numba.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from molmill.descriptors.hashing import scrambled
from molmill.structures import Structures

ATOM_PAIRS = 32  # of atoms, whose distances stand for a whole frame
WINDOW = 9  # successive steps that are judged together, and the fewest that make a run
CORRELATED = 0.75  # a run's steps are shorter than this share of the distance between two of its frames at random
JUMP_RATIO = 3.0  # a step this many times as long as those around it starts another run
REPEAT_TOLERANCE = 0.05  # Å; successive frames that differ by less belong together, however few they are
LONGEST_STEP = 0.4  # Å; in a molecule or a cluster, longer steps are as likely to lead to another isomer
EMPTY = 120.0  # Å³ for each atom, above which a cell is mostly vacuum; caesium has 116
_LATTICE_VECTORS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]])


def atom_order_keys(structures: Structures) -> np.ndarray:
    """Return (structures,) uint64 keys that are equal for the same elements in the same order, as in a run."""
    atoms = (structures.atom_indices * 256 + structures.numbers).astype(np.uint64)
    return np.add.reduceat(scrambled(atoms), structures.offsets[:-1])


def formula_keys(structures: Structures) -> np.ndarray:
    """Return (structures,) uint64 keys that are equal for the same formula, in any atom order."""
    return np.add.reduceat(scrambled(structures.numbers.astype(np.uint64)), structures.offsets[:-1])


def are_condensed(structures: Structures) -> np.ndarray:
    """Return a (structures,) mask of the periodic ones that are more than a molecule in a box of vacuum."""
    volumes = np.abs(np.linalg.det(structures.cells))
    return structures.periodic & (volumes < EMPTY * structures.sizes)


def pair_distances(structures: Structures) -> np.ndarray:
    """Return (structures, ATOM_PAIRS) distances in Å, between the same pairs of atoms for the same atom count.

    In a cell they are periodic functions of the pair's fractional coordinates, so wrapping an atom changes nothing.
    They change about as much as the true distance does, which is all that is compared.
    """
    draws = scrambled(np.arange(2 * ATOM_PAIRS, dtype=np.uint64)).reshape(2, ATOM_PAIRS) >> np.uint64(1)
    first_draw, second_draw = draws.astype(np.int64)
    sizes, starts = structures.sizes[:, None], structures.offsets[:-1, None]
    first = first_draw % sizes
    second = (first + 1 + second_draw % np.maximum(1, sizes - 1)) % sizes
    vectors = structures.positions[starts + second] - structures.positions[starts + first]
    distances = np.linalg.norm(vectors, axis=2)
    rows = np.flatnonzero(structures.periodic)
    if len(rows):
        cells = structures.cells[rows] * structures.pbc[rows, :, None]
        fractions = vectors[rows] @ np.linalg.pinv(cells)
        lengths = np.linalg.norm(cells, axis=2)[:, None]
        outside = np.linalg.norm(vectors[rows] - fractions @ cells, axis=2)
        # Chords give a small molecule its true distances, however it turns in its box. They would not change for
        # atoms that are half a cell apart, as a crystal's often are, so a crystal gets waves with arbitrary phases.
        chords = np.linalg.norm(np.sin(np.pi * fractions) * lengths, axis=2) / np.pi
        waves = (np.sin(2 * np.pi * fractions + np.arange(3 * ATOM_PAIRS).reshape(ATOM_PAIRS, 3)) * lengths).sum(axis=2)
        in_crystal = outside + waves / (2 * np.pi * np.sqrt(1.5))
        distances[rows] = np.where(are_condensed(structures)[rows, None], in_crystal, np.hypot(outside, chords))
    return distances.astype(np.float32)


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Measure how far apart frames are, as the root mean square change in Å of their rows of `pair_distances`."""
    return np.sqrt(np.square(first - second).mean(axis=-1))


def typical_difference(distances: np.ndarray) -> float:
    """Return the median `difference` in Å between two of these frames, drawn at random with a fixed seed."""
    first, second = np.random.default_rng(0).integers(len(distances), size=(2, min(500, 10 * len(distances))))
    distinct = first != second
    return float(np.median(difference(distances[first[distinct]], distances[second[distinct]])))


def shape_invariants(structures: Structures) -> np.ndarray:
    """Return (structures, 6) lengths in Å that a copy shares, in any atom order and however it is turned or moved.

    A molecule has its radii of gyration and three moments of its atoms' distance from the centre. A periodic
    structure has six lattice vectors, each lengthened by the size of its structure factor.
    """
    sizes, owners, starts = structures.sizes, structures.owners, structures.offsets[:-1]

    def mean(values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, starts).T / sizes).T

    centred = structures.positions - mean(structures.positions)[owners]
    gyration = np.linalg.eigvalsh(mean(centred[:, :, None] * centred[:, None, :])).clip(0)
    radii = np.linalg.norm(centred, axis=1)
    numbers = structures.numbers.astype(float)
    moments = [mean(radii), mean(radii * numbers) / mean(numbers), mean(radii**4) ** 0.25]
    invariants = np.column_stack([np.sqrt(gyration), *moments])
    rows = np.flatnonzero(structures.pbc.all(axis=1))
    if len(rows):
        inverses = np.zeros_like(structures.cells)
        inverses[rows] = np.linalg.inv(structures.cells[rows])
        phases = 2 * np.pi * np.einsum("ai,aij->aj", structures.positions, inverses[owners]) @ _LATTICE_VECTORS.T
        factors = np.abs(mean(numbers[:, None] * np.exp(1j * phases))) / mean(numbers)[:, None]
        lengths = np.linalg.norm(_LATTICE_VECTORS @ structures.cells[rows], axis=2)
        invariants[rows] = lengths * (1 + factors[rows])
    return invariants.astype(np.float32)


def alike_in_atoms(atom_orders: np.ndarray, fewest: int) -> list[np.ndarray]:
    """List the ascending indices of each set of at least `fewest` structures with equal `atom_order_keys`."""
    order = np.argsort(atom_orders, kind="stable")
    _, starts, counts = np.unique(atom_orders[order], return_index=True, return_counts=True)
    enough = counts >= fewest
    return [order[start : start + count] for start, count in zip(starts[enough], counts[enough], strict=True)]


def steps_of_runs(atom_orders: np.ndarray, distances: np.ndarray, condensed: np.ndarray) -> np.ndarray:
    """Find the runs in the data, as (2, steps) indices of each frame and of the one that follows it.

    The arguments are the results of `atom_order_keys`, `pair_distances` and `are_condensed`. Other structures may lie
    between two frames of a run.
    """
    steps = [np.empty((2, 0), np.int64)]
    for rows in alike_in_atoms(atom_orders, WINDOW + 1):
        lengths = difference(distances[rows[1:]], distances[rows[:-1]])
        usual = np.median(sliding_window_view(lengths, WINDOW), axis=1)
        usual = np.pad(usual, WINDOW // 2, mode="edge")
        small = (usual < CORRELATED * typical_difference(distances[rows])) & (lengths <= JUMP_RATIO * usual)
        small &= condensed[rows[1:]] | (lengths < LONGEST_STEP)
        steps.append(np.array([rows[:-1], rows[1:]])[:, _in_long_stretches(small)])
    return np.hstack(steps)


def repeated_frames(atom_orders: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Find the successive frames that hardly differ, as at the end of a relaxation, as (2, steps) indices."""
    order = np.argsort(atom_orders, kind="stable")
    steps = np.array([order[:-1], order[1:]])
    is_short = difference(distances[steps[0]], distances[steps[1]]) < REPEAT_TOLERANCE
    return steps[:, is_short & (atom_orders[steps[0]] == atom_orders[steps[1]])]


def _in_long_stretches(small: np.ndarray) -> np.ndarray:
    """Keep the small steps that come at least WINDOW in a row, because a few in a row happen by chance."""
    stretches = np.cumsum(~small)
    return small & (np.bincount(stretches, small)[stretches] >= WINDOW)
