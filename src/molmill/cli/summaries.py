"""What the terminal shows before a run, during it and after it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from molmill.report.numbers import counted, duration, error, fit_quality, share, size
from molmill.stages.folder import RUN, job_lease
from molmill.stages.jobs import Plan
from molmill.stages.status import Status
from molmill.storage.leases import is_held

if TYPE_CHECKING:
    from molmill.study import Study


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], right: Sequence[int] = ()) -> None:
    """Plain columns, which a narrow terminal or a batch log does not cut short."""
    lines = [[str(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(line))
        print("  ".join(cells).rstrip())


def show_plan(study: "Study", plan: Plan, folder: Path) -> None:
    from molmill.stages.estimate import disk_by_job, measure_input
    from molmill.stages.source import missing_downloads

    for download in missing_downloads(study):
        print(f"Would download {download.name} from {download.urls[0]}")
    if not (pending := plan.pending(folder)):
        print(f"The study is valid, and {folder} is up to date.")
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
        )
        for name, jobs in plan.models.items()
        for row in manifests[jobs["evaluate"]].facts["metrics"]
        if row["group"] == "all" or row["target"] in manifests[jobs["evaluate"]].facts["about"]["targets"]
    ]
    if rows:
        print()
        print_table(
            ["model", "target", "group", "tested", "MAE", "RMSE", "unit", "R²", "in 90% interval"],
            rows,
            right=[3, 4, 5, 7, 8],
        )
        print(f"\nModels: {folder / 'models'}\nReport: {folder / 'report.html'}")
    else:
        print(
            *(f"Descriptors: {folder / 'descriptors' / j.name}" for j in plan.jobs.values() if j.stage == "featurize"),
            sep="\n",
        )
