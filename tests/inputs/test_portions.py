"""Ranks that read portions of an input get the very batches that one stream gives."""

import gzip
from types import SimpleNamespace

import ase.io
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import qm9_records

from molmill.formats import sdf
from molmill.formats.options import DEFAULTS
from molmill.inputs import portions
from molmill.inputs.frames import frames, in_batches
from molmill.runtime import spooling
from molmill.stages.ingest import frames_key

# Each item goes to some rank, which here is always this process.
RANKS = SimpleNamespace(
    size=3, is_root=True, from_root=lambda compute: compute(), map=lambda work, items: [work(item) for item in items]
)
XYZ_RECORDS = [
    *qm9_records(3),
    "1\n7\nHe 0 0 0\n",
    "2\n\nH 0 0 0\nH 0 0 1\n\n",
    "5\ncut off\nC 0 0 0\n",
    "3\n",
    " 1 \né\nHe 0 0 0\n",
    "1\nlong\nHe 0 0 0 " + "x" * 900 + "\n",
]


def assert_same_batches(path, portion_bytes):
    def atoms(index):
        return 7 + index

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(portions, "FEWEST_BYTES", portion_bytes)
        patches.setattr(portions, "MOST_BYTES", portion_bytes)
        patches.setattr(spooling, "BLOCK_ATOMS", 11)
        patches.setattr(spooling, "SPOOLS", path.parent / "spools")
        with spooling.batches_of(RANKS, path, DEFAULTS, atoms) as batches:
            found = [frames_key(spooling.fetched(batch)) for batch in batches]
        count = len(portions.divide(path, DEFAULTS, RANKS.size))
    assert found == [frames_key(batch) for batch in in_batches(frames(path), atoms)]
    assert not (path.parent / "spools").exists()
    return count


@given(st.lists(st.sampled_from(XYZ_RECORDS), min_size=20, max_size=40), st.integers(20, 400), st.sampled_from("nrb"))
def test_ranges_of_an_untidy_xyz_file(tmp_path_factory, records, portion_bytes, line_end):
    path = tmp_path_factory.mktemp("ranges") / "in.xyz"
    text = "".join(["1\nfirst\nHe 0 0 0\n", *records, *qm9_records(1)])
    path.write_bytes(text.replace("\n", {"n": "\n", "r": "\r", "b": "\r\n"}[line_end]).encode())
    assert assert_same_batches(path, portion_bytes) > 1


def test_a_folder_of_plain_compressed_binary_and_broken_files(sample, tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "a.sdf").write_text(sdf.to_text(sample[:12]))
    (folder / "b.xyz.gz").write_bytes(gzip.compress("".join(qm9_records(40)).encode()))
    ase.io.write(folder / "c.traj", sample[:5].to_ase())
    (folder / "d.xyz").write_text("no count\n" + "".join(qm9_records(20)))
    (folder / "e.xyz").write_text("".join(qm9_records(9)) + "1\n" + "x y\n" * 900_000 + "".join(qm9_records(9)))
    for number, record in enumerate(qm9_records(6)):
        (folder / f"f{number}.xyz").write_text(record)
    (folder / "g.xyz").touch()
    assert assert_same_batches(folder, portion_bytes=100_000) > 8
    (folder / "e.xyz").unlink()
    assert assert_same_batches(folder, portion_bytes=1500) > 8
