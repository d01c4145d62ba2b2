"""A run knows its inputs by what they hold, keeps what it would replace, and leaves a user's files alone."""

import os

import pandas as pd
import pytest
from inputs import saved
from runs import made, qm9_records, run_here, write_study

import molmill
from molmill import MolmillError
from molmill.planning import source

pytestmark = pytest.mark.xdist_group("graph")
MODEL = {"kind": "graph", "targets": ["y"], "effort": "quick", "steps": 2}


def labels(value):
    names = [f"gdb_{record.split()[2]}" for record in qm9_records(30)]
    return "name,y\n" + "".join(f"{name},{value}.{number:02}\n" for number, name in enumerate(names))


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "CLOCK_TICK", -1)  # so that even these new files' checksums are remembered
    saved(tmp_path, "in.xyz", "".join(qm9_records(30)))
    saved(tmp_path, "b3lyp.csv", labels(1))
    return write_study(tmp_path, {"data": {"path": "in.xyz", "labels": "b3lyp.csv"}, "models": {"m": MODEL}})


def test_another_table_of_the_same_size_and_time_reruns_and_a_touch_does_not(study, tmp_path, capsys):
    out, table = run_here(study, tmp_path / "out"), tmp_path / "b3lyp.csv"
    for file in table, tmp_path / "in.xyz":
        os.utime(file, (1e9, 1e9))
    run_here(study, out)
    assert "Everything is up to date" in capsys.readouterr().out and not (out / "previous").exists()

    first = {name: (out / name).read_bytes() for name in ("models/m/model.h5", "models/m/metrics.csv", "report.html")}
    os.utime(saved(tmp_path, table.name, labels(7)), (1e9, 1e9))
    run_here(study, out)
    assert pd.read_parquet(out / "models/m/predictions.parquet")["reference"].min() >= 7
    [aside] = (out / "previous").iterdir()
    assert {name: (aside / name).read_bytes() for name in first} == first and str(aside) in capsys.readouterr().out


def test_a_failed_rerun_leaves_no_old_report_or_model_beside_new_splits(study, tmp_path, monkeypatch):
    out = run_here(study, tmp_path / "out")
    monkeypatch.setattr("molmill.models.graph.learner.RATE", 1e30)
    with pytest.raises(MolmillError, match="diverged"):
        run_here(study, out, "seed=1", "models.m.steps=20")
    assert not (out / "report.html").exists() and not list(out.glob("models/*/*"))
    assert molmill.load_model(next(out.glob("previous/*/models/m/model.h5"))).targets == ("y",)


def test_a_users_file_in_a_results_folder_is_neither_replaced_nor_removed(study, tmp_path):
    (tmp_path / "out/.molmill").mkdir(parents=True)
    (tmp_path / "out/models/m").mkdir(parents=True)
    theirs = [saved(tmp_path / "out", name, "mine") for name in ("label_faults.csv", "models/m/metrics.csv")]
    with pytest.raises(MolmillError, match=r"metrics\.csv is not molmill's"):
        run_here(study, tmp_path / "out")
    assert [file.read_text() for file in theirs] == ["mine", "mine"]


def test_results_in_the_inputs_own_folder_are_not_more_input(tmp_path):
    saved(tmp_path, "in.xyz", "".join(qm9_records(5)))
    study = write_study(tmp_path, {"data": {"path": "."}, "descriptors": ["coulomb"]})
    once = made(run_here(study, tmp_path))
    assert made(run_here(study, tmp_path)) == once and len(molmill.read(tmp_path)) == 5
    with pytest.raises(MolmillError, match="is an input, and lies where the results would be written"):
        run_here(study, tmp_path, f"data.path={tmp_path / 'structures'}")


def test_a_position_in_rejected_csv_excludes_that_record(tmp_path):
    records = [f"2\nm{number}\nH 0 0 0\nH 0 0 {0.74 * (number != 2)}\n" for number in range(5)]
    saved(tmp_path, "in.xyz", "".join(records))
    study, out = write_study(tmp_path, {"data": {"path": "in.xyz"}, "descriptors": ["coulomb"]}), tmp_path / "out"
    [position] = pd.read_csv(run_here(study, out) / "rejected.csv")["position"]
    rejected = pd.read_csv(run_here(study, out, f"data.exclude=[{position}]") / "rejected.csv")
    assert rejected[["position", "name", "cause"]].values.tolist() == [[position, "m2", "listed in data.exclude"]]
