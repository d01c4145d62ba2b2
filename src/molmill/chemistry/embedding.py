"""A force-field geometry from a molecule's bonds and stereochemistry. This module runs only inside a worker process.

RDKit's seeded distance geometry (ETKDG) makes the first coordinates, and MMFF94 or else UFF relaxes them.
RDKit must be imported first: after Open Babel, whose symbols are global, importing it crashes the process.
"""

from typing import Any

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdDistGeom

from molmill.chemistry.canonical import CanonicalForm, canonical_form
from molmill.chemistry.conversion import Mol, from_lewis_structure, from_notation, to_molecule
from molmill.chemistry.force_fields import force_field_for, relaxed_positions
from molmill.chemistry.hydrogens import with_implicit_hydrogens
from molmill.chemistry.molecules import Built, Molecule
from molmill.chemistry.parents import without_ionic_bonds
from molmill.chemistry.perception import lewis_structure
from molmill.chemistry.stereochemistry import has_its_stereochemistry, with_stable_stereochemistry
from molmill.chemistry.worker import Failure
from molmill.elements import RADII, SYMBOLS

SEED = 61453  # the same for every molecule, so that a geometry depends on nothing but its own input
ATTEMPTS = 10
BOND_RANGE = (0.7, 1.3)  # a sound bond's length, as a multiple of its atoms' covalent radii


def embed(request: str | Molecule) -> Built | Failure:
    """Build a relaxed 3D geometry from a SMILES, a molfile or a file's own bonds.

    The result has all its hydrogens, and is the parent if the input is a salt or solvate.
    """
    form = _requested_form(request)
    return form if isinstance(form, Failure) else _embedded(form)


def embed_structure(molecule: Molecule) -> Built | Failure:
    """Build the geometry that a 3D structure's SMILES would get. The structure must have all its hydrogens."""
    lewis = lewis_structure(molecule)
    if isinstance(lewis, Failure):
        return lewis
    mol = from_lewis_structure(lewis, has_all_hydrogens=True)
    if isinstance(mol, Failure):
        return mol
    form = canonical_form(with_stable_stereochemistry(mol))
    return form if isinstance(form, Failure) else _embedded(form)


def outline(request: str | Molecule) -> Built | Failure:
    """Return the atoms that `embed` would give, but far apart on a line, which is enough to count them quickly."""
    form = _requested_form(request)
    if isinstance(form, Failure):
        return form
    force_field = force_field_for(form.mol)
    if isinstance(force_field, Failure):
        return force_field
    line = Chem.Conformer(form.mol.GetNumAtoms())
    line.SetPositions(np.outer(np.arange(form.mol.GetNumAtoms()), [10.0, 10.0, 10.0]))
    form.mol.AddConformer(line)
    return _built(form, form.mol, force_field)


def _requested_form(request: str | Molecule) -> CanonicalForm | Failure:
    mol = from_notation(request) if isinstance(request, str) else with_implicit_hydrogens(request)
    if isinstance(mol, Failure):
        return mol
    if mol.GetNumConformers() and mol.GetConformer().Is3D():
        mol = with_stable_stereochemistry(mol)
    return canonical_form(without_ionic_bonds(mol))


def _embedded(form: CanonicalForm) -> Built | Failure:
    force_field = force_field_for(form.mol)
    if isinstance(force_field, Failure):
        return force_field
    cause = "no 3D geometry fits its bonds and stereochemistry"
    for attempt in range(ATTEMPTS):
        mol = _first_coordinates(form, attempt)
        if mol is None:
            continue
        mol.GetConformer().SetPositions(relaxed_positions(mol, force_field))
        built = _built(form, mol, force_field)
        if bond := _impossible_bond(built.molecule):
            cause = f"{force_field} makes its {bond}; give it in 3D"
        elif not has_its_stereochemistry(mol):
            cause = f"relaxing it with {force_field} changes its stereochemistry"
        else:
            return built
    return Failure(cause)


def _first_coordinates(form: CanonicalForm, attempt: int) -> Mol | None:
    """Embed one conformer with all hydrogens. Later attempts are slower, and assume less about the molecule."""
    settings: Any = rdDistGeom.ETKDGv3()
    settings.randomSeed = SEED + attempt
    settings.maxIterations = 10 if attempt == 0 else 50
    settings.useRandomCoords = attempt > 1
    if attempt == 0:
        settings.optimizerForceTol = 0.01  # ten times the default, because the force field does the rest
    if attempt > 3:  # strained rings defy what ETKDG knows of planar groups and of torsions
        settings.useBasicKnowledge = False
        settings.useExpTorsionAnglePrefs = False
    if attempt > 5:  # a cage's centres can be too flat for RDKit, and their handedness is checked after relaxing anyway
        settings.enforceChirality = False
    # Embedding without the hydrogens takes less than half of the time.
    mol = Chem.Mol(form.skeleton if attempt == 0 else form.mol)
    if rdDistGeom.EmbedMolecule(mol, settings) < 0:
        return None
    return Chem.AddHs(mol, addCoords=True)


def _built(form: CanonicalForm, mol: Mol, force_field: str) -> Built:
    kekulized = Chem.Mol(mol)
    Chem.Kekulize(kekulized, clearAromaticFlags=True)  # in canonical order, so that spelling does not choose the bonds
    molecule = to_molecule(Chem.RenumberAtoms(kekulized, form.written_order))
    return Built(molecule=molecule, origins=form.origins, force_field=force_field, removed=form.removed)


def _impossible_bond(molecule: Molecule) -> str | None:
    """Describe a bond of an impossible length, which a force field can give to a group that it was not made for."""
    numbers = np.array(molecule.numbers)
    positions = np.array(molecule.positions)
    pairs = np.array(molecule.bonds, int).reshape(-1, 3)[:, :2]
    lengths = np.linalg.norm(positions[pairs[:, 0]] - positions[pairs[:, 1]], axis=1)
    ratios = lengths / RADII[numbers[pairs]].sum(axis=1)
    sound = (ratios > BOND_RANGE[0]) & (ratios < BOND_RANGE[1])
    if sound.all():
        return None
    first, second = numbers[pairs[sound.argmin()]]
    return f"{SYMBOLS[first]}–{SYMBOLS[second]} bond {lengths[sound.argmin()]:.2f} Å long"
