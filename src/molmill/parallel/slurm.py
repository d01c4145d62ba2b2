"""What a Slurm job really has, and the srun command that starts ranks on it.

The job's variables tell what was asked for, in tasks and in hyperthreads. They may also come from the job that
submitted this one, and Snakemake's executor removes them. So Slurm itself is asked.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from molmill.errors import MolmillError
from molmill.parallel.machine import RANK_BYTES

# The variables from which srun would take the shape of its step.
_SHAPE = re.compile(
    r"S(LURM|RUN)_(NTASKS.*|NPROCS|(CPUS|MEM|THREADS)_PER_.*|TRES_.*|GPUS.*|[CG]PU_BIND.*|HINT|DISTRIBUTION|OVERCOMMIT)"
)


@dataclass(frozen=True)
class Node:
    """A job's share of one node."""

    name: str
    cores: int
    memory: int  # in bytes, or 0 if Slurm does not share out memory
    gpus: int  # 0 if the job asked for none, although a whole node comes with its GPUs

    @property
    def ranks(self) -> int:
        """One for each core, as far as the memory goes."""
        return min(self.cores, max(1, self.memory // RANK_BYTES)) if self.memory else self.cores


def in_slurm_job() -> bool:
    """Tell whether ranks are to be started with srun."""
    return "SLURM_JOB_ID" in os.environ and shutil.which("srun") is not None


def allocated_nodes() -> list[Node]:
    """Ask Slurm for this job's share of each of its nodes."""
    job = _ask("scontrol", "--details", "show", "job", os.environ["SLURM_JOB_ID"])
    shares = re.findall(r"^\s+Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+)(.*)$", job, re.MULTILINE)
    if not shares:
        raise MolmillError(f"the Slurm job {os.environ['SLURM_JOB_ID']} in SLURM_JOB_ID has no nodes; has it ended?")

    asked_for_gpus = re.search(r"^\s+TresPer\w+=\S*gpu", job, re.MULTILINE)
    nodes = []
    for names, cpu_ids, megabytes, resources in shares:
        ranges = [[int(end) for end in part.split("-")] for part in cpu_ids.split(",")]
        hyperthreads = sum(ends[-1] - ends[0] + 1 for ends in ranges)
        gpus = sum(int(count) for count in re.findall(r"\bgpu(?::[^:(,]+)?:(\d+)\(", resources))
        # A node is listed once for each of its partitions.
        listing = _ask("sinfo", "--all", "--noheader", "--Node", f"--nodes={names}", "--format=%N %Z")
        threads_per_core = dict(line.split() for line in listing.splitlines())
        for name, threads in threads_per_core.items():
            nodes.append(
                Node(name, max(1, hyperthreads // int(threads)), int(megabytes) << 20, gpus if asked_for_gpus else 0)
            )
    return nodes


def spread(ranks: int, nodes: list[Node]) -> dict[Node, int]:
    """Share out ranks over nodes, in proportion to what each has room for. Every node gets one before any gets two."""
    counts = dict.fromkeys(nodes[:ranks], 1)
    for _ in range(ranks - len(counts)):
        counts[min(counts, key=lambda node: (counts[node] + 1) / node.ranks)] += 1
    return counts


def srun_command(counts: Mapping[Node, int]) -> list[str]:
    """Return the words that start so many ranks on each node. They share all that the job has there."""
    hosts = [node.name for node, count in counts.items() for _ in range(count)]
    gpus = min(node.gpus for node in counts)
    return [
        "srun",
        f"--mpi={os.environ.get('MOLMILL_SRUN_MPI', 'pmi2')}",
        f"--ntasks={len(hosts)}",
        f"--nodes={len(counts)}",
        "--distribution=arbitrary",
        f"--nodelist={','.join(hosts)}",
        *(["--overcommit"] if any(count > node.cores for node, count in counts.items()) else []),
        *([f"--gres=gpu:{gpus}"] if gpus else []),  # or the step would inherit a job's GPUs for each task
        "--kill-on-bad-exit",
        "--overlap",  # or it would wait for ever inside an interactive step
        "--cpu-bind=none",  # a lone fit uses the cores of its node's idle ranks
        "--export=ALL",
        *shlex.split(os.environ.get("MOLMILL_SRUN_OPTIONS", "")),
    ]


def without_job_shape(environment: Mapping[str, str]) -> dict[str, str]:
    """Leave out the variables that would give a step the shape that the job was asked for in."""
    return {name: value for name, value in environment.items() if not _SHAPE.fullmatch(name)}


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        raise MolmillError(f"{command[0]} could not describe the job in SLURM_JOB_ID: {answer.stderr.strip()}")
    return answer.stdout
