import json
from dataclasses import replace

import numpy as np
import pytest
from inputs import embedded, parsed, saved, sdf_text
from rdkit import Chem
from rdkit.Chem import AllChem, rdDetermineBonds

import molmill
from molmill import Structures
from molmill.chemistry.building import FORCE_FIELD, REMOVED, build_geometries, without_embedding
from molmill.chemistry.calculations import mmff_geometries
from molmill.chemistry.worker import isolated
from molmill.descriptors.bonds import bond_graph_keys
from molmill.record import Record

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
SPELLINGS = [
    ["O=[N+]([O-])c1ccc(O)cc1", "OC1=CC=C(C=C1)N(=O)=O", "[H]Oc1c([H])c[c:7]([N+]([O-])=O)c[cH:2]1"],
    ["C[C@H](N)/C=C/F", "F/C=C/[C@@H](N)C", "[H][C@@](C)(N)\\C=C\\F"],
    ["CC[S@](C)=O", "CC[S@+](C)[O-]"],
    ["CCN=[N+]=[N-]", "N#[N+][N-]CC", "CCN=N#N"],
    ["CCn1cc[n+](C)c1", "CC[n+]1ccn(C)c1"],
    ["CNc1cc[n+](C)cc1", "C[NH+]=C1C=CN(C)C=C1"],
    ["CNC(C)=[NH2+]", "C[NH+]=C(C)N"],
    ["Cc1nnn[n-]1", "Cc1nn[n-]n1"],
    ["CCCO", "[2H]C([2H])([2H])CCO"],
]
SALTS = {  # the parent, and what is removed
    "CN(C)CCc1ccccc1.Cl": ("CN(C)CCc1ccccc1", "Cl"),
    "[Cl-].C[NH+](C)CCc1ccccc1": ("CN(C)CCc1ccccc1", "[Cl-]"),
    "[H+].[Cl-].CN(C)CCc1ccccc1.O": ("CN(C)CCc1ccccc1", "O.[Cl-].[H+]"),
    "C[NH2+]CCF.Cc1ccc(cc1)S([O-])(=O)=O": ("CNCCF", "Cc1ccc(S(=O)(=O)[O-])cc1"),
    "[Na+].CC([O-])=O": ("CC(O)=O", "[Na+]"),
    "CC(=O)O[Na]": ("CC(O)=O", "[Na+]"),
    "[Ca+2].[O-]C(=O)CCCF.[O-]C(=O)CCCF": ("OC(=O)CCCF", "O=C([O-])CCCF.[Ca+2]"),
    "C[N+](C)(C)CCF.[Br-]": ("C[N+](C)(C)CCF", "[Br-]"),
    "[NH3+]CC([O-])=O.O": ("[NH3+]CC([O-])=O", "O"),
    "CC([O-])=O": ("CC([O-])=O", ""),
}


def from_smiles(smiles, compute=isolated):
    records = {index: Record(notation=text) for index, text in enumerate(smiles)}
    assert not build_geometries(records, compute)
    return Structures.from_records(list(records.values()))


def smiles_by_coordinates(structure):
    """What RDKit makes of the coordinates alone."""
    atoms = structure.to_ase()[0]
    mol = Chem.MolFromXYZBlock(
        "\n".join([str(len(atoms)), "", *(f"{a.symbol} {a.x:f} {a.y:f} {a.z:f}" for a in atoms)])
    )
    rdDetermineBonds.DetermineBonds(mol, charge=int(structure.charges[0]))
    return Chem.CanonSmiles(Chem.MolToSmiles(mol))


def same_points(first, second):
    return sorted(first.positions.tolist()) == sorted(second.positions.tolist())


def bond_lengths(mol, positions):
    return np.array(
        [np.linalg.norm(positions[b.GetBeginAtomIdx()] - positions[b.GetEndAtomIdx()]) for b in mol.GetBonds()]
    )


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    rows = "".join(f"m{number};{smiles};{number},5\n" for number, smiles in enumerate(SMILES))
    return molmill.read(saved(tmp_path_factory.mktemp("smiles"), "a.csv", "ID;SMILES;logp\n" + rows))


def test_geometries_have_their_stereochemistry_and_labels(built):
    assert list(built.fields["logp"][:2]) == [0.5, 1.5] and built.names[1] == "m1" and built.charges[4] == 1
    assert set(built.tags["geometry"]) == {"smiles"} and built.unpaired[6] == 1
    assert [smiles_by_coordinates(structure) for structure in built[:4]] == [Chem.CanonSmiles(s) for s in SMILES[:4]]


def test_bonds_are_as_rdkits_force_fields_give_them_in_the_written_order():
    smiles = [
        "c1cnc[nH]1",
        "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
        "O=C1CC2SCCN12",
        "CN(C)c1cc[n+](C)cn1",
        "C[Si](C)(C)C",
        "OB(O)c1ccccc1",
    ]
    structures = from_smiles(smiles)
    assert list(structures.tags[FORCE_FIELD]) == ["MMFF94"] * 5 + ["UFF"]
    for structure, mol in zip(structures, map(embedded, smiles), strict=True):
        relax = AllChem.UFFOptimizeMolecule if structure.tags[FORCE_FIELD][0] == "UFF" else AllChem.MMFFOptimizeMolecule
        relax(mol, maxIters=2000)
        assert list(structure.numbers) == [atom.GetAtomicNum() for atom in mol.GetAtoms()]
        expected = bond_lengths(mol, mol.GetConformer().GetPositions())
        np.testing.assert_allclose(bond_lengths(mol, structure.positions), expected, atol=0.01)


def test_spelling_changes_nothing():
    structures = iter(from_smiles([smiles for group in SPELLINGS for smiles in group]))
    for group in SPELLINGS:
        first, *others = (next(structures) for _ in group)
        assert all(same_points(first, other) for other in others), group


def test_a_stated_phosphine_or_bridgehead_nitrogen_keeps_its_handedness():
    structures = from_smiles(["C[P@](CC)c1ccccc1", "C[P@@](CC)c1ccccc1", "C=C[C@H]1C[N@]2CC[C@H]1C[C@H]2CO"])
    again, causes = mmff_geometries(replace(structures[:2], tags={}))
    hands = [np.linalg.det(s.positions[[0, 2, 4]] - s.positions[1]) for s in structures[:2]]
    assert hands[0] * hands[1] < -4 and not causes and all(map(same_points, again, structures[:2]))


def test_written_hydrogens_keep_their_places():
    assert list(from_smiles(["[H]OC([H])F"]).numbers) == [1, 8, 6, 1, 9, 1]


def test_a_salt_or_solvate_gives_its_parent():
    salts, parents = from_smiles(SALTS), from_smiles(parent for parent, _ in SALTS.values())
    assert list(salts.tags[REMOVED]) == [removed for _, removed in SALTS.values()]
    for salt, parent, (smiles, _) in zip(salts, parents, SALTS.values(), strict=True):
        assert same_points(salt, parent) and smiles_by_coordinates(salt) == Chem.CanonSmiles(smiles)


def test_a_survey_gets_the_same_atoms_and_tags():
    whole, outlined = from_smiles(SALTS), from_smiles(SALTS, without_embedding)
    assert list(whole.numbers) == list(outlined.numbers) and list(whole.charges) == list(outlined.charges)
    assert all(list(values) == list(outlined.tags[name]) for name, values in whole.tags.items())


def test_a_result_can_be_kept_as_json():
    kept = from_smiles(["CCN.Cl"], lambda function, requests: json.loads(json.dumps(isolated(function, requests))))
    assert same_points(kept, from_smiles(["NCC"])) and kept.tags[REMOVED][0] == "Cl"


def test_a_geometry_depends_on_nothing_but_its_smiles_and_bad_ones_have_causes(built, tmp_path):
    bad = {
        "C1CC": "unclosed ring",
        "C(C)(C)(C)(C)C": "valence",
        "*CC": "placeholder",
        "[Na+].[Cl-]": "none is an organic parent",
        "CC(=O)Nc1ccc(O)cc1.Cn1cnc2c1c(=O)n(C)c(=O)n2C": "its parent could be",
        "[Gd+3].[O-]C(=O)CNCC([O-])=O": "its parent could be",
        "FCCO.Cc1ccccc1": "mixture",
        "[C@H]12CC[C@@H](C1)CC2": "stereochemistry",
    }
    structures, rejected = parsed(tmp_path, "a.smi", "\n".join([*bad, *SMILES[::-1]]))
    np.testing.assert_array_equal(structures[::-1].positions, built.positions)
    assert [rejection.name for rejection in rejected] == list(bad)
    assert all(cause in rejection.cause for rejection, cause in zip(rejected, bad.values(), strict=True))


def test_fields_follow_their_atoms_when_a_salt_is_rebuilt(tmp_path):
    mol = Chem.MolFromSmiles("[Cl-].[NH3+]CCO")
    mol.SetProp("atom.dprop.z", "17 7 6 6 8")
    rebuilt = molmill.read(saved(tmp_path, "a.sdf", sdf_text(mol)), rebuild=True)
    np.testing.assert_array_equal(rebuilt.atom_fields["z"], [7, 6, 6, 8] + [np.nan] * 7)
    assert same_points(rebuilt, from_smiles(["NCCO"]))


def test_a_3d_structure_gets_the_geometry_of_its_smiles_in_its_own_order(tmp_path):
    smiles = ["C[C@H](N)/C=C/F", "O/N=C/c1ccccc1", "[NH3+]CC([O-])=O", "CN(C)C(N)=N", "C[N+]([O-])=O", "CS(C)=O"]
    mols = [embedded(text, seed=5) for text in smiles]
    for mol in mols:
        AllChem.MMFFOptimizeMolecule(mol)
    mols = [Chem.RenumberAtoms(mol, list(range(mol.GetNumAtoms()))[::-1]) for mol in mols]
    for name, text in ("a.sdf", sdf_text(*mols)), ("a.xyz", "".join(map(Chem.MolToXYZBlock, mols))):
        given = molmill.read(saved(tmp_path, name, text))
        result, causes = mmff_geometries(given)
        assert not causes and list(result.numbers) == list(given.numbers)
        assert set(result.tags[FORCE_FIELD]) == {"MMFF94"} and set(result.tags["geometry"]) == {"smiles"}
        for ours, expected, mol in zip(result, from_smiles(smiles), mols, strict=True):
            assert same_points(ours, expected)
            lengths = bond_lengths(mol, mol.GetConformer().GetPositions())
            np.testing.assert_allclose(bond_lengths(mol, ours.positions), lengths, atol=0.05)


def test_mmff_geometries_carry_everything_along_and_leave_built_ones_alone(built):
    ion = embedded("CC[NH3+]")
    positions = np.vstack([[[9, 9, 9]], ion.GetConformer().GetPositions()])
    numbers = np.array([17] + [atom.GetAtomicNum() for atom in ion.GetAtoms()])
    salt = Record(numbers, positions, name="salt", fields={"y": 2.0, "none": np.nan}, atom_fields={"z": numbers * 1.0})
    crystal = Record(np.array([6]), np.zeros((1, 3)), cell=np.eye(3).ravel() * 2, pbc=(True,) * 3)
    given = Structures.concatenate([Structures.from_records([crystal, salt], ids=[7, 8]), built[:1]])
    result, causes = mmff_geometries(given)
    assert list(causes) == [0] and "periodic" in causes[0]
    assert (
        list(result.ids) == [8, 0] and list(result.names) == ["salt", "m0"] and set(result.fields) == set(given.fields)
    )
    assert list(result.tags[REMOVED]) == ["[Cl-]", ""] and same_points(result[0], from_smiles(["CCN"]))
    np.testing.assert_array_equal(result[0].atom_fields["z"], result[0].numbers)
    np.testing.assert_array_equal(result[1].positions, built[0].positions)
    assert not len(mmff_geometries(given[:1])[0])


def test_conformers_share_a_key_whatever_their_format(built, tmp_path):
    conformers = [embedded("CCO", seed=seed) for seed in range(3)]
    conformers[2].GetConformer().SetAtomPosition(8, conformers[2].GetConformer().GetAtomPosition(8) * 1.4)
    from_sdf = molmill.read(saved(tmp_path, "a.sdf", sdf_text(*conformers, embedded("COC"))))
    keys = bond_graph_keys(Structures.concatenate([built[-2:], Structures.from_ase(built[-1].to_ase()), from_sdf]))
    assert len(set(keys[:-1])) == 1 and keys[-1] != keys[0]


def test_a_phosphine_with_a_hydrogen_is_built_again_from_its_structure(tmp_path):
    structures, _ = parsed(tmp_path, "phosphines.smi", "P\nCP\nCPCC\n")
    rebuilt, causes = mmff_geometries(replace(structures, tags={}))
    assert not causes and len(rebuilt) == 3
