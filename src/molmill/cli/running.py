"""A request goes through the workflow: check it, claim the folder, and let Snakemake run the jobs that are due."""

import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from molmill.cli.summaries import show_plan, show_results
from molmill.display import counted
from molmill.errors import MolmillError
from molmill.gpus import installed_gpus
from molmill.inputs.frames import small_input
from molmill.models.kinds import is_network
from molmill.parallel.launchers import Launch
from molmill.parallel.slurm import allocated_nodes, in_slurm_job
from molmill.parallel.wishes import Wishes
from molmill.planning.checks import check_study
from molmill.planning.planner import make_plan
from molmill.planning.previous import begin
from molmill.planning.snakefile import PLANNED_FOLDER
from molmill.planning.source import data_path, fetch_missing
from molmill.runtime import folder as claims
from molmill.runtime.failures import find_error
from molmill.runtime.jobs import Plan
from molmill.runtime.rank import run_in_this_process
from molmill.study import WORKFLOW, Study


class Request(Protocol):
    """What a command asks the workflow to do: a study, or a prediction."""

    @property
    def folder(self) -> Path:
        """Where its jobs work."""

    @property
    def wishes(self) -> Wishes:
        """The ranks and the device that the user asked for."""

    def has_networks(self) -> bool:
        """Tell whether it trains or predicts with a network, which can use a GPU."""

    def fetch(self) -> None:
        """Download what the jobs will need."""

    def plan(self) -> Plan:
        """Check everything that can be checked before a job starts, and return the jobs."""

    def needs_ranks(self) -> bool:
        """Tell whether the jobs go through Snakemake and MPI. Otherwise they run in this process."""

    def prepare(self) -> None:
        """Get the folder ready, once it is claimed."""

    def preview(self, plan: Plan) -> None:
        """Show what would be done."""

    def conclude(self, plan: Plan) -> None:
        """Show or publish the results, once every job has finished."""


@dataclass(frozen=True)
class StudyRun:
    """The `Request` of `run` and of `featurize`."""

    study: Study
    folder: Path
    wishes: Wishes
    only: list[str]
    verify: bool

    def plan(self) -> Plan:
        """Check the folder and the study, and plan the chosen models."""
        claims.check_folder(self.folder)
        plan = make_plan(self.study, self.folder, self.only, self.verify)
        check_study(self.study, list(plan.models), self.folder)
        return plan

    def has_networks(self) -> bool:
        """Tell whether one of the chosen models is a network."""
        return any(is_network(self.study.models[name].kind) for name in self.only or self.study.models)

    def fetch(self) -> None:
        """Download the study's public data set, if the cache lacks it."""
        fetch_missing(self.study)

    def needs_ranks(self) -> bool:
        """Tell whether this is more than the descriptors of a small input."""
        if self.study.models or self.wishes.ranks or in_slurm_job():
            return True
        return not small_input(data_path(self.study), self.study.data.reading)

    def prepare(self) -> None:
        """Do nothing, as the jobs make their own folders."""

    def preview(self, plan: Plan) -> None:
        """List the jobs, their disk and the decisions."""
        show_plan(self.study, plan, self.folder)

    def conclude(self, plan: Plan) -> None:
        """Show the decisions and each model's errors."""
        show_results(plan, self.folder)


def preview(request: Request) -> int:
    """Make a dry run, and return its exit code."""
    request.preview(request.plan())
    ranks = (
        Launch.plan(request.wishes.ranks).in_words if request.needs_ranks() else "one process, as the input is small"
    )
    print(f"\nWould use {ranks}.")
    if request.has_networks():
        print(f"Networks would run on {_expected_device(request)}.")
    return 0


def _expected_device(request: Request) -> str:
    """Go by what Slurm or the driver reports, as a dry run does not start torch."""
    choice = request.wishes.device
    if choice == "cpu" or (choice == "auto" and not request.needs_ranks()):
        return "the CPU"
    if in_slurm_job():
        gpus = [f"the job's {counted(count, 'GPU')}"] if (count := sum(n.gpus for n in allocated_nodes())) else []
    else:
        gpus = [f"{count} × {name}" for name, count in Counter(gpu.name for gpu in installed_gpus()).items()]
    if gpus:
        return f"{' and '.join(gpus)}, with one rank on each"
    return "a GPU, but there is none here" if choice == "cuda" else "the CPU, as there is no GPU here"


def execute(request: Request) -> int:
    """Run the jobs that are due, and return the exit code."""
    request.fetch()
    plan, folder = request.plan(), request.folder
    if request.wishes.device == "cuda" and request.has_networks() and not in_slurm_job():
        from molmill.training.devices import find_gpus  # which imports torch

        find_gpus("cuda")  # so that a GPU which cannot be used stops the run now, and not when training begins
    with claims.claimed(folder):
        request.prepare()
        begin(plan, folder)
        if not plan.pending(folder):
            print("Everything is up to date.")
        elif not request.needs_ranks():
            run_in_this_process(plan, folder)
        elif code := _snakemake(folder.absolute(), request.wishes):
            return code
    request.conclude(plan)
    return 0


def _snakemake(folder: Path, wishes: Wishes) -> int:
    """Run the saved plan. The jobs show their own progress, and Snakemake's account of them goes to a log."""

    def stop(number: int, _: object) -> None:
        claims.ask_to_stop(folder, number)
        with suppress(OSError):  # said at once, as Slurm may kill this process before the jobs have ended
            os.write(2, f"molmill: stopping on {signal.Signals(number).name}\n".encode())

    for number in claims.STOP_SIGNALS:
        signal.signal(number, stop)
    environment = {**os.environ, PLANNED_FOLDER: str(folder)} | wishes.as_environment()
    profile = os.environ.get("MOLMILL_PROFILE") or str(WORKFLOW / "profiles" / "default")
    command = [
        sys.executable,
        "-P",
        "-m",
        "snakemake",
        "--snakefile",
        str(WORKFLOW.parent / "Snakefile"),
        "--workflow-profile",
        profile,
    ]
    # Not a pipe: Snakemake hangs once that breaks. In memory, so that a full disk can still be reported.
    with tempfile.TemporaryFile(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as errors:
        process = subprocess.run(command, cwd=folder, env=environment, stderr=errors, preexec_fn=_shield, check=False)
        errors.seek(0)
        output = errors.read().decode(errors="replace")
    log = folder / "logs" / "snakemake.log"
    with suppress(OSError):
        log.parent.mkdir(exist_ok=True)
        log.write_text(output, encoding="utf-8")
    if process.returncode == 0:
        return 0
    if stopped := claims.stop_signal(folder):
        print(
            f"molmill: stopped by {signal.Signals(stopped).name}; run the same command again to resume", file=sys.stderr
        )
        return 128 + stopped
    if process.returncode < 0:
        raise MolmillError(
            f"Snakemake was killed ({signal.Signals(-process.returncode).name}); run the same command again"
        )
    raise MolmillError(find_error(output) or "\n".join(["Snakemake failed:", *output.splitlines()[-15:], f"See {log}"]))


def _shield() -> None:
    """Snakemake is to outlast Ctrl-C and the time limit's warning, so that its jobs can end in good order."""
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
