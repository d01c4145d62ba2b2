"""SMILES to geometries, beside a plain RDKit script: MOLMILL_DATA=... python benchmarks/building.py NAME [STRIDE]

NAME is a table in molecules/, such as Lipophilicity or BBBP. Times are CPU times, and molmill's include its workers.
The two take turns in runs of 500 molecules, so that a machine's changing load falls on both.
"""

import csv
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from measure import data
from rdkit import Chem, rdBase
from rdkit.Chem import AllChem

from molmill.formats.options import DEFAULTS
from molmill.inputs.reading import frames, parse_frames

RUN = 500
TOLERANCE = 0.1  # Å
KEEP_HYDROGENS = Chem.SmilesParserParams()
KEEP_HYDROGENS.removeHs = False  # so that the atoms are in the order in which they were written


def cpu_seconds():
    living = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return sum(os.times()[:4]) + living


def plain_rdkit(smiles):
    mol = Chem.AddHs(Chem.MolFromSmiles(smiles, KEEP_HYDROGENS))
    if AllChem.EmbedMolecule(mol, randomSeed=1) < 0 or AllChem.MMFFOptimizeMolecule(mol) < 0:
        return None
    return mol


def careful_rdkit(smiles):
    """The lowest of five converged conformers. MMFF94 takes [S+][O-] for a single bond, so a sulfoxide gets S=O."""
    mol = Chem.MolFromSmiles(smiles, KEEP_HYDROGENS)
    for sulfur, oxygen in mol.GetSubstructMatches(Chem.MolFromSmarts("[S+][O-]")):
        mol.GetAtomWithIdx(sulfur).SetFormalCharge(0)
        mol.GetAtomWithIdx(oxygen).SetFormalCharge(0)
        mol.GetBondBetweenAtoms(sulfur, oxygen).SetBondType(Chem.BondType.DOUBLE)
    Chem.SanitizeMol(mol)
    mol = Chem.AddHs(mol)
    AllChem.EmbedMultipleConfs(mol, 5, randomSeed=1)
    energies = [energy for _, energy in AllChem.MMFFOptimizeMoleculeConfs(mol, maxIters=2000)]
    return Chem.Mol(mol, confId=int(np.argmin(energies)))


def largest_bond_difference(record, mol):
    """In Å. Both have their atoms in the order of the SMILES."""
    first, second = record.bonds[:, :2].T
    ours, theirs = record.positions, mol.GetConformer().GetPositions()
    lengths = [np.linalg.norm(positions[first] - positions[second], axis=1) for positions in (ours, theirs)]
    return np.abs(lengths[0] - lengths[1]).max(initial=0)


rdBase.DisableLog("rdApp.*")
stride = int(sys.argv[2]) if len(sys.argv) > 2 else 1
with data(f"molecules/{sys.argv[1]}.csv").open() as table:
    valid = [row["smiles"] for row in csv.DictReader(table) if Chem.MolFromSmiles(row["smiles"])][::stride]

seconds, force_fields, differences, outliers, salts = Counter(), Counter(), {}, {}, 0
for start in range(0, len(valid), RUN):
    smiles = valid[start : start + RUN]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "molecules.smi")
        path.write_text("\n".join(smiles))
        started = cpu_seconds()
        structures, rejected = parse_frames(list(frames(path, DEFAULTS)))
        seconds["molmill"] += cpu_seconds() - started
    started = cpu_seconds()
    peers = [plain_rdkit(text) for text in smiles]
    seconds["plain RDKit"] += cpu_seconds() - started

    for rejection in rejected:
        print(f"rejected {rejection.name}: {rejection.cause}")
    for index, record in zip(structures.ids, structures.records(), strict=True):
        force_fields[record.tags["force_field"]] += 1
        if "removed_parts" in record.tags:
            salts += 1
        elif peers[index] is not None:
            differences[start + index] = largest_bond_difference(record, peers[index])
            if differences[start + index] > TOLERANCE:
                outliers[start + index] = largest_bond_difference(record, careful_rdkit(smiles[index]))

kept = force_fields.total()
print(f"kept {kept} of {len(valid)} valid SMILES ({kept / len(valid):.2%}): {dict(force_fields)}, {salts} salts")
for name, total in seconds.items():
    print(f"{name}: {1000 * total / len(valid):.1f} ms a molecule")
print(f"of {len(differences)} that both built, {len(outliers)} have a bond more than {TOLERANCE} Å from the script's:")
for index, careful in outliers.items():
    print(f"{differences[index]:.3f} Å, and {careful:.3f} Å from a careful RDKit geometry: {valid[index]}")
