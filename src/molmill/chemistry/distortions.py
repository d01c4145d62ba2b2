"""Whether GAFF distorted a molecule. This module runs only inside a worker process.

Where Open Babel's GAFF lacks a parameter, it pulls the bond to 1.1 Å or the angle straight or shut. The input may be
poor too, so the result is compared with what MMFF94 makes of the same input.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from molmill.chemistry.conversion import from_lewis_structure
from molmill.chemistry.force_fields import force_field_for, relaxed_positions
from molmill.chemistry.molecules import Molecule, partners_by_atom
from molmill.chemistry.perception import lewis_structure, proposed_structure
from molmill.chemistry.worker import Failure
from molmill.elements import RADII, SYMBOLS

BOND_TOLERANCE = 0.1  # Å
ANGLE_TOLERANCE = 20.0  # degrees
_CONTACT = 1.1  # in covalent radii, a distance that only bonded atoms have


class Reference(NamedTuple):
    """The geometry that GAFF's result is judged against. Both sets of positions are (atoms, 3), in Å."""

    name: str
    positions: np.ndarray
    input_positions: np.ndarray
    bonds: list[tuple[int, int]]
    tolerance_factor: float  # multiplies BOND_TOLERANCE and ANGLE_TOLERANCE


def distortion(request: tuple[Molecule, list[list[float]]]) -> str | None:
    """Describe the worst bond, angle or contact that GAFF gave a molecule, or return None if all are sound.

    The request is the molecule as it was given, and its (atoms, 3) positions in Å after GAFF.
    """
    molecule, gaff_positions = request
    positions = np.array(gaff_positions)
    reference = _reference(molecule)
    labels = [f"{SYMBOLS[number]}{atom}" for atom, number in enumerate(molecule.numbers, 1)]
    return (
        _distorted_bond(labels, positions, reference)
        or _distorted_angle(labels, positions, reference)
        or _collapsed_pair(labels, positions, reference, RADII[molecule.numbers])
    )


def _reference(molecule: Molecule) -> Reference:
    """Relax the input with MMFF94, or else with UFF, or else take it as it is.

    The last two are rougher guides, and get wider tolerances.
    """
    lewis = lewis_structure(molecule)
    bonded = proposed_structure(molecule) if isinstance(lewis, Failure) else lewis
    bonds = [(first, second) for first, second, _ in bonded.bonds or ()]
    mol = lewis if isinstance(lewis, Failure) else from_lewis_structure(lewis, has_all_hydrogens=True)
    force_field = mol if isinstance(mol, Failure) else force_field_for(mol)
    start = np.array(molecule.positions)
    if isinstance(force_field, Failure):
        return Reference(name="the input", positions=start, input_positions=start, bonds=bonds, tolerance_factor=2.0)
    relaxed = relaxed_positions(mol, force_field)
    tolerance_factor = 1.0 if force_field == "MMFF94" else 1.5
    return Reference(
        name=force_field, positions=relaxed, input_positions=start, bonds=bonds, tolerance_factor=tolerance_factor
    )


def _distorted_bond(labels: list[str], positions: np.ndarray, reference: Reference) -> str | None:
    if not reference.bonds:
        return None
    found = _lengths(positions, reference.bonds)
    expected = _lengths(reference.positions, reference.bonds)
    given = _lengths(reference.input_positions, reference.bonds)
    worst = _worst(found, expected, given, BOND_TOLERANCE * reference.tolerance_factor)
    if worst is None:
        return None
    bond = "–".join(labels[atom] for atom in reference.bonds[worst])
    return f"it makes the bond {bond} {found[worst]:.2f} Å long, where {reference.name} has {expected[worst]:.2f} Å"


def _distorted_angle(labels: list[str], positions: np.ndarray, reference: Reference) -> str | None:
    partners = partners_by_atom(reference.bonds)
    triples = [(left, centre, right) for centre in partners for left, right in combinations(partners[centre], 2)]
    if not triples:
        return None
    found = _angles(positions, triples)
    expected = _angles(reference.positions, triples)
    given = _angles(reference.input_positions, triples)
    worst = _worst(found, expected, given, ANGLE_TOLERANCE * reference.tolerance_factor)
    if worst is None:
        return None
    angle = "–".join(labels[atom] for atom in triples[worst])
    return f"it makes the angle {angle} {found[worst]:.0f}°, where {reference.name} has {expected[worst]:.0f}°"


def _worst(found: np.ndarray, expected: np.ndarray, given: np.ndarray, tolerance: float) -> int | None:
    """The index of the value that is furthest beyond the tolerance, if any is.

    MMFF94 itself errs in strained cages, so a value that agrees with the input has twice the tolerance.
    """
    agrees_with_input = np.abs(found - given) < tolerance / 2
    excess = np.abs(found - expected) - np.where(agrees_with_input, 2 * tolerance, tolerance)
    return int(excess.argmax()) if excess.max() > 0 else None


def _collapsed_pair(labels: list[str], positions: np.ndarray, reference: Reference, radii: np.ndarray) -> str | None:
    """Describe two unbonded atoms that GAFF made touch.

    Its hydroxyl hydrogens have no repulsion, and can fall into an acceptor.
    """
    found = np.linalg.norm(positions[:, None] - positions, axis=2)
    expected = np.linalg.norm(reference.positions[:, None] - reference.positions, axis=2)
    contact = _CONTACT * (radii[:, None] + radii)
    collapsed = np.argwhere((found < contact) & (expected > contact + 3 * BOND_TOLERANCE))
    if not len(collapsed):
        return None
    first, second = collapsed[0]
    return f"it brings {labels[first]} and {labels[second]}, which are not bonded, within {found[first, second]:.2f} Å"


def _lengths(positions: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    first, second = positions[np.transpose(pairs)]
    return np.asarray(np.linalg.norm(first - second, axis=1))


def _angles(positions: np.ndarray, triples: list[tuple[int, int, int]]) -> np.ndarray:
    """Return the angle in degrees at the middle atom of each triple."""
    left, centre, right = positions[np.transpose(triples)]
    sines = np.linalg.norm(np.cross(left - centre, right - centre), axis=1)
    cosines = np.sum((left - centre) * (right - centre), axis=1)
    return np.asarray(np.degrees(np.arctan2(sines, cosines)))
