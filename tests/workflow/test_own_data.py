import json
import shutil
import sys

import ase.io
import numpy as np
import pandas as pd
import pytest
import yaml
from inputs import WATER, embedded, saved, sdf_text
from rdkit import Chem
from runs import SAMPLE, made, molmill_fails, molmill_ok, run_here, write_study

import molmill
from molmill import MolmillError
from molmill.cli.main import main
from molmill.cli.running import StudyRun
from molmill.parallel.wishes import Wishes
from molmill.study import build_study

SMILES = ["C", "CC", "CCO", "CC=O", "CCN", "C1CC1"]
TABLE = "Run 7\nname;HOMO;lumo\n" + "".join(f"m{n};-0,{n}5;{n}\n" for n in reversed(range(6)))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command in this process, beside an SDF and its labels. Gives its error, if any, and its output."""
    monkeypatch.chdir(tmp_path)
    mols = [embedded(smiles, f"m{n}", forces="1 2 3", index=n) for n, smiles in enumerate(SMILES)]
    saved(tmp_path, "my: mols.sdf", sdf_text(*mols))
    saved(tmp_path, "bare.sdf", sdf_text(*map(Chem.RemoveHs, mols), embedded("O=C=O")))
    saved(tmp_path, "my: mols.sdf.csv", TABLE)

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["molmill", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, capsys.readouterr().out

    return command


def test_inspect_counts_and_names_what_would_be_left_out(command, tmp_path):
    found = json.loads(command("inspect", "my: mols.sdf", "--json", "--labels", "my: mols.sdf.csv")[1])
    assert (found["structures"], found["atoms"], found["elements"]) == (6, 48, {"H": 33, "C": 12, "N": 1, "O": 2})
    assert found["properties"]["lumo"] == {"per": "structure", "unit": None, "count": 6, "minimum": 0, "maximum": 5}
    assert found["vectors"] == ["forces"] and found["join"] == "name" and not found["problems"]
    error, output = command("inspect", "bare.sdf")
    assert not error and "7 structures with 18 atoms" in output and "6 of 7 records would be left out" in output
    saved(tmp_path, "a.smi", "\n".join(SMILES))
    assert json.loads(command("inspect", "a.smi", "--json", "--set", "data.stride=2")[1])["atoms"] == 5 + 9 + 10
    assert "belongs in data.labels" in command("inspect", "my: mols.sdf.csv")[0]


def test_init_finds_the_labels_and_writes_a_study_whose_targets_exist(command, tmp_path):
    assert not command("init", "my: mols.sdf", "--targets", "homo", "lumo", "--out", "studies/a.yaml")[0]
    study = yaml.safe_load((tmp_path / "studies/a.yaml").read_text())
    assert study["data"] == {"path": "../my: mols.sdf", "labels": "../my: mols.sdf.csv", "join": "name"}
    assert study["models"]["graph"] == {"kind": "graph", "targets": ["homo", "lumo"], "effort": "standard"}
    plan = StudyRun(build_study(study, "a", tmp_path / "studies"), tmp_path / "out", Wishes(), [], False).plan()
    assert plan.jobs["ingest/structures"].settings["reading"]["rename"] == {"HOMO": "homo"}
    study["models"]["graph"]["targets"] = ["forces"]
    with pytest.raises(MolmillError, match="forces is a vector"):
        StudyRun(build_study(study, "a", tmp_path / "studies"), tmp_path / "out", Wishes(), [], False).plan()
    assert "learns HOMO, lumo from 6" in command("init", "my: mols.sdf")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["my: mols.sdf", "--out", "bare.sdf", "--force"], "bare.sdf exists and is no study"),
        (["my: mols.sdf", "--targets", "homo", "forces"], "forces is a vector"),
        (["my: mols.sdf", "--targets", "lumoo"], 'did you mean "lumo"'),
        (["bare.sdf"], "data.add_hydrogens=true"),
        (["bare.sdf", "--set", "data.strid=2"], 'did you mean "stride"'),
        (["bare.sdf", "--set", "data.accept=[2d]"], "flat, no_hydrogens"),
    ],
)
def test_init_writes_no_study_that_would_not_run(command, tmp_path, words, message):
    assert message in command("init", *words)[0] and not (tmp_path / "study.yaml").exists()


def test_init_stops_at_a_table_that_does_not_join_and_passes_over_predictions(command, tmp_path):
    saved(tmp_path, "my: mols.sdf.csv", "job,y\n" + "".join(f"j{n},{n}.5\n" for n in range(6)))
    assert "could name the structures" in command("init", "my: mols.sdf")[0]
    saved(tmp_path, "my: mols.sdf.csv", "structure,name,y,y_lower,y_upper,flag,rejected\n0,m0,1,0,2,,\n")
    assert "learns gasteiger" in command("init", "my: mols.sdf")[1]


def test_init_suggests_a_folder_that_no_other_study_has(command, tmp_path):
    assert command("init", "my: mols.sdf")[1].endswith("--out results/my-mols\n")
    (tmp_path / "results/my-mols").mkdir(parents=True)
    assert command("init", "my: mols.sdf", "--force")[1].endswith("--out results/my-mols-2\n")


@pytest.mark.slow
def test_a_study_can_name_one_component_of_a_vector(command, tmp_path):
    assert "forces_x, forces_y, forces_z" in command("init", "my: mols.sdf", "--targets", "forces_4")[0]
    images = molmill.read(SAMPLE)[:40].to_ase()
    for number, atoms in enumerate(images):
        atoms.info = {"levels": np.array([number, -number])}
        if number >= 20:  # so that the first shard has no such column
            atoms.arrays["shifts"] = np.column_stack([atoms.numbers, -atoms.numbers]) * 1.0
    ase.io.write(tmp_path / "in.xyz", images)
    assert "learns levels_2" in command("init", "in.xyz", "--targets", "levels_2")[1]
    model = {"kind": "forest", "targets": ["shifts_2"], "trees": 4, "calibration": 0}
    study = {"data": {"path": "in.xyz", "shard_atoms": 100}, "steinhardt": {"degrees": [4]}, "models": {"m": model}}
    run_here(write_study(tmp_path, study), tmp_path / "out")
    tested = pd.read_parquet(tmp_path / "out/models/m/predictions.parquet")
    assert len(tested) and list(tested["reference"]) == list(-tested["Z"].astype(int))
    stored = pd.read_parquet(tmp_path / "out/structures")
    assert list(stored["levels"][39]) == [39, -39] and list(stored["shifts"][39][0]) == [
        *images[39].arrays["shifts"][0]
    ]


def test_a_word_among_a_targets_numbers_is_named_before_any_work(command, tmp_path):
    saved(tmp_path, "in.csv", "smiles,y\nC,1.5\nCC,2.5\nCO,about 3\nCN,4.5\n")
    assert 'record 3: its y is "about 3", not a number' in command("inspect", "in.csv")[1]
    assert 'record 3: its y is "about 3", not a number' in command("init", "in.csv")[0]


def test_a_terminal_of_ascii_alone_still_gets_a_summary(tmp_path):
    saved(tmp_path, "a.xyz", WATER.replace("water", '"T (°C)"=25'))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "T (\\xb0C)" in molmill_ok("inspect", tmp_path / "a.xyz", env=ascii_only)


def test_an_unknown_keyword_is_an_error(tmp_path):
    with pytest.raises(MolmillError, match='did you mean "stride"'):
        molmill.read(saved(tmp_path, "a.xyz", WATER), strides=2)


def test_an_edited_label_builds_and_featurizes_nothing_anew(tmp_path):
    saved(tmp_path, "in.smi", "".join(f"{smiles} m{n}\n" for n, smiles in enumerate(SMILES)))
    saved(tmp_path, "labels.csv", TABLE + "m9;1;1\n")
    data = {"path": "in.smi", "labels": "labels.csv", "shard_atoms": 12}
    study, out = write_study(tmp_path, {"data": data, "descriptors": ["coulomb"]}), tmp_path / "out"
    molmill_ok("run", study, "--out", out, "--ranks", 2)
    assert pd.read_csv(out / "label_faults.csv").values.tolist() == [[9, "m9", "unmatched"]]
    alone = molmill.read(tmp_path / "in.smi")
    np.testing.assert_array_equal(molmill.read(out / "structures").positions, alone.positions)

    shutil.rmtree(out / "logs")
    saved(tmp_path, "labels.csv", TABLE.replace("-0,35", "-7,5"))
    molmill_ok("run", study, "--out", out, "--ranks", 1)
    assert {path.partition("/")[0] for _, path in made(out)} == {"structures"}
    assert pd.read_parquet(out / "structures")["HOMO"][3] == -7.5 and not (out / "label_faults.csv").exists()


@pytest.mark.parametrize("place", [0, 4])
def test_a_word_among_a_targets_numbers_is_not_taken_for_a_missing_label(tmp_path, place):
    values = [1, "n/a", 2, 3, 4]
    values.insert(place, "(2.5)")
    saved(tmp_path, "in.csv", "smiles,y\n" + "".join(f"{s},{y}\n" for s, y in zip(SMILES, values, strict=True)))
    study = write_study(tmp_path, {"data": {"path": "in.csv"}, "models": {"m": {"kind": "graph", "targets": ["y"]}}})
    output = molmill_fails("run", study, "--out", tmp_path / "out", "--ranks", 1)
    assert f'in.csv, record {place + 1}: its y is "(2.5)", not a number' in output
