"""What a model's training structures held, and what a new structure has that they did not.

A structure is broken into facts: its charge and size, its atoms' coordinations, its bond lengths, close contacts and
bond angles. Each fact is one integer, whose high bits say what it is about and whose low bits hold its value. The
domain is the sorted set of the training facts, so it is small, and the domains of shards merge by union.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from molmill.descriptors.bonds import STRETCH
from molmill.descriptors.neighbours import Neighbours, find_neighbours
from molmill.elements import RADII, SYMBOLS
from molmill.structures import Structures

CONTACT = 1.5  # of the covalent radii's sum: so a bond that is stretched by 30% is still a fact
MOST_BONDS = 6  # of an atom whose angles are facts; a metal's would be many and say little
LENGTH_STEP, LENGTH_SLACK = 0.01, 6  # Å, and the steps by which a length may differ from the nearest one seen
ANGLE_SLACK = 8  # degrees
SIZE_STEPS, SIZE_SLACK = 16, 6  # to a doubling of the atoms, so 30% may be added or taken
_VALUE_BITS = 12


class _Facts(NamedTuple):
    owners: np.ndarray
    keys: np.ndarray
    slack: int
    describe: Callable[[int], str]
    show: Callable[[int], str] = str  # a value


def survey(structures: Structures) -> np.ndarray:
    return np.unique(np.concatenate([facts.keys for facts in _facts(structures)]))


def reach(structures: Structures) -> float:
    return 2 * CONTACT * float(RADII[structures.numbers].max(initial=0.3))


def novelties(structures: Structures, domain: np.ndarray) -> dict[int, str]:
    """The first thing that is unlike the domain, for each structure that has one, by its index in the batch."""
    reasons: dict[int, str] = {}
    for facts in _facts(structures):
        above = np.searchsorted(domain, facts.keys)
        sides = domain[np.maximum(above - 1, 0)], domain[np.minimum(above, len(domain) - 1)]
        nearest = np.where(np.abs(sides[0] - facts.keys) < np.abs(sides[1] - facts.keys), *sides)
        strange = np.flatnonzero(np.abs(nearest - facts.keys) > facts.slack)
        for row in strange[np.unique(facts.owners[strange], return_index=True)[1]] if len(strange) else ():
            (topic, value), (seen, other) = (divmod(int(key[row]), 1 << _VALUE_BITS) for key in (facts.keys, nearest))
            compared = f"is {facts.show(value)}; the nearest in training is {facts.show(other)}"
            ending = compared if topic == seen else "does not occur in training"
            reasons.setdefault(int(facts.owners[row]), f"{facts.describe(row)} {ending}")
    return reasons


def _keys(kind: int, value: np.ndarray | int, *traits: np.ndarray) -> np.ndarray:
    """Each trait fills eight bits. Values stay in the lower half of theirs, so no slack reaches another topic."""
    topic = np.full(len(traits[0]), kind << 8 * (5 - len(traits)), np.int64)
    for trait in traits:
        topic = topic << 8 | np.minimum(trait, 255).astype(np.int64)
    return topic << _VALUE_BITS | np.rint(np.minimum(value, 1 << _VALUE_BITS - 1)).astype(np.int64)


def _facts(s: Structures) -> Iterator[_Facts]:
    periodic, unpaired, everyone = s.periodic, s.unpaired, np.arange(len(s))

    def state(row: int) -> str:
        kind = "a periodic structure" if periodic[row] else "a molecule"
        return f"{kind} of charge {s.charges[row]:g} and multiplicity {unpaired[row] + 1}"

    yield _Facts(everyone, _keys(0, 0, periodic, np.rint(s.charges).clip(-128) + 128, unpaired), 0, state)

    near = find_neighbours(s, reach(s))
    radii, centres, lengths, owners = RADII[s.numbers], near.centres, near.distances, s.owners
    strain = lengths / (radii[centres] + radii[near.atoms])
    bonded = strain < STRETCH
    bonds = np.bincount(centres[bonded], minlength=len(s.numbers))

    def atom(index: int) -> str:
        return f"{SYMBOLS[s.numbers[index]]}{index - s.offsets[owners[index]]}"

    def coordination(index: int) -> str:
        return f"an atom like {atom(index)}, with {bonds[index]} bonds,"

    yield _Facts(owners, _keys(1, 0, s.numbers, bonds), 0, coordination)

    first, second = _angles(near, np.flatnonzero(bonded & (bonds[centres] <= MOST_BONDS)))
    apex, left, right = centres[first], near.atoms[first], near.atoms[second]
    cosines = np.einsum("ij,ij->i", near.vectors[first], near.vectors[second]) / (lengths[first] * lengths[second])
    ends = np.minimum(s.numbers[left], s.numbers[right]), np.maximum(s.numbers[left], s.numbers[right])
    yield _Facts(
        owners[apex],
        _keys(2, np.degrees(np.arccos(cosines.clip(-1, 1))), s.numbers[apex], bonds[apex], *ends),
        ANGLE_SLACK,
        lambda row: f"the angle {atom(left[row])}-{atom(apex[row])}-{atom(right[row])}",
        "{}°".format,
    )

    kinds = s.numbers.astype(np.int64) << 8 | np.minimum(bonds, 255)
    close = np.flatnonzero((strain < CONTACT) & (kinds[centres] >= kinds[near.atoms]))
    spanned = np.concatenate([left * len(bonds) + right, right * len(bonds) + left])  # an angle says more of those
    close = close[bonded[close] | ~np.isin(centres[close] * len(bonds) + near.atoms[close], spanned, kind="sort")]
    one, other = centres[close], near.atoms[close]
    yield _Facts(
        owners[one],
        _keys(3, lengths[close] / LENGTH_STEP, s.numbers[one], bonds[one], s.numbers[other], bonds[other]),
        LENGTH_SLACK,
        lambda row: f"the {'bond' if bonded[close[row]] else 'contact'} {atom(one[row])}-{atom(other[row])}",
        lambda steps: f"{steps * LENGTH_STEP:.2f} Å",
    )
    yield _Facts(
        everyone,
        _keys(4, SIZE_STEPS * np.log2(np.where(periodic, 1, s.sizes.clip(1))), periodic),
        SIZE_SLACK,
        lambda _: "its size",
        lambda steps: f"about {2 ** (steps / SIZE_STEPS):.0f} atoms",
    )


def _angles(near: Neighbours, bonds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every two of these pairs that start at one atom."""
    centres = near.centres[bonds]
    starts = [np.flatnonzero(centres[:-gap] == centres[gap:]) for gap in range(1, MOST_BONDS)]
    partners = [rows + gap for gap, rows in enumerate(starts, 1)]
    return bonds[np.concatenate(starts)], bonds[np.concatenate(partners)]
