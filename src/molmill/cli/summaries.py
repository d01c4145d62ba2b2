"""What the terminal shows before a run, during it and after it."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from molmill.cli.previewing import study_decisions
from molmill.decisions import Decision
from molmill.display import counted, duration, error, size
from molmill.inputs.survey import survey
from molmill.planning.estimates import count_shards, disk_bytes, measure_input
from molmill.planning.previous import outdated_results
from molmill.planning.source import data_path, missing_downloads, reading_options
from molmill.runtime.facts import EvaluateFacts, IngestFacts
from molmill.runtime.folder import RUN_LEASE, job_lease
from molmill.runtime.jobs import Plan
from molmill.runtime.records import decisions_of, rejections_of
from molmill.runtime.status import Status
from molmill.storage.leases import is_held
from molmill.study import Study
from molmill.training.metrics import Metric, MetricRow, metrics_of

DRY_RUN_ATOMS = 50_000  # that a dry run looks at for its decisions
_WHOLE_WORDS: Any = {"break_long_words": False, "break_on_hyphens": False}


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], right: Sequence[int] = ()) -> None:
    """Plain columns, which a narrow terminal or a batch log does not cut short."""
    lines = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(line))
        print("  ".join(cells).rstrip())


def show_decisions(decisions: Sequence[Decision]) -> None:
    """Each with its evidence and the key that changes it, in lines that a terminal need not cut."""
    width = min(120, max(60, shutil.get_terminal_size((120, 0)).columns))
    print("\nDecisions")
    for decision in decisions:
        lines = {
            "  ": f"{decision.topic}: {decision.choice}",
            "      ": f"evidence: {decision.evidence} [{decision.key}]",
        }
        for indent, text in lines.items():
            print(textwrap.fill(text, width, initial_indent=indent, subsequent_indent="      ", **_WHOLE_WORDS))


def show_plan(study: Study, plan: Plan, folder: Path) -> None:
    """Show a dry run: the jobs that are due and why, the size of the work, and the decisions that it would take."""
    for download in missing_downloads(study):
        print(f"Would download {download.name} from {download.urls[0]}")
    pending = plan.pending(folder)
    if not pending:
        print(f"The study is valid, and {folder} is up to date.")
        show_decisions(decisions_of(plan.manifests(folder).values()))
        return

    extent = measure_input(study)
    disk = {name: disk_bytes(job, plan, extent) for name, job in plan.jobs.items()}
    print(f"The study is valid. {len(pending)} of its {len(plan.jobs)} jobs would run in {folder}:\n")
    rows = [(name, "run" if name in pending else "keep", size(disk[name]), pending.get(name, "")) for name in plan.jobs]
    print_table(["job", "action", "disk", "why"], rows, right=[2])
    print(
        f"\n{'Counted' if extent.exact else 'Estimated'}: {extent.structures:,} structures and {extent.atoms:,} atoms "
        f"in {count_shards(extent, study.data.shard_atoms):,} shards. Estimated disk: {size(sum(disk.values()))}."
    )
    if outdated := outdated_results(plan, folder):
        print(f"The earlier run's {', '.join(outdated)} would be moved into {folder / 'previous'}.")
    if not missing_downloads(study):
        found = survey(data_path(study), reading_options(study), DRY_RUN_ATOMS)
        show_decisions(study_decisions(study, list(plan.models), found))


def show_status(folder: Path) -> None:
    """Show each job of a folder's last run as running, done, failed or waiting."""
    plan = replace(Plan.load(folder), verify=False, forced=())
    pending, manifests = plan.pending(folder), plan.manifests(folder)
    rows, errors = [], []
    for name, job in plan.jobs.items():
        status = Status.load(folder, job)
        if status and is_held(folder / job_lease(job)):
            rows.append((name, "running", status.count, status.pace))
        elif name not in pending:
            progress = status.count if status and status.done else ""
            rows.append((name, "done", progress, duration(manifests[name].usage.seconds)))
        elif status and (status.error or not status.finished):
            rows.append((name, "failed", status.count, ""))
            errors.append(f"\n{name}: {status.error or 'it was killed'}\nThe log is {folder / job.log}")
        else:
            rows.append((name, "waiting", "", pending[name]))
    print_table(["job", "state", "progress", "time"], rows)
    for message in errors:
        print(message)
    if pending and not is_held(folder / RUN_LEASE):
        print("\nNothing is running. Run the same command again to resume.")


def show_results(plan: Plan, folder: Path) -> None:
    """Show the closing summary of a finished study."""
    manifests = plan.manifests(folder)
    data = manifests["ingest/structures"].read_facts(IngestFacts)
    left_out = {rejection.position for rejection in rejections_of(manifests.values())}
    rejected = f"; {len(left_out):,} left out, see {folder / 'rejected.csv'}" if left_out else ", none rejected"
    print(f"\n{counted(data.structures, 'structure')} with {counted(data.atoms, 'atom')}{rejected}")
    for note in data.notes:
        print(note)
    show_decisions(decisions_of(manifests.values()))
    print()

    if not plan.models:
        for job in plan.jobs.values():
            if job.stage == "featurize":
                print(f"Descriptors: {folder / 'descriptors' / job.name}")
        return
    models = {name: manifests[jobs.evaluate].read_facts(EvaluateFacts) for name, jobs in plan.models.items()}
    metrics = metrics_of(target for facts in models.values() for target in facts.description.targets)
    headlines = {name: metric for name, metric in metrics.items() if metric.is_headline}
    rows = [
        _metric_cells(name, row, headlines)
        for name, facts in models.items()
        for row in facts.metrics
        if row.group == "all" or row.target in facts.description.names
    ]
    first_number = list(rows[0]).index("tested")
    print_table(list(rows[0]), [list(row.values()) for row in rows], right=range(first_number, len(rows[0]) - 1))
    for facts in models.values():
        for verdict in facts.verdicts:
            print(f"\n{verdict}")
    print(f"\nModels: {folder / 'models'}\nReport: {folder / 'report.html'}")


def _metric_cells(model: str, row: MetricRow, metrics: Mapping[str, Metric]) -> dict[str, str]:
    """A line of the closing table, by the columns' titles."""
    return {
        "model": model,
        "target": row.target,
        "group": row.group,
        "unit": row.unit,
        "tested": f"{row.errors.n:,}",
        **{metric.title: metric.written(getattr(row.errors, name)) for name, metric in metrics.items()},
        "baseline MAE": error(row.errors.of_baseline.mae),
        "of": row.baseline,
    }
