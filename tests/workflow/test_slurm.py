"""A real two-node Slurm, in a private network namespace."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from runs import (
    BIN,
    ROOT,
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
    run_here,
    start,
    until,
    with_hook,
    write_study,
)

from molmill.parallel.wishes import Wishes
from molmill.runtime.failures import first_to_end, known_cause

pytestmark = pytest.mark.xdist_group("slurm")
EXACT_RESULTS = ("structures/*", "descriptors/coulomb/*", "training/coulomb/*")


@pytest.fixture(scope="module")
def slurm():
    """The environment that points Slurm's commands at the sandbox."""
    if os.geteuid() != 0:
        pytest.skip("starting a Slurm sandbox needs root")
    if not shutil.which("slurmctld", path="/usr/sbin") and "MOLMILL_REQUIRE_SLURM" not in os.environ:
        pytest.skip("Slurm is not installed; .ci/run installs it")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        subprocess.run([ROOT / "tests/slurm-sandbox", "up", folder], check=True)
        try:
            yield {"PATH": f"{folder}/bin:{BIN}:{os.environ['PATH']}", "SLURM_CONF": f"{folder}/slurm.conf"}
        finally:
            subprocess.run([ROOT / "tests/slurm-sandbox", "down", folder], check=True)


def call(slurm, program, *words, **options):
    code, output = finish(start(*words, program=program, env=slurm, **options))
    assert code == 0, output
    return output.strip()


def state(slurm, job):
    return call(slurm, "squeue", "--noheader", "--states=all", "--format=%T", f"--job={job}")


def submitted(env, folder, *words):
    """Submit, and return the job's last state and its log. sbatch's own --wait looks only after 2, 10 and 42 s."""
    job = re.search(r"batch job (\d+)", molmill_ok("submit", *words, env=env, cwd=folder))[1]
    until(lambda: time.sleep(0.2) or state(env, job) in ("COMPLETED", "FAILED"))
    return state(env, job), (folder / f"molmill-{job}.out").read_text()


def submit_ok(env, folder, *words):
    last_state, log = submitted(env, folder, *words)
    assert last_state == "COMPLETED", log


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """The demo, cut down to one network, and the sample's fingerprints. Both are made without Slurm."""
    out = tmp_path_factory.mktemp("local")
    molmill_here(*featurize(out))
    molmill_here("run", *DEMO, "--out", out)
    return out


DEMO = ["demo", "--only", "coulomb", "--set", "models.coulomb.epochs=1"]


def test_the_demo_through_sbatch_on_two_nodes(slurm, local, tmp_path):
    out = tmp_path / 'it\'s {a} "$HOME" `é`'
    hook = with_hook(tmp_path / "hook", "print(f'{JOB} on', os.environ['SLURMD_NODENAME'] + '\\n', end='', flush=True)")
    words = ["--out", out, "--nodes", 2, "--ranks", 2, "--set", "models.coulomb.distribute=true"]
    submit_ok(slurm | hook, tmp_path, *DEMO, *words)
    assert not differences(results(local, *EXACT_RESULTS), results(out, *EXACT_RESULTS))
    assert all(f"train/coulomb on {node}" in (out / "logs/train-coulomb.log").read_text() for node in ("n1", "n2"))
    split, alone = (pd.read_parquet(folder / "models/coulomb/predictions.parquet") for folder in (out, local))
    np.testing.assert_allclose(split["predicted"], alone["predicted"], rtol=0, atol=0.01)
    [log] = tmp_path.glob("molmill-*.out")
    assert "report.html" in log.read_text() and "\x1b" not in log.read_text()


def test_a_slurm_job_for_each_rule_through_the_executor_profile(slurm, local, tmp_path):
    hook = with_hook(tmp_path / "hook", "print(f'{JOB} on', os.environ['SLURMD_NODENAME'] + '\\n', end='', flush=True)")
    content = {"data": {"path": str(SAMPLE)}, "steinhardt": {"degrees": [6]}, "descriptors": ["steinhardt"]}
    study = write_study(tmp_path, content)
    words = [
        "--configfile",
        study,
        "--config",
        f"out={tmp_path / 'out'}",
        "--workflow-profile",
        "workflow/profiles/slurm",
    ]
    call(slurm | hook, "snakemake", *words, cwd=ROOT)
    assert_whole(tmp_path / "out", local)
    log = (tmp_path / "out/logs/featurize-steinhardt.log").read_text()
    assert "on 2 ranks (one for each core of the job)" in log and "featurize/steinhardt on n" in log


TELL_PLACE = """
node, gpus = os.environ["SLURMD_NODENAME"], os.environ.get("SLURM_GPUS_ON_NODE")
print(f"rank {RANK} is on {node} with {gpus if os.environ.get('MOLMILL_DEVICE') == 'cuda' else 0} GPUs\\n", end="")
"""


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """A results folder whose one job is to read four shards."""
    folder = tmp_path_factory.mktemp("planned")
    content = {"data": {"path": str(SAMPLE), "limit": 40, "shard_atoms": 130}, "descriptors": ["coulomb"]}
    return run_here(write_study(folder, content), folder / "out")


@pytest.mark.parametrize(
    ("command", "ranks", "nodes", "gpus"),
    [
        ("sbatch --ntasks=1 --cpus-per-task=4", None, "n1 n1", 0),
        ("sbatch --ntasks=1 --cpus-per-task=4 --mem=1G", None, "n1", 0),
        ("sbatch --ntasks=1 --cpus-per-task=4", 3, "n1 n1 n1", 0),
        ("sbatch --nodes=2 --exclusive --hint=nomultithread", None, "n1 n1 n2 n2", 0),
        ("sbatch --nodes=2 --exclusive --hint=nomultithread", 2, "n1 n2", 0),
        ("sbatch --ntasks=1 --cpus-per-task=4 --gpus-per-task=2", None, "n1 n1", 2),
        ("salloc --ntasks=3 --threads-per-core=1", None, "n1 n1 n2", 0),
        ("salloc --nodelist=n2 --ntasks=4", 1, "n2", 0),
    ],
)
def test_each_shape_of_job_works_on_its_own_cores(slurm, planned, tmp_path, command, ranks, nodes, gpus):
    out = shutil.copytree(planned, tmp_path / "out", ignore=shutil.ignore_patterns("logs", "structures"))
    env = slurm | with_hook(tmp_path / "hook", TELL_PLACE) | Wishes(ranks).as_environment()
    job = [str(BIN / "python"), "-m", "molmill.stages", "ingest/structures"]
    words = ["--wrap", shlex.join(job)] if command.startswith("sbatch") else job
    call(env, *command.split(), *words, cwd=out)
    until(lambda: not call(slurm, "squeue", "--noheader"))

    log = (out / "logs/ingest-structures.log").read_text()
    places = sorted(re.findall(r"rank (\d) is on (\w+) with (\d) GPUs", log))
    assert [(node, int(count)) for _, node, count in places] == [(node, gpus) for node in nodes.split()]
    assert {rank for rank, _ in made(out)} == set(range(len(places)))


def test_a_submission_from_inside_a_job_takes_whole_nodes_and_not_that_jobs_shape(slurm, tmp_path):
    submit = [BIN / "molmill", "submit", *featurize(tmp_path / "out"), "--nodes=2"]
    output = call(slurm, "salloc", "--ntasks=1", *submit, cwd=tmp_path)
    job = re.search(r"batch job (\d+)", output)[1]
    until(lambda: state(slurm, job) == "RUNNING")
    described = call(slurm, "scontrol", "--details", "show", "job", job)
    call(slurm, "scancel", job)
    assert "Nodes=n[1-2] CPU_IDs=0-3 Mem=32000" in described and "NumTasks=1 " not in described


def featurize(out):
    return ["featurize", SAMPLE, "--out", out, "--degrees", "6"]


def submit_and_hold(slurm, tmp_path, extra=None):
    """A job through plain sbatch in which both ranks hang in the middle of featurize."""
    env = slurm | holding(tmp_path / "hook", "featurize/steinhardt", 2) | (extra or {})
    words = ["--parsable", "--nodes=2", "--ntasks=2", ROOT / "cluster/run.sbatch", *featurize(tmp_path / "out")]
    job = call(env, "sbatch", *words, cwd=tmp_path)
    until(lambda: len(list(tmp_path.glob("hook/held*"))) == 2)
    (tmp_path / "hook/sitecustomize.py").unlink()
    return job


def assert_whole(out, local):
    assert not differences(results(local, "descriptors/steinhardt/*"), results(out, "descriptors/steinhardt/*"))
    assert max(Counter(path for _, path in made(out) if "part-" in path).values()) == 1


def test_the_time_limits_warning_leads_to_a_requeue(slurm, local, tmp_path):
    job = submit_and_hold(slurm, tmp_path)
    call(slurm, "scancel", "--batch", "--signal=USR1", job)
    until(lambda: state(slurm, job) == "PENDING")

    def hurried():
        """Slurm holds a requeued job back for two minutes."""
        if (now := state(slurm, job)) == "PENDING":
            time.sleep(3)  # a restart within the same second fails with "Job credential revoked"
            finish(start("update", f"jobid={job}", "StartTime=now", program="scontrol", env=slurm))
        return now == "COMPLETED"

    until(hurried)
    assert "goes back into the queue" in (tmp_path / f"molmill-{job}.out").read_text()
    assert_whole(tmp_path / "out", local)


def test_requeues_are_bounded(slurm, tmp_path):
    (tmp_path / "site.sh").write_text("export MOLMILL_MAX_REQUEUES=0\n")
    job = submit_and_hold(slurm, tmp_path, {"MOLMILL_SITE": str(tmp_path / "site.sh")})
    call(slurm, "scancel", "--signal=USR1", job)  # to the ranks, as without the B: prefix
    until(lambda: state(slurm, job) == "FAILED")
    assert "not done after 0 requeues" in (tmp_path / f"molmill-{job}.out").read_text()


def test_scancel_and_the_same_submission_again(slurm, local, tmp_path):
    job = submit_and_hold(slurm, tmp_path)
    call(slurm, "scancel", job)
    until(lambda: state(slurm, job) == "CANCELLED" and not processes(tmp_path / "out"), 30)
    assert "stopping on SIGTERM" in (tmp_path / f"molmill-{job}.out").read_text()
    submit_ok(slurm, tmp_path, *featurize(tmp_path / "out"), "--nodes", 2)
    assert "on 4 ranks" in (tmp_path / "out/logs/featurize-steinhardt.log").read_text()
    assert_whole(tmp_path / "out", local)


DIRTY_HEAP = """
blocks = []
def dirty(event, arguments):
    if event == "import" and arguments[0] == "mpi4py" and not blocks:
        blocks.extend(b"x" * size for _ in range(5000) for size in (600, 4096))
        del blocks[::2]
sys.addaudithook(dirty)
"""


def test_mpi_starts_on_two_nodes_whatever_the_heap_holds(slurm, local, tmp_path):
    """MPICH's UCX layer sends the bytes that follow its address too. Unless many are zeros, Slurm cuts the line."""
    env = slurm | with_hook(tmp_path / "hook", DIRTY_HEAP)
    submit_ok(env, tmp_path, *featurize(tmp_path / "out"), "--nodes", 2, "--ranks", 2)
    assert_whole(tmp_path / "out", local)


def test_predictions_through_sbatch(slurm, sample, tmp_path):
    model = ROOT / "tests/models/format-1/graph.h5"
    (tmp_path / "out.parquet.molmill/.molmill").mkdir(parents=True)  # as a stopped run leaves it, so ranks resume it
    submit_ok(slurm, tmp_path, "predict", model, SAMPLE, "--out", "out.parquet", "--nodes", 2, "--ranks", 2)
    assert list(pd.read_parquet(tmp_path / "out.parquet")["name"]) == list(sample.names[sample.owners])


def test_srun_without_the_right_mpi_plugin_names_the_cure(slurm, tmp_path):
    (tmp_path / "site.sh").write_text("export MOLMILL_SRUN_MPI=none SBATCH_OUTPUT=site.out\n")
    env = slurm | {"MOLMILL_SITE": str(tmp_path / "site.sh")}
    molmill_fails("submit", *featurize(tmp_path / "out"), "--nodes", 2, "--ranks", 2, "--wait", env=env, cwd=tmp_path)
    assert "set MOLMILL_SRUN_MPI" in (tmp_path / "site.out").read_text() and not (tmp_path / "out/structures").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("os.environ['FI_PROVIDER'] = 'pigeon'", "MPI could not start"),
        ("os.kill(os.getpid(), 11)", "task 1: Segmentation fault"),
        ("os.kill(os.getpid(), 9)", "for want of memory"),
    ],
    ids=["mpi", "crash", "kill"],
)
def test_the_first_rank_to_end_is_the_cause_and_not_those_that_srun_kills(slurm, tmp_path, fault, cause):
    env = slurm | with_hook(tmp_path / "hook", f"if RANK == 1: {fault}")
    last_state, log = submitted(env, tmp_path, *featurize(tmp_path / "out"), "--nodes", 2, "--ranks", 2)
    assert last_state == "FAILED" and cause in log


def test_a_ranks_last_lines_count_although_sruns_overtook_them():
    log = """heading
srun: error: n2: task 1: Exited with exit code 143
slurmstepd-n1: error: *** STEP 7.0 ON n1 CANCELLED ***
Abort(808076687): Fatal error in internal_Init_thread: Other MPI error, error stack:
MPID_Init(549).............:
find_provider(132).........: OFI call getinfo failed
srun: error: n1: task 0: Killed
"""
    code, output = first_to_end(137, log)
    assert code == 143 and "Killed" not in output
    assert known_cause(code, output) == "MPI could not start: find_provider(132).........: OFI call getinfo failed"


def test_a_dry_submission_needs_no_slurm(tmp_path):
    output = molmill_ok("submit", "demo", "--nodes", 3, "--gpus", 2, "--time", "0:04:00", "--dry-run", cwd=tmp_path)
    assert (
        "sbatch --nodes=3 --gpus-per-node=2 --time=0:04:00 --exclusive --mem=0 --signal=B:USR1@60" in output
        and not os.listdir(tmp_path)
    )
