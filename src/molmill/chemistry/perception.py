"""Bond orders and formal charges for a molecule that has all its hydrogens. It runs only inside a worker process.

Open Babel proposes the bonds. Where they leave an atom with a wrong valence, the orders and charges are chosen anew.
"""

import math
from typing import Any

from molmill.chemistry import babel
from molmill.chemistry.molecules import Molecule, stated_charges, unpaired_electrons
from molmill.chemistry.valences import AtomState, BondChoice, cheapest_assignment
from molmill.chemistry.worker import Failure
from molmill.elements import RADII, SYMBOLS
from molmill.record import AROMATIC

# By element and formal charge, the valences that leave no electron unpaired.
VALENCES: dict[str, dict[int, tuple[int, ...]]] = {
    "H": {0: (1,)},
    "B": {0: (3,), -1: (4,)},
    "C": {0: (4,), -1: (3,), 1: (3,)},
    "N": {0: (3,), -1: (2,), 1: (4,)},
    "O": {0: (2,), -1: (1,), 1: (3,)},
    "F": {0: (1,), -1: (0,)},
    "Si": {0: (4,)},
    "P": {0: (3, 5), -1: (2, 6), 1: (4,)},
    "S": {0: (2, 4, 6), -1: (1,), 1: (3,)},
    "Cl": {0: (1, 3, 5, 7), -1: (0,)},
    "As": {0: (3, 5), 1: (4,)},
    "Se": {0: (2, 4, 6), -1: (1,), 1: (3,)},
    "Br": {0: (1, 3, 5), -1: (0,)},
    "I": {0: (1, 3, 5, 7), -1: (0,), 1: (2,)},
    **{metal: {1: (0,)} for metal in ("Li", "Na", "K", "Rb", "Cs")},
    **{metal: {2: (0,)} for metal in ("Mg", "Ca", "Sr", "Ba")},
}
_IONIC = {symbol for symbol, valences in VALENCES.items() if 0 not in valences}
# A formal charge costs more than any choice among bond orders, and most on an element that is ill suited to it.
_CHARGE_COSTS = {("C", 1): 16.0, ("C", -1): 14.0, ("N", -1): 12.0, ("O", 1): 14.0, ("S", 1): 12.0}
_CHARGE_COST = 10.0
_END_ANION_DISCOUNT = 1.5  # so that an azide is N=[N+]=[N-], as it is usually written
_RADICAL_COST = 5.0
_CARBENE_COST = 40.0
_EXPANDED_OCTET_COST = 1.0  # for each bond beyond an element's lowest valence
_SINGLE_BOND = 0.97  # a length, in covalent radii, at which a bond begins to look like a multiple one
_DOUBTFUL_BOND = 1.15  # a length beyond which two atoms may only be close, as across a small ring
_LONGEST_BOND = 1.25  # in covalent radii


def lewis_structure(molecule: Molecule) -> Molecule | Failure:
    """Give a molecule bonds of order 1 to 3 and formal charges, or a `Failure` if none make its valences valid."""
    return repaired(molecule, proposed_structure(molecule))


def sybyl_types(molecule: Molecule) -> tuple[list[str], list[tuple[int, int, str]]]:
    """Return the types of `babel.sybyl_types`, after repairing perceived bonds where that is possible."""
    lewis = lewis_structure(molecule) if molecule.bonds is None else molecule
    return babel.sybyl_types(molecule if isinstance(lewis, Failure) else lewis)


def proposed_structure(molecule: Molecule, mol: Any = None) -> Molecule:
    """Give a molecule Open Babel's bonds and the input's formal charges, without checking its valences.

    `mol` is the result of `babel.perceived`, if the caller has it already.
    """
    bonds = babel.bonds_of(babel.perceived(molecule) if mol is None else mol)
    return molecule._replace(bonds=bonds, formal_charges=stated_charges(molecule) or [0] * len(molecule.numbers))


def repaired(molecule: Molecule, proposed: Molecule) -> Molecule | Failure:
    """Return the proposed structure if its valences are valid, and otherwise the best one whose valences are."""
    assert proposed.bonds is not None
    bonds = proposed.bonds
    stated = stated_charges(molecule)
    symbols = [SYMBOLS[number] for number in molecule.numbers]
    if molecule.bonds is not None and stated and all(order != AROMATIC for _, _, order in molecule.bonds):
        return proposed  # the file says everything
    if not VALENCES.keys() >= set(symbols):
        return _unchecked(proposed)
    wrong = _atoms_with_wrong_valence(proposed)
    if not wrong and sum(stated) == molecule.charge:
        return proposed

    if molecule.bonds is None:
        bonds = [bond for bond in bonds if not _IONIC & {symbols[bond[0]], symbols[bond[1]]}]
    atoms = _atom_states(molecule, bonds)
    if molecule.bonds is None:
        choices = [_perceived_bond_choice(molecule, bond) for bond in bonds]
        choices += _missed_bond_choices(molecule, bonds, wrong)
    else:
        choices = _own_bond_choices(molecule)
    unpaired = unpaired_electrons(molecule)
    # Most molecules need no formal charge, and the problem without them is far quicker to solve.
    uncharged = [[state for state in states if not state.charge and state.cost < _CHARGE_COST] for states in atoms]
    best = cheapest_assignment(uncharged, choices, charge=molecule.charge, max_unpaired=unpaired)
    best = best or cheapest_assignment(atoms, choices, charge=molecule.charge, max_unpaired=unpaired)
    if best is not None:
        return molecule._replace(bonds=best.bonds, formal_charges=[state.charge for state in best.states])
    if molecule.bonds is not None or _IONIC & set(symbols):  # a file's own diradical, or a compound such as LiH
        return _unchecked(proposed)
    if not wrong:
        return Failure(f"its bonds imply a charge of {sum(stated):+g}, not its stated {molecule.charge:+g}")
    return Failure(
        f"no bond orders give {symbols[wrong[0]]} {wrong[0] + 1} a valid valence with its stated {molecule.charge:+g} "
        f"charge and a multiplicity of {unpaired + 1}; check those and its hydrogens, "
        "or give it with its bonds, as SDF"
    )


def _bond_order_sums(molecule: Molecule) -> list[int]:
    sums = [0] * len(molecule.numbers)
    for first, second, order in molecule.bonds or ():
        sums[first] += order
        sums[second] += order
    return sums


def _atoms_with_wrong_valence(molecule: Molecule) -> list[int]:
    assert molecule.formal_charges is not None
    atoms = zip(molecule.numbers, molecule.formal_charges, _bond_order_sums(molecule), strict=True)
    return [
        atom
        for atom, (number, charge, valence) in enumerate(atoms)
        if valence not in VALENCES[SYMBOLS[number]].get(charge, ())
    ]


def _unchecked(proposed: Molecule) -> Molecule | Failure:
    """Keep bonds that the rules of valence cannot judge. An ion's charge is put where one bond is extra or missing."""
    assert proposed.formal_charges is not None
    if any(proposed.formal_charges):
        return proposed
    charges = []
    for number, valence in zip(proposed.numbers, _bond_order_sums(proposed), strict=True):
        valences = {} if SYMBOLS[number] == "C" else VALENCES.get(SYMBOLS[number], {})
        charges.append(next((charge for charge in valences if valence in valences[charge]), 0))
    if sum(charges) == proposed.charge:
        return proposed._replace(formal_charges=charges)
    if not proposed.charge:
        return proposed
    return Failure(f"its bonds imply a charge of {sum(charges):+g}, not its stated {proposed.charge:+g}")


def _atom_states(molecule: Molecule, bonds: list[list[int]]) -> list[list[AtomState]]:
    """The valences that each atom may have. One with a stated formal charge keeps it."""
    stated = stated_charges(molecule) or [0] * len(molecule.numbers)
    open_shell = unpaired_electrons(molecule) > 0
    degrees = _bond_order_sums(molecule._replace(bonds=[[first, second, 1] for first, second, _ in bonds]))
    atoms = []
    for number, stated_charge, degree in zip(molecule.numbers, stated, degrees, strict=True):
        symbol = SYMBOLS[number]
        states = []
        for charge, valences in VALENCES[symbol].items():
            # A carbocation could excuse any missing bond, so only a closed-shell cation may have one. The charge of
            # a radical ion is on no one carbon.
            if symbol == "C" and charge == 1 and (open_shell or molecule.charge <= 0):
                continue
            if symbol == "C" and charge == -1 and open_shell and degree > 1:
                continue
            for valence in valences:
                cost = _CHARGE_COSTS.get((symbol, charge), _CHARGE_COST) if charge else 0.0
                cost += _EXPANDED_OCTET_COST * (valence - valences[0])
                if symbol == "N" and charge < 0 and degree == 1:
                    cost -= _END_ANION_DISCOUNT
                states.append(AtomState(valence=valence, charge=charge, cost=cost))
        if open_shell and symbol not in _IONIC:
            lowest = VALENCES[symbol][0][0]
            for unpaired in range(1, lowest + 1):
                states.append(AtomState(valence=lowest - unpaired, unpaired=unpaired, cost=_RADICAL_COST * unpaired**2))
        if symbol in ("C", "Si") and degree == 2:
            states.append(AtomState(valence=2, cost=_CARBENE_COST))
        atoms.append([state for state in states if not stated_charge or state.charge == stated_charge])
    return atoms


def _perceived_bond_choice(molecule: Molecule, bond: list[int]) -> BondChoice:
    """Price the orders of a perceived bond.

    A short bond is the cheapest place for a higher order. Of equal choices, the proposed order is kept.
    """
    first, second, proposed_order = bond
    if 1 in (molecule.numbers[first], molecule.numbers[second]):
        return BondChoice(first, second, {1: 0.0})
    length = _length_in_radii(molecule, first, second)
    costs = {}
    for order in 1, 2, 3:
        change_cost = 0.0 if order == proposed_order else 0.2
        costs[order] = 10 * (order - 1) * (length - _SINGLE_BOND) + change_cost
    if length > _DOUBTFUL_BOND:
        costs[0] = 1.0
    return BondChoice(first, second, costs)


def _missed_bond_choices(molecule: Molecule, bonds: list[list[int]], wrong: list[int]) -> list[BondChoice]:
    """Offer a single bond between two close atoms of which one has a wrong valence.

    Open Babel misses some long bonds in small rings, such as the N–O of a 1,2,3-oxadiazole. Without that bond, the
    ring would be taken for an open zwitterion.
    """
    bonded = {frozenset(bond[:2]) for bond in bonds}
    able = [atom for atom, number in enumerate(molecule.numbers) if number > 1 and SYMBOLS[number] not in _IONIC]
    pairs = {frozenset((first, second)) for first in set(wrong) & set(able) for second in able if first != second}
    return [
        BondChoice(first, second, {0: 0.0, 1: 1.0})
        for first, second in sorted(map(sorted, pairs - bonded))
        if _length_in_radii(molecule, first, second) < _LONGEST_BOND
    ]


def _own_bond_choices(molecule: Molecule) -> list[BondChoice]:
    """Price the orders of a file's own bonds, so that they change as little as they can.

    Only a short bond's order may rise, because a higher order could hide missing hydrogens.
    """
    choices = []
    for first, second, own_order in molecule.bonds or ():
        if own_order == AROMATIC:
            costs = {1: 0.0, 2: 0.0}
        else:
            highest = 3 if _length_in_radii(molecule, first, second) < _SINGLE_BOND else own_order
            costs = {order: 0.5 * abs(order - own_order) for order in range(1, highest + 1)}
        choices.append(BondChoice(first, second, costs))
    return choices


def _length_in_radii(molecule: Molecule, first: int, second: int) -> float:
    radii = RADII[molecule.numbers[first]] + RADII[molecule.numbers[second]]
    return float(math.dist(molecule.positions[first], molecule.positions[second]) / radii)
