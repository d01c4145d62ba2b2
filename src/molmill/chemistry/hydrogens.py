"""The hydrogens that a molecule lacks. This module runs only inside a worker process.

A file's own bond orders and charges prove them. What those leave open, the geometry must decide: one way to place the
hydrogens has to fit it well, and every other way clearly worse.
"""

import math
from collections.abc import Iterator

import numpy as np
from rdkit import Chem

from molmill.chemistry.conversion import Mol, from_lewis_structure, to_molecule
from molmill.chemistry.misfits import Surroundings, atom_misfit, bond_misfits
from molmill.chemistry.molecules import NEW_ATOM, Built, Molecule, stated_charges
from molmill.chemistry.perception import VALENCES, lewis_structure, proposed_structure
from molmill.chemistry.valences import Assignment, AtomState, BondChoice, cheapest_assignment
from molmill.chemistry.worker import Failure
from molmill.elements import RADII, SYMBOLS
from molmill.record import AROMATIC

MAX_MISFIT = 2.0  # of any one atom or bond in the best placement; see `misfits` for the unit
MARGIN = 3.0  # by which every other placement must be worse
COUNT_MARGIN = 8.0  # the same for one with more or fewer hydrogens: a rough geometry can favour a dihydropyrazine
_IMPOSSIBLE_MISFIT = 6.0  # a misfit of a saturated carbon that no real geometry has
_ACROSS_A_RING = 1.17  # in covalent radii, a distance beyond which two atoms of one four-membered ring are not bonded
_ION_SITES = {("N", 1), ("P", 1), ("S", 1), ("N", -1), ("O", -1), ("S", -1)}  # where an ion may have its charge
_ADVICE = "give it with its hydrogens, or as SDF with its bond orders and charges"


def add_hydrogens(molecule: Molecule) -> Built | Failure:
    """Add the hydrogens that a molecule lacks. Its own atoms stay where they are, and the new ones follow them."""
    if atom := _carbon_that_is_not_saturated(molecule):
        return Failure(f"its file has only single bonds, but {atom} has the geometry of a multiple bond; {_ADVICE}")
    mol = _completed(molecule)
    if isinstance(mol, Failure):
        return mol
    whole = to_molecule(Chem.AddHs(mol, addCoords=True))
    own_atoms = len(molecule.numbers)
    return Built(molecule=whole, origins=[*range(own_atoms)] + [NEW_ATOM] * (len(whole.numbers) - own_atoms))


def with_implicit_hydrogens(molecule: Molecule) -> Mol | Failure:
    """Convert a file's own bonds to RDKit's molecule, whether it has all, only polar or no hydrogens."""
    pairs = [{molecule.numbers[first], molecule.numbers[second]} for first, second, _ in molecule.bonds or ()]
    if {1, 6} not in pairs:
        return _completed(molecule)
    lewis = lewis_structure(molecule)
    if isinstance(lewis, Failure):
        return lewis
    return from_lewis_structure(lewis, has_all_hydrogens=molecule.multiplicity > 1)


def _completed(molecule: Molecule) -> Mol | Failure:
    """Convert to RDKit's molecule, in which the missing hydrogens are implicit."""
    if molecule.multiplicity > 1:
        return Failure("an unpaired electron cannot be told from a missing hydrogen; give it with its hydrogens")
    skeleton = _skeleton(molecule)
    if molecule.bonds is not None and not any(
        _has_undecided_order(skeleton, molecule, bond) for bond in molecule.bonds
    ):
        charges = stated_charges(molecule) or [0] * len(molecule.numbers)
        mol = from_lewis_structure(molecule._replace(formal_charges=charges), has_all_hydrogens=False)
        if not isinstance(mol, Failure):  # otherwise it lacks formal charges, as mol2 files do
            return mol
    best = _certain_assignment(molecule, skeleton)
    if isinstance(best, Failure):
        return best
    lewis = molecule._replace(bonds=best.bonds, formal_charges=[state.charge for state in best.states])
    return from_lewis_structure(lewis, has_all_hydrogens=False)


def _certain_assignment(molecule: Molecule, skeleton: Mol) -> Assignment | Failure:
    """Find the placement of hydrogens that fits best, or fail if it fits badly or another fits nearly as well."""
    surroundings = _surroundings(molecule, skeleton)
    for index, atom in enumerate(surroundings):
        # A lone oxygen is water, but a lone chlorine could be chloride or hydrogen chloride.
        is_lone = not atom.partners and atom.symbol != "O" and len(surroundings) > 1
        if 0 not in VALENCES.get(atom.symbol, {}) or (is_lone and molecule.bonds is None):
            return Failure(f"its geometry does not tell the charge and bonds of {_label(molecule, index)}; {_ADVICE}")
    bonds = _bond_choices(molecule, skeleton)
    undecided = {atom for bond in bonds if len(bond.costs) > 1 for atom in (bond.first, bond.second)}
    atoms = []
    for index in range(len(surroundings)):
        by_geometry = molecule.bonds is None or index in undecided
        atoms.append(list(_atom_states(molecule, skeleton.GetAtomWithIdx(index), surroundings, by_geometry)))

    best = cheapest_assignment(atoms, bonds, charge=molecule.charge, max_unpaired=0)
    if best is None:
        return Failure(f"no placement of them gives it valid valences and a charge of {molecule.charge:+g}; {_ADVICE}")
    place = _worst_misfit(molecule, best, bonds) if molecule.bonds is None else None
    if place:
        return Failure(f"no placement of them fits its geometry at {place}; {_ADVICE}")
    if alternative := _close_alternative(best, atoms, bonds, molecule.charge):
        states = zip(best.states, alternative.states, strict=True)
        counts = [(ours.hydrogens, theirs.hydrogens) for ours, theirs in states]
        index = next(index for index, (ours, theirs) in enumerate(counts) if ours != theirs)
        fewer, more = sorted(counts[index])
        return Failure(f"its geometry does not tell whether {_label(molecule, index)} has {fewer} or {more}; {_ADVICE}")
    return best


def _close_alternative(
    best: Assignment, atoms: list[list[AtomState]], bonds: list[BondChoice], charge: float
) -> Assignment | None:
    """Find another placement of the hydrogens that fits nearly as well as the best, if there is one."""
    alternative = cheapest_assignment(atoms, bonds, charge=charge, max_unpaired=0, other_hydrogens_than=best)
    if alternative is None or alternative.cost >= best.cost + COUNT_MARGIN:
        return None
    if alternative.cost < best.cost + MARGIN:
        return alternative
    count = sum(state.hydrogens for state in best.states)
    for fewer_or_more in (0, count - 1), (count + 1, math.inf):
        alternative = cheapest_assignment(atoms, bonds, charge=charge, max_unpaired=0, total_hydrogens=fewer_or_more)
        if alternative is not None and alternative.cost < best.cost + COUNT_MARGIN:
            return alternative
    return None


def _worst_misfit(molecule: Molecule, best: Assignment, bonds: list[BondChoice]) -> str | None:
    """Name the atom or bond that fits worst, if it fits too badly."""
    misfits = [(state.cost, _label(molecule, atom)) for atom, state in enumerate(best.states)]
    for choice, (first, second, order) in zip(bonds, best.bonds, strict=True):
        misfits.append((choice.costs[order], f"the bond {_label(molecule, first)}–{_label(molecule, second)}"))
    misfit, place = max(misfits)
    return place if misfit > MAX_MISFIT else None


def _carbon_that_is_not_saturated(molecule: Molecule) -> str | None:
    """Name a carbon whose geometry contradicts a file that has only single bonds.

    Some programs write every bond as single, and then the orders prove nothing.
    """
    if molecule.bonds is None or any(order != 1 for _, _, order in molecule.bonds):
        return None
    for index, atom in enumerate(_surroundings(molecule, _skeleton(molecule))):
        degree = len(atom.partners)
        if atom.symbol == "C" and degree < 4 and not (molecule.formal_charges and molecule.formal_charges[index]):
            saturated = AtomState(valence=degree, hydrogens=4 - degree)
            if atom_misfit(atom, saturated, linear_partners=[False] * degree) > _IMPOSSIBLE_MISFIT:
                return _label(molecule, index)
    return None


def _skeleton(molecule: Molecule) -> Mol:
    """Build RDKit's molecule of which atoms are bonded, and of their rings. Its bonds have no orders."""
    skeleton = Chem.RWMol()
    for number in molecule.numbers:
        skeleton.AddAtom(Chem.Atom(number))
    bonds = proposed_structure(molecule).bonds if molecule.bonds is None else molecule.bonds
    for first, second, _ in bonds or ():
        skeleton.AddBond(first, second)
    if molecule.bonds is None:
        _remove_bonds_across_rings(skeleton, molecule, bonds or [])
    Chem.GetSymmSSSR(skeleton)
    return skeleton


def _remove_bonds_across_rings(skeleton: Mol, molecule: Molecule, bonds: list[list[int]]) -> None:
    """Remove the long perceived bonds that cross a four-membered ring.

    Without their hydrogens, nothing stops Open Babel from bonding the bridgeheads of a bicyclo[1.1.1]pentane.
    """
    for first, second, _ in bonds:
        length = math.dist(molecule.positions[first], molecule.positions[second])
        if length > _ACROSS_A_RING * (RADII[molecule.numbers[first]] + RADII[molecule.numbers[second]]):
            common = set(_partners(skeleton.GetAtomWithIdx(first))) & set(_partners(skeleton.GetAtomWithIdx(second)))
            if len(common) > 1:
                skeleton.RemoveBond(first, second)


def _surroundings(molecule: Molecule, skeleton: Mol) -> list[Surroundings]:
    positions = np.array(molecule.positions)
    surroundings = []
    for index, atom in enumerate(skeleton.GetAtoms()):
        partners = _partners(atom)
        surroundings.append(
            Surroundings(
                symbol=atom.GetSymbol(),
                partners=[SYMBOLS[molecule.numbers[partner]] for partner in partners],
                vectors=positions[partners] - positions[index],
                ring_size=skeleton.GetRingInfo().MinAtomRingSize(index),
            )
        )
    return surroundings


def _bond_choices(molecule: Molecule, skeleton: Mol) -> list[BondChoice]:
    """Each bond's possible orders and their misfits. An order that the file settles is the only one."""
    choices = []
    for bond in skeleton.GetBonds():
        first, second = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
        own = None if molecule.bonds is None else molecule.bonds[bond.GetIdx()]
        if own is not None and not _has_undecided_order(skeleton, molecule, own):
            choices.append(BondChoice(first, second, {own[2]: 0.0}))
            continue
        length = math.dist(molecule.positions[first], molecule.positions[second])
        to_oxide = molecule.charge < 0 and (_is_end_oxygen(bond.GetBeginAtom()) or _is_end_oxygen(bond.GetEndAtom()))
        misfits = bond_misfits(molecule.numbers[first], molecule.numbers[second], length, to_oxide)
        if own is not None:
            misfits.pop(3, None)
        choices.append(BondChoice(first, second, misfits))
    return choices


def _has_undecided_order(skeleton: Mol, molecule: Molecule, bond: list[int]) -> bool:
    """Whether a file's bond leaves its order open: an aromatic one, or one of a nitro group without its charges."""
    first, second, order = bond
    if order == AROMATIC:
        return True
    for nitrogen, oxygen in (first, second), (second, first):
        is_uncharged = not molecule.formal_charges or not molecule.formal_charges[nitrogen]
        if molecule.numbers[nitrogen] == 7 and is_uncharged and _is_end_oxygen(skeleton.GetAtomWithIdx(oxygen)):
            partners = skeleton.GetAtomWithIdx(nitrogen).GetNeighbors()
            return len(partners) == 3 and sum(map(_is_end_oxygen, partners)) > 1
    return False


def _atom_states(
    molecule: Molecule, atom: Chem.Atom, surroundings: list[Surroundings], by_geometry: bool
) -> Iterator[AtomState]:
    """Each way to fill an atom's valence with bonds and hydrogens. With `by_geometry`, its cost is its misfit."""
    own = surroundings[atom.GetIdx()]
    linear_partners = [surroundings[partner].is_linear for partner in _partners(atom)]
    stated = molecule.formal_charges[atom.GetIdx()] if molecule.formal_charges and stated_charges(molecule) else None
    for charge, totals in VALENCES[own.symbol].items():
        if stated and charge != stated:
            continue
        first_partner = surroundings[_partners(atom)[0]] if own.partners else own
        is_paired = _may_be_in_a_dipolar_group(own, charge, first_partner)
        carries_net_charge = stated is None and charge * molecule.charge > 0 and (own.symbol, charge) in _ION_SITES
        if charge and not (stated or is_paired or carries_net_charge):
            continue
        for total in totals:
            most_hydrogens = total - len(own.partners)
            if total > totals[0]:  # with an expanded octet, only phosphorus bears one, as its fourth partner
                most_hydrogens = min(most_hydrogens, int(own.symbol == "P" and len(own.partners) < 4))
            if charge and not (stated or carries_net_charge):
                most_hydrogens = min(most_hydrogens, 0)
            for hydrogens in range(most_hydrogens + 1):
                state = AtomState(valence=total - hydrogens, charge=charge, hydrogens=hydrogens)
                yield state._replace(cost=atom_misfit(own, state, linear_partners) if by_geometry else 0.0)


def _may_be_in_a_dipolar_group(atom: Surroundings, charge: int, first_partner: Surroundings) -> bool:
    """Whether an atom may have a charge in a neutral molecule, as in a nitro group, an azide or an isonitrile."""
    if charge > 0:
        has_four_bonds = len(atom.partners) == 4
        return atom.symbol == "N" and (has_four_bonds or atom.is_linear or "O" in atom.partners)
    return atom.partners == ["N"] and (atom.symbol == "O" or first_partner.is_linear)


def _is_end_oxygen(atom: Chem.Atom) -> bool:
    return atom.GetAtomicNum() == 8 and atom.GetDegree() == 1


def _partners(atom: Chem.Atom) -> list[int]:
    return [partner.GetIdx() for partner in atom.GetNeighbors()]


def _label(molecule: Molecule, atom: int) -> str:
    return f"{SYMBOLS[molecule.numbers[atom]]} {atom + 1}"
