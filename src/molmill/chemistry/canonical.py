"""One form for all the ways to write a molecule. This module runs only inside a worker process."""

from typing import Any, NamedTuple

from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

from molmill.chemistry.conversion import Mol
from molmill.chemistry.molecules import MAX_RELAX_ATOMS, NEW_ATOM
from molmill.chemistry.parents import parent_of
from molmill.chemistry.worker import Failure

_ORIGIN = "origin"  # the property with an atom's index in the input
_MAX_RESONANCE_FORMS = 64
# RDKit already reads both spellings of a nitro group as one. Its default rules would also move hydrogens, and write
# a sulfoxide with the separated charges that MMFF94 does not expect.
_NORMALIZER = rdMolStandardize.NormalizerFromData(
    "Sulfoxide, sulfone and phosphine oxide\t[S,P,Se;+;X3,X4:1]-[O,S;-;X1:2]>>[*+0:1]=[*+0:2]\n"
    "Sulfone with a double charge\t[O-:1]-[S+2;X4:2]-[O-:3]>>[O+0:1]=[S+0:2]=[O+0:3]\n"
    "Azide and diazo compound\t[C,N;-:1]-[N+:2]#[N:3]>>[*+0:1]=[N+:2]=[N-:3]\n"
    "Isonitrile\t[N+0;X2:1]=[C+0;X1:2]>>[N+:1]#[C-:2]\n",
    rdMolStandardize.CleanupParameters(),
)
# An ion whose charge can be written on more than one atom, as in an amidinium ion or a tetrazolide.
_DELOCALISED_CHARGE = Chem.MolFromSmarts(
    "[$([#7,#8,#16;+;!$(*~[-])]=,:*),$([#6,#7,#8,#16;-;!$(*~[+])]-,:*=,:,#*),$([#6+]-,:*=,:*)]"
)


class CanonicalForm(NamedTuple):
    """A molecule in canonical atom order, with what is needed to put its atoms back in the input's order."""

    skeleton: Mol  # the parent in canonical order, with implicit hydrogens
    mol: Mol  # the same, with its hydrogens after its other atoms
    written_order: list[int]  # the indices of `mol`'s atoms in the order of the input, with new hydrogens last
    origins: list[int]  # in that order, each atom's index in the input, or NEW_ATOM
    removed: str  # the SMILES of the counter-ions and solvents that were left out


def canonical_form(written: Mol) -> CanonicalForm | Failure:
    """Bring a molecule's parent into a form that depends neither on its atoms' order nor on its spelling.

    The parent is what is left of a salt or solvate without its counter-ions and solvents.
    """
    if not written.GetNumAtoms():
        return Failure("it has no atoms")
    if written.GetNumHeavyAtoms() > MAX_RELAX_ATOMS:  # before the searches below, which a huge molecule makes slow
        return _too_large(written.GetNumAtoms(onlyExplicit=False))
    written = Chem.Mol(written)
    for atom in written.GetAtoms():
        if not atom.GetAtomicNum():
            return Failure("it has a placeholder atom, such as * or R")
        atom.SetIntProp(_ORIGIN, atom.GetIdx())
        atom.SetAtomMapNum(0)
        atom.SetIsotope(0)  # a structure has only elements

    normalized = Chem.RemoveHs(written)
    _NORMALIZER.normalizeInPlace(normalized)
    Chem.SanitizeMol(normalized)
    found = parent_of(normalized)
    if isinstance(found, Failure):
        return found
    parent, removed = found
    parent = _first_resonance_form(parent)

    # Renumbering the atoms would leave the bonds in the input's order, which the embedding depends on too.
    Chem.AssignStereochemistry(parent, cleanIt=True, force=True)
    smiles = Chem.MolToSmiles(parent)
    output_order = parent.GetPropsAsDict(includePrivate=True, includeComputed=True)["_smilesAtomOutputOrder"]
    settings: Any = Chem.SmilesParserParams()
    settings.removeHs = False
    skeleton = Chem.MolFromSmiles(smiles, settings)
    if skeleton is None:
        return Failure(f"RDKit cannot read its canonical SMILES {smiles[:60]!r}")
    mol = Chem.AddHs(skeleton)
    if mol.GetNumAtoms() > MAX_RELAX_ATOMS:
        return _too_large(mol.GetNumAtoms())

    skeleton_origins = [parent.GetAtomWithIdx(index).GetIntProp(_ORIGIN) for index in output_order]
    written_order, origins = _written_order(mol, skeleton_origins, written)
    return CanonicalForm(skeleton=skeleton, mol=mol, written_order=written_order, origins=origins, removed=removed)


def _too_large(atoms: int) -> Failure:
    return Failure(f"it has {atoms:,} atoms, and the limit for building one is {MAX_RELAX_ATOMS:,}")


def _first_resonance_form(mol: Mol) -> Mol:
    """Of the forms that differ only in which atom of an element has the charge, the one that sorts first.

    A charge in an aromatic ring comes first, because MMFF94 would give an aminopyridinium ion alternating bonds.
    """
    if not mol.HasSubstructMatch(_DELOCALISED_CHARGE):
        return mol
    equivalent = [mol]
    for form in Chem.ResonanceMolSupplier(mol, flags=Chem.KEKULE_ALL, maxStructs=_MAX_RESONANCE_FORMS):
        if form is None or Chem.SanitizeMol(form, catchErrors=True):
            continue
        if _charged_elements(form) == _charged_elements(mol) and _stereo_bonds(form) == _stereo_bonds(mol):
            equivalent.append(form)
    return min(equivalent, key=lambda form: (_charges_outside_aromatic_rings(form), Chem.MolToSmiles(form)))


def _charges_outside_aromatic_rings(mol: Mol) -> int:
    return sum(bool(atom.GetFormalCharge()) and not atom.GetIsAromatic() for atom in mol.GetAtoms())


def _charged_elements(mol: Mol) -> list[tuple[int, int]]:
    return sorted((atom.GetAtomicNum(), atom.GetFormalCharge()) for atom in mol.GetAtoms() if atom.GetFormalCharge())


def _stereo_bonds(mol: Mol) -> list[int]:
    double_bonds = [bond for bond in mol.GetBonds() if bond.GetBondType() == Chem.BondType.DOUBLE]
    return [bond.GetIdx() for bond in double_bonds if bond.GetStereo() > Chem.BondStereo.STEREOANY]


def _written_order(mol: Mol, skeleton_origins: list[int], written: Mol) -> tuple[list[int], list[int]]:
    """Match the canonical atoms with the written ones. An atom's hydrogens are matched in the order they come."""
    canonical_index = {origin: index for index, origin in enumerate(skeleton_origins)}
    new_hydrogens = []
    for origin in sorted(skeleton_origins):
        partners = mol.GetAtomWithIdx(canonical_index[origin]).GetNeighbors()
        hydrogens = [atom.GetIdx() for atom in partners if atom.GetIdx() >= len(skeleton_origins)]
        if not hydrogens:
            continue
        written_partners = sorted(atom.GetIdx() for atom in written.GetAtomWithIdx(origin).GetNeighbors())
        written_hydrogens = [index for index in written_partners if index not in canonical_index]
        canonical_index.update(zip(written_hydrogens, hydrogens, strict=False))
        new_hydrogens += hydrogens[len(written_hydrogens) :]
    origins = sorted(canonical_index)
    return [canonical_index[origin] for origin in origins] + new_hydrogens, origins + [NEW_ATOM] * len(new_hydrogens)
