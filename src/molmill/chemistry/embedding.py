"""The calls into RDKit. This module runs only inside a worker process.

Open Babel's builder draws unseeded random numbers, so RDKit's seeded distance geometry makes the first coordinates.
RDKit must be imported first: after Open Babel, whose symbols are global, importing it crashes the process.
"""

import re
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDistGeom

from molmill.chemistry import babel
from molmill.chemistry.molecules import MAX_RELAX_ATOMS, Molecule
from molmill.chemistry.worker import Failure

SEED = 61453  # the same for every molecule, so that a geometry depends on nothing but its own input
ATTEMPTS = 5
MAX_STRAIN = 0.25  # the share by which relaxing may change a bond's length
_ORDERS = {1: Chem.BondType.SINGLE, 2: Chem.BondType.DOUBLE, 3: Chem.BondType.TRIPLE}

rdBase.DisableLog("rdApp.warning")


def embed(request: str | Molecule) -> Molecule | Failure:
    """From a SMILES, a molfile or bonds to a minimum of GAFF with the same stereochemistry and order of atoms."""
    if isinstance(mol := _buildable(request), Failure):
        return mol
    failure = Failure("no 3D geometry fits its bonds and stereochemistry")
    for attempt in range(ATTEMPTS):
        settings: Any = rdDistGeom.ETKDGv3()
        settings.randomSeed, settings.useRandomCoords, settings.maxIterations = SEED + attempt, attempt > 0, 50
        settings.useBasicKnowledge = settings.useExpTorsionAnglePrefs = attempt < 3  # which strained rings defy
        if rdDistGeom.EmbedMolecule(mol, settings) < 0:
            continue
        molecule = _molecule(mol)
        if len(molecule.numbers) == 1:
            return molecule
        if isinstance(relaxed := babel.gaff(molecule), Failure):
            failure = relaxed
        elif distortion := _distortion(mol, molecule, np.array(relaxed[0])):
            failure = Failure(distortion)
        elif _keeps_stereochemistry(mol, relaxed[0]):
            return molecule._replace(positions=relaxed[0])
        else:
            failure = Failure("relaxing it with GAFF changes its stereochemistry")
    return failure


def outline(request: str | Molecule) -> Molecule | Failure:
    """What `embed` would give, but with its atoms far apart on a line: enough to count them, and far quicker."""
    if isinstance(mol := _buildable(request), Failure):
        return mol
    mol.RemoveAllConformers()
    mol.AddConformer(Chem.Conformer(mol.GetNumAtoms()))
    return _molecule(mol)._replace(positions=[[10.0 * atom] * 3 for atom in range(mol.GetNumAtoms())])


def add_hydrogens(molecule: Molecule) -> Molecule | Failure:
    mol = _from_bonds(molecule, complete=False)
    return mol if isinstance(mol, Failure) else _molecule(Chem.AddHs(mol, addCoords=True))


def _buildable(request: str | Molecule) -> Any:
    mol = _parsed(request) if isinstance(request, str) else _from_bonds(request, complete=1 in request.numbers)
    if isinstance(mol, Failure):
        return mol
    mol = Chem.AddHs(mol)
    if (parts := len(Chem.GetMolFrags(mol))) != 1:
        return Failure(f"it has {parts} separate parts, whose arrangement no bond tells; keep one, or give it in 3D")
    if mol.GetNumAtoms() > MAX_RELAX_ATOMS:
        return Failure(f"it has {mol.GetNumAtoms():,} atoms, and the limit for building one is {MAX_RELAX_ATOMS:,}")
    if not all(atom.GetAtomicNum() for atom in mol.GetAtoms()):
        return Failure("it has a placeholder atom, such as * or R")
    return mol


def _parsed(notation: str) -> Any:
    if "\n" not in notation and not notation.isascii():  # RDKit would stop reading there
        return Failure(f"the SMILES {notation[:60]!r} has a character that is not ASCII")
    with rdBase.CaptureErrorLog() as log:
        if "\n" in notation:
            what, mol = "its bonds", Chem.MolFromMolBlock(notation, removeHs=False)
        else:
            settings: Any = Chem.SmilesParserParams()
            settings.removeHs = settings.parseName = False
            what, mol = f"the SMILES {notation[:60]!r}", Chem.MolFromSmiles(notation, settings)
    if mol is not None:
        return mol
    reason = re.sub(
        r"^\[[\d:]+\] (SMILES Parse Error: )?| (for input|while parsing).*", "", log.messages.split("\n")[0]
    )
    return Failure(f"RDKit cannot read {what}: {reason[:200]}")


def _from_bonds(molecule: Molecule, complete: bool) -> Any:
    """Open Babel finds the bonds that the input lacks, and the double bonds among its aromatic ones."""
    bonds, charges = babel.lewis_structure(molecule, complete)
    mol, conformer = Chem.RWMol(), Chem.Conformer(len(charges))
    for number, charge, position in zip(molecule.numbers, charges, molecule.positions, strict=True):
        atom = Chem.Atom(number)
        atom.SetFormalCharge(charge)
        conformer.SetAtomPosition(mol.AddAtom(atom), position)
    for first, second, order in bonds:
        mol.AddBond(first, second, _ORDERS[order])
    mol.AddConformer(conformer)
    try:
        Chem.SanitizeMol(mol)
    except Chem.MolSanitizeException as error:
        return Failure(f"its bonds make no molecule ({error})")
    if sum(charges) != molecule.charge:
        return Failure(f"its atoms' formal charges add up to {sum(charges):+}, not to its stated {molecule.charge:+g}")
    Chem.AssignStereochemistryFrom3D(mol)
    return mol


def _molecule(mol: Any) -> Molecule:
    mol = Chem.Mol(mol)
    Chem.Kekulize(mol)
    bonds = [
        [b.GetBeginAtomIdx(), b.GetEndAtomIdx(), min(3, max(1, int(b.GetBondTypeAsDouble())))] for b in mol.GetBonds()
    ]
    numbers, charges = (
        [read(atom) for atom in mol.GetAtoms()] for read in (Chem.Atom.GetAtomicNum, Chem.Atom.GetFormalCharge)
    )
    return Molecule(numbers, mol.GetConformer().GetPositions().tolist(), float(sum(charges)), bonds, charges)


def _distortion(mol: Any, embedded: Molecule, relaxed: np.ndarray) -> str | None:
    """Open Babel makes a bond that GAFF does not know 1.1 Å long, and lets a polar hydrogen fall into an acceptor."""
    before, after = (np.linalg.norm(p[:, None] - p, axis=2) for p in (np.array(embedded.positions), relaxed))
    for first, second, _ in embedded.bonds or ():
        if abs(after[first, second] / before[first, second] - 1) > MAX_STRAIN:
            pair = "–".join(mol.GetAtomWithIdx(atom).GetSymbol() for atom in (first, second))
            return (
                f"GAFF does not describe its {pair} bond, and makes it {after[first, second]:.2f} Å long; give it in 3D"
            )
    return "two of its atoms collapse in GAFF" if (after + np.eye(len(after))).min() < 0.7 else None


def _keeps_stereochemistry(mol: Any, positions: list[list[float]]) -> bool:
    relaxed = Chem.Mol(mol)
    for atom, position in enumerate(positions):
        relaxed.GetConformer().SetAtomPosition(atom, position)
    Chem.AssignStereochemistryFrom3D(relaxed)
    return bool(Chem.RemoveHs(relaxed).HasSubstructMatch(Chem.RemoveHs(mol), useChirality=True))
