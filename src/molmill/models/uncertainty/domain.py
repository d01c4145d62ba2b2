"""What a model's training structures held, and what a new structure has that they did not.

A structure is broken into traits: its charge and size, its atoms' coordinations, its bond lengths, close contacts and
bond angles. Each trait is one integer, whose high bits say what it is about and whose low bits hold its value. The
domain is the sorted set of the training traits, so it is small, and the domains of shards merge by union.

With many elements, an ordinary structure often has an angle or a pair of them that training happened to lack. The
calibration structures show which kinds of trait raise such false alarms, and those kinds are dropped from the domain.
The coarser ones remain: how close each element comes to another atom, and how densely a cell is filled.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from molmill.descriptors.bonds import STRETCH
from molmill.descriptors.neighbours import Neighbours, find_neighbours
from molmill.elements import RADII, SYMBOLS
from molmill.structures import Structures
from molmill.training.similarity import EMPTY

CONTACT = 1.5  # of the covalent radii's sum: so a bond that is stretched by 30% is still a trait
MOST_BONDS = 6  # of an atom whose angles are traits; a metal's would be many and say little
LENGTH_STEP, LENGTH_SLACK = 0.01, 6  # Å, and the steps by which a length may differ from the nearest one seen
ANGLE_SLACK = 8  # degrees
SIZE_STEPS, SIZE_SLACK = 16, 6  # to a doubling of the atoms, so 30% may be added or taken
APPROACH_STEP, APPROACH_SLACK = 0.01, 10  # of the covalent radii's sum
PACKING_STEPS, PACKING_SLACK = 32, 6  # to a doubling of the volume for each atom, so 14% may be added or taken
# The share of the calibration structures that the fine kinds of trait may flag, in molecules and in periodic data. A
# new angle in a molecule is new chemistry; crystals hold almost any combination of elements.
FALSE_ALARMS = {False: 0.1, True: 0.015}
_STATE, _COORDINATION, _ANGLE, _LENGTH, _SIZE, _APPROACH, _PACKING = range(7)
_SLACKS = np.array([0, 0, ANGLE_SLACK, LENGTH_SLACK, SIZE_SLACK, APPROACH_SLACK, PACKING_SLACK])
_FINE = (_COORDINATION, _ANGLE, _LENGTH)
_VALUE_BITS = 12
_KIND_SHIFT = 40 + _VALUE_BITS


class _Traits(NamedTuple):
    owners: np.ndarray
    keys: np.ndarray
    describe: Callable[[int], str]
    show: Callable[[int], str] = str  # a value


def domain_of(structures: Structures) -> np.ndarray:
    """Return the sorted, distinct int64 traits of these structures."""
    return np.unique(np.concatenate([traits.keys for traits in _traits(structures)]))


def reach(structures: Structures) -> float:
    """Return the distance in Å within which the traits of these structures look for neighbours."""
    return 2 * CONTACT * float(RADII[structures.numbers].max(initial=0.3))


def traits_by_structure(structures: Structures) -> dict[str, np.ndarray]:
    """What `without_false_alarms` needs of some calibration structures."""
    pairs = np.hstack([[structures.ids[traits.owners], traits.keys] for traits in _traits(structures)])
    return {"traits": np.unique(pairs, axis=1), "periodic": structures.periodic}


def without_false_alarms(domain: np.ndarray, calibration: Sequence[Mapping[str, np.ndarray]]) -> np.ndarray:
    """Keep the fine kinds of trait, the quietest first, for as long as they flag few of these ordinary structures."""
    ids, keys = np.hstack([part["traits"] for part in calibration])
    periodic = np.concatenate([part["periodic"] for part in calibration])
    allowed = max(1, FALSE_ALARMS[bool(periodic.mean() > 0.5)] * len(periodic))
    is_new = _is_new(keys, _nearest(keys, domain))
    alarms = {kind: set(ids[is_new & (keys >> _KIND_SHIFT == kind)].tolist()) for kind in _FINE}
    flagged: set[int] = set()
    for kind in sorted(_FINE, key=lambda kind: len(alarms[kind])):
        if len(flagged | alarms[kind]) <= allowed:
            flagged |= alarms[kind]
        else:
            domain = domain[domain >> _KIND_SHIFT != kind]
    return domain


def novelties(structures: Structures, domain: np.ndarray) -> dict[int, str]:
    """The first thing that is unlike the domain, for each structure that has one, by its index in the batch.

    A kind of trait that the domain has none of is not checked.
    """
    reasons: dict[int, str] = {}
    starts = np.searchsorted(domain, np.arange(len(_SLACKS) + 1) << _KIND_SHIFT)
    for traits in _traits(structures):
        if not len(traits.keys):
            continue
        kind = traits.keys[0] >> _KIND_SHIFT
        if starts[kind] == starts[kind + 1]:
            continue
        nearest = _nearest(traits.keys, domain)
        strange = np.flatnonzero(_is_new(traits.keys, nearest))
        _, firsts = np.unique(traits.owners[strange], return_index=True)
        for row in strange[firsts]:
            topic, value = divmod(int(traits.keys[row]), 1 << _VALUE_BITS)
            seen, other = divmod(int(nearest[row]), 1 << _VALUE_BITS)
            compared = f"is {traits.show(value)}; the nearest in training is {traits.show(other)}"
            ending = compared if topic == seen else "does not occur in training"
            reasons.setdefault(int(traits.owners[row]), f"{traits.describe(row)} {ending}")
    return reasons


def _nearest(keys: np.ndarray, domain: np.ndarray) -> np.ndarray:
    above = np.searchsorted(domain, keys)
    lower, upper = domain[np.maximum(above - 1, 0)], domain[np.minimum(above, len(domain) - 1)]
    return np.where(np.abs(lower - keys) < np.abs(upper - keys), lower, upper)


def _is_new(keys: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    return np.abs(nearest - keys) > _SLACKS[keys >> _KIND_SHIFT]


def _keys(kind: int, value: np.ndarray | int, *traits: np.ndarray) -> np.ndarray:
    """Each trait fills eight bits. Values stay in the lower half of theirs, so no slack reaches another topic."""
    topic = np.full(len(traits[0]), kind << 8 * (5 - len(traits)), np.int64)
    for trait in traits:
        topic = topic << 8 | np.minimum(trait, 255).astype(np.int64)
    return topic << _VALUE_BITS | np.rint(np.minimum(value, 1 << _VALUE_BITS - 1)).astype(np.int64)


def _traits(s: Structures) -> Iterator[_Traits]:
    periodic, unpaired, everyone = s.periodic, s.unpaired, np.arange(len(s))

    def state(row: int) -> str:
        kind = "a periodic structure" if periodic[row] else "a molecule"
        return f"{kind} of charge {s.charges[row]:g} and multiplicity {unpaired[row] + 1}"

    yield _Traits(everyone, _keys(_STATE, 0, periodic, np.rint(s.charges).clip(-128) + 128, unpaired), state)

    near = find_neighbours(s, reach(s))
    radii, centres, lengths, owners = RADII[s.numbers], near.centres, near.distances, s.owners
    strain = lengths / (radii[centres] + radii[near.atoms])
    bonded = strain < STRETCH
    bonds = np.bincount(centres[bonded], minlength=len(s.numbers))

    def atom(index: int) -> str:
        return f"{SYMBOLS[s.numbers[index]]}{index - s.offsets[owners[index]]}"

    def coordination(index: int) -> str:
        return f"an atom like {atom(index)}, with {bonds[index]} bonds,"

    yield _Traits(owners, _keys(_COORDINATION, 0, s.numbers, bonds), coordination)

    first, second = _angles(near, np.flatnonzero(bonded & (bonds[centres] <= MOST_BONDS)))
    apex, left, right = centres[first], near.atoms[first], near.atoms[second]
    cosines = np.einsum("ij,ij->i", near.vectors[first], near.vectors[second]) / (lengths[first] * lengths[second])
    ends = np.minimum(s.numbers[left], s.numbers[right]), np.maximum(s.numbers[left], s.numbers[right])
    yield _Traits(
        owners[apex],
        _keys(_ANGLE, np.degrees(np.arccos(cosines.clip(-1, 1))), s.numbers[apex], bonds[apex], *ends),
        lambda row: f"the angle {atom(left[row])}-{atom(apex[row])}-{atom(right[row])}",
        "{}°".format,
    )

    kinds = s.numbers.astype(np.int64) << 8 | np.minimum(bonds, 255)
    close = np.flatnonzero((strain < CONTACT) & (kinds[centres] >= kinds[near.atoms]))
    spanned = np.concatenate([left * len(bonds) + right, right * len(bonds) + left])  # an angle says more of those
    close = close[bonded[close] | ~np.isin(centres[close] * len(bonds) + near.atoms[close], spanned, kind="sort")]
    one, other = centres[close], near.atoms[close]
    yield _Traits(
        owners[one],
        _keys(_LENGTH, lengths[close] / LENGTH_STEP, s.numbers[one], bonds[one], s.numbers[other], bonds[other]),
        lambda row: f"the {'bond' if bonded[close[row]] else 'contact'} {atom(one[row])}-{atom(other[row])}",
        lambda steps: f"{steps * LENGTH_STEP:.2f} Å",
    )
    yield _Traits(
        everyone,
        _keys(_SIZE, SIZE_STEPS * np.log2(np.where(periodic, 1, s.sizes.clip(1))), periodic),
        lambda _: "its size",
        lambda steps: f"about {2 ** (steps / SIZE_STEPS):.0f} atoms",
    )

    approach = np.full(len(s.numbers), CONTACT)
    np.minimum.at(approach, centres, strain)
    yield _Traits(
        owners,
        _keys(_APPROACH, approach / APPROACH_STEP, s.numbers),
        lambda index: f"the distance from {atom(index)} to its nearest neighbour",
        lambda steps: f"{'over ' * (steps * APPROACH_STEP >= CONTACT)}{steps * APPROACH_STEP:.2f} bond lengths",
    )
    # A box that is mostly vacuum, as around a molecule or above a slab, counts as having EMPTY Å³ for each atom.
    cells = np.flatnonzero(s.pbc.all(axis=1))
    volumes = (np.abs(np.linalg.det(s.cells[cells])) / s.sizes[cells]).clip(1, EMPTY)
    yield _Traits(
        cells,
        _keys(_PACKING, PACKING_STEPS * np.log2(volumes), periodic[cells]),
        lambda _: "its volume for each atom",
        lambda steps: f"about {2 ** (steps / PACKING_STEPS):.3g} Å³",
    )


def _angles(near: Neighbours, bonds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every two of these pairs that start at one atom."""
    centres = near.centres[bonds]
    starts = [np.flatnonzero(centres[:-gap] == centres[gap:]) for gap in range(1, MOST_BONDS)]
    partners = [rows + gap for gap, rows in enumerate(starts, 1)]
    return bonds[np.concatenate(starts)], bonds[np.concatenate(partners)]
