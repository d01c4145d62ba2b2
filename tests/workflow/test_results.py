"""What a finished study holds, and what a rerun does to it."""

import re

import h5py
import numpy as np
import pandas as pd
import pytest
from runs import differences, made, molmill_here, molmill_ok, results
from sklearn import metrics

import molmill
from molmill.chemistry.calculations import gasteiger_charges

pytestmark = pytest.mark.xdist_group("finished")


def test_the_shards_open_as_one_table_of_the_selected_columns(finished, sample):
    structures = pd.read_parquet(finished / "out/structures")
    table = pd.read_parquet(finished / "out/descriptors/steinhardt")
    ranking = pd.read_csv(finished / "out/screen/steinhardt.csv")
    chosen = sample[structures["structure"].to_numpy()]
    assert len(chosen) == 400 and list(structures["homo"]) == list(chosen.fields["homo"])
    assert list(table.columns[:3]) == ["structure", "atom", "Z"] and list(table["Z"]) == list(chosen.numbers)
    assert set(table.columns[3:]) == set(ranking.query("name != 'Z'")["name"][:20])
    assert len(ranking) == 73 and ranking["cumulative"].iloc[-1] == pytest.approx(1)
    np.testing.assert_array_equal(table.iloc[:, 3:], molmill.steinhardt(chosen, columns=list(table.columns[3:])))
    with h5py.File(finished / "out/training/charges.h5") as gathered:
        np.testing.assert_array_equal(gathered["inputs"], table.iloc[:, 2:])
        np.testing.assert_array_equal(
            gathered["targets"][:, 0], pd.read_parquet(finished / "out/labels/gasteiger")["gasteiger"]
        )


@pytest.mark.parametrize("name", ["charges", "net"])
def test_predictions_are_the_saved_models_on_test_structures_only(finished, sample, name):
    predictions = pd.read_parquet(finished / f"out/models/{name}/predictions.parquet")
    tested = pd.read_parquet(finished / "out/splits/study.parquet").query("fold == 0")["structure"]
    assert len(tested) == 80 and list(predictions["structure"].unique()) == list(tested)
    assert predictions["atom"].isna().all() == (name == "net")
    values = molmill.load_model(finished / f"out/models/{name}/model.h5").predict(sample[tested.to_numpy()])
    table = pd.read_csv(finished / f"out/models/{name}/metrics.csv").set_index(["target", "group"])
    for target, rows in predictions.groupby("target"):
        np.testing.assert_allclose(rows["predicted"], values[target], rtol=0, atol=1e-4 * (name == "net"))
        assert table.loc[(target, "all"), "mae"] == pytest.approx(
            metrics.mean_absolute_error(rows.reference, rows.predicted)
        )
        assert table.loc[(target, "all"), "r2"] == pytest.approx(metrics.r2_score(rows.reference, rows.predicted))
    assert set(table["unit"]) == {"eV" if name == "net" else "e"}


def test_errors_by_element_and_dipoles_agree_with_ase(finished, sample):
    from ase.units import Debye

    predictions = pd.read_parquet(finished / "out/models/charges/predictions.parquet")
    table = pd.read_csv(finished / "out/models/charges/metrics.csv").set_index("group")
    oxygen = predictions.query("Z == 8")
    assert table.loc["O", "mse"] == pytest.approx(metrics.mean_squared_error(oxygen.reference, oxygen.predicted))
    assert table.loc["all", "r2"] > 0.9
    dipoles = [
        np.linalg.norm(rows["predicted"].to_numpy() @ sample[int(structure)].positions) / Debye
        for structure, rows in predictions.groupby("structure")
    ]
    np.testing.assert_allclose(
        pd.read_parquet(finished / "out/models/charges/dipoles.parquet")["predicted"], dipoles, rtol=1e-6
    )


EXPECTED_FILES = {
    "report.html", "rejected.csv", "decisions.csv", "splits/study.parquet",
    "screen/steinhardt.csv", "screen/steinhardt-sample.parquet", "training/charges.h5", "training/net.h5",
    *(f"models/{name}/{file}" for name in ("charges", "net")
      for file in ("model.h5", "metrics.csv", "intervals.csv", "predictions.parquet")),
    "models/charges/dipoles.parquet", "models/charges/derived_metrics.csv", "models/net/learning_log.csv",
    *(f"{folder}/part-{number:06}.parquet" for number in range(8)
      for folder in ("structures", "labels/gasteiger", "descriptors/steinhardt", "descriptors/coulomb")),
    *(f"training/{name}/part-{number:06}.h5" for name in ("charges", "net") for number in range(8)),
}  # fmt: skip


def test_a_finished_study_has_exactly_these_files(finished):
    found = [file.relative_to(finished / "out") for file in (finished / "out").rglob("*") if file.is_file()]
    assert {str(file) for file in found if file.parts[0] not in (".molmill", ".snakemake", "logs")} == EXPECTED_FILES


def test_three_ranks_all_work_and_give_the_results_of_one(finished, tmp_path):
    molmill_ok("run", finished / "study.yaml", "--out", tmp_path, "--ranks", 3, "--only", "charges")
    of_one = results(finished / "out")
    of_the_forest = {path: of_one[path] for path in of_one if not re.search(r"/(net|coulomb)\b", path)}
    assert not differences(of_the_forest, results(tmp_path))
    for folder in (
        "structures/",
        "labels/",
        "descriptors/",
        "training/",
        ".molmill/fits/charges",
        ".molmill/predictions",
    ):
        assert {rank for rank, path in made(tmp_path) if path.startswith(folder)} == {0, 1, 2}, folder
    assert len(list(tmp_path.glob("descriptors/steinhardt/*"))) >= 7


def test_a_moved_folder_and_another_rank_count_redo_nothing(copy):
    assert "up to date" in molmill_ok("run", copy / "study.yaml", "--out", copy / "out", "--ranks", 3)
    status = molmill_ok("status", copy / "out")
    assert status.count(" done ") == len(status.splitlines()) - 1 and "12/12 steps" in status


def test_a_changed_setting_redoes_only_what_depends_on_it(copy):
    words = ["run", copy / "study.yaml", "--out", copy / "out", "--ranks", 1, "--set", "models.charges.trees=14"]
    due = [line.split()[0] for line in molmill_here(*words, "--dry-run").splitlines() if "  run  " in line]
    assert due == ["train/charges", "evaluate/charges", "report/page"]
    molmill_here(*words)
    redone = [
        path
        for _, path in made(copy / "out")
        if not path.startswith((".molmill/predictions/charges", ".molmill/calibration/charges", "models/charges"))
    ]
    assert sorted(redone) == [".molmill/fits/charges/fold0-0-000012.h5", "decisions.csv", "report.html"]


def test_ranks_that_start_together_compile_a_kernel_once(copy):
    (copy / "out/splits/study.parquet").unlink()
    env = {"MOLMILL_RANKS": "3", "NUMBA_CACHE_DIR": str(copy / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    molmill_ok("-m", "molmill.stages", "split/study", program="python", env=env, cwd=copy / "out")
    log = (copy / "out/logs/split-study.log").read_text()
    assert log.count("data saved") == 1 and log.count("data loaded") == 2


def test_a_flipped_byte_is_found_when_it_is_read(finished, copy, flip):
    flip(copy / "out/descriptors/steinhardt/part-000003.parquet")
    (copy / "out/training/charges/part-000003.h5").unlink()
    words = ["run", copy / "study.yaml", "--out", copy / "out", "--ranks", 1]
    with pytest.raises(molmill.MolmillError, match=r"part-000003\.parquet is damaged"):
        molmill_here(*words)
    molmill_here(*words)
    assert not differences(results(finished / "out"), results(copy / "out"))


@pytest.mark.parametrize("name", ["charges", "net"])
def test_intervals_come_from_structures_that_neither_train_nor_test(finished, sample, name):
    roles = pd.read_parquet(finished / f"out/.molmill/fits/{name}/roles.parquet").groupby("fold0")["structure"]
    predictions = pd.read_parquet(finished / f"out/models/{name}/predictions.parquet")
    assert list(roles.size()) == [80, 256, 64] and set(roles.get_group(0)) == set(predictions["structure"])
    model = molmill.load_model(finished / f"out/models/{name}/model.h5")
    target, held = model.targets[0], sample[roles.get_group(2).to_numpy()]
    labels = held.fields["homo"] if name == "net" else gasteiger_charges(held)[0]
    assessed = model.assess(held)
    inside = (assessed.lower[target] - 1e-5 <= labels) & (labels <= assessed.upper[target] + 1e-5)
    for group in [inside] if name == "net" else [inside[held.numbers == number] for number in (1, 6, 7, 8)]:
        assert group.mean() == pytest.approx(np.ceil(0.9 * (len(group) + 1)) / len(group), abs=0.004)
    rows = predictions[predictions["target"] == target]
    reported = pd.read_csv(finished / f"out/models/{name}/metrics.csv")["coverage"][0]
    assert reported == pytest.approx(rows["reference"].between(rows["lower"], rows["upper"]).mean())
    assert f"{reported:.1%}" in (finished / "out/report.html").read_text()
