"""The README's commands and the manual's examples, as they are printed."""

import re
import shlex
import shutil

import ase.io
import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from ase.build import bulk
from runs import ROOT, molmill_ok
from scipy.spatial.distance import pdist
from sklearn.linear_model import Ridge

import molmill
from molmill.formats import sdf
from molmill.study import build_study


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(block):
    return [shlex.split(line, comments=True)[1:] for line in block.splitlines()]


@pytest.mark.filterwarnings("ignore:this structure is unlike")
def test_the_readme_and_the_python_example(sample, tmp_path, monkeypatch):
    (tmp_path / "molecules.sdf").write_text(sdf.to_text(sample[::40]))
    ase.io.write(tmp_path / "new.xyz", sample[1:4].to_ase())
    brief = ["--ranks", 1, "--set", "models.graph.steps=5", "--set", "models.graph.targets=[homo, lumo, gasteiger]"]
    for words in commands(blocks("README.md", "sh")[1] + blocks("README.md", "sh")[2]):
        molmill_ok(*words, *{"submit": ["--dry-run"], "run": brief}.get(words[0], []), cwd=tmp_path)
    assert list(pd.read_csv(tmp_path / "new.csv")["name"].unique()) == list(sample.names[1:4])

    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("docs/commands.md", "python")[0], names)
    assert names["fingerprints"].shape == (len(names["values"]["gasteiger"]), len(names["names"]))


def test_the_example_study_is_valid(tmp_path):
    study = build_study(yaml.safe_load(blocks("docs/studies.md", "yaml")[0]), "example", tmp_path)
    assert {model.kind for model in study.models.values()} == {"graph", "forest", "coulomb"}


def apply_example(heading, folder):
    """Put the blocks of one section of docs/extending.md into a copy of the package, and run its commands."""
    shutil.copytree(ROOT / "src/molmill", folder / "src/molmill")
    section = (ROOT / "docs/extending.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for place, text in re.findall(r"```(?:python|yaml)\n# (?:at the end of )?(\S+)\n(.*?)```", section, re.DOTALL):
        (folder / place).parent.mkdir(exist_ok=True)
        with (folder / place).open("a") as file:
            file.write(text)
    for words in commands(re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1]):
        molmill_ok(*words, "--ranks", 1, cwd=folder, env={"PYTHONPATH": str(folder / "src")})


def test_a_new_kind_of_model_is_one_package_and_one_entry(sample, tmp_path):
    images = sample[::10].to_ase()
    ase.io.write(tmp_path / "molecules.xyz", images)
    apply_example("A kind of model", tmp_path)

    inputs = np.array([np.histogram(pdist(atoms.positions), np.arange(0.8, 4.1, 0.1))[0] for atoms in images])
    labels = np.array([atoms.info["alpha"] for atoms in images])
    trains = pd.read_parquet(tmp_path / "results/.molmill/fits/simple/roles.parquet")["fold0"] == 1
    expected = Ridge(0.5, fit_intercept=False).fit(inputs[trains], labels[trains]).predict(inputs)
    predicted = pd.read_csv(tmp_path / "predicted.csv")
    np.testing.assert_allclose(predicted["alpha"], expected, rtol=1e-6)
    assert predicted["alpha"].between(predicted["alpha_lower"], predicted["alpha_upper"], inclusive="neither").all()
    tested = pd.read_parquet(tmp_path / "results/models/simple/predictions.parquet")["structure"]
    mae = pd.read_csv(tmp_path / "results/models/simple/metrics.csv")["mae"][0]
    assert mae == pytest.approx(np.abs(expected - labels)[tested].mean())
    assert "Ridge regression with a penalty of 0.5, trained on" in (tmp_path / "results/report.html").read_text()


def test_a_new_descriptor_is_one_module_and_one_entry_and_a_forest_takes_it(sample, tmp_path):
    images, crystal = sample[::40].to_ase(), bulk("C")
    crystal.arrays["mulliken"] = np.zeros(2)
    ase.io.write(tmp_path / "molecules.xyz", [crystal, *images])
    apply_example("A descriptor", tmp_path)

    radii = np.concatenate([np.linalg.norm(atoms.positions - atoms.get_center_of_mass(), axis=1) for atoms in images])
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "results/descriptors/depth")["radius"], radii, atol=1e-6)
    assert list(pd.read_csv(tmp_path / "results/rejected.csv")["cause"])[:1] == ["it is periodic"]
    fingerprints = molmill.steinhardt(images, degrees=[4], cutoffs=[1.75])
    with h5py.File(tmp_path / "results/training/charges.h5") as gathered:
        expected = np.column_stack([sample[::40].numbers, radii, fingerprints])
        np.testing.assert_allclose(gathered["inputs"], expected, atol=1e-5)
    assert pd.read_csv(tmp_path / "results/models/charges/metrics.csv")["r2"][0] > 0.6
