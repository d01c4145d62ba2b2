"""The calls into Open Babel. This module runs only inside a worker process."""

import os
from collections.abc import Iterator
from typing import Any

from openbabel import openbabel as ob

from molmill.chemistry.molecules import Molecule, stated_charges
from molmill.chemistry.worker import Failure
from molmill.record import AROMATIC

MAX_STEPS = 2500
MAX_ROUNDS = 6
MAX_FORCE = 5.0  # kJ/(mol Å) on any atom, about 0.05 eV/Å

ob.obErrorLog.SetOutputLevel(ob.obError)


def gasteiger(mol: Any, starting_charges: list[float] | None) -> list[float] | Failure:
    """Return a Gasteiger charge in e for each atom of an Open Babel molecule, from any `starting_charges`.

    The molecule must be fresh: the charges that Open Babel computes on demand start from pH seeds and may not add up.
    """
    if starting_charges is not None:
        for atom, charge in zip(_atoms(mol), starting_charges, strict=True):
            atom.SetPartialCharge(charge)
    if not ob.OBChargeModel.FindType("gasteiger").ComputeCharges(mol):
        return Failure("Gasteiger's method has no parameters for one of its atoms")
    return [atom.GetPartialCharge() for atom in _atoms(mol)]


def gaff(molecule: Molecule) -> tuple[list[list[float]], float, bool, bool] | Failure:
    """Relax a molecule with the GAFF force field.

    The result is the (atoms, 3) positions in Å, the energy in kJ/mol, whether it converged, and whether GAFF lacked a
    bond or angle term.
    """
    mol = perceived(molecule)
    field = ob.OBForceField.FindForceField("gaff")
    # The force field is shared, and keeps the last topology unless the atom count changes.
    size = 3 if mol.NumAtoms() == 2 else 2
    field.Setup(perceived(Molecule([1] * size, [[0.74 * i, 0, 0] for i in range(size)])))

    start = os.lseek(2, 0, os.SEEK_CUR)  # missing parameters show only in the log, and the worker's stderr is a file
    field.SetLogToStdErr()
    field.SetLogLevel(ob.OBFF_LOGLVL_LOW)
    ready = field.Setup(mol)
    field.SetLogLevel(ob.OBFF_LOGLVL_NONE)
    log = os.pread(2, os.lseek(2, 0, os.SEEK_CUR) - start, start)
    os.ftruncate(2, os.lseek(2, start, os.SEEK_SET))
    if not ready:
        return Failure("GAFF could not be set up for it")

    converged = False
    for _ in range(MAX_ROUNDS):
        field.LBFGS(MAX_STEPS, 1e-6)
        field.Energy(True)
        converged = all(field.GetGradient(atom).length() < MAX_FORCE for atom in _atoms(mol))
        if converged:
            break
        field.ConjugateGradients(100, 1e-6)  # frees a line search that has stalled
    energy = field.Energy(False)
    if field.DetectExplosion() or not abs(energy) < 1e12:
        return Failure("it flew apart in GAFF")
    field.GetCoordinates(mol)
    defaults = any(b"COULD NOT FIND PARAMETERS FOR " + term in log for term in (b"BOND", b"ANGLE"))
    return [[atom.GetX(), atom.GetY(), atom.GetZ()] for atom in _atoms(mol)], energy, converged, defaults


def bonds_of(mol: Any) -> list[list[int]]:
    """List the bonds of an Open Babel molecule, each as its two 0-based atoms and its order, from 1 to 3."""
    bonds = (mol.GetBond(index) for index in range(mol.NumBonds()))
    return [[bond.GetBeginAtomIdx() - 1, bond.GetEndAtomIdx() - 1, bond.GetBondOrder()] for bond in bonds]


def sybyl_types(molecule: Molecule) -> tuple[list[str], list[tuple[int, int, str]]]:
    """Return each atom's SYBYL type, and each bond's 0-based atoms and type, as Open Babel writes them to mol2."""
    mol = perceived(molecule)
    conversion = ob.OBConversion()
    mol.SetPartialChargesPerceived()  # or it would compute some
    mol.SetChainsPerceived()
    conversion.SetOutFormat("mol2")
    parts = (part.split("\n") for part in conversion.WriteString(mol).split("@<TRIPOS>"))
    rows = {lines[0]: [line.split() for line in lines[1:] if line] for lines in parts}
    atom_types = [row[5] for row in rows["ATOM"]]
    typed_bonds = [(int(row[1]) - 1, int(row[2]) - 1, row[3]) for row in rows.get("BOND", [])]
    return atom_types, typed_bonds


def perceived(molecule: Molecule) -> Any:
    """Convert a molecule to Open Babel's `OBMol`.

    It has the input's own bonds and formal charges if there are any, and otherwise bonds perceived from its
    coordinates.
    """
    mol = ob.OBMol()
    mol.BeginModify()
    for number, position in zip(molecule.numbers, molecule.positions, strict=True):
        atom = mol.NewAtom()
        atom.SetAtomicNum(number)
        atom.SetVector(*position)
    for first, second, order in molecule.bonds or ():
        mol.AddBond(first + 1, second + 1, 1 if order == AROMATIC else order)
    mol.EndModify()
    for atom, charge in zip(_atoms(mol), stated_charges(molecule), strict=False):
        atom.SetFormalCharge(charge)
    if molecule.bonds is None:
        mol.ConnectTheDots()
    if molecule.bonds is None or not _kekulized(mol, [bond for bond in molecule.bonds if bond[2] == AROMATIC]):
        mol.PerceiveBondOrders()
    return mol


def _kekulized(mol: Any, aromatic: list[list[int]]) -> bool:
    """Choose the double bonds among those that the input calls aromatic, as Open Babel's own readers do."""
    if not aromatic:
        return True
    for first, second, _ in aromatic:
        for marked in mol.GetBond(first + 1, second + 1), mol.GetAtom(first + 1), mol.GetAtom(second + 1):
            marked.SetAromatic()
    mol.SetAromaticPerceived()
    done = ob.OBKekulize(mol)
    mol.SetAromaticPerceived(False)
    # A carboxylate's two bonds are called aromatic too, and only one of them can be double.
    return bool(done) or all(not mol.GetBond(first + 1, second + 1).IsInRing() for first, second, _ in aromatic)


def _atoms(mol: Any) -> Iterator[Any]:
    return (mol.GetAtom(index + 1) for index in range(mol.NumAtoms()))
