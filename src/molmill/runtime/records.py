"""The two files that every job adds to: rejected.csv, the records left out, and decisions.csv."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from molmill.decisions import Decision, distinct
from molmill.formats.records import Rejection
from molmill.formats.spreadsheets import write_csv
from molmill.inputs.findings import left_out_decision
from molmill.runtime.context import Context, Task
from molmill.storage.receipts import digest

REJECTED, DECISIONS = "rejected.csv", "decisions.csv"
REJECTED_COLUMNS = ("source", "position", "cause", "name", "structure")


def all_rejections(rows: Iterable[Sequence[Any]]) -> list[Rejection]:
    return sorted({Rejection(*row) for row in rows}, key=lambda rejection: rejection[:3])


def all_decisions(facts: Iterable[Mapping[str, Any]], rejections: Sequence[Rejection]) -> list[Decision]:
    """What some jobs decided, from their facts, and what they left out between them."""
    return distinct(row for own in facts for row in own.get("decisions", ())) + left_out_decision(rejections)


def write_records(context: Context, facts: Mapping[str, Any], is_last: bool) -> None:
    """The last job's versions are among its results. The earlier ones are for a user whose run stops before that."""
    others = [manifest for name, manifest in context.plan.manifests(Path()).items() if name != context.job.id]
    rejections = all_rejections([*(row for other in others for row in other.rejected), *context.rejected])
    rows = [(r.source, r.number, r.cause, r.name, r.position) for r in rejections]
    tables: dict[str, tuple[Sequence[str], Sequence[Any]]] = {REJECTED: (REJECTED_COLUMNS, rows)}
    if is_last:
        tables[DECISIONS] = (Decision._fields, all_decisions([*(other.facts for other in others), facts], rejections))
    receipts = [
        context.ensure(Task(name, digest(table), table), lambda table, path: write_csv(path, *table))
        for name, table in tables.items()
    ]
    if is_last:
        context.receipts["records"] = receipts
