import io
from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from inputs import embedded, saved, sdf_text
from openbabel import pybel
from rdkit import Chem
from rdkit.Chem import AllChem

import molmill
from molmill import Structures
from molmill.chemistry.calculations import gasteiger_charges, lewis_structures
from molmill.formats.table import WRITERS
from molmill.models.dipoles import dipoles

NEUTRAL = [
    "O/N=C/c1ccccc1",
    "CCOC(=N)C=O",
    "N=c1cccc(N)o1",
    "C[N+]([O-])=O",
    "[O-][N+](=O)c1ccccc1",
    "CO[N+]([O-])=O",
    "CS(C)=O",
    "CS(C)(=O)=O",
    "CS(N)(=O)=O",
    "COP(=O)(OC)OC",
    "CN=[N+]=[N-]",
    "C[N+]#[C-]",
    "[O-][n+]1ccccc1",
    "C[N+](C)(C)[O-]",
]
# 1,2,3-Oxadiazole, with an N–O bond that is stretched to 1.56 Å.
OXADIAZOLE = np.pad(
    [[0, 0], [1.56, 0], [1.85, 1.2], [0.74, 2.04], [-0.37, 1.27], [0.85, 3.11], [-1.43, 1.49]], ((0, 0), (0, 1))
)
CHARGED = [
    "[NH3+]CCC([O-])=O",
    "C[N+](C)(C)CCS([O-])(=O)=O",
    "c1cc[nH+]cc1",
    "[O-]c1ccccc1",
    "C[S+](C)C",
    "C[C+](C)C",
    "[O-]C(=O)c1ccc(cc1)[N+]([O-])=O",
    "[O-]C(=O)CCC([O-])=O",
]


def relaxed(smiles):
    mol = embedded(smiles)
    AllChem.MMFFOptimizeMolecule(mol, maxIters=2000)
    return mol


def coordinates_only(structures):
    no_bonds = np.full(len(structures), None)
    return replace(structures, bonds=no_bonds, formal_charges=np.zeros_like(structures.formal_charges))


@pytest.fixture(scope="module")
def with_bonds(tmp_path_factory):
    return molmill.read(saved(tmp_path_factory.mktemp("in"), "a.sdf", sdf_text(*map(relaxed, NEUTRAL + CHARGED))))


def assert_same_charges(structures, expected):
    (ours, causes), (theirs, _) = gasteiger_charges(structures), gasteiger_charges(expected)
    assert not causes
    differences = structures.sum_by_structure(np.abs(ours - theirs))
    assert [smiles for smiles, total in zip(NEUTRAL + CHARGED, differences, strict=True) if total > 1e-9] == []


def test_coordinates_alone_give_the_charges_that_the_bonds_give(with_bonds):
    assert_same_charges(coordinates_only(with_bonds), with_bonds)


def test_bonds_without_formal_charges_give_them_too(with_bonds):
    """As in a mol2 file, where both bonds of a nitro group can be single."""
    uncharged = replace(with_bonds, formal_charges=np.zeros_like(with_bonds.formal_charges))
    assert_same_charges(uncharged, with_bonds)
    single = [np.column_stack([bonds[:, :2], np.ones(len(bonds), np.int32)]) for bonds in with_bonds.bonds]
    assert_same_charges(replace(uncharged, bonds=np.fromiter(single, object)), with_bonds)


def test_an_sdf_written_from_coordinates_has_the_right_bonds(with_bonds):
    text = WRITERS[".sdf"](coordinates_only(with_bonds), None)
    written = [
        Chem.MolToSmiles(mol, isomericSmiles=False) for mol in Chem.ForwardSDMolSupplier(io.BytesIO(text.encode()))
    ]
    written = [Chem.MolToSmiles(Chem.MolFromSmiles(smiles), isomericSmiles=False) for smiles in written]
    assert written == [Chem.CanonSmiles(smiles, useChiral=0) for smiles in NEUTRAL + CHARGED]


def test_a_zwitterions_charges_are_near_rdkits(with_bonds):
    mol = relaxed(CHARGED[0])
    AllChem.ComputeGasteigerCharges(mol)
    charges, _ = gasteiger_charges(coordinates_only(with_bonds[len(NEUTRAL)]))
    ammonium = [0, *(atom.GetIdx() for atom in mol.GetAtomWithIdx(0).GetNeighbors() if atom.GetAtomicNum() == 1)]
    expected = sum(mol.GetAtomWithIdx(atom).GetDoubleProp("_GasteigerCharge") for atom in ammonium)
    assert charges[ammonium].sum() == pytest.approx(expected, abs=0.25) and charges[ammonium[1:]].min() > 0.15


def test_a_sulfonates_oxygens_are_alike(tmp_path):
    charges, _ = gasteiger_charges(molmill.read(saved(tmp_path, "a.sdf", sdf_text(relaxed("CS(=O)(=O)[O-]")))))
    assert np.ptp(charges[2:5]) < 1e-12 and charges.sum() == pytest.approx(-1)


def test_radicals_and_carbenes_keep_their_open_valences():
    multiplicities = {"CH3": 2, "CH3O": 0, "OH": 2, "CH2_s3B1d": 3, "CH2_s1A1d": 1, "O2": 3, "NO2": 2, "H": 2}
    images = [molecule(name) for name in multiplicities]
    for atoms, multiplicity in zip(images, multiplicities.values(), strict=True):
        atoms.info["multiplicity"] = multiplicity
    radicals = Structures.from_ase(images)
    charges, causes = gasteiger_charges(radicals)
    assert not causes and np.abs(radicals.sum_by_structure(charges)).max() < 1e-12
    xyz = "\n".join(["5", "", *(f"{a.symbol} {a.x:f} {a.y:f} {a.z:f}" for a in images[1])])
    np.testing.assert_allclose(charges[4:9], pybel.readstring("xyz", xyz).calccharges("gasteiger"), atol=1e-9)


def test_valences_that_cannot_be_repaired_are_rejected(tmp_path):
    singlet_methyl = molecule("CH3")
    singlet_methyl.info["multiplicity"] = 1
    unstated = molmill.read(saved(tmp_path, "a.xyz", Chem.MolToXYZBlock(relaxed("C[NH3+]"))))
    _, causes = gasteiger_charges(Structures.concatenate([Structures.from_ase(singlet_methyl), unstated]))
    assert "C 1 a valid valence" in causes[0] and "N 2 a valid valence" in causes[1]


def test_labels_use_the_files_own_bonds_and_charges(tmp_path):
    mols = [embedded(smiles) for smiles in ("O=[N+]([O-])c1ccccc1", "[NH3+]CC(=O)[O-]", "C[CH+]C", "C=CC")]
    mols[3].GetConformer().SetAtomPosition(0, mols[3].GetConformer().GetAtomPosition(0) * 1.6)  # too far to perceive
    s = molmill.read(saved(tmp_path, "a.sdf", sdf_text(*mols)))
    aromatic = molmill.read(saved(tmp_path, "a.mol2", pybel.readstring("sdf", sdf_text(mols[0])).write("mol2")))
    charges, causes = gasteiger_charges(both := Structures.concatenate([s, aromatic]))
    assert not causes
    np.testing.assert_allclose(both.sum_by_structure(charges), [0, 0, 1, 0, 0], atol=1e-12)
    nitro, zwitterion, _, propene, from_mol2 = np.split(charges, both.offsets[1:-1])
    assert zwitterion[3] == pytest.approx(zwitterion[4]) and zwitterion[3] < -0.5
    for ours, mol in (nitro, mols[0]), (from_mol2, mols[0]), (propene, mols[3]):
        np.testing.assert_allclose(ours, pybel.readstring("sdf", sdf_text(mol)).calccharges("gasteiger"), atol=1e-9)


@pytest.mark.parametrize(
    "forms",
    [
        ("CNC(C)=[NH2+]", "C[NH+]=C(C)N"),
        ("Cc1c[nH+]c[nH]1", "Cc1c[nH]c[nH+]1"),
        ("Cc1nn[n-]n1", "Cc1nnn[n-]1"),
    ],
    ids=["amidinium", "imidazolium", "tetrazolide"],
)
def test_the_resonance_form_that_is_written_does_not_move_the_charge(forms, tmp_path):
    first, second = molmill.read(saved(tmp_path, "a.sdf", sdf_text(*map(relaxed, forms))))
    nitrogens = [gasteiger_charges(one)[0][one.numbers == 7] for one in (first, second)]
    np.testing.assert_allclose(*nitrogens, atol=0.2)  # a whole charge that moved would change them by far more


def test_a_mesoionic_ring_is_no_pair_of_ions(tmp_path):
    """Sydnones have dipoles of about 7 D. Whole charges on the nitrogen and the oxygen would give twice that."""
    sydnone = molmill.read(saved(tmp_path, "a.sdf", sdf_text(relaxed("C[n+]1cc([O-])on1"))))
    assert 1 < dipoles(sydnone, gasteiger_charges(sydnone)[0])[0] < 8


def test_opposite_charges_on_a_cross_conjugated_ring_cancel_too(tmp_path):
    """B3LYP gives this molecule of QM9 4.9 D, and whole charges on its oxygen and nitrogen would give 12."""
    ring = molmill.read(saved(tmp_path, "a.sdf", sdf_text(relaxed("[O-]C1=COC=CC1=[NH2+]"))))
    assert 1 < dipoles(ring, gasteiger_charges(ring)[0])[0] < 6


def test_the_long_bond_of_an_oxadiazole_is_not_taken_for_an_open_zwitterion():
    ring = Structures.from_ase(Atoms("ONNCCHH", OXADIAZOLE))
    [(bonds, formal_charges)] = lewis_structures(dict(enumerate(ring.records()))).values()
    assert not any(formal_charges) and [0, 1, 1] in [[*sorted(bond[:2]), bond[2]] for bond in bonds]
