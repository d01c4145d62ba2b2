import numpy as np
import pytest
from inputs import embedded
from rdkit import Chem
from rdkit.Chem import AllChem

from molmill.chemistry.building import add_hydrogens, build_geometries
from molmill.chemistry.worker import isolated
from molmill.record import AROMATIC, Record

CERTAIN = [
    "CC(=O)Nc1ccc(O)cc1",
    "O=c1cc[nH]c(=O)[nH]1",
    "c1ccc2[nH]ccc2c1",
    "C#CC=CC=NO",
    "[O-][N+](=O)c1ccccc1C#N",
    "NS(=O)(=O)c1cccs1",
    "OC12CC(C1)C2",
    "CN=[N+]=[N-]",
    "CCC([O-])=O",
    "CC[NH3+]",
    "C[N+](C)(C)CC",
]


def stripped(smiles, orders=None):
    """A record without hydrogens, and each atom's true number of them. `orders` gives it bonds."""
    mol = embedded(smiles)
    AllChem.MMFFOptimizeMolecule(mol, maxIters=2000)
    mol = Chem.RemoveHs(mol)
    numbers = np.array([atom.GetAtomicNum() for atom in mol.GetAtoms()])
    record = Record(numbers, mol.GetConformer().GetPositions(), charge=float(Chem.GetFormalCharge(mol)))
    counts = [atom.GetTotalNumHs() for atom in mol.GetAtoms()]
    if orders:
        Chem.Kekulize(mol)
        record.bonds = np.array([[b.GetBeginAtomIdx(), b.GetEndAtomIdx(), orders(b)] for b in mol.GetBonds()])
        record.formal_charges = np.array([atom.GetFormalCharge() for atom in mol.GetAtoms()])
    return record, counts


def kekule(bond):
    return int(bond.GetBondTypeAsDouble())


def aromatic(bond):
    return AROMATIC if bond.GetIsAromatic() else kekule(bond)


def hydrogen_counts(record):
    heavy = int((record.numbers > 1).sum())
    owners = [min(first, second) for first, second, _ in record.bonds if max(first, second) >= heavy]
    return np.bincount(owners, minlength=heavy).tolist()


@pytest.mark.parametrize("orders", [None, kekule, aromatic])
@pytest.mark.parametrize("formal_charges", [False, True])
def test_every_atom_gets_its_own_hydrogens(orders, formal_charges):
    records, counts = zip(*(stripped(smiles, orders) for smiles in CERTAIN), strict=True)
    for record in () if formal_charges else records:
        record.formal_charges = None
    assert add_hydrogens(dict(enumerate(records)), isolated) == {}
    assert [hydrogen_counts(record) for record in records] == list(counts)


def test_a_mol2_files_bonds_are_rebuilt_with_the_right_hydrogens():
    records, counts = zip(*(stripped(smiles, aromatic) for smiles in CERTAIN), strict=True)
    for record in records:
        record.formal_charges = None
    assert build_geometries(dict(enumerate(records)), isolated) == {}
    assert [hydrogen_counts(record) for record in records] == list(counts)


def test_what_the_geometry_cannot_tell_is_rejected_and_bonds_prove_it():
    smiles = ["[NH3+]CCCCN(C)CC", "[NH3+]CCC([O-])=O"]
    causes = add_hydrogens({index: stripped(text)[0] for index, text in enumerate(smiles)}, isolated)
    assert "does not tell whether N" in causes[0] and "no placement of them fits" in causes[1]
    records, counts = zip(*(stripped(text, kekule) for text in smiles), strict=True)
    assert add_hydrogens(dict(enumerate(records)), isolated) == {}
    assert [hydrogen_counts(record) for record in records] == list(counts)


def test_bonds_without_orders_and_radicals_prove_nothing():
    radical, _ = stripped("CCO", kekule)
    radical.multiplicity = 2
    causes = add_hydrogens({0: stripped("Cc1ccccc1", lambda _: 1)[0], 1: radical}, isolated)
    assert "only single bonds" in causes[0] and "unpaired electron" in causes[1]


def test_no_molecule_of_qm9_gets_wrong_hydrogens(sample):
    whole = list(sample[::10].records())
    records = {i: Record(r.numbers[r.numbers > 1], r.positions[r.numbers > 1]) for i, r in enumerate(whole)}
    causes = add_hydrogens(records, isolated)
    assert len(causes) < 0.1 * len(whole)
    for index in records.keys() - causes.keys():
        heavy, hydrogens = (
            whole[index].positions[chosen(whole[index].numbers, 1)] for chosen in (np.greater, np.equal)
        )
        owners = np.linalg.norm(hydrogens[:, None] - heavy, axis=2).argmin(axis=1)
        assert hydrogen_counts(records[index]) == np.bincount(owners, minlength=len(heavy)).tolist()
