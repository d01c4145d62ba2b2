"""Plausibility checks, which reject structures that are possible but would silently give a wrong answer.

They find 2D drawings, molecules without their hydrogens, and lengths that are not in Å. Each can be turned off with
data.accept, unlike the checks in `validity.py`. A screen over the whole batch finds the few suspects, and each of those
is then examined alone.
"""

import math
from collections.abc import Callable, Collection, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from molmill.chemistry.building import BUILT
from molmill.chemistry.molecules import partners_by_atom
from molmill.elements import RADII, SYMBOLS
from molmill.record import AROMATIC, Record
from molmill.structures import Structures
from molmill.units import BOHR

# A distance as a multiple of the two covalent radii's sum. Bonds lie from 0.77 (N2) to 1.24 (F2), and 1.89 times that
# if their bohr are taken for Å.
BONDED_RATIO = 1.15  # closer atoms count as bonded
DOUBLE_BOND_RATIO = 0.89  # a closer oxygen carries no hydrogen
MIN_BOND_RATIO = 0.6
MAX_BOND_RATIO = 1.35
MAX_BOHR_RATIO = 2.4  # neighbours further apart are not bonded in bohr either, as in a gas
MAX_METALLIC_RATIO = 1.55  # metals lie from 0.8 to 1.2, and an equation of state stretches them further
MAX_MATTER_DENSITY = 0.35  # atoms in a Å³; a Lennard-Jones liquid in its reduced units has 0.7 to 1
HYDROGEN_BOND = (2.5, 3.3)  # Å between two oxygens; ozone in bohr has 2.4
MIN_LINEAR_ANGLE = 140  # degrees; a carbon with two neighbours at a wider angle has no room for a hydrogen
SAMPLED_ATOMS = 24  # atoms of a suspect whose surroundings are examined
# By atomic number, the non-metals that form covalent bonds.
_NON_METAL = np.isin(SYMBOLS, ["H", "B", "C", "N", "O", "F", "Si", "P", "S", "Cl", "Se", "Br", "I"])
_NOBLE = np.isin(SYMBOLS, ["He", "Ne", "Ar", "Kr", "Xe", "Rn"])
_CONTACT_RADII = RADII.copy()
_CONTACT_RADII[_NOBLE] = 1.40, 1.54, 1.88, 2.02, 2.16, 2.20  # van der Waals radii, in Å, as these atoms form no bonds
# The lowest valence that a carbon's bond lengths may add up to, by the number of its neighbours.
_MIN_CARBON_VALENCE = {1: 3.6, 2: 3.6, 3: 3.2}
_VALENCE = {6: 4, 7: 3, 8: 2}
_MOST_BONDS = {1: 2, 6: 4, 7: 4, 8: 3, 9: 2}  # to other non-metals; a heavier element can have six


class FailedCheck(NamedTuple):
    """The check that a structure failed, and the cause to tell the user."""

    check: str  # one of PLAUSIBILITY_CHECKS, or "impossible" for a validity check
    cause: str


def find_implausible(
    structures: Structures, records: Sequence[Record], invalid: Collection[int], accepted: set[str]
) -> dict[int, FailedCheck]:
    """Return the first check that each implausible structure fails, by its index in the batch.

    `records` are those that the batch was made of, and `accepted` names the checks to skip. The structures at the
    indices `invalid` have failed a validity check, and are only checked for being drawings.
    """
    if not len(structures):
        return {}
    starts, numbers, sizes = structures.offsets[:-1], structures.numbers, structures.sizes
    given = structures.tags.get("geometry", np.array("")) != BUILT  # what molmill has built is as its bonds say
    valid = given & ~np.isin(np.arange(len(structures)), list(invalid))
    # A program's own unit of length is beyond doubt, and the atoms that it gives an energy for are all that there were.
    is_certain = np.array([record.length_unit == "certain" for record in records])
    is_calculated = is_certain & np.array(["energy" in record.units for record in records])
    molecule = given & ~structures.periodic & ~is_calculated
    with np.errstate(all="ignore"):
        depth = np.maximum.reduceat(structures.positions, starts) - np.minimum.reduceat(structures.positions, starts)
        nearest = _nearest_to_first_non_metal(structures)
    hydrogens = np.add.reduceat(numbers == 1, starts, dtype=np.int64)
    carbons = np.add.reduceat(numbers == 6, starts, dtype=np.int64)
    stated = np.array([bonds is not None for bonds in structures.bonds])
    flat = molecule & (sizes > 1) & (depth.min(axis=1) < 1e-4) & (depth.max(axis=1) < 1e6)
    odd_lengths = valid & ~is_certain & (sizes > 2) & ((nearest < 0.7) | (nearest > MAX_BOND_RATIO))
    few_hydrogens = valid & molecule & ((2 * hydrogens < carbons) | (stated & (hydrogens == 0)))
    checks: list[tuple[str, np.ndarray, Callable[[Record], str | None]]] = [
        ("flat", flat, _flat_drawing),
        ("bond_lengths", odd_lengths, _wrong_length_unit),
        ("no_hydrogens", few_hydrogens, _missing_hydrogens),
    ]
    found: dict[int, FailedCheck] = {}
    unitless = np.flatnonzero(valid & np.array([record.length_unit == "unknown" for record in records])).tolist()
    if "bond_lengths" not in accepted:
        for row in unitless:
            if cause := _not_shown_to_be_angstrom(records[row]):
                found[row] = FailedCheck("bond_lengths", cause)
    for check, suspects, examine in checks:
        if check in accepted:
            continue
        rows = [row for row in np.flatnonzero(suspects).tolist() if row not in found]
        if not rows:
            continue
        for row, record in zip(rows, structures[rows].records(), strict=True):
            record.drawn = records[row].drawn
            if cause := examine(record):
                found[row] = FailedCheck(check, f"{cause}; if it is meant so, set data.accept=[{check}]")
    return found


def _nearest_to_first_non_metal(structures: Structures) -> np.ndarray:
    """Return the (structures,) distance from each one's first non-metal to its nearest atom.

    It is a multiple of the sum of their covalent radii, and ignores periodic images. Without a non-metal, the first
    atom serves.
    """
    starts, sizes, atoms = structures.offsets[:-1], structures.sizes, len(structures.numbers)
    first = np.minimum.reduceat(np.where(_NON_METAL[structures.numbers], np.arange(atoms), atoms), starts)
    probes, radii = np.where(first < atoms, first, starts), RADII[structures.numbers]
    vectors = structures.positions - np.repeat(structures.positions[probes], sizes, axis=0)
    squares = np.einsum("ij,ij->i", vectors, vectors) / (radii + np.repeat(radii[probes], sizes)) ** 2
    squares[probes] = np.inf
    return np.sqrt(np.minimum.reduceat(squares, starts))


def _sample_atoms(among: np.ndarray) -> np.ndarray:
    """Return the indices of at most SAMPLED_ATOMS atoms, spread evenly over those in the (atoms,) mask."""
    atoms = np.flatnonzero(among)
    step = max(1, math.ceil(len(atoms) / SAMPLED_ATOMS))
    return atoms[::step]


def _distances_from(record: Record, atom: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (atoms,) distances from one atom to the nearest image of each other atom.

    The first array is in Å, and the second in multiples of the sum of the two covalent radii.
    """
    vectors = record.positions - record.positions[atom]
    distances = np.linalg.norm(vectors, axis=1)
    cell = np.reshape(record.cell, (3, 3))[np.asarray(record.pbc)]
    if len(cell):
        vectors = vectors - np.rint(vectors @ np.linalg.pinv(cell)) @ cell
        distances = np.linalg.norm(vectors, axis=1)
        near = np.flatnonzero(distances < 20)  # in a skewed cell, a neighbouring image can be nearer still
        shifts = np.array(list(product((-1, 0, 1), repeat=len(cell)))) @ cell
        distances[near] = np.linalg.norm(vectors[near, None] + shifts, axis=2).min(axis=1)
    distances[atom] = np.inf
    return distances, distances / (RADII[record.numbers] + RADII[record.numbers[atom]])


def _wrong_length_unit(record: Record) -> str | None:
    """Return the cause if the distances between neighbours show that the lengths are not in Å.

    The non-metals decide, whose bonds vary least, or else the metals. Noble gases need have no neighbours.
    """
    has_non_metals = _NON_METAL[record.numbers].any()
    longest = MAX_BOND_RATIO if has_non_metals else MAX_METALLIC_RATIO
    nearest = []
    for atom in _sample_atoms(_NON_METAL[record.numbers] if has_non_metals else ~_NOBLE[record.numbers]):
        nearest.append(_distances_from(record, atom)[1].min())
        if 0.7 < nearest[-1] < longest and min(nearest) > MIN_BOND_RATIO:
            return None
    typical = float(np.median(nearest)) if nearest else 1.0
    if typical < MIN_BOND_RATIO:
        return f"its bonds are only {typical:.2f} times their usual length; check data.length_unit"
    if min(nearest, default=1.0) > longest and typical < MAX_BOHR_RATIO and _makes_sense_in_bohr(record):
        return (
            f"its coordinates look like bohr: no atoms are bonded, and neighbours are {typical:.1f} times as far apart "
            "as in Å. Set data.length_unit=bohr"
        )
    return None


def _makes_sense_in_bohr(record: Record) -> bool:
    """Tell whether the non-metals would have no more bonds than they can form, if the lengths were in bohr.

    A part of a structure, such as the oxygens of water or the anions of a salt, has no bonds either. Shrinking it would
    crowd its atoms.
    """
    if _are_oxygens_of_water(record):
        return False
    is_covalent = _NON_METAL[record.numbers]
    crowded = []
    for atom in _sample_atoms(is_covalent):
        bonds = np.count_nonzero(is_covalent & (_distances_from(record, atom)[1] * BOHR < BONDED_RATIO))
        crowded.append(bonds > _MOST_BONDS.get(int(record.numbers[atom]), 6))
    return bool(sum(crowded) <= len(crowded) / 4)


def _are_oxygens_of_water(record: Record) -> bool:
    """Tell whether the only non-metal is oxygen, with its atoms a hydrogen bond's length apart."""
    is_oxygen = record.numbers == 8
    if not np.array_equal(is_oxygen, _NON_METAL[record.numbers]) or not is_oxygen.any():
        return False
    nearest = [_distances_from(record, atom)[0].min() for atom in _sample_atoms(is_oxygen)]
    return bool(HYDROGEN_BOND[0] < np.median(nearest) < HYDROGEN_BOND[1])


def _not_shown_to_be_angstrom(record: Record) -> str | None:
    """Return the cause if a file states no unit, and in Å its atoms would be too close, far apart or dense."""
    radii = _CONTACT_RADII[record.numbers]
    probes = _sample_atoms(np.ones(len(radii), bool))
    nearest = np.array([(_distances_from(record, atom)[0] / (radii + radii[atom])).min() for atom in probes])
    typical = float(np.median(nearest))
    volume = abs(np.linalg.det(np.reshape(record.cell, (3, 3))))
    if all(record.pbc) and len(radii) > MAX_MATTER_DENSITY * volume:
        sign = f"it would have {len(radii) / volume:.2g} atoms in a Å³, where diamond has 0.18"
    elif typical < 0.72 or (nearest.min() > MAX_BOND_RATIO and not _are_oxygens_of_water(record)):
        sign = f"neighbours would be {typical:.2g} times as far apart as these elements' usually are"
    else:
        return None
    return (
        f"its file states no unit of length, and in Å {sign}. Set data.length_unit to angstrom, bohr or nm; "
        "reduced Lennard-Jones lengths must first be multiplied by sigma"
    )


def _flat_drawing(record: Record) -> str | None:
    """Return the cause if a molecule that lies in a coordinate plane is a 2D drawing.

    It may really be planar, so something else must show that it is drawn.
    """
    if not np.ptp(record.positions, axis=0).any():
        sign = "all its atoms are at one point" if record.drawn or record.bonds is not None else None
    else:
        sign = "its file says so" if record.drawn else _signs_of_drawing(record)
    if sign is None:
        return None
    if record.bonds is None:
        return f"its coordinates are 2D ({sign}). Give it in 3D"
    return f"its coordinates are 2D ({sign}). Set data.rebuild=true to build a 3D geometry from its bonds"


def _signs_of_drawing(record: Record) -> str | None:
    """Describe what gives a drawing away, if anything: a planar four-coordinate C or N, or bonds of one length."""
    numbers, pairs = record.numbers, []
    for atom in _sample_atoms(_NON_METAL[numbers]):
        ratios = _distances_from(record, atom)[1]
        if record.bonds is None:  # a drawn C–H is as long as any other bond
            hydrogen = (numbers == 1) != (numbers[atom] == 1)
            partners = np.flatnonzero(_NON_METAL[numbers] & (ratios < np.where(hydrogen, 1.43, BONDED_RATIO)))
        else:
            ends = record.bonds[(record.bonds[:, :2] == atom).any(axis=1), :2]
            partners = ends[ends != atom]
        if numbers[atom] in (6, 7) and _NON_METAL[numbers[partners]].sum() > 3:
            return f"{SYMBOLS[numbers[atom]]} {atom + 1} and its four neighbours lie in a plane"
        pairs += [(atom, partner) for partner in partners]
    bonded = np.array(pairs, np.int64).reshape(-1, 2)
    lengths = np.linalg.norm(record.positions[bonded[:, 0]] - record.positions[bonded[:, 1]], axis=1)
    usual = RADII[numbers[bonded]].sum(axis=1)
    if len(bonded) and np.ptp(lengths) < 0.002:
        unlike = np.ptp(usual) > 0.2  # as C–H and C–C
        on_a_grid = min(abs(lengths[0] - length) for length in (0.825, 1.0, 1.5)) < 2e-4  # the drawing programs' own
        if unlike or (on_a_grid and record.bonds is not None and (numbers[bonded] > 1).all(axis=1).any()):
            return f"all its bonds are {lengths[0]:.3g} Å long"
    return None


def _missing_hydrogens(record: Record) -> str | None:
    """Return the cause if a molecule's hydrogens were left out.

    That is so if no carbon has a hydrogen, and atoms lack more bonds than the charge and the unpaired electrons account
    for.
    """
    numbers, mulliken = record.numbers, record.atom_fields.get("mulliken", np.zeros(1))
    if mulliken.any() and abs(mulliken.sum() - record.charge) < 1e-4:  # lost hydrogens would take their charges along
        return None
    if record.bonds is not None and 1 not in numbers:
        lacking = _lacking_by_bonds(record)
    else:
        lacking, carbons = {}, _sample_atoms(numbers == 6)
        for atom in carbons:
            distances, ratios = _distances_from(record, atom)
            partners = np.flatnonzero(ratios < BONDED_RATIO)
            if 1 in numbers[partners]:
                return None
            # Pauling's bond order: each 0.3 Å below a single bond's length multiplies it by e.
            valence = np.exp((distances[partners] / ratios[partners] - distances[partners]) / 0.3).sum()
            carbonyl = len(partners) == 1 and numbers[partners[0]] != 6 and valence > 2.3  # CO and isocyanides
            lacks_bonds = valence < _MIN_CARBON_VALENCE.get(len(partners), 0)
            if (
                lacks_bonds
                and _NON_METAL[numbers[partners]].all()
                and not carbonyl
                and not _is_linear(record, atom, partners)
            ):
                lacking[int(atom)] = max(1, round(4 - valence))
        # Beside other hydrogens, one or two bare carbons are a carbene or an odd bond, not a convention. In a hot
        # fullerene, a few carbons' bonds are all long at once.
        tolerated = max(2 if 1 in numbers else 0, len(carbons) // 8)
        if sum(lacking.values()) <= abs(record.charge) + tolerated:
            return None
    if sum(lacking.values()) <= max(0, record.multiplicity - 1):
        return None
    atom = next(iter(lacking))
    return (
        f"its hydrogens seem to be missing: {SYMBOLS[numbers[atom]]} {atom + 1} has too few bonds. "
        "Set data.add_hydrogens=true to add them"
    )


def _is_linear(record: Record, atom: int, partners: np.ndarray) -> bool:
    """Tell whether an atom lies nearly in line between two neighbours, as in a bent or stretched CS2."""
    if len(partners) != 2:
        return False
    one, other = record.positions[partners] - record.positions[atom]
    return bool(one @ other < math.cos(math.radians(MIN_LINEAR_ANGLE)) * np.linalg.norm(one) * np.linalg.norm(other))


def _lacking_by_bonds(record: Record) -> dict[int, int]:
    """Return how many bonds each C, N and O lacks by its stated bonds and formal charge, by 0-based atom."""
    assert record.bonds is not None and record.formal_charges is not None
    ends, orders = record.bonds[:, :2], np.where(record.bonds[:, 2] == AROMATIC, 1.5, record.bonds[:, 2])
    valences = np.bincount(ends.ravel(), np.repeat(orders, 2), len(record.numbers))
    on_metal = set(ends[~_NON_METAL[record.numbers[ends]].all(axis=1)].ravel().tolist())
    lacking = {}
    for atom, (number, charge) in enumerate(zip(record.numbers.tolist(), record.formal_charges.tolist(), strict=True)):
        if number in _VALENCE and atom not in on_metal:
            expected = _VALENCE[number] + (-abs(charge) if number == 6 else charge)
            if (missing := int(expected - valences[atom])) > 0:
                lacking[atom] = missing
    for atom in _with_understated_bond(record, valences, [atom for atom, missing in lacking.items() if missing == 1]):
        del lacking[atom]
    unplaced = abs(record.charge - record.formal_charges.sum())
    carbon_monoxide = sorted(record.numbers.tolist()) == [6, 8] and np.linalg.norm(np.ptp(record.positions, 0)) < 1.16
    return {} if carbon_monoxide or sum(lacking.values()) <= unplaced else lacking


def _with_understated_bond(record: Record, valences: np.ndarray, one_short: list[int]) -> set[int]:
    """Return those of these atoms that are one bond short only because their file has no formal charges.

    Such a file writes a nitro group with one or two single bonds, an N-oxide or an azide with four bonds on a neutral
    nitrogen, and a sulfoxide with a single bond of a double bond's length.
    """
    assert record.bonds is not None and record.formal_charges is not None
    numbers, partners = record.numbers.tolist(), partners_by_atom(record.bonds.tolist())
    excused = set()
    for atom in one_short:
        for partner in partners[atom]:
            end_oxygens = [other for other in partners[partner] if numbers[other] == 8 and len(partners[other]) == 1]
            is_nitrogen = numbers[partner] == 7 and not record.formal_charges[partner]
            is_nitro = is_nitrogen and atom in end_oxygens and len(end_oxygens) > 1
            length = math.dist(record.positions[atom], record.positions[partner])
            is_double = atom in end_oxygens and length < DOUBLE_BOND_RATIO * (RADII[8] + RADII[numbers[partner]])
            if is_nitro or is_double or (is_nitrogen and valences[partner] >= 4):
                excused.add(atom)
    return excused
