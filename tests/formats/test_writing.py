import io
from dataclasses import replace

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from inputs import embedded, parsed, saved, sdf_text
from openbabel import pybel
from rdkit import Chem

import molmill
from molmill import Structures
from molmill.formats.output import Original
from molmill.formats.records import placeholders
from molmill.formats.table import WRITERS
from molmill.inputs.frames import frames
from molmill.rejections import Rejection

NAMES = ['=a "b" \\ c', "$$$$", "two\nlines @<TRIPOS>ATOM"]
SMILES = ["CC(=O)[O-]", "c1ccncc1", "c1ccccc1"]


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """Two molecules with their own bonds and one without, with predictions."""
    own = molmill.read(saved(tmp_path_factory.mktemp("in"), "a.sdf", sdf_text(*map(embedded, SMILES[:2]))))
    s = Structures.concatenate([own, Structures.from_ase(molecule("C6H6"))])
    return replace(
        s,
        names=np.array(NAMES, object),
        fields={"homo gap": np.array([-1.25, np.nan, 1 / 3])},
        atom_fields={"q": np.linspace(-0.5, 0.5, len(s.numbers))},
        tags={"flags": np.array(["", "$$$$\n\n> <x>", "a b"], object)},
    )


def test_ase_reads_extended_xyz_with_cells_and_a_rejected_record(batch):
    gap = placeholders([Rejection(3, "a.xyz, record 4", 'it isn\'t "sound"', name="bad")])
    text = WRITERS[".extxyz"](Structures.concatenate([batch, gap, Structures.from_ase(bulk("Si"))]), "q")
    *images, bad, crystal = ase.io.read(io.StringIO(text), ":", "extxyz")
    assert [atoms.info["name"] for atoms in images] == [name.replace("\n", " ") for name in NAMES]
    assert images[0].info["charge"] == -1 and images[2].info["homo gap"] == 1 / 3 and "homo gap" not in images[1].info
    np.testing.assert_allclose(
        np.concatenate([a.get_initial_charges() for a in images]), batch.atom_fields["q"], atol=1e-8
    )
    np.testing.assert_allclose(np.concatenate([a.positions for a in images]), batch.positions, atol=1e-8)
    assert not len(bad) and bad.info["rejected"] == 'it isn\'t "sound"' and bad.info["name"] == "bad"
    assert crystal.pbc.all() and (crystal.cell == bulk("Si").cell).all()


def test_rdkit_reads_an_sdf_with_bonds_and_charges(batch):
    gap = placeholders([Rejection(3, "a.xyz, record 4", "truncated")])
    text = WRITERS[".sdf"](Structures.concatenate([batch, gap]), "q")
    *mols, bad = Chem.ForwardSDMolSupplier(io.BytesIO(text.encode()), removeHs=False)
    assert [Chem.MolToSmiles(Chem.RemoveHs(mol)) for mol in mols] == SMILES
    charges = [atom.GetDoubleProp("PartialCharge") for mol in mols for atom in mol.GetAtoms()]
    np.testing.assert_allclose(charges, batch.atom_fields["q"], atol=1e-8)
    assert mols[0].GetProp("_Name") == NAMES[0] and mols[0].GetDoubleProp("homo gap") == -1.25
    assert bad.GetProp("rejected") == "truncated" and not bad.GetNumAtoms()


def test_a_large_structure_is_written_as_v3000():
    crystal = bulk("Si", cubic=True).repeat(5)
    mol = Chem.MolFromMolBlock(WRITERS[".sdf"](Structures.from_ase(crystal), None), sanitize=False)
    np.testing.assert_allclose(mol.GetConformer().GetPositions(), crystal.positions, atol=1e-6)


def test_open_babel_reads_a_mol2_with_types_and_charges(batch, tmp_path):
    mols = list(pybel.readfile("mol2", str(saved(tmp_path, "a.mol2", WRITERS[".mol2"](batch, "q")))))
    assert [Chem.CanonSmiles(mol.write("smi").split()[0]) for mol in mols] == SMILES and mols[0].title == NAMES[0]
    np.testing.assert_allclose([a.partialcharge for mol in mols for a in mol], batch.atom_fields["q"], atol=1e-6)
    assert all(word in (tmp_path / "a.mol2").read_text() for word in ("USER_CHARGES", "O.co2", "N.ar"))


@pytest.mark.parametrize("suffix", [".xyz", ".sdf", ".mol2"])
def test_molmill_reads_what_it_wrote(batch, tmp_path, suffix):
    gap = placeholders([Rejection(1, "a.xyz, record 2", "truncated", name="bad")])
    text = WRITERS[suffix](Structures.concatenate([batch[0], gap]), "q") + WRITERS[suffix](batch[1], None)
    again, [rejection] = parsed(tmp_path, f"a{suffix}", text)
    assert list(again.ids) == [0, 2] and rejection.name == "bad" and list(again.charges) == [-1, 0]
    assert again.fields["homo gap"][0] == -1.25 and list(again.numbers) == list(batch[:2].numbers)


@pytest.mark.parametrize("suffix", [".xyz", ".sdf", ".mol2"])
def test_a_whole_number_is_written_as_one(tmp_path, suffix):
    s = molmill.read(saved(tmp_path, "a.sdf", sdf_text(embedded("O", cid=5280343))))
    assert "5280343" in WRITERS[suffix](s, None, None).replace("=", " ").split()


def test_a_mol2_keeps_the_comments_that_open_its_file(tmp_path):
    text = "# Created by: a docking run\n" + pybel.readstring("sdf", sdf_text(embedded("O"))).write("mol2")
    s = molmill.read(saved(tmp_path, "a.mol2", text))
    [(_, frame)], [record] = frames(tmp_path / "a.mol2"), s.records()
    assert WRITERS[".mol2"](s, None, {0: Original(frame.text, record)}) == text and list(s.tags) == ["read_from"]
