"""A running job on screen: a bar on a terminal, and plain lines in a batch log."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from molmill.display import duration
from molmill.runtime.jobs import Job
from molmill.runtime.status import Status

LINE_SECONDS = 15
WIDTH = 28  # of a job's name


def show_progress(job: Job, process: subprocess.Popen[bytes]) -> None:
    """Show a job's status until the process that runs it has ended."""
    started = time.monotonic()
    (_bar if sys.stdout.isatty() else _lines)(job, _watch(job, process))
    if process.wait() == 0 and (status := Status.load(Path(), job)):
        kept = f" ({status.skipped:,.0f} kept)" if status.skipped else ""
        count = f", {status.done:,.0f} {status.units(status.done)}{kept}" if status.done else ""
        _say(f"{job.id:{WIDTH}} done in {duration(time.monotonic() - started)}{count}")


def _watch(job: Job, process: subprocess.Popen[bytes]) -> Iterator[Status]:
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    while waiter.is_alive():
        yield Status.load(Path(), job) or Status(job.key)
        waiter.join(0.25)


def _bar(job: Job, states: Iterator[Status]) -> None:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn(f"{job.id:{WIDTH}}"), BarColumn(20), TextColumn("{task.description}"), TimeElapsedColumn())
    with Progress(*columns, transient=True, auto_refresh=False) as progress:
        bar = progress.add_task("", total=None)
        for status in states:
            text = f"{status.count} {status.pace}" if status.done or status.total else ""
            progress.update(bar, description=text, total=status.total, completed=status.done, refresh=True)


def _lines(job: Job, states: Iterator[Status]) -> None:
    said = time.monotonic()
    for status in states:
        if time.monotonic() > said + LINE_SECONDS:
            said = time.monotonic()
            _say(f"{job.id:{WIDTH}} {status.count}" + (f", {status.pace}" if status.pace else ""))


def _say(line: str) -> None:
    with suppress(OSError):  # a closed pipe or a full disk under the log is no reason to lose the job
        print(line, flush=True)
