"""`predict` and the Python interface, on stored models."""

import csv
import json
import signal
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from ase.calculators.calculator import PropertyNotImplementedError
from rdkit import Chem
from runs import ROOT, SAMPLE, finish, holding, made, molmill_fails, molmill_ok, processes, qm9_records, start, until

import molmill
from molmill.cli.predicting import Prediction
from molmill.formats.options import DEFAULTS
from molmill.storage.arrays import read_arrays, write_arrays

pytestmark = pytest.mark.xdist_group("graph")
STORED = ROOT / "tests/models/format-1"
GRAPH = STORED / "graph.h5"
MIXED = (
    "3\nname==water homo=-8 flag=mine source=lab\nO 0 0 .12\nH 0 .76 -.47\nH 0 -.76 -.47\n"
    "2\nHCl\nCl 0 0 0\nH 0 0 1.3\n9\ncut\nH 0 0 0\n"
    "4\nname=ion charge=-1\nN 0 0 .1\nH 0 .94 -.27\nH .81 -.47 -.27\nH -.81 -.47 -.27\n"
)


def predict_here(source, out, model=GRAPH, force=False):
    request = Prediction(model, source, out, DEFAULTS, force=force)
    request.check()
    request.run_here(request.small_input())
    return out


@pytest.fixture
def mixed(tmp_path):
    (tmp_path / "new.xyz").write_text(MIXED)
    return tmp_path / "new.xyz"


@pytest.mark.parametrize("path", sorted(STORED.parent.glob("format-*/*.h5")), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_stored_model_still_gives_what_it_gave(path):
    assessed = molmill.load_model(path).assess([molecule("H2O"), molecule("HCN")])
    for target, expected in json.loads((path.parent / "expected.json").read_text())[path.stem].items():
        np.testing.assert_allclose([assessed.values[target], assessed.upper[target]], expected, rtol=0, atol=2e-3)


def test_a_table_keeps_order_names_units_flags_and_rejected_records(mixed, tmp_path):
    table = pd.read_csv(predict_here(mixed, tmp_path / "new.csv"))
    assert list(table["structure"]) == [0, 0, 0, 1, 2, 3, 3, 3, 3] and table["name"][0] == "'=water"
    assert "has Cl" in table["rejected"][3] and "truncated" in table["rejected"][4] and table["homo"][3:5].isna().all()
    assert "charge -1" in table["flag"][5] and set(table["homo_unit"].dropna()) == {"eV"}
    assert table.groupby("structure")["gasteiger"].sum()[[0, 3]].tolist() == pytest.approx([0, -1], abs=1e-9)
    assessed = molmill.load_model(GRAPH).assess(molmill.read(mixed, skip_bad=True)[0])
    for column, part in ("homo", assessed.values), ("homo_lower", assessed.lower), ("homo_upper", assessed.upper):
        assert table[column][0] == pytest.approx(part["homo"][0], abs=1e-5)
    stored = pd.read_parquet(predict_here(mixed, tmp_path / "shards"))
    assert list(stored.columns) == list(table.columns) and stored["name"][0] == "=water"
    np.testing.assert_allclose(stored["gasteiger_upper"], table["gasteiger_upper"])


def test_other_programs_find_the_charges_in_each_format(mixed, tmp_path):
    expected = pd.read_csv(predict_here(mixed, tmp_path / "new.csv"))["gasteiger"][:3]
    frames = ase.io.read(predict_here(mixed, tmp_path / "out.extxyz"), ":")
    assert [len(atoms) for atoms in frames] == [3, 2, 0, 4] and "has Cl" in frames[1].info["rejected"]
    assert frames[0].info["homo_input"] == -8 and frames[0].info["homo"] != -8
    assert frames[0].info["flag_input"] == "mine" and frames[0].info["source"] == "lab"
    np.testing.assert_allclose(frames[0].get_initial_charges(), expected, atol=1e-6)
    water = next(Chem.SDMolSupplier(str(predict_here(mixed, tmp_path / "out.sdf")), removeHs=False))
    np.testing.assert_allclose([atom.GetDoubleProp("PartialCharge") for atom in water.GetAtoms()], expected, atol=1e-6)
    water = Chem.MolFromMol2File(str(predict_here(mixed, tmp_path / "out.mol2")), removeHs=False)
    charges = [float(atom.GetProp("_TriposPartialCharge")) for atom in water.GetAtoms()]
    np.testing.assert_allclose(charges, expected, atol=1e-5)


def test_nothing_of_the_users_is_overwritten(mixed, tmp_path):
    (tmp_path / "theirs").mkdir()
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "theirs/part-000000.parquet")
    for out, cause in (
        (mixed, "overwrite the input"),
        (tmp_path / "theirs", "not a part"),
        (tmp_path / "a.txt", ".mol2"),
    ):
        with pytest.raises(molmill.MolmillError, match=cause):
            predict_here(mixed, out)
    assert mixed.read_text() == MIXED and len(list(tmp_path.rglob("*"))) == 3


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".extxyz", ".sdf", ".mol2"])
def test_only_an_earlier_prediction_is_replaced_and_a_failure_leaves_it(mixed, tmp_path, suffix):
    out = tmp_path / f"out{suffix}"
    out.write_text("name,homo\nwater,-8\n")
    with pytest.raises(molmill.MolmillError, match=r"no earlier prediction.*--force"):
        predict_here(mixed, out)
    assert out.read_text() == "name,homo\nwater,-8\n"
    earlier = predict_here(mixed, predict_here(mixed, out, force=True)).read_bytes()
    (tmp_path / "bad.xyz").write_text("2\nHCl\nCl 0 0 0\nH 0 0 1.3\n")
    with pytest.raises(molmill.MolmillError, match="could be predicted"):
        predict_here(tmp_path / "bad.xyz", out)
    assert out.read_bytes() == earlier and len(list(tmp_path.iterdir())) == 3


def test_predictions_to_which_their_user_has_added_a_column_are_the_users(mixed, tmp_path):
    out = predict_here(mixed, tmp_path / "new.csv")
    table = pd.read_csv(out)
    table.insert(3, "measured", 1.5)
    table.to_csv(out, index=False)
    with pytest.raises(molmill.MolmillError, match="no earlier prediction"):
        predict_here(mixed, out)


def test_predictions_are_not_read_as_input_unless_they_are_named(mixed, tmp_path):
    for source in tmp_path, tmp_path / "*.xyz", tmp_path / "**/*":
        with pytest.raises(molmill.MolmillError, match="would be read as input"):
            predict_here(source, tmp_path / "out.xyz")
    for suffix in "xyz", "sdf", "mol2":
        predict_here(mixed, tmp_path / f"out.{suffix}")
    assert list(molmill.read(tmp_path, skip_bad=True).names) == ["=water", "HCl", "ion"]
    assert molmill.read(tmp_path / "out.xyz", skip_bad=True).fields["homo_input"][0] == -8


def test_an_input_without_structures_is_one_message(tmp_path):
    zipfile.ZipFile(tmp_path / "empty.zip", "w").close()
    with pytest.raises(molmill.MolmillError, match="no structures there"):
        predict_here(tmp_path / "empty.zip", tmp_path / "new.csv")


def test_smiles_are_refused_by_a_model_of_other_geometries_and_taken_by_one_of_gaffs(tmp_path):
    (tmp_path / "new.smi").write_text("CO methanol\n")
    with pytest.raises(molmill.MolmillError, match="train with geometry: mmff"):
        predict_here(tmp_path / "new.smi", tmp_path / "new.csv")
    rows = list(csv.DictReader(predict_here(tmp_path / "new.smi", tmp_path / "new.csv", STORED / "forest.h5").open()))
    assert [row["element"] for row in rows] == list("COHHHH") and float(rows[1]["gasteiger"]) < -0.1


def test_a_small_input_starts_neither_snakemake_nor_mpi(mixed, tmp_path):
    code = "import atexit, sys, molmill.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    command = [sys.executable, "-c", code, "predict", GRAPH, mixed, "--out", tmp_path / "new.csv"]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "torch" in output.stdout.split() and not {"mpi4py", "snakemake"} & set(output.stdout.split())
    assert "2 rejected" in output.stderr and "2 unlike" in output.stderr
    assert "4 structures" in molmill_ok("submit", "predict", GRAPH, mixed, "--out", tmp_path / "dry", "--dry-run")
    assert {file.name for file in tmp_path.iterdir()} == {"new.xyz", "new.csv"}
    assert "belongs to a study" in molmill_fails("predict", GRAPH, mixed, "--out", "a.csv", "--set", "data.limit=2")


@pytest.mark.parametrize("out", ["shards", "all.csv"])
def test_a_large_input_goes_over_ranks_and_resumes_after_a_kill(sample, tmp_path, out):
    (tmp_path / "in.xyz").write_text("".join(qm9_records()) * 3 + MIXED)
    words, work = ["predict", GRAPH, tmp_path / "in.xyz", "--out", tmp_path / out], tmp_path / f"{out}.molmill"
    if out == "shards":
        run = start(*words, "--ranks", 2, env=holding(tmp_path / "hook", "predict/shards", 2))
        until(lambda: len(list(tmp_path.glob("hook/held*"))) == 2)
        rank = processes(work, "molmill.runtime.rank")[0]
        shared = [Path(mapped.path) for mapped in rank.memory_maps() if "mpich_shm" in mapped.path]
        rank.send_signal(signal.SIGKILL)
        assert shared and not any(file.exists() for file in shared)
        assert finish(run)[0] and len(list((work / "predictions").iterdir())) == 4 and not (tmp_path / out).exists()
    assert "6,002 structures predicted" in molmill_ok(*words, "--ranks", 1)
    if out == "shards":
        assert max(Counter(path for _, path in made(work)).values()) == 1 and {rank for rank, _ in made(work)} == {0, 1}
        assert " done " in molmill_ok("status", tmp_path / out)
    assert work.exists() == (out == "shards")
    table = pd.read_parquet(tmp_path / out) if out == "shards" else pd.read_csv(tmp_path / out, low_memory=False)
    table = table.drop_duplicates("structure")
    assert list(table["structure"]) == list(range(6004)) and list(table["name"][:2000]) == list(sample.names)
    expected = molmill.load_model(GRAPH).predict(molmill.read(SAMPLE)[-50:])["homo"]
    np.testing.assert_allclose(table["homo"][5950:6000], expected, atol=1e-4)


def test_the_ase_calculator():
    atoms, model = molecule("CH3OH"), molmill.load_model(GRAPH)
    expected, atoms.calc = model.predict(atoms), molmill.Calculator(GRAPH)
    with pytest.warns(match="charge 1"):
        assert atoms.get_potential_energy() == expected["U0"][0] and atoms.calc.results["homo"] == expected["homo"][0]
        np.testing.assert_allclose(atoms.get_dipole_moment(), expected["gasteiger"] @ atoms.positions, atol=1e-9)
        atoms.info["charge"] = 1
        assert atoms.get_charges().sum() == pytest.approx(1)
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_forces()
    with pytest.raises(molmill.MolmillError, match="energy="):
        molmill.Calculator(STORED / "coulomb.h5")


def test_empty_intervals_are_explained(mixed, tmp_path, capsys):
    state, about = read_arrays(GRAPH.read_bytes())
    state["intervals/scales"] = state["intervals/scales"] * [[np.nan], [1], [1]]
    write_arrays(tmp_path / "few.h5", state, about)
    table = pd.read_csv(predict_here(mixed, tmp_path / "new.csv", tmp_path / "few.h5"))
    assert table["homo_upper"].isna().all() and "No intervals for homo: " in capsys.readouterr().err
