import numpy as np
import pytest
from inputs import embedded, parsed, saved, sdf_text
from openbabel import pybel
from rdkit import Chem

import molmill
from molmill import Structures
from molmill.chemistry.calculations import gaff_geometries, gasteiger_charges
from molmill.descriptors.bonds import bond_graph_keys

SMILES = [
    "C[C@H](N)C(=O)O",
    "C[C@@H](N)C(=O)O",
    "C/C=C/C",
    "C/C=C\\C",
    "c1cc[nH+]cc1",
    "C1C2CC12",
    "[CH3]",
    "OCC",
    "CCO",
]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    rows = "".join(f"m{number};{smiles};{number},5\n" for number, smiles in enumerate(SMILES))
    return molmill.read(saved(tmp_path_factory.mktemp("smiles"), "a.csv", "ID;SMILES;logp\n" + rows))


def test_geometries_have_their_stereochemistry_and_are_minima_of_gaff(built):
    assert list(built.fields["logp"][:2]) == [0.5, 1.5] and built.names[1] == "m1" and built.charges[4] == 1
    assert set(built.tags["geometry"]) == {"smiles"} and built.unpaired[6] == 1
    for atoms, smiles in zip(built[:4].to_ase(), SMILES, strict=False):
        xyz = "\n".join([str(len(atoms)), "", *(f"{a.symbol} {a.x:f} {a.y:f} {a.z:f}" for a in atoms)])
        assert Chem.CanonSmiles(pybel.readstring("xyz", xyz).write("smi").split()[0]) == Chem.CanonSmiles(smiles)
    again, causes = gaff_geometries(built)
    assert not causes and np.abs(again.positions - built.positions).max() < 0.05


def test_a_geometry_depends_on_nothing_but_its_smiles_and_bad_ones_have_causes(built, tmp_path):
    lines = ["C1CC ring", *SMILES[::-1], "[Na+].[Cl-] table salt", "C[Si](C)(C)C TMS", "C(C)(C)(C)(C)C"]
    structures, rejected = parsed(tmp_path, "a.smi", "\n".join(lines))
    np.testing.assert_array_equal(structures[::-1].positions, built.positions)
    assert [rejection.name for rejection in rejected] == ["ring", "table salt", "TMS", lines[-1]]
    for rejection, cause in zip(rejected, ["unclosed ring", "2 separate parts", "C–Si bond", "valence"], strict=True):
        assert cause in rejection.cause


def test_conformers_share_a_key_whatever_their_format(built, tmp_path):
    conformers = [embedded("CCO", seed=seed) for seed in range(3)]
    conformers[2].GetConformer().SetAtomPosition(8, conformers[2].GetConformer().GetAtomPosition(8) * 1.4)
    from_sdf = molmill.read(saved(tmp_path, "a.sdf", sdf_text(*conformers, embedded("COC"))))
    keys = bond_graph_keys(Structures.concatenate([built[-2:], Structures.from_ase(built[-1].to_ase()), from_sdf]))
    assert len(set(keys[:-1])) == 1 and keys[-1] != keys[0]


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
