"""Bond-orientational fingerprints. Doi, Takahashi and Aoyagi, ACS Omega 7, 4606 (2022).

For an atom with neighbours j inside a cutoff, and a weight F of their distance and atomic number:

    q_lm = sum_j F_j Y_lm(r_j)        Q_l = sqrt(4 pi / (2l + 1) sum_m |q_lm|^2)

By the addition theorem Q_l^2 = sum_jk F_j F_k P_l(cos theta_jk), which the kernel uses. Neighbours are sorted by
distance, so each cutoff extends the sums of the one before. The plain reference, which sums the spherical
harmonics themselves, is `reference` in tests/descriptors/test_steinhardt.py.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from molmill.descriptors.fingerprints import CUTOFFS, DEGREES, MAX_DEGREE, WEIGHTS, Fingerprint, steinhardt_names
from molmill.descriptors.neighbours import find_neighbours
from molmill.errors import MolmillError
from molmill.kernels import kernel
from molmill.lanes import DOUBLES, any_below, load, splat, store, store_roots
from molmill.structures import StructuresLike, as_structures

# The 18 weights are ten functions, one a lane, as they are or normalised: 1, r, 1/r, a, a/r, a^1.5/r, a^1.5 r and
# a exp(-4 (r - c)^2) for c = 1.5, 2.0, 2.5. Even weights are the normalised ones.
LANE_OF_WEIGHT = dict(zip(WEIGHTS, (0, 0, 1, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, 8, 9, 9), strict=True))
CANCELLATION_LIMIT = 1e-7  # below this normalised Q^2, rounding in the pair sum would show in the root
TILE = 64  # atoms whose rows stay in cache until they are written out as columns
BATCH_ATOMS = 16384
NUMBER_POWERS = np.arange(256) ** 1.5  # a^1.5, by the atomic number a
BONNET_FACTORS = np.arange(1, 2 * MAX_DEGREE + 2, 2) / np.arange(1, MAX_DEGREE + 2)  # (2l + 1) / (l + 1)


def steinhardt(
    structures: StructuresLike,
    degrees: Iterable[int] = DEGREES,
    cutoffs: Iterable[float] = CUTOFFS,
    weights: Iterable[int] = WEIGHTS,
    *,
    columns: Sequence[str] | None = None,
) -> np.ndarray:
    """Return each atom's bond-orientational fingerprints as an (atoms, columns) float32 array.

    They describe the angles between an atom's neighbours, however the structure is turned. The columns are those of
    `steinhardt_names(degrees, cutoffs, weights)`, or just the named `columns`. Cutoffs are in Å. The array is stored
    column by column.
    """
    whole = as_structures(structures)
    names = steinhardt_names(degrees, cutoffs, weights) if columns is None else columns
    values = np.empty((len(names), len(whole.numbers)), np.float32)
    if not names:
        return values.T
    degrees, cutoffs, places = _layout(tuple(names))
    for batch, first in whole.batches(BATCH_ATOMS):
        near = find_neighbours(batch, cutoffs[-1])
        numbers = batch.numbers[near.atoms]
        most_neighbours = int(np.diff(near.offsets).max(initial=1))
        scratch = _scratch(neighbours=most_neighbours, degrees=len(degrees), cutoffs=len(cutoffs))
        overlap = _fill_columns(near.offsets, numbers, near.vectors, degrees, cutoffs, places, values, first, scratch)
        if overlap >= 0:
            raise MolmillError(f"{batch.describe(batch.owners[overlap])}: two atoms are in the same place")
    return values.T


@lru_cache(maxsize=16)  # a model asks for the same columns for each of its batches
def _layout(names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the degrees and cutoffs that the named columns need, and each column's place in the kernel's rows."""
    fingerprints = [Fingerprint.parse(name) for name in names]
    degrees, degree_indices = np.unique([column.degree for column in fingerprints], return_inverse=True)
    cutoffs, cutoff_indices = np.unique([column.cutoff for column in fingerprints], return_inverse=True)
    weights = np.array([column.weight for column in fingerprints])
    lanes = np.array([LANE_OF_WEIGHT[weight] for weight in weights])
    # An atom's row has the shape (degrees, cutoffs, 2, DOUBLES). Of the two, the normalised (even) weights come first.
    places = ((degree_indices * len(cutoffs) + cutoff_indices) * 2 + weights % 2) * DOUBLES + lanes
    return degrees, cutoffs, places.astype(np.uint64)


def _scratch(neighbours: int, degrees: int, cutoffs: int) -> tuple[np.ndarray, ...]:
    """Allocate the kernel's work arrays for an atom with so many neighbours, degrees and cutoffs.

    They are made out here, as numba takes seconds to compile allocations.
    """
    pairs = neighbours * (neighbours - 1) // 2 + DOUBLES
    squares = np.empty(neighbours)  # of the distances, in Å²
    order = np.empty(neighbours, np.uint64)  # the neighbours by distance
    directions = np.empty((neighbours, 3))  # unit vectors
    weights = np.ones((neighbours, DOUBLES))
    cosines = np.zeros(pairs)  # of the angle between each two neighbours
    legendre = np.empty((degrees, pairs))  # P_l of those cosines
    counts = np.empty(cutoffs, np.int64)  # the neighbours inside each cutoff
    totals = np.empty((cutoffs, DOUBLES))  # the sums of their weights
    norms = np.empty((cutoffs, DOUBLES))  # 2 / totals^2
    polar = np.empty((neighbours, 4))  # see `_harmonic_sum`
    tile = np.empty((TILE, degrees * cutoffs * 2 * DOUBLES + 16), np.float32)  # a row of results for each atom
    return squares, order, directions, weights, cosines, legendre, counts, totals, norms, polar, tile


@kernel
def _fill_columns(
    offsets: np.ndarray,
    numbers: np.ndarray,
    vectors: np.ndarray,
    degrees: np.ndarray,
    cutoffs: np.ndarray,
    places: np.ndarray,
    values: np.ndarray,
    first: int,
    scratch: tuple[np.ndarray, ...],
) -> int:
    """Write the batch's fingerprints into `values[:, first:]`. Return an atom that lies on another, or -1.

    It uses the addition theorem as Q_l^2 / 2 = sum_j F_j (F_j / 2 + sum_{k<j} F_k P_l(cos theta_jk)), with one weight F
    in each lane. Where that sum nearly cancels, `_harmonic_sum` replaces it. The module's docstring names the plain
    reference.
    """
    squares, order, directions, weights, cosines, legendre, counts, totals, norms, polar, tile = scratch
    stride = legendre.shape[1]
    for start in range(0, len(offsets) - 1, TILE):
        rows = min(TILE, len(offsets) - 1 - start)
        for row in range(rows):
            atom = start + row
            count = _sort_neighbours(vectors, offsets[atom], offsets[atom + 1], cutoffs, squares, order, counts)
            if count and squares[0] == 0:
                return atom
            _weigh_neighbours(count, order, squares, vectors, numbers, directions, weights)
            _legendre(count, directions, degrees, cosines, legendre)

            total, j = splat(0.0), 0
            for shell in range(len(cutoffs)):
                while j < counts[shell]:
                    total = total + load(weights, j * DOUBLES)
                    j += 1
                store(totals, shell * DOUBLES, total)
                store(norms, shell * DOUBLES, splat(2.0) / (total * total) if j else total)

            for index in range(len(degrees)):
                half, j, pair = splat(0.0), 0, index * stride
                for shell in range(len(cutoffs)):
                    while j < counts[shell]:
                        own = load(weights, j * DOUBLES)
                        inner = own * splat(0.5)
                        for k in range(j):
                            inner = inner + load(weights, k * DOUBLES) * splat(legendre.flat[np.uint64(pair + k)])
                        half = half + own * inner
                        pair += j
                        j += 1
                    total = load(totals, shell * DOUBLES)
                    squared = half * load(norms, shell * DOUBLES)
                    if any_below(squared, splat(CANCELLATION_LIMIT)) and j:
                        squared = _harmonic_sum(degrees[index], j, directions, weights, polar) / (total * total)
                    store_roots(
                        tile, row * tile.shape[1] + (index * len(cutoffs) + shell) * 2 * DOUBLES, squared, total
                    )

        for column in range(len(places)):
            for row in range(rows):
                values[column, np.uint64(first + start + row)] = tile[row, places[column]]
    return -1


@kernel
def _sort_neighbours(
    vectors: np.ndarray,
    first: int,
    last: int,
    cutoffs: np.ndarray,
    squares: np.ndarray,
    order: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Order one atom's neighbours by distance, and count those inside each cutoff."""
    count = last - first
    for j in range(count):
        pair = np.uint64(first + j)
        squares[j] = vectors[pair, 0] ** 2 + vectors[pair, 1] ** 2 + vectors[pair, 2] ** 2
    for j in range(count):
        squared, k = squares[j], j
        while k and squares[np.uint64(k - 1)] > squared:
            squares[np.uint64(k)], order[np.uint64(k)] = squares[np.uint64(k - 1)], order[np.uint64(k - 1)]
            k -= 1
        squares[np.uint64(k)], order[np.uint64(k)] = squared, first + j
    for shell in range(len(cutoffs)):
        inside = 0
        for j in range(count):
            inside += squares[j] < cutoffs[shell] ** 2
        counts[shell] = inside
    return count


@kernel
def _weigh_neighbours(
    count: int,
    order: np.ndarray,
    squares: np.ndarray,
    vectors: np.ndarray,
    numbers: np.ndarray,
    directions: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Write each sorted neighbour's unit vector and weights. r is its distance in Å, and a its atomic number."""
    for j in range(count):
        r = np.sqrt(squares[j])
        inverse = 1 / r
        a, power = float(numbers[order[j]]), NUMBER_POWERS[numbers[order[j]]]
        for axis in range(3):
            directions[j, axis] = vectors[order[j], axis] * inverse
        # Neighbouring Gaussians differ by the factor exp(4 r - constant), which saves one exponential.
        gaussian, step = a * np.exp(-4 * (r - 1.5) ** 2), np.exp(4 * r - 7)
        weights[j, 1], weights[j, 2], weights[j, 3], weights[j, 4] = r, inverse, a, a * inverse
        weights[j, 5], weights[j, 6] = power * inverse, power * r
        weights[j, 7], weights[j, 8], weights[j, 9] = gaussian, gaussian * step, gaussian * step * step * np.exp(-2.0)


@kernel
def _legendre(count: int, directions: np.ndarray, degrees: np.ndarray, cosines: np.ndarray, out: np.ndarray) -> None:
    """Write P_l(cos theta_jk) into `out` for each degree and each pair k < j, twelve pairs at a time.

    It uses Bonnet's recurrence, (l + 1) P_{l+1}(x) = (2l + 1) x P_l(x) - l P_{l-1}(x).
    """
    pairs = 0
    for j in range(count):
        x, y, z = directions[j, 0], directions[j, 1], directions[j, 2]
        for k in range(j):
            cosines[np.uint64(pairs + k)] = x * directions[k, 0] + y * directions[k, 1] + z * directions[k, 2]
        pairs += j
    for pair in range(0, pairs, DOUBLES):
        cosine, previous, current, degree = load(cosines, pair), splat(0.0), splat(1.0), 0
        for index in range(len(degrees)):
            while degree < degrees[index]:
                factor = BONNET_FACTORS[np.uint64(degree)]
                previous, current = current, cosine * splat(factor) * current - previous * splat(factor - 1)
                degree += 1
            store(out, index * out.shape[1] + pair, current)


@kernel
def _harmonic_sum(degree: int, count: int, directions: np.ndarray, weights: np.ndarray, polar: np.ndarray) -> Any:
    """Return the lanes of Q^2, one for each weight, from the definition by spherical harmonics.

    On a symmetric site the terms cancel before they are squared, which keeps the digits that the pair sum loses. For
    each neighbour, `polar` holds the last two terms of the recurrence in the degree, and then (x + iy)^m, scaled.
    """
    squared = splat(0.0)
    for j in range(count):
        polar[j, 2], polar[j, 3] = 1.0, 0.0
    for m in range(degree + 1):
        for j in range(count):
            polar[j, 0], polar[j, 1] = 0.0, 1.0
        for n in range(m + 1, degree + 1):
            scale, fall = 1 / np.sqrt(n * n - m * m), np.sqrt((n - 1) * (n - 1) - m * m)
            for j in range(count):
                value = ((2 * n - 1) * directions[j, 2] * polar[j, 1] - fall * polar[j, 0]) * scale
                polar[j, 0], polar[j, 1] = polar[j, 1], value
        real, imaginary, scale = splat(0.0), splat(0.0), np.sqrt((2 * m + 1) / (2 * m + 2))
        for j in range(count):
            x, y, cosine, sine = scale * directions[j, 0], scale * directions[j, 1], polar[j, 2], polar[j, 3]
            weight = load(weights, j * DOUBLES) * splat(polar[j, 1])
            real, imaginary = real + weight * splat(cosine), imaginary + weight * splat(sine)
            polar[j, 2], polar[j, 3] = cosine * x - sine * y, sine * x + cosine * y
        squared = squared + (real * real + imaginary * imaginary) * splat(2.0 if m else 1.0)
    return squared
