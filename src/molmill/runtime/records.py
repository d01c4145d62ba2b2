"""The two files that every job adds to: rejected.csv, the records left out, and decisions.csv."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from molmill.decisions import Decision, distinct
from molmill.formats.spreadsheets import write_csv
from molmill.inputs.findings import left_out_decision
from molmill.rejections import Rejection
from molmill.runtime.context import Context, Task
from molmill.runtime.facts import JobFacts
from molmill.runtime.jobs import Manifest
from molmill.storage.receipts import Receipt, digest

REJECTED, DECISIONS = "rejected.csv", "decisions.csv"
REJECTED_COLUMNS = ("source", "position", "cause", "name", "structure")


def all_rejections(rejections: Iterable[Rejection]) -> list[Rejection]:
    """Put rejections in the input's order, each once."""
    return sorted(set(rejections), key=lambda rejection: (rejection.position, rejection.source, rejection.cause))


def rejections_of(manifests: Iterable[Manifest]) -> list[Rejection]:
    """List what these jobs left out between them."""
    return all_rejections(rejection for manifest in manifests for rejection in manifest.rejected)


def decisions_of(manifests: Collection[Manifest]) -> list[Decision]:
    """List what these jobs decided, with what they left out."""
    return _decisions([manifest.read_facts(JobFacts) for manifest in manifests], rejections_of(manifests))


def write_records(context: Context, facts: JobFacts, is_last: bool) -> None:
    """Write what this job and all finished ones left out and, after the last job, what they decided.

    The last job's files are among its results. The earlier ones are for a user whose run stops before that.
    """
    others = [manifest for name, manifest in context.plan.manifests(Path()).items() if name != context.job.id]
    rejections = all_rejections([*rejections_of(others), *context.rejected])
    rows = [(row.source, row.number, row.cause, row.name, row.position) for row in rejections]
    rejected = _write_table(context, REJECTED, REJECTED_COLUMNS, rows)
    if is_last:
        decisions = _decisions([*(other.read_facts(JobFacts) for other in others), facts], rejections)
        context.receipts["records"] = [rejected, _write_table(context, DECISIONS, Decision._fields, decisions)]


def _decisions(facts: Iterable[JobFacts], rejections: Sequence[Rejection]) -> list[Decision]:
    return distinct(decision for own in facts for decision in own.decisions) + left_out_decision(rejections)


def _write_table(context: Context, name: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> Receipt:
    return context.ensure(Task(name, digest(header, rows)), lambda _, path: write_csv(path, header, rows))
