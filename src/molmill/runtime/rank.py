"""The program that every rank runs: `python -m molmill.runtime.rank JOB RANKS`, in the results folder."""

import errno
import os
import resource
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout, suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from molmill.errors import InterruptionError, MolmillError
from molmill.parallel.ranks import Ranks
from molmill.runtime import folder
from molmill.runtime.context import Context
from molmill.runtime.facts import JobFacts
from molmill.runtime.failures import error_line
from molmill.runtime.jobs import Job, Manifest, Plan, Usage
from molmill.runtime.records import all_rejections, write_records
from molmill.runtime.signals import StopRequest
from molmill.runtime.status import Status
from molmill.storage.leases import Lease
from molmill.storage.receipts import STATE, read_json, write_json
from molmill.storage.typed_json import as_json, from_json


def main(job_id: str, size: int) -> None:
    """Run a job as one of `size` ranks. An error on any rank ends them all, with a line that names its cause."""
    ranks, stop = Ranks(), StopRequest()
    try:
        ranks = Ranks.start(size)
        _run_job(ranks, job_id, stop)
    except InterruptionError:
        ranks.barrier()  # every checkpoint is whole before the launcher sees a rank end
        os._exit(128 + (stop.signal or signal.SIGTERM))
    except MolmillError as error:
        _fail(ranks, str(error))
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = os.strerror(error.errno)
            _fail(ranks, f"the disk is full ({cause}); free some space and run the same command again")
        _fail(ranks, f"rank {ranks.rank} raised {type(error).__name__}: {error}")


def run_in_this_process(plan: Plan, results: Path) -> None:
    """Do the jobs that are due without Snakemake or MPI. This process must have claimed the folder."""
    with chdir(results):
        for job_id in plan.pending(Path()):
            job = plan.jobs[job_id]
            job.manifest.unlink(missing_ok=True)
            job.log.parent.mkdir(exist_ok=True)
            try:
                with job.log.open("a", encoding="utf-8") as log, redirect_stdout(log):
                    _run_job(Ranks(), job_id, StopRequest())
            except MolmillError as error:
                Status(job.key, error=str(error)).save(job)
                raise
        for number in folder.STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)


def _run_job(ranks: Ranks, job_id: str, stop: StopRequest) -> None:
    started = time.perf_counter()
    plan = ranks.from_root(lambda: Plan.load(Path()))
    job = plan.jobs[job_id]
    status = Status(job.key)
    with _heartbeat(ranks, job, status, stop):
        manifests = ranks.from_root(lambda: _needed_manifests(plan, job))
        context = Context(ranks, plan, job, manifests, status, stop)
        facts = _run_stage(context)
        peaks = ranks.allgather(_peak_memory())
        if ranks.is_root:
            _write_manifest(context, facts, seconds=time.perf_counter() - started, memory=max(peaks))
    if ranks.is_root:
        status.finished = True
        status.save(job)


@contextmanager
def _heartbeat(ranks: Ranks, job: Job, status: Status, stop: StopRequest) -> Iterator[None]:
    """The root holds the job's lease. At each of its beats it saves the status, and exits if its run has ended."""
    if not ranks.is_root:
        yield
        return
    run = folder.own_run(Path())

    def beat(holds_lease: bool) -> None:
        if not holds_lease or not run.alive():
            _say_error("the run that started this job has ended")
            os._exit(1)  # the launcher then ends the other ranks
        stop.is_pending()
        with suppress(OSError):
            status.save(job)

    lease = Lease(folder.job_lease(job), f"{job.id} is being run already (WHO)", beat)
    try:
        beat(holds_lease=True)
        yield
    finally:
        lease.release()


def _needed_manifests(plan: Plan, job: Job) -> dict[str, Manifest]:
    manifests = {}
    for needed in job.needs.values():
        manifest = Manifest.load(plan.jobs[needed].manifest)
        if manifest is None or manifest.key != plan.jobs[needed].key:
            raise MolmillError(f"{needed} has not finished; run the whole study again")
        manifests[needed] = manifest
    return manifests


def _run_stage(context: Context) -> JobFacts:
    """Run the job's stage. Whether it succeeds or not, rejected.csv then lists the records that it left out."""
    stage = import_module(f"molmill.stages.{context.job.stage}")
    try:
        facts: JobFacts = stage.run(context)
    except MolmillError:
        if context.rejected:
            write_records(context, JobFacts(), is_last=False)
        raise
    is_last = context.job.id == list(context.plan.jobs)[-1]
    is_study = context.job.stage != "predict"  # a prediction gives each cause in its own output
    if context.ranks.is_root and is_study and (is_last or context.rejected):
        write_records(context, facts, is_last)
    return facts


def _write_manifest(context: Context, facts: JobFacts, seconds: float, memory: int) -> None:
    job = context.job
    manifest = Manifest(
        key=job.key,
        inputs=job.inputs_digest({needed: manifest.content for needed, manifest in context.manifests.items()}),
        receipts=context.receipts,
        facts=as_json(facts),
        rejected=all_rejections(context.rejected),
        usage=_usage(context, seconds, memory),
    )
    write_json(job.manifest, as_json(manifest))


def _usage(context: Context, seconds: float, memory: int) -> Usage:
    """The cost of the last run that did any of the work. It is stored apart, as Snakemake removes the manifest."""
    place = STATE / "usage" / f"{context.job.id}.json"
    earlier = read_json(place)
    if earlier is not None and not context.computed:
        return from_json(Usage, earlier)
    receipts = [receipt for receipts in context.receipts.values() for receipt in receipts]
    usage = Usage(
        seconds=seconds,
        task_seconds=sum(receipt.seconds for receipt in receipts),
        ranks=context.ranks.size,
        memory=memory,
        bytes=sum(receipt.size for receipt in receipts),
    )
    write_json(place, as_json(usage))
    return usage


def _peak_memory() -> int:
    """In bytes. Linux counts it in kB, and macOS in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _say_error(message: str) -> None:
    with suppress(OSError):
        print(error_line(message), end="", file=sys.stderr, flush=True)


def _fail(ranks: Ranks, message: str) -> NoReturn:
    _say_error(message)
    if ranks.size > 1:
        time.sleep(0.1)  # a launcher drops output that is still on its way
    ranks.abort(1)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
