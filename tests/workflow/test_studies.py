"""Whole studies with folds, geometries, learning curves and untidy data, and their reports."""

import re
from html.parser import HTMLParser

import ase.io
import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from runs import FEW, run_here, write_study

import molmill

pytestmark = pytest.mark.xdist_group("studies")
NAME = "<script>alert(1)</script> & $\\x$"


@pytest.fixture(scope="module")
def home(sample, tmp_path_factory):
    """A user's own file: a charge column, a field with gaps and in hartree, bad records, and awkward names."""
    home = tmp_path_factory.mktemp("own")
    images = sample[::16].to_ase()
    for number, atoms in enumerate(images):
        atoms.info = {"name": NAME, "$\\e<i>$": atoms.info["homo"] / 27.211386245988, "mu": atoms.info["mu"]}
        atoms.arrays["resp"] = atoms.arrays.pop("mulliken")
        if number % 10 == 3:
            del atoms.info["mu"]
    images.insert(7, molecule("H2") + molecule("H2"))
    ase.io.write(home / "<b>own.xyz", images)
    # A first record that fills a shard by itself, so that every stage meets an empty one.
    (home / "<b>own.xyz").write_text("700\ncut off\n" + (home / "<b>own.xyz").read_text())
    reference = {"source": "<b>us</b>", "values": {"resp": {"all": {"mae": 0.0625}}}}
    forest = {"kind": "forest", "targets": ["resp"], "trees": 4, "select": 10, "geometry": "gaff"}
    net = {"kind": "coulomb", "targets": ["$\\e<i>$", "mu"], "steps": 5, "split": {"train": 100}}
    graph = {
        "kind": "graph",
        "targets": ["resp", "$\\e<i>$"],
        "steps": 4,
        "geometry": ["input", "gaff"],
        "split": {"train": 100},
    }
    graph |= {"report_units": {"$\\e<i>$": "meV"}}
    study = {
        "title": NAME,
        "data": {"path": "<b>own.xyz", "shard_atoms": 600, "units": {"$\\e<i>$": "hartree"}},
        "split": {"folds": 3},
        "gaff": {"keep_distorted": True},
        "steinhardt": FEW,
        "screen": {"trees": 2},
        "models": {
            "gaff": forest | {"reference": reference},
            "transfer": forest | {"test_geometry": "input"},
            "net": net | {"learning_curve": {"sizes": [30, 5000], "repeats": 2}},
            "graph": graph,
        },
    }
    run_here(write_study(home, study), home / "out")
    return home


def test_folds_test_every_structure_once_except_those_screened(home):
    screened = set(pd.read_parquet(home / "out/screen/steinhardt-gaff-sample.parquet")["structure"])
    predictions = pd.read_parquet(home / "out/models/gaff/predictions.parquet")
    left_out = pd.read_csv(home / "out/rejected.csv")
    assert list(left_out["structure"][left_out["cause"].str.startswith("not tested by gaff: it has F,")]) == [126]
    assert len(screened) == 25 and set(predictions["structure"]) == set(range(1, 127)) - {8, 126} - screened
    assert not predictions.duplicated(["structure", "atom"]).any() and predictions["structure"].is_monotonic_increasing
    np.testing.assert_allclose(predictions.groupby("structure")["predicted"].sum(), 0, atol=1e-9)


def test_the_saved_model_is_a_refit_that_prepares_its_input_as_in_training(home, sample):
    from molmill.chemistry.calculations import gaff_geometries

    relaxing, plain = (molmill.load_model(home / f"out/models/{name}/model.h5") for name in ("gaff", "transfer"))
    seen = sample[::16][:40]
    predicted = relaxing.predict(seen)["resp"]
    np.testing.assert_array_equal(predicted, plain.predict(gaff_geometries(seen)[0])["resp"])
    assert not np.array_equal(predicted, plain.predict(seen)["resp"])
    held_out = pd.read_csv(home / "out/models/gaff/metrics.csv")["mae"][0]
    assert np.abs(predicted - seen.atom_fields["mulliken"]).mean() < 0.75 * held_out
    assert [folder.name for folder in sorted((home / "out/descriptors").iterdir())] == ["coulomb", "steinhardt-gaff"]


def test_units_missing_labels_and_the_learning_curve(home):
    table = pd.read_csv(home / "out/models/net/metrics.csv", keep_default_na=False)
    assert list(table["unit"]) == ["eV", ""] and table["n"][0] == 25 > table["n"][1]
    assert -9 < pd.read_parquet(home / "out/models/net/predictions.parquet")["reference"][0] < -4
    curve = pd.read_csv(home / "out/models/net/learning_curve.csv").query("target == 'mu'")
    assert sorted(curve["size"]) == [30, 30, 100, 100] and curve["mae"].nunique() == 4


def test_a_graph_ensemble_learns_both_geometries_and_reports_in_other_units(home, sample):
    gathered = pd.read_parquet(home / "out/training/graph")
    assert set(gathered["structure"].value_counts()) == {2} and not np.allclose(
        *(np.stack(gathered["positions"][row]) for row in (0, 1))
    )
    model = molmill.load_model(home / "out/models/graph/model.h5")
    assert len(model.predictor.members) == 2 and model.units == {"$\\e<i>$": "eV"} and model.charges == ("resp",)
    rows = pd.read_parquet(home / "out/models/graph/predictions.parquet").query("atom.isna()")
    tested = molmill.read(home / "<b>own.xyz", skip_bad=True)
    predicted = model.predict(tested[np.isin(tested.ids, rows["structure"])])["$\\e<i>$"]
    np.testing.assert_allclose(rows["predicted"], 1000 * predicted, rtol=1e-5)
    assert pd.read_csv(home / "out/models/graph/metrics.csv")["unit"].iloc[-1] == "meV"


def test_the_report_is_self_contained_and_users_text_stays_text(home):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed((home / "out/report.html").read_text())
    text = re.sub(r"\s+", " ", " ".join(texts))
    assert not {"script", "link", "i"} & {tag for tag, _ in tags}
    assert all(attributes.get("src", attributes.get("href", "#")).startswith(("data:", "#")) for _, attributes in tags)
    assert sum(tag == "img" for tag, _ in tags) == 12 and str(home) not in text
    mae = pd.read_csv(home / "out/models/gaff/metrics.csv")["mae"][0]
    for expected in (
        NAME,
        "<b>us</b>",
        f"{mae:.3g}",
        "0.0625",
        "coincident atoms",
        "of the 125 that are kept",
        "13 structures have no value of mu",
    ):
        assert expected in text


def test_training_stops_when_too_much_was_rejected(tmp_path):
    ase.io.write(tmp_path / "few.xyz", [molecule(name) for name in ("H2O", "SiH4", "CH4", "NH3", "C2H6")])
    study = {
        "data": {"path": "few.xyz"},
        "steinhardt": FEW,
        "models": {"m": {"kind": "forest", "targets": ["gasteiger"]}},
    }
    with pytest.raises(molmill.MolmillError, match=r"(?s)1 of 5 records were rejected.*few\.xyz, record 2"):
        run_here(write_study(tmp_path, study), tmp_path / "out")
    assert "no parameters" in pd.read_csv(tmp_path / "out/rejected.csv")["cause"][0]
