"""Run one job of the saved plan, in the results folder: start its ranks, log them, show progress, explain a failure."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import IO

from molmill.errors import MolmillError
from molmill.parallel.launchers import default_ranks, launch_command, rank_environment, recover_allocation
from molmill.runtime import folder
from molmill.runtime.failures import first_to_end, known_cause, last_words
from molmill.runtime.jobs import Job, Plan
from molmill.runtime.progress import show_progress
from molmill.runtime.status import Status, error_line, find_error


def main(name: str) -> int:
    """`name` is the job's id, such as featurize/steinhardt, or the path of its manifest."""
    plan = Plan.load(Path())
    name = next((job.id for job in plan.jobs.values() if str(job.manifest) == name), name)
    if name not in plan.jobs:
        raise MolmillError(f'no job "{name}"; the jobs are {", ".join(plan.jobs)}')
    job = plan.jobs[name]
    with nullcontext() if folder.TOKEN in os.environ else folder.claimed(Path()):
        for number in folder.STOP_SIGNALS:
            signal.signal(number, lambda number, _: folder.ask_to_stop(Path(), number))
        if not folder.own_run().alive():
            raise MolmillError("the run that started this job has ended")
        code, output = (1, "") if folder.stop_signal(Path()) else _launch(job)
        if code == 0:
            return 0
        code, output = first_to_end(code, output)
        message = find_error(output) or known_cause(code, output)
        if not message and abs(code) % 128 in (signal.SIGUSR1, signal.SIGTERM):
            folder.ask_to_stop(Path(), abs(code) % 128)
        if stopped := folder.stop_signal(Path()):
            message = f"stopped by {signal.Signals(stopped).name}"
        message = message or last_words(code, output)
        if folder.own_run().alive():
            status = Status.load(Path(), job) or Status(job.key)
            status.error = message
            with suppress(OSError):
                status.save(job)
        raise MolmillError(f"{name}: {message}\nThe log is {job.log.absolute()}")


def _launch(job: Job) -> tuple[int, str]:
    recover_allocation()
    ranks = 1 if job.stage == "report" else int(os.environ.get("MOLMILL_RANKS") or default_ranks())
    # -P: a folder of results called "models" or "training" must not shadow a module.
    command = launch_command(ranks, [sys.executable, "-P", "-m", "molmill.runtime.rank", job.id, str(ranks)])
    Status.clear(job)
    tail: deque[bytes] = deque(maxlen=200)
    job.log.parent.mkdir(exist_ok=True)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with job.log.open("ab", buffering=0) as log:
        process = subprocess.Popen(command, env=rank_environment(), **pipes)  # type: ignore[call-overload]
        heading = f"{time.strftime('%F %T')} {job.id} on {ranks} ranks\n".encode()
        copier = threading.Thread(target=_copy, args=[chain([heading], process.stdout), log, tail], daemon=True)
        copier.start()
        show_progress(job, process)
        copier.join(2)  # an orphan may hold the pipe open
    return process.returncode, b"".join(tail.copy()).decode(errors="replace")


def _copy(lines: Iterable[bytes], log: IO[bytes], tail: deque[bytes]) -> None:
    for line in lines:
        if not any(find_error(kept.decode(errors="replace")) for kept in list(tail)[-1:]):
            tail.append(line)  # the first error is the cause, so nothing may push it out
        with suppress(OSError):  # on a full disk, the cause must still reach the screen
            log.write(line)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1] if len(sys.argv) == 2 else ""))
    except (MolmillError, OSError) as error:
        print(error_line(str(error)), end="", file=sys.stderr)
        sys.exit(1)
