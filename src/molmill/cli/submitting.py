"""`submit`: check a command here, and hand it to cluster/run.sbatch."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from molmill.cli.running import Request
from molmill.display import counted
from molmill.errors import MolmillError

SCRIPT = (Path(__file__).parents[1] / "cluster" / "run.sbatch").resolve()
SHORT_JOB_SECONDS = 480


@dataclass(frozen=True)
class Submission:
    """A command that is to run as a Slurm job."""

    words: list[str]  # the command that the job runs
    slurm: dict[str, Any]  # sbatch's options
    wait: bool

    def submit(self, request: Request, dry_run: bool) -> int:
        """Check the request here, submit it, and return sbatch's exit code."""
        ranks = request.wishes.ranks
        if ranks and ranks < self.slurm["nodes"]:
            raise MolmillError(f"--ranks {ranks} cannot use --nodes {self.slurm['nodes']}")
        options = [f"--{name}={value}" for name, value in self.slurm.items() if value is not None]
        if ranks:
            options += [f"--ntasks={ranks}", "--threads-per-core=1"]
        else:
            options += ["--exclusive"] if self.slurm["mem"] else ["--exclusive", "--mem=0"]  # 0 is all of it
        limit = _seconds(self.slurm["time"] or "")
        if 0 < limit < SHORT_JOB_SECONDS:
            options.append(f"--signal=B:USR1@{limit // 4}")  # the script's two minutes would leave no time to work
        if self.wait:
            options.append("--wait")
        command = ["sbatch", *options, str(SCRIPT), *self.words]
        if dry_run:
            request.preview(request.plan())
            print(f"\nWould use {self._in_words(request)}.")
            print(f"Would submit: {shlex.join(word for word in command if word != '--dry-run')}")
            return 0
        if not shutil.which("sbatch"):
            raise MolmillError("sbatch was not found; submit from a cluster's login node, or use `molmill run` here")
        request.fetch()  # here, as compute nodes may have no network
        request.plan()
        environment = {**_outside_any_job(), "MOLMILL_PYTHON": sys.executable}
        site = Path(os.environ.get("MOLMILL_SITE") or "~/.config/molmill/site.sh").expanduser()
        if site.is_file() or os.environ.get("MOLMILL_SITE"):
            command = ["bash", "-c", 'source "$0" && exec "$@"', str(site), *command]
        code = subprocess.run(command, env=environment, check=False).returncode
        if code == 0 or self.wait:
            print(f"Its log is molmill-JOBID.out. Follow it with: molmill status {shlex.quote(str(request.folder))}")
        return code

    def _in_words(self, request: Request) -> str:
        ranks, gpus = request.wishes.ranks, self.slurm["gpus-per-node"]
        words = (
            f"{counted(ranks, 'rank') if ranks else 'a rank for each core'} on {counted(self.slurm['nodes'], 'node')}"
        )
        if not request.has_networks():
            return words
        uses_gpus = gpus and request.wishes.device != "cpu"
        return f"{words}, and for networks {counted(gpus, 'GPU') + ' on each' if uses_gpus else 'the CPU'}"


def _outside_any_job() -> dict[str, str]:
    """sbatch hands its environment on, so a submission from inside a job must drop what describes that job."""
    if "SLURM_JOB_ID" not in os.environ:
        return dict(os.environ)
    of_the_job = re.compile(r"SLURM_(?!CONF).*|SRUN_.*|PMI_.*|CUDA_VISIBLE_DEVICES")
    return {name: value for name, value in os.environ.items() if not of_the_job.fullmatch(name)}


def _seconds(limit: str) -> int:
    """A Slurm time limit of M, M:S or H:M:S. Any other form, as with days, gives 0."""
    if not re.fullmatch(r"\d+(:\d+){0,2}", limit):
        return 0
    parts = [int(part) for part in limit.split(":")]
    return sum(part * unit for part, unit in zip(parts, (3600, 60, 1) if len(parts) == 3 else (60, 1), strict=False))
