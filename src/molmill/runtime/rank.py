"""The program that every rank runs: `python -m molmill.runtime.rank JOB RANKS`, in the results folder."""

import errno
import os
import resource
import signal
import sys
import time
import traceback
from contextlib import ExitStack, chdir, redirect_stdout, suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from molmill.errors import InterruptionError, MolmillError
from molmill.parallel.ranks import Ranks
from molmill.parallel.world import unlink_shared_memory
from molmill.runtime import folder
from molmill.runtime.context import Context
from molmill.runtime.jobs import Job, Manifest, Plan, inputs_digest
from molmill.runtime.records import all_rejections, write_records
from molmill.runtime.status import Status, error_line
from molmill.startup import spare_the_collector
from molmill.storage.leases import Lease
from molmill.storage.receipts import STATE, read_json, write_json

GRACE = 8.0  # seconds for a network to write its checkpoint after SIGTERM
WARNING_GRACE = 60.0  # and after the time limit's warning


class _Stop:
    """A network saves a checkpoint when it is asked to stop. Every other stage loses nothing by ending at once."""

    def __init__(self) -> None:
        self.graceful, self.signal, self._since, self._looked = False, 0, 0.0, 0.0
        for number in folder.STOP_SIGNALS:
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: Any) -> None:
        if number != signal.SIGTERM:  # which is also how srun ends this rank after another has failed
            folder.ask_to_stop(Path(), number)
        self._note(number)

    def _note(self, number: int) -> None:
        if number and not self.signal:
            self.signal, self._since = number, time.monotonic()
        grace = (WARNING_GRACE if self.signal == signal.SIGUSR1 else GRACE) * self.graceful
        if self.signal and time.monotonic() >= self._since + grace:
            unlink_shared_memory()  # for a signal that came while MPI started
            os._exit(128 + self.signal)

    def asked(self) -> bool:
        if time.monotonic() > self._looked + 0.4:
            self._looked = time.monotonic()
            self._note(folder.stop_signal(Path()))
        return bool(self.signal)


def main(name: str, size: int) -> None:
    spare_the_collector()
    ranks, stop = Ranks(), _Stop()
    try:
        ranks = Ranks.start(size)
        with ExitStack() as held:
            _run(ranks, name, stop, held)
    except InterruptionError:
        ranks.barrier()  # every checkpoint is whole before the launcher sees a rank end
        os._exit(128 + (stop.signal or signal.SIGTERM))
    except MolmillError as error:
        _fail(ranks, str(error))
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(
                ranks, f"the disk is full ({os.strerror(error.errno)}); free some space and run the same command again"
            )
        _fail(ranks, f"rank {ranks.rank} raised {type(error).__name__}: {error}")


def run_alone(plan: Plan, results: Path) -> None:
    """Do the jobs that are due in this process, whose run has claimed the folder."""
    with chdir(results):
        stop = _Stop()
        for job in map(plan.jobs.__getitem__, plan.pending(Path())):
            job.manifest.unlink(missing_ok=True)
            job.log.parent.mkdir(exist_ok=True)
            try:
                with job.log.open("a", encoding="utf-8") as log, redirect_stdout(log), ExitStack() as held:
                    _run(Ranks(), job.id, stop, held)
            except MolmillError as error:
                Status(job.key, error=str(error)).save(job)
                raise
        for number in folder.STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)


def _fail(ranks: Ranks, message: str) -> NoReturn:
    with suppress(OSError):
        print(error_line(message), end="", file=sys.stderr, flush=True)
    time.sleep(0.1 * (ranks.size > 1))  # a launcher drops output that is still on its way
    ranks.abort(1)


def _run(ranks: Ranks, name: str, stop: _Stop, held: ExitStack) -> None:
    started = time.perf_counter()
    plan = ranks.once(lambda: Plan.load(Path()))
    job = plan.jobs[name]
    status, run = Status(job.key), folder.own_run()

    def beat(ours: bool) -> None:
        if not ours or not run.alive():
            with suppress(OSError):
                print(error_line("the run that started this job has ended"), end="", file=sys.stderr, flush=True)
            os._exit(1)  # the launcher then ends the other ranks
        stop.asked()
        with suppress(OSError):
            status.save(job)

    lease = Lease(folder.job_lease(job), f"{name} is being run already (WHO)", beat) if ranks.leads else None
    if lease:
        held.callback(lease.release)
        beat(True)
    inputs = ranks.once(lambda: _inputs(plan, job))
    context = Context(ranks, plan, job, inputs, status, stop.asked if job.is_network else lambda: False)
    stage = import_module(f"molmill.stages.{job.stage}")
    stop.graceful = job.is_network
    try:
        facts = stage.run(context)
    except MolmillError:
        if context.rejected:
            write_records(context, {}, is_last=False)
        raise
    is_last = name == list(plan.jobs)[-1]
    if ranks.leads and job.stage != "predict" and (is_last or context.rejected):
        write_records(context, facts, is_last)
    peaks = ranks.everyones(
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    )
    if lease:
        usage = _usage(context, {"seconds": time.perf_counter() - started, "ranks": ranks.size, "memory": max(peaks)})
        contents = {need: inputs[role].content for role, need in job.needs.items()}
        manifest = Manifest(
            job.key, inputs_digest(job, contents), context.receipts, facts, all_rejections(context.rejected), usage
        )
        write_json(job.manifest, asdict(manifest))
        held.close()
        status.finished = True
        status.save(job)


def _inputs(plan: Plan, job: Job) -> dict[str, Manifest]:
    inputs = {}
    for role, need in job.needs.items():
        manifest = Manifest.load(plan.jobs[need].manifest)
        if manifest is None or manifest.key != plan.jobs[need].key:
            raise MolmillError(f"{need} has not finished; run the whole study again")
        inputs[role] = manifest
    return inputs


def _usage(context: Context, measured: dict[str, Any]) -> dict[str, Any]:
    """Time and memory of the last run that did any of the work. It outlives the manifest, which Snakemake removes."""
    place = STATE / "usage" / f"{context.job.id}.json"
    tasks = [receipt for receipts in context.receipts.values() for receipt in receipts]
    if context.computed or (usage := read_json(place)) is None:
        usage = {
            **measured,
            "task_seconds": sum(task.seconds for task in tasks),
            "bytes": sum(task.size for task in tasks),
        }
        write_json(place, usage)
    return usage


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
