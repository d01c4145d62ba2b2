"""A results folder of each format, made by `make_stored.py`, opens whole."""

import tarfile
from pathlib import Path

import ase.io
import numpy as np
import pytest
from runs import differences, made, molmill_ok, results

import molmill


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_study_is_resumed_and_its_shards_are_read(stored, tmp_path):
    with tarfile.open(stored) as archive:
        archive.extractall(tmp_path, filter="data")
    out, before = tmp_path / "out", results(tmp_path / "out")
    assert "train/charges" in molmill_ok("status", out)
    molmill_ok("run", "study.yaml", "--out", out, "--ranks", 1, "--verify", cwd=tmp_path)
    assert {path for _, path in made(out)} <= {"report.html", "rejected.csv"}
    assert not differences(before, results(out)) and (out / "report.html").is_file()
    shards, images = molmill.read(out / "structures"), ase.io.read(tmp_path / "small.xyz", ":")
    np.testing.assert_array_equal(shards.positions, np.concatenate([atoms.positions for atoms in images]))
    assert list(shards.fields["homo"]) == [atoms.info["homo"] for atoms in images]
