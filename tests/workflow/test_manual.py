"""The README's commands and the manual's examples, as they are printed."""

import re
import shlex
import shutil

import ase.io
import numpy as np
import pandas as pd
import pytest
import yaml
from ase.build import bulk
from runs import ROOT, molmill_ok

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


def test_a_new_descriptor_is_one_module_and_one_entry(sample, tmp_path):
    package = shutil.copytree(ROOT / "src/molmill", tmp_path / "src/molmill")
    module, entry = blocks("docs/extending.md", "python")
    (package / "descriptors/inertia.py").write_text(module)
    with (package / "descriptors/table.py").open("a") as table:
        table.write(entry)
    images = sample[::50].to_ase()
    ase.io.write(tmp_path / "molecules.xyz", [*images, bulk("Si")])
    [words] = commands(blocks("docs/extending.md", "sh")[0])
    molmill_ok(*words, "--ranks", 2, cwd=tmp_path, env={"PYTHONPATH": str(package.parent)})
    found = pd.read_parquet(tmp_path / "shards/descriptors/inertia")[["I_a", "I_b", "I_c"]]
    np.testing.assert_allclose(found, [atoms.get_moments_of_inertia() for atoms in images], atol=1e-6)
    assert list(pd.read_csv(tmp_path / "shards/rejected.csv")["cause"]) == ["it is periodic"]
