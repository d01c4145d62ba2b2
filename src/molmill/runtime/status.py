"""How far a job has come, as a small file that its rank 0 rewrites and anyone may read."""

import json
import re
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from molmill.report.numbers import duration
from molmill.runtime.jobs import Job
from molmill.storage.receipts import STATE, read_json, write_json

_MARK = "molmill error: "


@dataclass
class Status:
    key: str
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
        content = read_json(folder / _place(job))
        return cls(**content) if content and content["key"] == job.key else None

    def save(self, job: Job) -> None:
        self.updated = time.time()
        write_json(_place(job), asdict(self))

    @staticmethod
    def clear(job: Job) -> None:
        _place(job).unlink(missing_ok=True)

    @property
    def count(self) -> str:
        if self.total is None:
            return f"{int(self.done):,} {self.units(self.done)}"
        return f"{int(self.done):,}/{self.total:,} {self.units(self.total)}"

    def units(self, count: float) -> str:
        return re.sub(r"s\b", "", self.unit, count=1) if count == 1 else self.unit

    @property
    def rate(self) -> float:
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


def error_line(message: str) -> str:
    """A message as one line that can be found again in a launcher's or Snakemake's output."""
    return f"{_MARK}{json.dumps(message, ensure_ascii=False)}\n"


def find_error(output: str) -> str | None:
    match = re.search(re.escape(_MARK) + r'("(?:[^"\\\n]|\\.)*")', output)
    return json.loads(match[1]) if match else None
