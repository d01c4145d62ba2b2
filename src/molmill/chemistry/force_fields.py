"""Relaxing with RDKit's MMFF94, or with UFF where that lacks a parameter. It runs only inside a worker process."""

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdForceFieldHelpers

from molmill.chemistry.conversion import Mol
from molmill.chemistry.worker import Failure

# RDKit's default. Bonds and angles have settled by then, and further steps mostly turn soft torsions.
MAX_STEPS = 200
FORCE_TOLERANCE = 5e-3  # RDKit's own measure of the gradient, which it scales with the energy
MAX_ROUNDS = 5
MAX_FORCE = 10.0  # kcal/(mol Å), which stretches a bond by about 0.02 Å
_NUDGE = 0.03  # Å


def force_field_for(mol: Mol) -> str | Failure:
    """Name the force field, "MMFF94" or else "UFF", that has parameters for a molecule with all its hydrogens."""
    if mol.GetNumAtoms() == 1:  # which needs none
        return "UFF"
    if rdForceFieldHelpers.MMFFHasAllMoleculeParams(Chem.Mol(mol)):
        return "MMFF94"
    with rdBase.BlockLogs():
        if rdForceFieldHelpers.UFFHasAllMoleculeParams(mol):
            return "UFF"
    return Failure("neither MMFF94 nor UFF has parameters for all of its atoms; give it in 3D")


def relaxed_positions(mol: Mol, force_field: str) -> np.ndarray:
    """Minimise the energy from the molecule's own coordinates, and return the (atoms, 3) positions in Å."""
    mol = Chem.Mol(mol)  # MMFF94 marks aromatic rings by its own rules, which must not reach the caller's bonds
    conformer = mol.GetConformer()
    if mol.GetNumAtoms() > 1:
        # A symmetric start, such as a flat amino group, can be a saddle point that a minimiser would never leave.
        nudges = np.random.default_rng(0).normal(0, _NUDGE, (mol.GetNumAtoms(), 3))
        conformer.SetPositions(conformer.GetPositions() + nudges)
        if force_field == "MMFF94":
            properties = rdForceFieldHelpers.MMFFGetMoleculeProperties(mol)
            field = rdForceFieldHelpers.MMFFGetMoleculeForceField(mol, properties)
        else:
            field = rdForceFieldHelpers.UFFGetMoleculeForceField(mol)
        # RDKit's minimiser sometimes stalls with a bond still stretched, and starting it again frees it.
        for _ in range(MAX_ROUNDS):
            field.Minimize(maxIts=MAX_STEPS, forceTol=FORCE_TOLERANCE)
            if np.abs(field.CalcGrad()).max() < MAX_FORCE:
                break
    return np.array(conformer.GetPositions())
