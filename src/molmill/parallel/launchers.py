"""How a stage's ranks are started: srun inside a Slurm job, mpiexec elsewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from molmill.errors import MolmillError

_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA")


def cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_slurm_job() -> bool:
    """Tell whether ranks are to be started with srun."""
    return "SLURM_JOB_ID" in os.environ and shutil.which("srun") is not None


def recover_allocation() -> None:
    """Snakemake's Slurm executor removes the variables that describe a job, so ask Slurm for them."""
    if in_slurm_job() and "SLURM_JOB_NUM_NODES" not in os.environ:
        query = [
            "squeue",
            "--noheader",
            f"--jobs={os.environ['SLURM_JOB_ID']}",
            "--Format=NumNodes,NumTasks,cpus-per-task",
        ]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        if len(values := answer.stdout.split()) != 3:
            raise MolmillError(f"Slurm does not know the job in SLURM_JOB_ID: {answer.stderr.strip()}")
        os.environ.update(zip(("SLURM_JOB_NUM_NODES", "SLURM_NTASKS", "SLURM_CPUS_PER_TASK"), values, strict=True))


def cores_per_rank() -> int:
    """Return the cores that a Slurm job gives each task, or 1."""
    return int(os.environ.get("SLURM_CPUS_PER_TASK", 1))


def default_ranks() -> int:
    """Return the number of ranks that fills this machine, or the Slurm job's allocation."""
    if not in_slurm_job():
        return cores()
    # With no task count asked for, a rank goes on each core. Slurm writes them as "32(x2),16".
    nodes = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", "1"))
    every_core = sum(max(1, int(count) // cores_per_rank()) * int(times or 1) for count, times in nodes)
    return int(os.environ.get("SLURM_NTASKS") or every_core)


def launch_command(ranks: int, program: Sequence[str]) -> list[str]:
    """Return the command that runs a program on so many ranks."""
    if ranks == 1:
        return list(program)
    if in_slurm_job():
        nodes = min(ranks, int(os.environ.get("SLURM_JOB_NUM_NODES", 1)))
        return [
            "srun",
            f"--mpi={os.environ.get('MOLMILL_SRUN_MPI', 'pmi2')}",
            f"--ntasks={ranks}",
            f"--nodes={nodes}",
            f"--cpus-per-task={cores_per_rank()}",  # srun 22.05 does not inherit it
            "--kill-on-bad-exit",
            "--overlap",  # or it would wait for ever inside an interactive step
            "--cpu-bind=none",  # a lone fit uses the cores of its node's idle ranks
            "--export=ALL",
            *shlex.split(os.environ.get("MOLMILL_SRUN_OPTIONS", "")),
            *program,
        ]
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    mpiexec = shlex.split(os.environ.get("MOLMILL_MPIEXEC", "")) or ["mpiexec"]
    if not (found := shutil.which(mpiexec[0], path=search)):
        raise MolmillError(
            f"{mpiexec[0]} was not found; install the mpich wheel, set MOLMILL_MPIEXEC, or use --ranks 1"
        )
    return [found, *mpiexec[1:], "-n", str(ranks), *program]


def rank_environment() -> dict[str, str]:
    """One thread a rank in every library. A stage that may use more asks for them."""
    threads = {f"{pool}_NUM_THREADS": "1" for pool in _THREAD_POOLS}
    # OpenMP's threads spin for milliseconds by default, and one other busy program then slows a fit tenfold.
    # glibc hands large blocks back to the system at once, and every step would fault its arrays in again.
    tuning = {
        "GOMP_SPINCOUNT": "1000",
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    }
    return {**tuning, **os.environ, **threads, "PYTHONUNBUFFERED": "1"}
