"""What a stage works with, and the one mechanism that spreads keyed tasks over ranks and skips what is done."""

import time
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from molmill.errors import InterruptionError, MolmillError
from molmill.parallel.ranks import Ranks
from molmill.runtime.jobs import Job, Manifest, Plan
from molmill.runtime.status import Status
from molmill.stages import VERSIONS
from molmill.storage.atomic import replacing
from molmill.storage.receipts import SCRATCH, Receipt, digest, discard, is_foreign

Facts = dict[str, Any]
Work = Callable[[Any, Path], Facts | None]  # writes a payload's result to a path


@dataclass(frozen=True)
class Task:
    path: str  # of its one result
    key: str
    payload: Any = None


@dataclass
class Context:
    """Every rank has one and makes the same calls on it."""

    ranks: Ranks
    plan: Plan
    job: Job
    inputs: dict[str, Manifest]  # by their part in this job
    status: Status
    stopping: Callable[[], bool] = lambda: False
    receipts: dict[str, list[Receipt]] = field(default_factory=dict)
    rejected: list[Any] = field(default_factory=list)  # on rank 0
    computed: int = 0  # on rank 0: the tasks that were not skipped

    @property
    def settings(self) -> dict[str, Any]:
        return self.job.settings

    def task(self, path: str, *inputs: Any, payload: Any = None) -> Task:
        """`inputs` are all that the result depends on: checksums and settings."""
        return Task(path, digest(self.job.stage, VERSIONS[self.job.stage], inputs), payload)

    def warm(self, compile_kernels: Callable[[], Any]) -> None:
        """Load the kernels from numba's cache. If they are not there, only rank 0 compiles, and the others wait."""
        from molmill.kernels import load_if_cached

        compile_kernels() if self.ranks.leads else load_if_cached(compile_kernels)
        self.ranks.barrier()

    def spread(self, name: str, tasks: Iterable[Task], work: Work, unit: str | None = None) -> list[Receipt]:
        """Have each task done by some rank, and list the receipts under `name`. Only rank 0 draws the tasks."""
        if unit:
            self.count(unit, len(tasks) if isinstance(tasks, Sized) else None)

        def attempt(task: Task) -> tuple[Receipt | None, bool]:
            if receipt := Receipt.find(task.path, task.key, self.plan.verify):
                return receipt, False
            try:
                return (None if self.stopping() else self.perform(task, work)), True
            except InterruptionError:
                return None, False

        def note(outcome: tuple[Receipt | None, bool]) -> None:
            self.computed += outcome[1]
            if outcome[0] and self.status.unit == unit:
                self.status.done += 1
                self.status.skipped += not outcome[1]

        outcomes = self.ranks.deal(tasks, attempt, note)
        receipts: list[Any] = self.ranks.once(lambda: [receipt for receipt, _ in outcomes])
        if None in receipts:
            raise InterruptionError
        self.receipts[name] = [*self.receipts.get(name, []), *receipts]
        return receipts

    def has(self, task: Task) -> bool:
        """On rank 0: whether the task is done, so that work which only prepares for it can be left out."""
        return self.ranks.leads and Receipt.find(task.path, task.key, self.plan.verify) is not None

    def single(self, name: str, task: Task, write: Callable[[Path], Facts | None]) -> Receipt:
        """A task for rank 0."""
        shared = self.ranks.once(lambda: self.ensure(task, lambda _, path: write(path)))
        self.receipts[name] = [*self.receipts.get(name, []), shared]
        return shared

    def ensure(self, task: Task, work: Work) -> Receipt:
        """Do a task on this rank, unless it is done."""
        if receipt := Receipt.find(task.path, task.key, self.plan.verify):
            return receipt
        self.computed += 1
        return self.perform(task, work)

    def perform(self, task: Task, work: Work, started: float | None = None) -> Receipt:
        started = started or time.perf_counter()
        if is_foreign(task.path):
            raise MolmillError(f"{Path(task.path).absolute()} is not molmill's, and a result goes there; move it away")
        with replacing(Path(task.path), SCRATCH) as temporary:
            facts = work(task.payload, temporary) or {}
            receipt = Receipt.of(temporary, task.path, task.key, time.perf_counter() - started, facts)
            receipt.save()  # before the rename, so that a finished result is never without one
        print(f"rank {self.ranks.rank}: made {task.path} in {receipt.seconds:.2f} s\n", end="", flush=True)
        return receipt

    def count(self, unit: str, total: int | None, done: int = 0) -> None:
        status = self.status
        status.unit, status.total, status.done, status.skipped, status.started = unit, total, done, done, time.time()

    def clear(self, folder: str, pattern: str, keep: Sequence[str]) -> None:
        """Remove what earlier settings left in a folder of results."""
        if self.ranks.leads:
            for stale in {str(file) for file in Path(folder).glob(pattern)} - set(keep):
                discard(stale)
