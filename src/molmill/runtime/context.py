"""What a stage works with, and the one mechanism that spreads keyed tasks over ranks and skips what is done."""

import time
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from molmill.errors import InterruptionError
from molmill.parallel.ranks import Ranks
from molmill.rejections import Rejection
from molmill.runtime.facts import IngestFacts
from molmill.runtime.jobs import STAGE_VERSIONS, Job, Manifest, Plan
from molmill.runtime.signals import StopRequest
from molmill.runtime.status import Status
from molmill.storage.atomic import replacing
from molmill.storage.receipts import SCRATCH, Receipt, digest, discard, refuse_foreign

T = TypeVar("T")
# Writes the result for a task's payload to a temporary path, and returns a dataclass of facts about it or None.
Work = Callable[[Any, Path], object]


@dataclass(frozen=True)
class Task:
    """A piece of a job that one rank does, and that makes one file."""

    path: str  # of that file, in the results folder
    key: str  # a digest of all that the file depends on
    payload: Any = None  # what the rank needs in order to make it


class _Outcome(NamedTuple):
    receipt: Receipt | None  # None if the job was asked to stop
    was_skipped: bool


@dataclass
class Context:
    """A rank's handle on the job that it runs: its settings, its inputs, and the means to make its results.

    Every rank runs the stage's `run` with a context of its own. They must all call the methods that involve the other
    ranks, which are `compile_kernels`, `run_tasks` and `run_on_root`, in the same order.
    """

    ranks: Ranks
    plan: Plan
    job: Job
    manifests: dict[str, Manifest]  # of the needed jobs, by their ids
    status: Status
    stop: StopRequest
    receipts: dict[str, list[Receipt]] = field(default_factory=dict)  # of its results so far, for the manifest
    rejected: list[Rejection] = field(default_factory=list)  # on the root
    computed: int = 0  # on the root: the tasks that were not skipped

    def settings(self, expected: type[T]) -> T:
        """Return the job's settings, as their class in `runtime.settings`."""
        return self.job.read_settings(expected)

    def inputs(self, role: str) -> list[Manifest]:
        """Return the manifests of the needed jobs that have this role. There may be none."""
        return [self.manifests[job] for job in self.job.needed(role)]

    def input(self, role: str) -> Manifest:
        """Return the manifest of the one needed job that has this role."""
        [manifest] = self.inputs(role)
        return manifest

    @property
    def data(self) -> IngestFacts:
        """What is known of the whole input."""
        return self.input("structures").read_facts(IngestFacts)

    @property
    def is_forced(self) -> bool:
        """Whether the user asked for this job to be done again, whatever is stored."""
        return self.job.id in self.plan.forced

    def task(self, path: str, *inputs: Any, payload: Any = None) -> Task:
        """Define a task. `inputs` are all that its result depends on, as JSON: checksums and settings."""
        return Task(path, digest(self.job.stage, STAGE_VERSIONS[self.job.stage], inputs), payload)

    def compile_kernels(self, call_kernels: Callable[[], object]) -> None:
        """Have the root compile some numba kernels while the others wait. They then find them in numba's cache."""
        if self.ranks.is_root:
            call_kernels()
        self.ranks.barrier()

    def run_tasks(
        self,
        name: str,
        tasks: Iterable[Any],
        work: Work,
        unit: str | None = None,
        workers: list[int] | None = None,
        task_of: Callable[[Any], Task] = lambda task: task,
    ) -> list[Receipt]:
        """Have each task done by some rank, unless it is done, and give every rank the receipts in order.

        The manifest lists them under `name`. Only the root reads `tasks`. With a `unit`, they are shown as progress.
        With `workers`, only those ranks are given tasks. With `task_of`, the root hands out any items, and the rank
        that gets one makes its task of it.
        """
        if unit:
            self.status.begin(unit, total=len(tasks) if isinstance(tasks, Sized) else None)

        def attempt(item: Any) -> _Outcome:
            task = task_of(item)
            if receipt := self.find(task):
                return _Outcome(receipt, was_skipped=True)
            if self.stop.is_pending():
                return _Outcome(None, was_skipped=False)
            try:
                return _Outcome(self.perform(task, work), was_skipped=False)
            except InterruptionError:
                return _Outcome(None, was_skipped=False)

        def count(outcome: _Outcome) -> None:
            self.computed += not outcome.was_skipped
            if outcome.receipt and self.status.unit == unit:
                self.status.done += 1
                self.status.skipped += outcome.was_skipped

        outcomes = self.ranks.map(attempt, tasks, count, workers)
        found = self.ranks.from_root(lambda: [outcome.receipt for outcome in outcomes])
        receipts = [receipt for receipt in found if receipt]
        if len(receipts) < len(found):
            raise InterruptionError
        self.receipts.setdefault(name, []).extend(receipts)
        return receipts

    def run_on_root(self, name: str, task: Task, write: Callable[[Path], object]) -> Receipt:
        """Have the root do one task, unless it is done, and give every rank the receipt."""
        receipt = self.ranks.from_root(lambda: self.ensure(task, lambda _, path: write(path)))
        self.receipts.setdefault(name, []).append(receipt)
        return receipt

    def find(self, task: Task, verify: bool = False) -> Receipt | None:
        """Return the receipt of a task's result if that is current and whole. A forced job finds none."""
        return None if self.is_forced else Receipt.find(task.path, task.key, verify or self.plan.verify)

    def root_finds(self, task: Task) -> bool:
        """On the root, tell whether a task is done, so that work which only prepares for it can be left out."""
        return self.ranks.is_root and self.find(task) is not None

    def ensure(self, task: Task, work: Work) -> Receipt:
        """Do a task on this rank, unless it is done."""
        if receipt := self.find(task):
            return receipt
        self.computed += 1
        return self.perform(task, work)

    def perform(self, task: Task, work: Work, started: float | None = None) -> Receipt:
        """Do a task on this rank. `started` is the `time.perf_counter` at which earlier work on it began."""
        started = started or time.perf_counter()
        refuse_foreign(task.path)
        with replacing(Path(task.path), SCRATCH) as temporary:
            facts = work(task.payload, temporary)
            receipt = Receipt.of(temporary, task.path, task.key, time.perf_counter() - started, facts)
            receipt.save()  # before the rename, so that a finished result is never without one
        print(f"rank {self.ranks.rank}: made {task.path} in {receipt.seconds:.2f} s\n", end="", flush=True)
        return receipt

    def remove_others(self, folder: str, pattern: str, keep: Sequence[str] = ()) -> None:
        """Remove the results that match a pattern and are not to be kept, which earlier settings left in a folder."""
        if self.ranks.is_root:
            for stale in {str(file) for file in Path(folder).glob(pattern)} - set(keep):
                discard(stale)
