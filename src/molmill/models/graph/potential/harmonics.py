"""Real spherical harmonics and their products, as parts of formulas.

A list of components holds the degrees 0, 1, 2, ... end to end, and degree l has 2 l + 1 components. Every harmonic has
the mean square 1 over the sphere.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import leg2poly, legder, leggauss

from molmill.formulas import Values


class Path(NamedTuple):
    """Two degrees, and a degree that their product has a part of."""

    left: int
    right: int
    result: int


def components(degree: int) -> range:
    """Return the places of one degree in a list of components."""
    return range(degree**2, (degree + 1) ** 2)


def degrees_up_to(highest: int) -> list[int]:
    """Return the degree of each component in a list that ends with the `highest` degree."""
    return [degree for degree in range(highest + 1) for _ in components(degree)]


def harmonics(x: Any, y: Any, z: Any, highest: int) -> Values:
    """Return the harmonics of a unit vector, up to the `highest` degree.

    Each is a polynomial in z, times the real or the imaginary part of a power of x + i y.
    """
    reals, imaginaries, z_powers = [1.0, x], [0.0, y], [1.0, z]
    for order in range(1, highest):
        reals.append(reals[order] * x - imaginaries[order] * y)
        imaginaries.append(reals[order] * y + imaginaries[order] * x)
        z_powers.append(z_powers[order] * z)

    values = []
    for degree in range(highest + 1):
        for order in range(degree + 1):
            along_z = _combination(_polynomial(degree, order), z_powers)
            values += [along_z * reals[order], along_z * imaginaries[order]] if order else [along_z]
    return values


def paths(left: int, right: int, result: int) -> list[Path]:
    """List the paths up to these three degrees. Only those that a mirror does not change are taken."""
    return [
        Path(first, second, third)
        for third in range(result + 1)
        for first in range(left + 1)
        for second in range(right + 1)
        if abs(first - second) <= third <= first + second and (first + second + third) % 2 == 0
    ]


def product(left: Values, right: Values, weights: Iterator[Any], highest: int) -> Values:
    """Return the tensor product up to the `highest` degree. Each of its `paths` takes the next of the weights."""
    all_paths = paths(math.isqrt(len(left)) - 1, math.isqrt(len(right)) - 1, highest)
    result: Values = [0] * (highest + 1) ** 2
    for path in all_paths:
        weight = next(weights)
        sharing = sum(other.result == path.result for other in all_paths)
        firsts = [left[place] for place in components(path.left)]
        seconds = [right[place] for place in components(path.right)]
        for place, matrix in zip(components(path.result), _coupling(path) / math.sqrt(sharing), strict=True):
            parts = [first * _combination(row, seconds) for first, row in zip(firsts, matrix, strict=True) if row.any()]
            result[place] = result[place] + weight * sum(parts)
    return result


def _combination(coefficients: np.ndarray, values: Values) -> Any:
    return sum(number * value for number, value in zip(coefficients.tolist(), values, strict=False) if number)


@cache
def _polynomial(degree: int, order: int) -> np.ndarray:
    """The coefficients of a Legendre polynomial's derivative, with the harmonic's normalisation."""
    square = (2 * degree + 1) * (2 if order else 1) / math.perm(degree + order, 2 * order)
    return np.asarray(leg2poly(legder(np.eye(degree + 1)[degree], order)) * math.sqrt(square))


@cache
def _coupling(path: Path) -> np.ndarray:
    """The (result, left, right) Clebsch-Gordan coefficients, scaled so that a product is as large as its factors.

    They are the integrals of three harmonics over the sphere, for which this quadrature is exact.
    """
    count = sum(path) + 1
    heights, weights = leggauss(count)
    z, angles = np.meshgrid(heights, 2 * np.pi * np.arange(count) / count)
    radii = np.sqrt(1 - z * z)
    values = np.array(np.broadcast_arrays(z, *harmonics(radii * np.cos(angles), radii * np.sin(angles), z, max(path))))
    left, right, result = (values[1:][components(degree)] for degree in path)
    integrals = np.einsum("kah,lah,rah,h->klr", result, left, right, weights)
    return (integrals * np.sqrt(len(result) / np.square(integrals).sum())).round(10)
