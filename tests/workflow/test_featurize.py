import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from ase.build import bulk
from runs import (
    BIN,
    SAMPLE,
    differences,
    environment,
    made,
    molmill_fails,
    molmill_here,
    molmill_ok,
    qm9_records,
    results,
)

import molmill

BAD = {
    "coincident": "2\n\nH 0 0 0\nH 0 0 0\n",
    "NaN": "2\n\nH 0 0 0\nH 0 NaN 1\n",
    "unknown element": "1\n\nQ 0 0 0\n",
    "truncated": "5\n\nC 0 0 0\nH 0 0 1.1\n",
}


def test_bad_records_are_listed_and_an_edit_redoes_only_its_shard(tmp_path):
    """The folder's name must also stay text in Snakemake, the shell and the launcher."""
    home = tmp_path / 'it\'s {a} "$HOME" `é` [1]'
    home.mkdir()
    records = qm9_records(60)
    for place, text in zip((3, 20, 21, 63), BAD.values(), strict=True):
        records.insert(place, text)
    records.append('1\nlate=2.5 note="=1+1"\nHe 0 0 0\n')
    (home / "=in.xyz").write_text("".join(records))
    words = ["featurize", home / "=in.xyz", "--out", home / "out {x}", "--set", "data.shard_atoms=300"]
    assert "4 left out" in molmill_ok(*words, "--ranks", 2)
    out = home / "out {x}"
    rejected = pd.read_csv(out / "rejected.csv")
    assert (
        list(rejected["position"]) == [4, 21, 22, 64] == list(rejected["structure"] + 1)
        and rejected["source"][0] == "'=in.xyz, record 4"
    )
    assert all(cause in found for cause, found in zip(BAD, rejected["cause"], strict=True))
    table, good = pd.read_parquet(out / "descriptors/steinhardt"), molmill.read(home / "=in.xyz", skip_bad=True)
    assert list(table["structure"].unique()) == list(good.ids) and len(good) == 61
    np.testing.assert_array_equal(table[molmill.steinhardt_names()], molmill.steinhardt(good))
    assert len({str(pq.read_schema(file).remove_metadata()) for file in (out / "structures").iterdir()}) == 1
    assert pd.read_parquet(out / "structures")["late"].iloc[-1] == 2.5

    shutil.rmtree(out / "logs")
    records[0] = records[0].replace("gdb ", "gdb 9", 1)
    (home / "=in.xyz").write_text("".join(records))
    molmill_here(*words)
    assert {path for _, path in made(out)} == {"structures/part-000000.parquet"}


def test_chosen_columns_exclusions_and_fewer_shards_than_before_and_than_ranks(tmp_path, sample):
    words = ["featurize", SAMPLE, "--out", tmp_path, "--cutoffs", "2", "3.5", "--degrees", "3,6", "--weights", "2"]
    molmill_ok(*words)
    assert len(list(tmp_path.glob("descriptors/steinhardt/*"))) == 7
    (tmp_path / "list.txt").write_text(
        "3 molecules".join(["List of ", "\n#  Index\n"]) + f"  {sample.fields['index'][5]:.0f}  CC\n"
    )
    molmill_ok(*words, "--ranks", 3, "--set", "data.limit=50", "--set", f"data.exclude={tmp_path / 'list.txt'}")
    table = pd.read_parquet(tmp_path / "descriptors/steinhardt")
    assert list(table.columns[3:]) == ["q3_r200_f2", "q3_r350_f2", "q6_r200_f2", "q6_r350_f2"]
    assert table["structure"].nunique() == 50 and table["structure"].max() > 1500
    assert len(list(tmp_path.glob("descriptors/steinhardt/*"))) == 1
    rejected = pd.read_csv(tmp_path / "rejected.csv")[["position", "name", "structure"]]
    assert rejected.values.tolist() == [[sample.fields["index"][5], sample.names[5], 5]]


def test_coulomb_matrices_are_sharded(tmp_path, sample):
    molmill_ok("featurize", SAMPLE, "--out", tmp_path, "--descriptor", "coulomb", "--set", "coulomb.form=random")
    matrices = np.stack(pd.read_parquet(tmp_path / "descriptors/coulomb")["matrix"])
    np.testing.assert_allclose(matrices, molmill.coulomb_matrix(sample, "random").reshape(2000, -1), rtol=1e-6)


def test_cutoffs_that_find_no_neighbours_stop_the_run(tmp_path):
    bulk("Cu", cubic=True).write(tmp_path / "copper.xyz")
    output = molmill_fails("featurize", tmp_path / "copper.xyz", "--out", tmp_path / "out")
    assert "no neighbour within 2.5 Å" in output and "about 3.1, 4.0" in output
    assert "no neighbour" in molmill_ok("status", tmp_path / "out")


def test_a_small_input_stays_in_one_process_and_gives_what_ranks_give(tmp_path):
    words = ["featurize", SAMPLE, "--degrees", "6", "--out"]
    molmill_ok(*words, "alone", cwd=tmp_path, env={"MOLMILL_MPIEXEC": "false"})
    molmill_ok(*words, "ranks", "--ranks", 2, cwd=tmp_path)
    assert not differences(results(tmp_path / "alone"), results(tmp_path / "ranks"))
    assert [log.parts[-3] for log in tmp_path.glob("*/logs/snakemake.log")] == ["ranks"]
    shutil.rmtree(tmp_path / "alone/logs")
    (tmp_path / "alone/descriptors/steinhardt/part-000002.parquet").unlink()
    molmill_ok(*words, "alone", cwd=tmp_path)
    assert made(tmp_path / "alone") == [(0, "descriptors/steinhardt/part-000002.parquet")]
    assert sorted(os.listdir(tmp_path)) == ["alone", "ranks"]


def test_a_users_own_folder_is_not_overwritten(tmp_path):
    (tmp_path / "structures").mkdir()
    assert "did not make" in molmill_fails("featurize", SAMPLE, "--out", tmp_path)
    assert os.listdir(tmp_path) == ["structures"]


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_each_ranks_files_and_bytes_fall_with_the_rank_count(tmp_path):
    def traffic(ranks):
        """The files opened and the bytes read in the results folder, by a rank on average."""
        out, traces = tmp_path / f"out{ranks}", tmp_path / f"traces{ranks}"
        traces.mkdir()
        tracer = f"strace -ff --seccomp-bpf -y -s0 -e trace=openat,read -o {traces}/$PMI_RANK"
        (tmp_path / "mpiexec").write_text(
            f'#!/bin/sh\nn=$2; shift 2\nexec {BIN}/mpiexec -n $n sh -c \'exec {tracer} "$@"\' - "$@"\n'
        )
        (tmp_path / "mpiexec").chmod(0o755)
        shutil.copytree(tmp_path / "base", out, ignore=shutil.ignore_patterns("descriptors"))
        env = environment({"MOLMILL_MPIEXEC": str(tmp_path / "mpiexec"), "MOLMILL_RANKS": str(ranks)})
        subprocess.run([BIN / "python", "-m", "molmill.stages", "featurize/steinhardt"], cwd=out, env=env, check=True)
        text = "".join(trace.read_text() for trace in traces.iterdir())
        text = re.sub(r"(?m)^.*\.molmill/(status|leases).*$", "", text)  # rank 0's heartbeat goes by the clock
        opened = len(re.findall(rf"^openat.*= \d+<{out}/", text, re.M))
        read = sum(map(int, re.findall(rf"^read\(\d+<{out}/.*= (\d+)$", text, re.M)))
        assert {rank for rank, _ in made(out)} == set(range(ranks))
        return np.array([opened, read]) / ranks

    molmill_here("featurize", SAMPLE, "--out", tmp_path / "base", "--set", "data.shard_atoms=300")
    shutil.rmtree(tmp_path / "base/logs")
    np.testing.assert_allclose(traffic(2) / traffic(6), 3, rtol=0.25)
