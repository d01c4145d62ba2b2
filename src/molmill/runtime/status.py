"""How far a job has come, as a small file that its root rank rewrites and anyone may read."""

import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from molmill.display import duration
from molmill.runtime.jobs import Job
from molmill.storage.receipts import STATE, read_json, write_json


@dataclass
class Status:
    """The progress of one job, counted in a `unit` such as shards or steps."""

    key: str  # the job's, so that the status of other settings is ignored
    unit: str = "tasks"
    done: float = 0
    total: int | None = None  # unknown while a stream is read
    skipped: float = 0  # of those done: the ones that an earlier run made
    started: float = field(default_factory=time.time)
    updated: float = 0.0
    finished: bool = False
    error: str | None = None

    @classmethod
    def load(cls, folder: Path, job: Job) -> "Status | None":
        """Read a job's status, if it has started with these settings."""
        content = read_json(folder / _place(job))
        return cls(**content) if content and content["key"] == job.key else None

    def begin(self, unit: str, total: int | None, done: int = 0) -> None:
        """Start to count in this unit. An earlier run has made the first `done`."""
        self.unit, self.total, self.started = unit, total, time.time()
        self.done, self.skipped = done, done

    def save(self, job: Job) -> None:
        """Store the status, from inside the results folder."""
        self.updated = time.time()
        write_json(_place(job), asdict(self))

    @staticmethod
    def clear(job: Job) -> None:
        """Remove the status of the job's last attempt."""
        _place(job).unlink(missing_ok=True)

    @property
    def count(self) -> str:
        """The progress in words, as in "4/7 shards"."""
        if self.total is None:
            return f"{int(self.done):,} {self.units(self.done)}"
        return f"{int(self.done):,}/{self.total:,} {self.units(self.total)}"

    def units(self, count: float) -> str:
        """Return the unit in the singular or the plural, to go with this count."""
        return re.sub(r"s\b", "", self.unit, count=1) if count == 1 else self.unit

    @property
    def rate(self) -> float:
        """The units that this run has made in each second."""
        return (self.done - self.skipped) / max(self.updated - self.started, 1e-3)

    @property
    def pace(self) -> str:
        """The rate and the time left, once they are known."""
        if self.rate <= 0:
            return ""
        rate = f"{self.rate:,.1f}/s" if self.rate >= 1 else f"{60 * self.rate:.2g}/min"
        return rate + (f", {duration((self.total - self.done) / self.rate)} left" if self.total else "")


def _place(job: Job) -> Path:
    return STATE / "status" / f"{job.id}.json"
