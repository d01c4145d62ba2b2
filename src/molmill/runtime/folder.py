"""A results folder has one run at a time. This is how a run claims it, and how its processes hear that it is over.

A run has a random id, which its processes inherit through their environment. In each folder that it has claimed, the
link `run-ID` points to its lease, and the link `stop-ID` holds the signal that asked it to stop.
"""

import os
import re
import signal
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from molmill.errors import MolmillError
from molmill.inputs.own_output import RESULTS
from molmill.runtime.jobs import Job
from molmill.storage.atomic import TEMPORARY
from molmill.storage.leases import Holder, Lease, current
from molmill.storage.receipts import STATE

RUN_LEASE = STATE / "leases" / "run"
JOB_LEASES = STATE / "leases" / "jobs"
RUN_ID = "MOLMILL_RUN"  # the variable that holds the id
ORPHAN_PATIENCE = 8.0  # seconds; a rank that sees its run gone ends within one
STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


def job_lease(job: Job) -> Path:
    """Return the place of the lease that a job's root rank holds."""
    return JOB_LEASES / f"{job.stage}-{job.name}"


def check_folder(folder: Path) -> None:
    """Raise unless this is a results folder, or can become one without replacing anything."""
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
    with ExitStack() as held:
        lease = Lease(folder / RUN_LEASE, f"{folder} is in use by another run (WHO); wait for it, or stop it")
        held.callback(lease.release)
        _wait_for_orphans(folder)
        _remove_leftovers(folder)
        if RUN_ID not in os.environ:  # a user's workflow may claim several folders in one run
            os.environ[RUN_ID] = uuid.uuid4().hex
            held.callback(os.environ.pop, RUN_ID)
        _link(folder, "run").symlink_to(lease.file.relative_to((folder / STATE).absolute()))
        yield


def own_run(folder: Path) -> Holder:
    """Return a watch on the lease that this process's run has on a folder. Without one, it is not alive."""
    return Holder(_link(folder, "run"))


def ask_to_stop(folder: Path, number: int) -> None:
    """Pass a signal on to every process of this run, on any node. The first one counts."""
    with suppress(OSError):
        _link(folder, "stop").symlink_to(str(number))  # made in one step, content and all


def stop_signal(folder: Path) -> int:
    """Return the signal that asked this run to stop, or 0."""
    try:
        return int(_link(folder, "stop").readlink().name)
    except FileNotFoundError:
        return 0


def _link(folder: Path, purpose: str) -> Path:
    return folder / STATE / f"{purpose}-{os.environ[RUN_ID]}"


def _wait_for_orphans(folder: Path) -> None:
    for place in (folder / JOB_LEASES).glob("*"):
        holder = current(place)
        if holder and not holder.wait(ORPHAN_PATIENCE):
            raise MolmillError(f"{folder} is still used by an earlier run's {place.name} ({holder.who}); stop it")


def _remove_leftovers(folder: Path) -> None:
    """Remove earlier runs' links and half-written files, but not the claim of a contender for the lease."""
    for link in (folder / STATE).iterdir():
        if re.fullmatch(r"(run|stop)-\w+", link.name):
            link.unlink()
    for parent, _, names in os.walk(folder / STATE):
        for name in names:
            if name.endswith(TEMPORARY) and Path(parent) != folder / RUN_LEASE:
                Path(parent, name).unlink(missing_ok=True)
