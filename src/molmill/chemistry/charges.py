"""Gasteiger charges that start from the formal charges. This module runs only inside a worker process."""

from molmill.chemistry import babel
from molmill.chemistry.molecules import Molecule, partners_by_atom
from molmill.chemistry.perception import proposed_structure, repaired
from molmill.chemistry.resonance import starting_charges
from molmill.chemistry.worker import Failure


def gasteiger(molecule: Molecule) -> list[float] | Failure:
    """Return a Gasteiger charge in e for each atom. They add up to the molecule's charge."""
    mol = babel.perceived(molecule)
    proposed = proposed_structure(molecule, mol)
    lewis = repaired(molecule, proposed)
    if isinstance(lewis, Failure):
        return lewis
    assert lewis.formal_charges is not None
    if lewis != proposed:
        mol = babel.perceived(lewis)
    if not any(lewis.formal_charges):
        return babel.gasteiger(mol, starting_charges=None)
    charges = babel.gasteiger(mol, starting_charges=_shared_among_end_oxygens(lewis, starting_charges(lewis)))
    # Open Babel tells the oxygens of a sulfonate or phosphate apart by the one double bond that happens to be written.
    return charges if isinstance(charges, Failure) else _shared_among_end_oxygens(lewis, charges)


def _shared_among_end_oxygens(lewis: Molecule, charges: list[float]) -> list[float]:
    """Replace the charges of the terminal oxygens on each atom by their mean."""
    shared = list(charges)
    partners = partners_by_atom(lewis.bonds or [])
    for neighbours in partners.values():
        ends = [atom for atom in neighbours if lewis.numbers[atom] == 8 and len(partners[atom]) == 1]
        values = [charges[end] for end in ends]
        if ends and max(values) - min(values) > 1e-9:  # a difference in rounding is left as it is
            for end in ends:
                shared[end] = sum(values) / len(ends)
    return shared
