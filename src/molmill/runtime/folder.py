"""A results folder has one run at a time. This is how a run claims it, and how its processes hear that it is over."""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from molmill.errors import MolmillError
from molmill.inputs.own_output import RESULTS
from molmill.runtime.jobs import Job
from molmill.storage.atomic import TEMPORARY
from molmill.storage.leases import Holder, Lease, current
from molmill.storage.receipts import STATE

RUN = STATE / "leases" / "run"
TOKEN = "MOLMILL_RUN"  # in the environment of a run's processes: the number of its lease
ORPHAN_PATIENCE = 8.0  # seconds; a rank that sees its run gone ends within one
STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


def job_lease(job: Job) -> Path:
    return STATE / "leases" / "jobs" / f"{job.stage}-{job.name}"


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise MolmillError(f"{folder} is a file; --out names a folder")
    taken = [name for name in (*RESULTS, "logs/snakemake.log") if (folder / name).exists()]
    if taken and not (folder / STATE).is_dir():
        raise MolmillError(
            f'{folder} has a "{taken[0]}" that molmill did not make and would overwrite; use another --out'
        )


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Be the folder's only run. Whatever an earlier one left behind has ended or is cleared away."""
    check_folder(folder)
    lease = Lease(folder / RUN, f"{folder} is in use by another run (WHO); wait for it, or stop it")
    try:
        for place in (folder / STATE / "leases" / "jobs").glob("*"):
            if (holder := current(place)) and not holder.wait(ORPHAN_PATIENCE):
                raise MolmillError(f"{folder} is still used by an earlier run's {place.name} ({holder.who}); stop it")
        for parent, _, names in os.walk(folder / STATE):
            for name in names:
                if (name.endswith(TEMPORARY) or re.fullmatch(r"stop-\d+", name)) and Path(parent) != folder / RUN:
                    Path(parent, name).unlink(missing_ok=True)
        os.environ[TOKEN] = lease.file.name
        yield
    finally:
        os.environ.pop(TOKEN, None)
        lease.release()


def own_run() -> Holder:
    """The lease of the run that started this process, whose working folder is the results folder."""
    return Holder(RUN / os.environ[TOKEN])


def ask_to_stop(folder: Path, number: int) -> None:
    """Pass a signal on to every process of this run, on any node. The first one counts."""
    with suppress(OSError):
        _stop_link(folder).symlink_to(str(number))  # made in one step, content and all


def stop_signal(folder: Path) -> int:
    """The signal that asked this run to stop, or 0."""
    try:
        return int(_stop_link(folder).readlink().name)
    except FileNotFoundError:
        return 0


def _stop_link(folder: Path) -> Path:
    return folder / STATE / f"stop-{os.environ[TOKEN]}"
