"""How many ranks a job gets, and how they are started: with srun inside a Slurm job, and with mpiexec elsewhere."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from molmill.display import counted
from molmill.errors import MolmillError
from molmill.parallel import machine, slurm
from molmill.parallel.wishes import Wishes

_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_CORES_PER_RANK = "MOLMILL_CORES_PER_RANK"


@dataclass(frozen=True)
class Launch:
    """The ranks of one job."""

    ranks: int
    reason: str  # for that number
    nodes: dict[slurm.Node, int]  # the ranks on each node of a Slurm job; empty outside one

    @classmethod
    def plan(cls, asked: int | None) -> "Launch":
        """Take the number of ranks that was asked for, or else fill the Slurm job or this machine."""
        if not slurm.in_slurm_job():
            ranks, reason = (asked, "as asked") if asked else machine.default_ranks()
            return cls(ranks, reason, nodes={})

        nodes = slurm.allocated_nodes()
        if asked:
            return cls(asked, "as asked", slurm.spread(asked, nodes))
        has_the_memory = all(node.ranks == node.cores for node in nodes)
        reason = "one for each core of the job" if has_the_memory else "as many as fit into the job's memory"
        return cls(sum(node.ranks for node in nodes), reason, {node: node.ranks for node in nodes})

    @property
    def cores_per_rank(self) -> int:
        """Under Slurm, fewer ranks than cores leave each some for its threads. Elsewhere a rank stands for one core."""
        return max(1, min((node.cores // count for node, count in self.nodes.items()), default=1))

    @property
    def in_words(self) -> str:
        """As in "4 ranks (as asked) on 2 nodes, with 1 core each"."""
        place = counted(len(self.nodes), "node") if self.nodes else "this machine"
        cores = counted(self.cores_per_rank, "core")
        return f"{counted(self.ranks, 'rank')} ({self.reason}) on {place}, with {cores} each"

    def launcher(self) -> list[str]:
        """Return the words that go before a program to run it on these ranks."""
        if self.nodes:
            return slurm.srun_command(self.nodes)  # for one rank too, as salloc's shell is not on the job's nodes
        if self.ranks == 1:
            return []

        machine.check_shared_memory(self.ranks)
        search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        mpiexec = shlex.split(os.environ.get("MOLMILL_MPIEXEC", "")) or ["mpiexec"]
        if not (found := shutil.which(mpiexec[0], path=search)):
            raise MolmillError(
                f"{mpiexec[0]} was not found; install the mpich wheel, set MOLMILL_MPIEXEC, or use --ranks 1"
            )
        return [found, *mpiexec[1:], "-n", str(self.ranks)]

    def environment(self) -> dict[str, str]:
        """Return the launcher's variables. Every library gets one thread, and a stage that may use more asks."""
        threads = {f"{pool}_NUM_THREADS": "1" for pool in _THREAD_POOLS} | {_CORES_PER_RANK: str(self.cores_per_rank)}
        # OpenMP's threads spin for milliseconds by default, and one other busy program then slows a fit tenfold.
        # glibc hands large blocks back to the system at once, and every step would fault its arrays in again.
        tuning = {
            "GOMP_SPINCOUNT": "1000",
            "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
        }
        # A job that asked Slurm for GPUs must not train on the CPU unless it was told to.
        device = Wishes(device="cuda").as_environment() if any(node.gpus for node in self.nodes) else {}
        return {**tuning, **device, **slurm.without_job_shape(os.environ), **threads, "PYTHONUNBUFFERED": "1"}


def cores_per_rank() -> int:
    """Return the cores that the launch of this rank set aside for each."""
    return int(os.environ.get(_CORES_PER_RANK, 1))
