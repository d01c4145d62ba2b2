"""From SMILES, molfiles and molecules to RDKit's molecules, and back. This module runs only inside a worker process."""

import re
from typing import Any

from rdkit import Chem, rdBase

from molmill.chemistry.molecules import Molecule
from molmill.chemistry.worker import Failure

Mol = Any  # RDKit's molecule, whose type stubs are incomplete
_BOND_TYPES = {1: Chem.BondType.SINGLE, 2: Chem.BondType.DOUBLE, 3: Chem.BondType.TRIPLE}

rdBase.DisableLog("rdApp.warning")
rdBase.DisableLog("rdApp.info")


def from_notation(notation: str) -> Mol | Failure:
    """Read a SMILES or a molfile, and keep the hydrogens that it writes as atoms."""
    is_molfile = "\n" in notation
    if not is_molfile and not notation.isascii():  # RDKit would stop reading there
        return Failure(f"the SMILES {notation[:60]!r} has a character that is not ASCII")
    with rdBase.CaptureErrorLog() as log:
        if is_molfile:
            mol = Chem.MolFromMolBlock(notation, removeHs=False)
        else:
            settings: Any = Chem.SmilesParserParams()
            settings.removeHs = False
            settings.parseName = False
            mol = Chem.MolFromSmiles(notation, settings)
    if mol is not None:
        return mol
    what = "its bonds" if is_molfile else f"the SMILES {notation[:60]!r}"
    first_line = log.messages.split("\n")[0]
    reason = re.sub(r"^\[[\d:]+\] (SMILES Parse Error: )?| (for input|while parsing).*", "", first_line)
    return Failure(f"RDKit cannot read {what}: {reason[:200]}")


def from_lewis_structure(molecule: Molecule, has_all_hydrogens: bool) -> Mol | Failure:
    """Convert a molecule with bond orders and formal charges. Its coordinates give the stereochemistry.

    An atom with too few bonds is a radical if the molecule has all its hydrogens, and otherwise has implicit ones.
    """
    assert molecule.bonds is not None and molecule.formal_charges is not None
    total = sum(molecule.formal_charges)
    if total != molecule.charge:
        return Failure(f"its atoms' formal charges add up to {total:+}, not to its stated {molecule.charge:+g}")
    mol = Chem.RWMol()
    conformer = Chem.Conformer(len(molecule.numbers))
    for number, charge, position in zip(molecule.numbers, molecule.formal_charges, molecule.positions, strict=True):
        atom = Chem.Atom(number)
        atom.SetFormalCharge(charge)
        atom.SetNoImplicit(has_all_hydrogens)
        conformer.SetAtomPosition(mol.AddAtom(atom), position)
    for first, second, order in molecule.bonds:
        mol.AddBond(first, second, _BOND_TYPES[order])
    mol.AddConformer(conformer)
    try:
        Chem.SanitizeMol(mol)
    except Chem.MolSanitizeException as error:
        return Failure(f"its bonds make no molecule ({error})")
    Chem.AssignStereochemistryFrom3D(mol)
    return mol.GetMol()


def to_molecule(mol: Mol) -> Molecule:
    """Convert RDKit's molecule to plain lists, with the bond orders of one Kekulé structure."""
    mol = Chem.Mol(mol)
    Chem.Kekulize(mol)
    atoms = list(mol.GetAtoms())
    bonds = []
    for bond in mol.GetBonds():
        order = min(3, max(1, int(bond.GetBondTypeAsDouble())))
        bonds.append([bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), order])
    return Molecule(
        numbers=[atom.GetAtomicNum() for atom in atoms],
        positions=mol.GetConformer().GetPositions().tolist(),
        charge=float(Chem.GetFormalCharge(mol)),
        bonds=bonds,
        formal_charges=[atom.GetFormalCharge() for atom in atoms],
    )
