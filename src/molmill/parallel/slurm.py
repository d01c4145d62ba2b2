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
from typing import NamedTuple

from molmill.errors import MolmillError
from molmill.parallel.machine import RANK_BYTES

# The variables from which srun would take the shape of its step.
_SHAPE = re.compile(
    r"S(LURM|RUN)_(NTASKS.*|NPROCS|NNODES|JOB_NUM_NODES|(CPUS|MEM|THREADS)_PER_.*|TRES_.*|GPUS.*|"
    r"[CG]PU_BIND.*|HINT|DISTRIBUTION|OVERCOMMIT)"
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
    job = os.environ["SLURM_JOB_ID"]
    nodes = []
    for share in shares_of(job, _ask("scontrol", "--details", "show", "job", job)):
        listing = _ask("sinfo", "--all", "--noheader", "--Node", f"--nodes={share.nodes}", "--format=%N %Z")
        threads_per_core = dict(line.split() for line in listing.splitlines())  # a line for each partition of a node
        for name, threads in threads_per_core.items():
            nodes.append(Node(name, max(1, share.hyperthreads // int(threads)), share.memory, share.gpus))
    if not nodes:
        raise MolmillError(f"Slurm lists no nodes for the job {job} in SLURM_JOB_ID; has it ended?")
    return nodes


class Share(NamedTuple):
    """What a job has on each of some nodes."""

    nodes: str  # in Slurm's notation, as n[1-2]
    hyperthreads: int
    memory: int
    gpus: int


def shares_of(job: str, description: str) -> list[Share]:
    """Read a job's shares from what `scontrol --details show job` prints. The lines that matter are like these:

    JobId=12 JobName=molmill
         Nodes=n[1-2] CPU_IDs=0-3,8-11 Mem=32000 GRES=gpu:a100:2(IDX:0-1)
       TresPerNode=gres:gpu:2
    """
    # One task of an array has the array's own id, and for that id all the tasks are described.
    records = re.split(r"(?m)^(?=JobId=)", description)
    record = next((record for record in records if record.startswith(f"JobId={job} ")), "")
    asked_for_gpus = re.search(r"(?m)^\s+TresPer\w+=\S*gpu", record)

    shares = []
    lines = re.findall(r"(?m)^\s+Nodes=(\S+) CPU_IDs=(\S+) Mem=(\d+)(.*)$", record)
    for nodes, cpu_ids, megabytes, resources in lines:
        ranges = [[int(end) for end in part.split("-")] for part in cpu_ids.split(",")]
        hyperthreads = sum(ends[-1] - ends[0] + 1 for ends in ranges)
        gpus = sum(int(count) for count in re.findall(r"\bgpu(?::[^:(,]+)?:(\d+)\(", resources))
        shares.append(Share(nodes, hyperthreads, int(megabytes) << 20, gpus if asked_for_gpus else 0))
    return shares


def spread(ranks: int, nodes: list[Node]) -> dict[Node, int]:
    """Share out ranks over nodes, in proportion to what each has room for. Every node gets one before any gets two."""
    counts = dict.fromkeys(nodes[:ranks], 1)
    for _ in range(ranks - len(counts)):
        counts[min(counts, key=lambda node: (counts[node] + 1) / node.ranks)] += 1
    return counts


def srun_command(counts: Mapping[Node, int]) -> list[str]:
    """Return the words that start so many ranks on each node. They share all that the job has there."""
    if len(set(counts.values())) == 1:
        hosts = [node.name for node in counts]
        layout = [f"--nodes={len(counts)}", f"--ntasks-per-node={max(counts.values())}"]
    else:
        hosts = [node.name for node, count in counts.items() for _ in range(count)]
        layout = ["--distribution=arbitrary"]  # a task for each host of the list
    gpus = min(node.gpus for node in counts)
    return [
        "srun",
        f"--mpi={os.environ.get('MOLMILL_SRUN_MPI', 'pmi2')}",
        f"--ntasks={sum(counts.values())}",
        *layout,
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
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}
    answer = subprocess.run(command, env=unfiltered, capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        raise MolmillError(f"{command[0]} could not describe the job in SLURM_JOB_ID: {answer.stderr.strip()}")
    return answer.stdout
