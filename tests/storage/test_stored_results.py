"""Results folders and checkpoints of each format, made by `make_stored.py`, open whole."""

import tarfile
from pathlib import Path
from unittest import mock

import ase.io
import numpy as np
import pandas as pd
import pytest
from runs import differences, made, molmill_here, results

import molmill
from molmill.models.graph.learner import Learner
from molmill.training import checkpoints

HERE = Path(__file__).parent


def unpacked(stored, folder):
    with tarfile.open(stored) as archive:
        archive.extractall(folder, filter="data")
    return folder / "out"


@pytest.mark.parametrize("stored", sorted(HERE.glob("format-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_study_is_resumed_and_its_shards_are_read(stored, tmp_path):
    """One of its molecules had wrong bonds, so its Gasteiger charges are corrected and its forest is grown again."""
    out = unpacked(stored, tmp_path)
    kept = ("structures/*", "geometries/*/*", "descriptors/*/*")
    before, model = results(out, *kept), (out / "models/charges/model.h5").read_bytes()
    folds = pd.read_parquet(out / "splits/study.parquet")
    assert "train/charges" in molmill_here("status", out)
    output = molmill_here("run", tmp_path / "study.yaml", "--out", out, "--verify")
    assert not [path for _, path in made(out) if path.startswith(("geometries/", "descriptors/"))]
    assert not differences(before, results(out, *kept)) and (out / "report.html").is_file()
    pd.testing.assert_frame_equal(pd.read_parquet(out / "splits/study.parquet"), folds)
    assert [file.read_bytes() for file in out.glob("previous/*/models/charges/model.h5")] == [model]
    assert "same bond graph" in output and "up to date" in molmill_here("run", tmp_path / "study.yaml", "--out", out)
    shards, images = molmill.read(out / "structures"), ase.io.read(tmp_path / "small.xyz", ":")
    np.testing.assert_array_equal(shards.positions, np.concatenate([atoms.positions for atoms in images]))
    assert list(shards.fields["homo"]) == [atoms.info["homo"] for atoms in images]


@pytest.mark.parametrize("stored", sorted(HERE.glob("checkpoint-*.tar.xz")), ids=lambda path: path.name)
def test_a_stored_checkpoint_is_resumed_at_its_step(stored, tmp_path):
    out = unpacked(stored, tmp_path)
    [checkpoint] = out.glob(".molmill/checkpoints/net/*")
    done = int(checkpoints.unpack(checkpoint.read_bytes()[len(checkpoints.FORMAT) + 32 :])["done"])
    (out / "rejected.csv").write_text("source,position,cause\n")  # as an unfinished run left it
    with mock.patch.object(Learner, "step", autospec=True, side_effect=Learner.step) as step:
        molmill_here("run", tmp_path / "study.yaml", "--out", out)
    assert done > 0 and [call.args[1] for call in step.call_args_list] == list(range(done, 300))
    assert len(pd.read_csv(out / "models/net/learning_log.csv").query("loss > 0")) == 300
