"""Stereochemistry as coordinates show it. This module runs only inside a worker process.

RDKit reads no handedness from the coordinates of a phosphine or an amine, although a SMILES can state one.
"""

import numpy as np
from rdkit import Chem
from rdkit.Chem import rdMolTransforms

from molmill.chemistry.conversion import Mol

_CLOCKWISE, _ANTICLOCKWISE = Chem.ChiralType.CHI_TETRAHEDRAL_CW, Chem.ChiralType.CHI_TETRAHEDRAL_CCW
_CIS = (Chem.BondStereo.STEREOZ, Chem.BondStereo.STEREOCIS)
_TRANS = (Chem.BondStereo.STEREOE, Chem.BondStereo.STEREOTRANS)
_PHOSPHINE = Chem.MolFromSmarts("[P,As;X3;D3;v3]")
# Coordinates give these a handedness, but they invert or exchange a proton freely, and a SMILES seldom states one.
_LABILE_CENTRE = Chem.MolFromSmarts("[$([#7;X3]),$([#7;X4;!H0]),$([P,As;X3;!H0]),$([P,S](=[OX1])[OX1-,OX2H])]")
_LABILE_DOUBLE_BOND = Chem.MolFromSmarts("[#7;H1;X2]=*")


def with_stable_stereochemistry(mol: Mol) -> Mol:
    """Copy a molecule that was read from 3D coordinates, with only the stereochemistry that tells compounds apart.

    A phosphine gains its handedness. An amine, which inverts freely, and other labile groups lose theirs.
    """
    mol = Chem.Mol(mol)
    positions = mol.GetConformer().GetPositions()
    for (centre,) in mol.GetSubstructMatches(_PHOSPHINE):
        mol.GetAtomWithIdx(centre).SetChiralTag(_handedness(mol.GetAtomWithIdx(centre), positions))
    for (centre,) in mol.GetSubstructMatches(_LABILE_CENTRE):
        mol.GetAtomWithIdx(centre).SetChiralTag(Chem.ChiralType.CHI_UNSPECIFIED)
    for nitrogen, partner in mol.GetSubstructMatches(_LABILE_DOUBLE_BOND):
        mol.GetBondBetweenAtoms(nitrogen, partner).SetStereo(Chem.BondStereo.STEREONONE)
        for bond in mol.GetAtomWithIdx(nitrogen).GetBonds():
            bond.SetBondDir(Chem.BondDir.NONE)
    return mol


def has_its_stereochemistry(mol: Mol) -> bool:
    """Tell whether a molecule's coordinates have every tetrahedral centre and double bond as it states them."""
    conformer = mol.GetConformer()
    positions = conformer.GetPositions()
    for atom in mol.GetAtoms():
        if atom.GetChiralTag() in (_CLOCKWISE, _ANTICLOCKWISE) and atom.GetChiralTag() != _handedness(atom, positions):
            return False
    for bond in mol.GetBonds():
        if bond.GetStereo() in _CIS + _TRANS:
            first, last = bond.GetStereoAtoms()
            torsion = rdMolTransforms.GetDihedralDeg(
                conformer, first, bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), last
            )
            if (abs(torsion) < 90) != (bond.GetStereo() in _CIS):
                return False
    return True


def _handedness(atom: Chem.Atom, positions: np.ndarray) -> Chem.ChiralType:
    """Read a centre's handedness from the sign of the volume that its first three bonds span.

    A lone pair counts as the fourth bond.
    """
    partners = [bond.GetOtherAtomIdx(atom.GetIdx()) for bond in atom.GetBonds()]
    corner = partners[3] if len(partners) > 3 else atom.GetIdx()
    volume = np.linalg.det(positions[partners[:3]] - positions[corner])
    return _ANTICLOCKWISE if volume > 0 else _CLOCKWISE
