"""Functions of a pair's distance, which are cubic splines.

The knots are even in the root of the distance, so they are densest at bond lengths. The last three rows of a table are
zero. A filter, its slope and its curvature therefore all reach zero at the cutoff.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from molmill.formulas import Values
from molmill.models.graph.potential.operations import TAPS

INTERVALS = 48  # between the knots
WAVES = 12  # smooth functions that every filter is a combination of


def knots_and_fractions(distances: Tensor, cutoff: float) -> tuple[Tensor, Tensor]:
    """Return the first row of the table that each distance reads, and how far it lies towards the next knot."""
    places = (distances * (INTERVALS**2 / cutoff)).sqrt()
    knots = places.detach().long().clamp(0, INTERVALS - 1)
    return knots, places - knots


def filters(taps: Values, fraction: Any) -> Values:
    """Evaluate splines from TAPS successive rows of their table, which lie end to end. This is a part of formulas."""
    rest = 1 - fraction
    squared, rest_squared = fraction * fraction, rest * rest
    weights = [
        rest_squared * rest * (1 / 6),
        2 / 3 + squared * (0.5 * fraction - 1),
        2 / 3 + rest_squared * (0.5 * rest - 1),
        squared * fraction * (1 / 6),
    ]
    count = len(taps) // TAPS
    return [sum(weight * tap for weight, tap in zip(weights, taps[row::count], strict=True)) for row in range(count)]


@cache
@torch.inference_mode(False)  # or a fit could not use what a prediction had cached
def waves() -> Tensor:
    """Return the (INTERVALS + 3, WAVES) table of sin(k r) / r, faded out to the cutoff.

    The short waves are the weak ones, so a filter stays smooth unless the data asks for more.
    """
    shares = ((torch.arange(INTERVALS + TAPS - 1) - 1) / INTERVALS).square()[:, None]  # of the cutoff
    table = torch.sinc(shares * torch.arange(1, WAVES + 1)) * (1 - shares**2) ** 2
    table[-3:] = 0
    return table


def message_strength(distances: Tensor, atoms: int, cutoff: float) -> float:
    """Return the factor for all filters with which an atom's messages add up to about a half, given typical pairs."""
    knots, _ = knots_and_fractions(distances, cutoff)
    mean_square = 2 * waves()[knots + 1].square().sum().item() / atoms
    return 0.5 / mean_square**0.5
