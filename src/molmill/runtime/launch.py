"""Running one job of the saved plan: start its ranks, log them, show their progress, and explain a failure."""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

from molmill.errors import MolmillError
from molmill.parallel.launchers import Launch
from molmill.parallel.machine import cpus
from molmill.parallel.slurm import in_slurm_job
from molmill.parallel.wishes import Wishes
from molmill.runtime import folder
from molmill.runtime.failures import error_line, find_error, first_to_end, known_cause, stderr_tail
from molmill.runtime.jobs import Job, Plan
from molmill.runtime.progress import show_progress
from molmill.runtime.status import Status

KEPT_LINES = 200  # of the ranks' output, in which to look for the cause of a failure


def main() -> None:
    """Run the job that the command line names, and exit with 1 and a marked line if it fails."""
    parser = argparse.ArgumentParser("python -m molmill.stages", description="Run one job of a results folder.")
    parser.add_argument("job", help="its id, such as featurize/steinhardt")
    parser.add_argument("--folder", type=Path, default=Path(), help="the results folder; the default is this one")
    parser.add_argument("--cores", type=int, help="the most ranks to start outside a Slurm job")
    options = parser.parse_args()
    try:
        os.chdir(options.folder)
        plan = Plan.load(Path())
        if options.job not in plan.jobs:
            raise MolmillError(f'no job "{options.job}"; the jobs are {", ".join(plan.jobs)}')
        if folder.RUN_ID in os.environ:
            _run(plan.jobs[options.job], options.cores)
        else:
            with folder.claimed(Path()):
                replace(plan, forced=()).save(Path())  # what the last run forced, this one does not
                _run(plan.jobs[options.job], options.cores)
    except (MolmillError, OSError) as error:
        print(error_line(str(error)), end="", file=sys.stderr)
        sys.exit(1)


def _run(job: Job, cores: int | None) -> None:
    for number in folder.STOP_SIGNALS:
        signal.signal(number, lambda number, _: folder.ask_to_stop(Path(), number))
    run = folder.own_run(Path())
    if not run.alive():
        raise MolmillError("the run that started this job has ended")

    code, output = (1, "") if folder.stop_signal(Path()) else _launch(job, Launch.plan(_asked_ranks(job, cores)))
    if code == 0:
        return
    cause = _cause(code, output)
    if run.alive():
        status = Status.load(Path(), job) or Status(job.key)
        status.error = cause
        with suppress(OSError):
            status.save(job)
    raise MolmillError(f"{job.id}: {cause}\nThe log is {job.log.absolute()}")


def _asked_ranks(job: Job, cores: int | None) -> int | None:
    """Snakemake's cores count as a request only if they are not its default, which is all of this machine's."""
    if job.stage == "report":
        return 1
    is_a_request = cores is not None and cores < cpus() and not in_slurm_job()
    return Wishes.from_environment().ranks or (cores if is_a_request else None)


def _launch(job: Job, launch: Launch) -> tuple[int, str]:
    """Return the launcher's exit code and the end of its output."""
    # -P: a folder of results called "models" or "training" must not shadow a module.
    command = [*launch.launcher(), sys.executable, "-P", "-m", "molmill.runtime.rank", job.id, str(launch.ranks)]
    Status.clear(job)
    tail: deque[bytes] = deque(maxlen=KEPT_LINES)
    job.log.parent.mkdir(exist_ok=True)
    with job.log.open("ab", buffering=0) as log:
        process = subprocess.Popen(
            command,
            env=launch.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert process.stdout
        heading = f"{time.strftime('%F %T')} {job.id} on {launch.in_words}\n".encode()
        copier = threading.Thread(target=_copy, args=[chain([heading], process.stdout), log, tail], daemon=True)
        copier.start()
        show_progress(job, process)
        copier.join(2)  # an orphan may hold the pipe open
    return process.returncode, b"".join(tail.copy()).decode(errors="replace")


def _copy(lines: Iterable[bytes], log: IO[bytes], tail: deque[bytes]) -> None:
    has_error = False
    for line in lines:
        if not has_error:  # the first error is the cause, so nothing may push it out
            tail.append(line)
            has_error = find_error(line.decode(errors="replace")) is not None
        with suppress(OSError):  # on a full disk, the cause must still reach the screen
            log.write(line)


def _cause(code: int, output: str) -> str:
    """Say why the ranks ended. If a signal to them alone did it, the rest of the run is asked to stop as well."""
    code, output = first_to_end(code, output)
    message = find_error(output) or known_cause(code, output)
    number = abs(code) % 128
    if not message and number in (signal.SIGUSR1, signal.SIGTERM):
        folder.ask_to_stop(Path(), number)
    if stopped := folder.stop_signal(Path()):
        return f"stopped by {signal.Signals(stopped).name}"
    return message or stderr_tail(code, output)
