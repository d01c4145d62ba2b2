"""`predict` gives back what came in, with only the predictions new."""

import io
import tarfile

import numpy as np
import pandas as pd
import pytest
from inputs import embedded, saved, sdf_text
from rdkit import Chem
from runs import ROOT

import molmill
from molmill.cli.predicting import Prediction
from molmill.formats.options import ReadOptions

GRAPH = ROOT / "tests/models/format-1/graph.h5"
FOREST = GRAPH.with_name("forest.h5")  # which relaxes its input with GAFF
MOL2 = """\
########## Score: 7.50
@<TRIPOS>MOLECULE
hydrogen cyanide
 4 3 1 0 0
SMALL
GASTEIGER

@<TRIPOS>ATOM
  5 HX    0.000 0.010 -1.065 {}  3 CYN   0.1000 BACKBONE
  6 LP1   0.000 0.000  1.800 LP  3 CYN   0.0000
  7 CA    0.010 0.000  0.000 {}  3 CYN   0.2000
  8 NZ    0.000 0.000  1.156 {}  3 CYN  -0.3000
@<TRIPOS>BOND
 1 5 7 1
 2 7 8 3
 3 8 6 1
@<TRIPOS>SUBSTRUCTURE
 3 CYN 7 RESIDUE 1 A
@<TRIPOS>CRYSIN
 9.0 9.5 10.0 90 90 90 19 1
"""


def predicted(source, out, model=GRAPH, **options):
    request = Prediction(model, source, out, ReadOptions(**options))
    request.check()
    request.run_here(request.small_input())
    return out


def without_predictions(text):
    """The words of each line, less the comments, the charge type and the charges."""
    rows = [line.split() for line in text.splitlines() if not line.startswith("####")]
    return [row[:8] + row[9:] for row in rows if row not in (["GASTEIGER"], ["USER_CHARGES"])]


@pytest.mark.parametrize("model", [GRAPH, FOREST], ids=["graph", "forest"])
def test_a_mol2_keeps_its_names_types_residues_bonds_cell_and_coordinates(tmp_path, model):
    text = MOL2.format("H", "C.1", "N.1") + MOL2.format("ha", "c1", "n1")
    out = predicted(saved(tmp_path, "in.mol2", text), tmp_path / "out.mol2", model)
    assert without_predictions(out.read_text()) == without_predictions(text) and "GASTEIGER" not in out.read_text()
    assert out.read_text().count("########## Score: 7.50\n") == 2
    table = pd.read_csv(predicted(tmp_path / "in.mol2", tmp_path / "out.csv", model))
    np.testing.assert_allclose(molmill.read(out).atom_fields["partial_charge"], table["gasteiger"], atol=1e-6)


def test_an_sdf_keeps_its_radicals_isotopes_and_items(tmp_path):
    mols = [embedded("[13CH3][CH2]", "ethyl", lot="007", homo="-8.50", note="two\nlines"), embedded("C[C@H](N)O")]
    text = sdf_text(*mols)
    out = predicted(saved(tmp_path, "in.sdf", text), tmp_path / "out.sdf")
    ethyl, _ = Chem.SDMolSupplier(str(out), removeHs=False)
    assert Chem.MolToSmiles(Chem.RemoveHs(ethyl)) == "[CH2][13CH3]" and ethyl.GetAtomWithIdx(0).HasProp("PartialCharge")
    assert [ethyl.GetProp(key) for key in ("lot", "note", "homo_input")] == ["007", "two\nlines", "-8.5"]
    assert out.read_text().count("<homo>") == 2 and ethyl.GetDoubleProp("homo") != -8.5
    assert all(record.partition("M  END")[0] in out.read_text() for record in text.split("$$$$\n"))


def test_an_inputs_identifiers_reach_a_table_whatever_their_headers(tmp_path):
    source = saved(tmp_path, "in.csv", "Reg. No,smiles,gasteiger,logS\n007,CO,a,-1.5\n12,C(,b,-2\n=13,CN,c,\n")
    out = predicted(source, predicted(source, tmp_path / "out.csv", FOREST), FOREST)
    table = pd.read_csv(out, dtype={"Reg. No": str}).drop_duplicates("structure")
    assert list(table["Reg. No"]) == ["007", "12", "'=13"] and list(table["gasteiger_input"]) == ["a", "b", "c"]
    assert list(table["logS"][:2]) == [-1.5, -2] and list(table["rejected"].notna()) == [False, True, False]
    mols = [embedded(smiles, CATALOG=code, vendor="same") for smiles, code in (("O", "A-1"), ("N", "A-2"))]
    table = pd.read_parquet(predicted(saved(tmp_path, "in.sdf", sdf_text(*mols)), tmp_path / "out.parquet"))
    assert list(table["CATALOG"].unique()) == ["A-1", "A-2"] and "vendor" not in table


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["gaff", "sybyl"])
def test_each_file_of_freesolv_comes_back_unchanged_but_for_its_charges(data, tmp_path, flavour):
    source = data / f"molecules/mol2files_{flavour}.tar.gz"
    with tarfile.open(source) as tar:
        texts = [io.TextIOWrapper(tar.extractfile(entry)).read() for entry in tar if entry.name.endswith(".mol2")]
    out = predicted(source, tmp_path / "out.mol2")
    assert len(texts) == 642 and without_predictions(out.read_text()) == without_predictions("".join(texts))
