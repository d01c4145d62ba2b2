"""What a run keeps of the earlier ones in its folder: the finished models that it would replace, and the logs."""

import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from molmill.planning.migration import remove_untracked_records
from molmill.runtime.jobs import Job, Manifest, Plan
from molmill.runtime.records import DECISIONS
from molmill.storage.receipts import refuse_foreign, was_made

REPORT = "report.html"


def begin(plan: Plan, folder: Path) -> None:
    """Save the plan in a claimed folder. From then on, nothing at the top of the folder describes another study."""
    for job in plan.jobs.values():
        for path in job.declared_outputs:
            refuse_foreign(path, folder)  # now, as Snakemake would remove it before the job could object
    remove_untracked_records(folder)
    if outdated := outdated_results(plan, folder):
        aside = _new_folder(folder / "previous")
        for path in outdated:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).rename(aside / path)
        if (folder / "splits").is_dir():
            shutil.copytree(folder / "splits", aside / "splits")
        print(f"The study or its data changed, so the earlier run's {', '.join(outdated)} are kept in {aside}")
    for name in plan.pending(folder):
        _keep_log(folder / plan.jobs[name].log)
    plan.save(folder)


def outdated_results(plan: Plan, folder: Path) -> list[str]:
    """List the folders of the finished models that this plan would replace, and the report if it is outdated."""
    earlier = Plan.find(folder)
    earlier_jobs = earlier.jobs if earlier else {}

    def has_changed(job: Job) -> bool:
        # Snakemake removes the manifest of a job that it starts, so after a failure only the plan has the old key.
        made = Manifest.load(folder / job.manifest) or earlier_jobs.get(job.id)
        return made is not None and made.key != job.key

    changed = [job for job in plan.jobs.values() if job.stage != "report" and has_changed(job)]
    models = [f"models/{job.name}" for job in changed if job.stage == "evaluate"]
    outdated = [path for path in models if was_made(f"{path}/model.h5", folder)]
    if changed and was_made(REPORT, folder):
        outdated += [REPORT, DECISIONS] if was_made(DECISIONS, folder) else [REPORT]
    return outdated


def _keep_log(log: Path) -> None:
    """Snakemake removes a job's log before it runs the job, so the lines go to the end of one in logs/earlier."""
    earlier = log.parent / "earlier" / log.name
    with suppress(OSError):  # it may be missing, and a full disk is better reported by the job
        lines = log.read_bytes()
        earlier.parent.mkdir(exist_ok=True)
        with earlier.open("ab") as file:
            file.write(lines)
        log.unlink()


def _new_folder(parent: Path) -> Path:
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    candidates = (parent / (f"{stamp}_{number}" if number else stamp) for number in count())
    return next(candidate for candidate in candidates if not candidate.exists())
