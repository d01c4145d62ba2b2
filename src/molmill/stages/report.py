"""Report: report.html, from the other jobs' results."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from molmill.record import READ_FROM
from molmill.report import figures
from molmill.report.page import model_section, render
from molmill.report.parity import survey
from molmill.runtime.context import Context, Facts
from molmill.runtime.records import all_decisions, all_rejections
from molmill.storage.arrays import read_arrays
from molmill.storage.shards import read_columns, read_structures

MAX_REJECTED = 50  # rows on the page


def run(context: Context) -> Facts:
    inputs = {name: (manifest.content, manifest.usage) for name, manifest in context.inputs.items()}
    task = context.task("report.html", context.settings, inputs)
    context.single("page", task, lambda path: _write(context, path))
    return {}


def _write(context: Context, path: Path) -> None:
    study, inputs = context.settings["study"], context.inputs
    models, seen = [], set()
    for name, jobs in context.plan.models.items():
        facts, files = inputs[jobs["evaluate"]].facts, inputs[jobs["evaluate"]].receipts["files"]
        targets = facts["about"]["targets"]
        tables = [file.verified() for file in files if file.path.endswith(".parquet")]
        densities, worst = survey(tables, facts["metrics"], targets)
        layers = next((read_arrays(file.read())[0] for file in files if "/layers/" in file.path), {})
        section = model_section(name, study["models"][name], facts, densities, layers, tuple(targets) not in seen)
        seen.add(tuple(targets))
        split, unlabelled = inputs[jobs["split"]].facts, inputs[jobs["gather"]].facts["unlabelled"]
        section["trained_on"] = context.settings["trained_on"][name]
        models.append(
            section | {"split": split, "unlabelled": unlabelled, "worst": _named(context, jobs["split"], worst)}
        )
    rejected = all_rejections(row for manifest in inputs.values() for row in manifest.rejected)
    decisions = all_decisions([manifest.facts for manifest in inputs.values()], rejected)
    rejected.sort(key=lambda rejection: rejection.wanted)
    page = render(
        study,
        data=inputs["ingest/structures"].facts,
        models=models,
        screens=_screens(context),
        rejected=rejected[:MAX_REJECTED],
        left_out=len({rejection.position for rejection in rejected}),
        decisions=decisions,
        usage={name: manifest.usage for name, manifest in inputs.items()},
    )
    path.write_text(page, encoding="utf-8")


def _screens(context: Context) -> list[dict[str, Any]]:
    counts: dict[str, set[int]] = {}
    for name, jobs in context.plan.models.items():
        if "screen" in jobs:
            counts.setdefault(jobs["screen"], set()).add(context.settings["study"]["models"][name]["select"])
    screens = []
    for job, kept in counts.items():
        facts = context.inputs[job].facts
        picture = figures.importance(facts["importance"], facts["importance_of_z"], sorted(kept))
        screens.append(
            {**facts, "kept": sorted(kept), "picture": picture, "targets": context.plan.jobs[job].settings["targets"]}
        )
    return screens


def _named(context: Context, split: str, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add each structure's name, and its SMILES or else its source."""
    shards = context.inputs["ingest/structures"].receipts["shards"]
    ids = read_columns(context.inputs[split].receipts["folds"][0].read(), ["structure"])["structure"]
    ends = np.cumsum([shard.facts["structures"] for shard in shards])
    load = lru_cache(maxsize=1)(lambda index: read_structures(shards[index].read()))
    for row in sorted(rows, key=lambda row: row["structure"]):
        shard = load(int(np.searchsorted(ends, np.searchsorted(ids, row["structure"]), side="right")))
        place = np.searchsorted(shard.ids, row["structure"])
        smiles = shard.tags["smiles"][place] if "smiles" in shard.tags else ""
        row |= {"name": shard.names[place], "detail": smiles or shard.tags[READ_FROM][place]}
    return rows
