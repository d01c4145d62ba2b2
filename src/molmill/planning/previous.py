"""Finished models that a changed study would replace are moved to previous/, with the report that describes them."""

import shutil
import time
from itertools import count
from pathlib import Path

from molmill.planning.migration import remove_untracked_records
from molmill.runtime.jobs import Job, Manifest, Plan
from molmill.runtime.records import DECISIONS
from molmill.storage.receipts import was_made

REPORT = "report.html"


def begin(plan: Plan, folder: Path) -> None:
    """Save the plan in a claimed folder. From then on, nothing at the top of the folder describes another study."""
    remove_untracked_records(folder)
    if outdated := outdated_results(plan, folder):
        aside = _new_folder(folder / "previous")
        for path in outdated:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).rename(aside / path)
        if (folder / "splits").is_dir():
            shutil.copytree(folder / "splits", aside / "splits")
        print(f"The study or its data changed, so the earlier run's {', '.join(outdated)} are kept in {aside}")
    plan.save(folder)


def outdated_results(plan: Plan, folder: Path) -> list[str]:
    """The folders of the finished models that this plan would replace, and the report if it would no longer hold."""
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


def _new_folder(parent: Path) -> Path:
    stamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    candidates = (parent / (f"{stamp}_{number}" if number else stamp) for number in count())
    return next(candidate for candidate in candidates if not candidate.exists())
