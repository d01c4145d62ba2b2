"""Each failure ends with its cause, and the same command then gives the results of an undisturbed run."""

import os
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import suppress

import psutil
import pytest
from runs import (
    SAMPLE,
    differences,
    finish,
    holding,
    made,
    molmill_fails,
    molmill_here,
    molmill_ok,
    processes,
    results,
    start,
    until,
    with_hook,
)

pytestmark = pytest.mark.xdist_group("failures")
JOB = "featurize/steinhardt"
PATIENCE = 30  # seconds; benchmarks/failures.py measures how long it takes


def command(out, ranks=2):
    return ["featurize", SAMPLE, "--out", out, "--degrees", "6", "--ranks", ranks]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    molmill_here(*command(out, 1))
    return out


@pytest.fixture
def out(undisturbed, tmp_path):
    """A folder in which only featurize is left to do."""
    shutil.copytree(undisturbed, tmp_path / "out", ignore=shutil.ignore_patterns("descriptors", "logs"))
    yield tmp_path / "out"
    kill(processes(tmp_path / "out"))


def kill(victims):
    for victim in victims:
        with suppress(psutil.NoSuchProcess):  # one may end because another was killed
            victim.kill()


def half_way(out):
    """A run in which both ranks have finished two shards and are writing their third."""
    run = start(*command(out), env=holding(out.parent / "hook", JOB, 2), start_new_session=True)
    until(lambda: len(list(out.parent.glob("hook/held*"))) == 2 and len(made(out)) == 4)
    return run


def assert_heals(out, undisturbed, rerun=molmill_ok):
    """Where Snakemake ended in good order, the rerun can do without it."""
    rerun(*command(out, 1))
    assert not differences(results(undisturbed), results(out))
    assert max(Counter(path for _, path in made(out)).values()) == 1
    assert not list(out.rglob("*.partial")) and len(os.listdir(out / "descriptors/steinhardt")) == 7


@pytest.mark.parametrize(
    ("victim", "cause"),
    [
        ("molmill.runtime.rank", "a rank was killed"),
        ("molmill.stages", "Snakemake failed"),
        ("snakemake", "Snakemake was killed"),
    ],
)
def test_a_killed_process(out, undisturbed, victim, cause):
    run = half_way(out)
    processes(out, victim)[-1].kill()
    code, output = finish(run, PATIENCE)
    assert code == 1 and cause in output
    until(lambda: not processes(out), PATIENCE)
    assert "failed" in molmill_here("status", out)
    assert_heals(out, undisturbed)


def test_a_job_that_is_killed_before_its_first_heartbeat_counts_as_failed(out):
    code = """
from molmill.runtime import context
from molmill.storage import leases
leases.BEAT = 600
context.Context.compile_kernels = lambda *_: os.killpg(0, 9)
"""
    finish(start(*command(out, 1), env=with_hook(out.parent / "hook", code), start_new_session=True), PATIENCE)
    assert "featurize/steinhardt: it was killed" in molmill_here("status", out)


def test_everything_killed(out, undisturbed):
    run = half_way(out)
    assert "running  4/7 shards" in until(lambda: (text := molmill_here("status", out)) and "4/7" in text and text)
    assert "in use by another run" in molmill_fails(*command(out))
    kill([run, *processes(out)])
    finish(run, PATIENCE)
    assert_heals(out, undisturbed)


def test_a_run_beside_orphans_is_refused_until_they_are_gone(out, undisturbed):
    run = half_way(out)
    ranks = processes(out, "molmill.runtime.rank")
    for rank in ranks:
        rank.suspend()
    run.kill()
    run.wait()
    assert "still used by an earlier run" in molmill_fails(*command(out))
    for rank in ranks:
        rank.resume()
    until(lambda: not processes(out), PATIENCE)
    finish(run)
    assert_heals(out, undisturbed)


def test_ctrl_c(out, undisturbed):
    run = half_way(out)
    os.killpg(run.pid, signal.SIGINT)
    code, output = finish(run, PATIENCE)
    assert code == 130 and "stopped by SIGINT" in output and "Traceback" not in output
    assert_heals(out, undisturbed, molmill_here)


def test_an_exception_on_one_rank(out, undisturbed, tmp_path):
    hook = with_hook(
        tmp_path / "hook", "import pyarrow.parquet\nif RANK == 1: pyarrow.parquet.write_table = lambda *a, **k: 1 / 0"
    )
    assert "rank 1 raised ZeroDivisionError" in molmill_fails(*command(out), env=hook)
    status = molmill_here("status", out)
    assert "ZeroDivisionError" in status and "logs/featurize-steinhardt.log" in status
    assert "Traceback" in (out / "logs/featurize-steinhardt.log").read_text()
    assert_heals(out, undisturbed, molmill_here)


def test_a_launcher_that_starts_two_copies_of_rank_0(tmp_path):
    (tmp_path / "launcher").write_text('#!/bin/sh\nshift 2\n"$@" &\n"$@"\ncode=$?\nwait\nexit $code\n')
    (tmp_path / "launcher").chmod(0o755)
    output = molmill_fails(*command(tmp_path / "out"), env={"MOLMILL_MPIEXEC": str(tmp_path / "launcher")})
    assert "started 2 processes, but MPI sees 1" in output and "MOLMILL_SRUN_MPI" in output
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == ["logs"]


def test_truncated_deleted_and_flipped_shards_and_a_damaged_manifest(undisturbed, tmp_path, flip):
    out = shutil.copytree(undisturbed, tmp_path / "out", ignore=shutil.ignore_patterns("logs"))
    shards = sorted(out.glob("descriptors/steinhardt/*"))
    os.truncate(shards[1], 1000)
    os.utime(shards[2])
    (out / "structures/part-000004.parquet").unlink()
    flip(out / f".molmill/manifests/{JOB}.json")
    assert_heals(out, undisturbed)
    assert {path for _, path in made(out)} == {"structures/part-000004.parquet", str(shards[1].relative_to(out))}
    flip(shards[5])
    molmill_here(*command(out, 1), "--verify")
    assert len(made(out)) == 3 and not differences(results(undisturbed), results(out))


def test_a_full_disk(undisturbed, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path], capture_output=True).returncode:
        pytest.skip("a small file system cannot be mounted without root")
    try:
        assert "the disk is full" in molmill_fails(*command(tmp_path / "out"))
        subprocess.run(["mount", "-o", "remount,size=64m", tmp_path], check=True)
        assert_heals(tmp_path / "out", undisturbed, molmill_here)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)
