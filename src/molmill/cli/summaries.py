"""What the terminal shows before a run, during it and after it."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from molmill.decisions import Decision
from molmill.report.numbers import counted, duration, error, fit_quality, share, size
from molmill.runtime.folder import RUN, job_lease
from molmill.runtime.jobs import Plan
from molmill.runtime.records import all_decisions, all_rejections
from molmill.runtime.status import Status
from molmill.storage.leases import is_held

if TYPE_CHECKING:
    from molmill.study import Study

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


def show_plan(study: "Study", plan: Plan, folder: Path) -> None:
    from molmill.cli.previewing import study_decisions
    from molmill.inputs.survey import survey
    from molmill.planning.estimates import disk_by_job, measure_input
    from molmill.planning.previous import outdated_results
    from molmill.planning.source import data_path, missing_downloads, reading_options

    for download in missing_downloads(study):
        print(f"Would download {download.name} from {download.urls[0]}")
    if not (pending := plan.pending(folder)):
        print(f"The study is valid, and {folder} is up to date.")
        show_decisions(_recorded_decisions(plan, folder))
        return
    extent = measure_input(study)
    disk = disk_by_job(study, plan, extent)
    print(f"The study is valid. {len(pending)} of its {len(plan.jobs)} jobs would run in {folder}:\n")
    rows = [(name, "run" if name in pending else "keep", size(disk[name]), pending.get(name, "")) for name in plan.jobs]
    print_table(["job", "action", "disk", "why"], rows, right=[2])
    print(
        f"\n{'Counted' if extent.exact else 'Estimated'}: {extent.structures:,} structures and {extent.atoms:,} atoms "
        f"in {extent.shards:,} shards. Estimated disk: {size(sum(disk.values()))}."
    )
    if outdated := outdated_results(plan, folder):
        print(f"The earlier run's {', '.join(outdated)} would be moved into {folder / 'previous'}.")
    if not missing_downloads(study):
        found = survey(data_path(study), reading_options(study), DRY_RUN_ATOMS)
        show_decisions(study_decisions(study, list(plan.models), found))


def _recorded_decisions(plan: Plan, folder: Path) -> list[Decision]:
    manifests = plan.manifests(folder).values()
    rejections = all_rejections(row for manifest in manifests for row in manifest.rejected)
    return all_decisions([manifest.facts for manifest in manifests], rejections)


def show_status(folder: Path) -> None:
    plan = Plan.load(folder)
    pending, manifests = replace(plan, verify=False).pending(folder), plan.manifests(folder)
    rows, errors = [], []
    for name, job in plan.jobs.items():
        status = Status.load(folder, job)
        if status and is_held(folder / job_lease(job)):
            rows.append((name, "running", status.count, status.pace))
        elif name not in pending:
            rows.append(
                (
                    name,
                    "done",
                    status.count if status and status.done else "",
                    duration(manifests[name].usage["seconds"]),
                )
            )
        elif status and (status.error or not status.finished):
            rows.append((name, "failed", status.count, ""))
            errors.append(f"\n{name}: {status.error or 'it was killed'}\nThe log is {folder / job.log}")
        else:
            rows.append((name, "waiting", "", pending[name]))
    print_table(["job", "state", "progress", "time"], rows)
    print(*errors, sep="\n", end="\n" if errors else "")
    if pending and not is_held(folder / RUN):
        print("\nNothing is running. Run the same command again to resume.")


def show_results(plan: Plan, folder: Path) -> None:
    manifests = plan.manifests(folder)
    data = manifests["ingest/structures"].facts
    left_out = {row[0] for manifest in manifests.values() for row in manifest.rejected}
    rejected = f"; {len(left_out):,} left out, see {folder / 'rejected.csv'}" if left_out else ", none rejected"
    extent = f"{counted(data['structures'], 'structure')} with {counted(data['atoms'], 'atom')}"
    print(f"\n{extent}{rejected}", *data["notes"], sep="\n")
    show_decisions(_recorded_decisions(plan, folder))
    rows = [
        (
            name,
            row["target"],
            row["group"],
            f"{row['n']:,}",
            error(row["mae"]),
            error(row["rmse"]),
            row["unit"],
            fit_quality(row["r2"]),
            share(row["coverage"]),
            error(row["baseline_mae"]),
            row["baseline"],
        )
        for name, jobs in plan.models.items()
        for row in manifests[jobs["evaluate"]].facts["metrics"]
        if row["group"] == "all" or row["target"] in manifests[jobs["evaluate"]].facts["about"]["targets"]
    ]
    if rows:
        print()
        print_table(
            [
                "model",
                "target",
                "group",
                "tested",
                "MAE",
                "RMSE",
                "unit",
                "R²",
                "in 90% interval",
                "baseline MAE",
                "of",
            ],
            rows,
            right=[3, 4, 5, 7, 8, 9],
        )
        verdicts = [
            verdict for jobs in plan.models.values() for verdict in manifests[jobs["evaluate"]].facts["verdicts"]
        ]
        print(*(f"\n{verdict}" for verdict in verdicts), sep="", end="\n" * bool(verdicts))
        print(f"\nModels: {folder / 'models'}\nReport: {folder / 'report.html'}")
    else:
        print(
            "",
            *(f"Descriptors: {folder / 'descriptors' / j.name}" for j in plan.jobs.values() if j.stage == "featurize"),
            sep="\n",
        )
