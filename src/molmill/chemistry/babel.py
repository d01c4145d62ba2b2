"""The calls into Open Babel. This module runs only inside a worker process."""

import os
from collections.abc import Iterator
from typing import Any

from openbabel import openbabel as ob

from molmill.chemistry.worker import Failure

Molecule = tuple[list[int], list[list[float]], float]  # atomic numbers, positions in Å, total charge

STEPS = 2500
ROUNDS = 6
MAX_FORCE = 5.0  # kJ/(mol Å) on any atom, about 0.05 eV/Å
_NEUTRAL_VALENCE = {7: 3, 8: 2, 9: 1, 15: 3, 16: 2, 17: 1, 35: 1, 53: 1}

ob.obErrorLog.SetOutputLevel(ob.obError)


def gasteiger(molecule: Molecule) -> list[float] | Failure:
    """Gasteiger charges from a fresh molecule: Open Babel's lazy ones start from pH seeds and may not add up."""
    mol, total = _perceived(molecule), molecule[2]
    if total:
        seeds = _formal_charges(mol)
        if abs(sum(seeds) - total) > 1e-6:
            return Failure(f"its bonds imply a charge of {sum(seeds):+g}, not its stated {total:+g}")
        for atom, seed in zip(_atoms(mol), seeds, strict=True):
            atom.SetPartialCharge(seed)
    if not ob.OBChargeModel.FindType("gasteiger").ComputeCharges(mol):
        return Failure("Gasteiger's method has no parameters for one of its atoms")
    return [atom.GetPartialCharge() for atom in _atoms(mol)]


def gaff(molecule: Molecule) -> tuple[list[list[float]], float, bool, bool] | Failure:
    """Positions in Å, the energy in kJ/mol, whether it converged, and whether GAFF lacked a bond or angle term."""
    mol = _perceived(molecule)
    field = ob.OBForceField.FindForceField("gaff")
    # The force field is shared, and keeps the last topology unless the atom count changes.
    size = 3 if mol.NumAtoms() == 2 else 2
    field.Setup(_perceived(([1] * size, [[0.74 * i, 0, 0] for i in range(size)], 0)))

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
    for _ in range(ROUNDS):
        field.LBFGS(STEPS, 1e-6)
        field.Energy(True)
        if converged := all(field.GetGradient(atom).length() < MAX_FORCE for atom in _atoms(mol)):
            break
        field.ConjugateGradients(100, 1e-6)  # frees a line search that has stalled
    energy = field.Energy(False)
    if field.DetectExplosion() or not abs(energy) < 1e12:
        return Failure("it flew apart in GAFF")
    field.GetCoordinates(mol)
    defaults = any(b"COULD NOT FIND PARAMETERS FOR " + term in log for term in (b"BOND", b"ANGLE"))
    return [[atom.GetX(), atom.GetY(), atom.GetZ()] for atom in _atoms(mol)], energy, converged, defaults


def _perceived(molecule: Molecule) -> Any:
    mol = ob.OBMol()
    mol.BeginModify()
    for number, position in zip(molecule[0], molecule[1], strict=True):
        atom = mol.NewAtom()
        atom.SetAtomicNum(number)
        atom.SetVector(*position)
    mol.EndModify()
    mol.ConnectTheDots()
    mol.PerceiveBondOrders()
    return mol


def _formal_charges(mol: Any) -> list[float]:
    """Where an ion's charge sits, from each atom's valence. The end oxygens on one atom share theirs."""
    charges = []
    for atom in _atoms(mol):
        surplus = atom.GetExplicitValence() - _NEUTRAL_VALENCE.get(atom.GetAtomicNum(), -9)
        charges.append(float(surplus) if abs(surplus) == 1 else 0.0)
    for atom in _atoms(mol):
        ends = [n.GetIndex() for n in ob.OBAtomAtomIter(atom) if (n.GetAtomicNum(), n.GetExplicitDegree()) == (8, 1)]
        shared = sum(charges[end] for end in ends) / max(1, len(ends))
        for end in ends:
            charges[end] = shared
    return charges


def _atoms(mol: Any) -> Iterator[Any]:
    return (mol.GetAtom(index + 1) for index in range(mol.NumAtoms()))
