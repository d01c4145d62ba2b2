"""How badly a bond order, or an atom's hydrogens, fit the geometry of a molecule that lacks its hydrogens.

A misfit is 0 within the usual range, and grows by 1 for each 0.01 Å or 2° outside it. The ranges for C, N, O and F
were set from the B3LYP geometries of a sample of QM9. Those of the other elements are wider.
"""

import math
from typing import NamedTuple

import numpy as np

from molmill.chemistry.valences import AtomState
from molmill.elements import RADII, SYMBOLS

# In Å, by the two elements in alphabetical order and then by the order in a Kekulé structure.
_LENGTHS = {
    ("C", "C"): {1: (1.35, 1.63), 2: (1.29, 1.41), 3: (1.17, 1.23)},
    ("C", "N"): {1: (1.31, 1.58), 2: (1.20, 1.35), 3: (1.13, 1.18)},
    ("C", "O"): {1: (1.31, 1.50), 2: (1.15, 1.25)},
    ("C", "S"): {1: (1.68, 1.90), 2: (1.55, 1.70)},
    ("N", "N"): {1: (1.31, 1.50), 2: (1.12, 1.34), 3: (1.08, 1.14)},
    ("N", "O"): {1: (1.20, 1.58), 2: (1.15, 1.27)},
    ("N", "P"): {1: (1.60, 1.80), 2: (1.50, 1.62)},
    ("N", "S"): {1: (1.58, 1.80), 2: (1.48, 1.60)},
    ("O", "P"): {1: (1.55, 1.72), 2: (1.44, 1.52)},
    ("O", "S"): {1: (1.55, 1.75), 2: (1.40, 1.52)},
    ("P", "S"): {1: (2.02, 2.18), 2: (1.88, 1.98)},
}
_OTHER_SINGLE_BOND = (0.92, 1.12)  # in covalent radii
# In Å, by element and partner: an atom that has a hydrogen and only single bonds has no bond shorter than this.
_SHORTEST_IF_SATURATED = {
    "C": {"C": 1.465, "N": 1.42, "O": 1.37, "F": 1.32, "S": 1.77, "Cl": 1.74},
    "N": {"C": 1.335, "N": 1.315},
    "O": {"C": 1.33, "N": 1.35},
    "S": {"C": 1.73},
}
_SHORTER_BESIDE_TRIPLE_BOND = 0.05  # Å
_LONGEST_TO_OXIDE = {"C": 1.30, "N": 1.40, "S": 1.52, "P": 1.56}  # Å, from an oxygen with a negative charge
_LINEAR = 155.0  # degrees
# By the size of a conjugated ring, the widest angle at a bare nitrogen and the narrowest at one with a hydrogen.
_RING_NITROGEN_ANGLES = {5: (108.0, 107.0), 6: (120.0, 119.0)}
_CONJUGATED = 1.42  # Å, the longest bond of such a nitrogen
# The volume that the unit vectors along three bonds span: 0 at a flat atom, and 0.77 at a tetrahedral one.
_FLATTEST_TETRAHEDRAL, _LEAST_FLAT_TRIGONAL = 0.5, 0.4


class Surroundings(NamedTuple):
    """The geometry around one atom: its element, its bonded partners and the vectors to them."""

    symbol: str
    partners: list[str]  # their elements
    vectors: np.ndarray  # (partners, 3), from the atom to each, in Å
    ring_size: int  # of its smallest ring, or 0

    @property
    def lengths(self) -> list[float]:
        """The length in Å of the bond to each partner."""
        return [math.hypot(*vector) for vector in self.vectors]

    @property
    def angle(self) -> float:
        """The angle in degrees between the atom's first two bonds."""
        cosine = self.vectors[0] @ self.vectors[1] / math.prod(self.lengths[:2])
        return math.degrees(math.acos(np.clip(cosine, -1, 1)))

    @property
    def is_linear(self) -> bool:
        """Whether the atom has two partners that lie nearly opposite each other, as in an alkyne."""
        return len(self.partners) == 2 and self.angle > _LINEAR


def bond_misfits(first: int, second: int, length: float, to_oxide: bool) -> dict[int, float]:
    """Return the misfit of each possible order for a bond of `length` Å between two atomic numbers.

    `to_oxide` says that an oxygen at its end may have a negative charge.
    """
    symbols = sorted((SYMBOLS[first], SYMBOLS[second]))
    if "H" in symbols:
        return {1: 0.0}
    radii = RADII[first] + RADII[second]
    single_only = {1: (_OTHER_SINGLE_BOND[0] * radii, _OTHER_SINGLE_BOND[1] * radii)}
    ranges = dict(_LENGTHS.get((symbols[0], symbols[1]), single_only))
    if to_oxide and 2 in ranges:  # in a carboxylate, the single and the double bond are alike
        ranges[1] = (ranges[2][0], ranges[1][1])
        ranges[2] = (ranges[2][0], ranges[2][1] + 0.03)
    return {order: _too_short(length, low) + _too_long(length, high) for order, (low, high) in ranges.items()}


def atom_misfit(atom: Surroundings, state: AtomState, linear_partners: list[bool]) -> float:
    """Return the misfit of an atom's bond lengths and angles, if it had the hydrogens and valence of `state`.

    `linear_partners` says of each partner whether it is linear, because a bond beside a triple bond is shorter.
    """
    pi_bonds = state.valence - len(atom.partners)
    misfit = _shape_misfit(atom, state, pi_bonds)
    for partner, length, is_linear in zip(atom.partners, atom.lengths, linear_partners, strict=True):
        if state.hydrogens and not pi_bonds:
            shortest = _SHORTEST_IF_SATURATED.get(atom.symbol, {}).get(partner, 0.0)
            if state.charge > 0 and atom.symbol == "N" and partner == "C":  # an ammonium ion is not conjugated
                shortest = _SHORTEST_IF_SATURATED["C"]["N"]
            if is_linear:
                shortest -= _SHORTER_BESIDE_TRIPLE_BOND
            misfit += _too_short(length, shortest)
        if atom.symbol == "O" and state.charge < 0:
            misfit += _too_long(length, _LONGEST_TO_OXIDE.get(partner, math.inf))
    return misfit


def _shape_misfit(atom: Surroundings, state: AtomState, pi_bonds: int) -> float:
    if atom.symbol == "C" and len(atom.partners) == 3:
        volume = abs(np.linalg.det(atom.vectors)) / math.prod(atom.lengths)
        excess = volume - _LEAST_FLAT_TRIGONAL if pi_bonds else _FLATTEST_TETRAHEDRAL - volume
        return 20 * max(0.0, excess)
    if atom.symbol not in ("C", "N") or len(atom.partners) != 2:
        return 0.0
    if pi_bonds == 2:
        return max(0.0, _LINEAR - atom.angle) / 2
    if atom.symbol == "C":
        return max(0.0, atom.angle - (145 if pi_bonds else 122)) / 2
    if atom.ring_size in _RING_NITROGEN_ANGLES and max(atom.lengths) < _CONJUGATED:
        widest_bare, narrowest_with_hydrogen = _RING_NITROGEN_ANGLES[atom.ring_size]
        excess = narrowest_with_hydrogen - atom.angle if state.hydrogens else atom.angle - widest_bare
        return max(0.0, excess) / 2
    return 0.0


def _too_short(length: float, shortest: float) -> float:
    return 100 * max(0.0, shortest - length)


def _too_long(length: float, longest: float) -> float:
    return 100 * max(0.0, length - longest)
