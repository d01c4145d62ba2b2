"""Report: write report.html from the other jobs' results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from molmill.record import READ_FROM
from molmill.report.model_section import ModelSection
from molmill.report.page import ScreenSection, render
from molmill.report.predictions import Miss, scan_predictions
from molmill.runtime.context import Context
from molmill.runtime.facts import EvaluateFacts, GatherFacts, JobFacts, ScreenFacts, SplitFacts
from molmill.runtime.records import decisions_of, rejections_of
from molmill.runtime.settings import ReportSettings, ScreenSettings
from molmill.runtime.sharded import Shards
from molmill.storage.arrays import read_arrays
from molmill.storage.shards import read_columns
from molmill.storage.typed_json import as_json
from molmill.study import Study


def run(context: Context) -> JobFacts:
    """Write report.html."""
    results = {job: (manifest.content, as_json(manifest.usage)) for job, manifest in context.manifests.items()}
    context.run_on_root(
        "page", context.task("report.html", context.job.settings, results), lambda path: _write(context, path)
    )
    return JobFacts()


def _write(context: Context, path: Path) -> None:
    study, manifests = context.settings(ReportSettings).study, context.manifests
    page = render(
        study,
        data=context.data,
        models=_model_sections(context, study),
        screens=_screen_sections(context, study),
        rejections=rejections_of(manifests.values()),
        decisions=decisions_of(manifests.values()),
        usage={job: manifest.usage for job, manifest in manifests.items()},
    )
    path.write_text(page, encoding="utf-8")


def _model_sections(context: Context, study: Study) -> list[ModelSection]:
    sections: list[ModelSection] = []
    for name, jobs in context.plan.models.items():
        evaluated = context.manifests[jobs.evaluate]
        facts = evaluated.read_facts(EvaluateFacts)
        tables = [file.verified() for file in evaluated.receipts["files"] if file.path.endswith(".parquet")]
        densities, worst = scan_predictions(tables, facts.metrics, facts.description.names)
        layers = evaluated.receipts.get("layers")
        section = ModelSection(
            name=name,
            settings=study.models[name],
            facts=facts,
            split=context.manifests[jobs.split].read_facts(SplitFacts),
            unlabelled=context.manifests[jobs.gather].read_facts(GatherFacts).unlabelled,
            densities=densities,
            worst=_with_names(context, jobs.split, worst),
            layers=read_arrays(layers[0].read())[0] if layers else {},
            has_new_targets=all(other.settings.targets != facts.description.names for other in sections),
        )
        sections.append(section)
    return sections


def _screen_sections(context: Context, study: Study) -> list[ScreenSection]:
    kept: dict[str, set[int]] = {}
    for name, jobs in context.plan.models.items():
        count = study.models[name].fingerprints
        if jobs.screen and isinstance(count, int):
            kept.setdefault(jobs.screen, set()).add(count)
    return [
        ScreenSection(
            targets=context.plan.jobs[job].read_settings(ScreenSettings).targets,
            facts=context.manifests[job].read_facts(ScreenFacts),
            kept=sorted(counts),
        )
        for job, counts in kept.items()
    ]


def _with_names(context: Context, split: str, misses: Sequence[Miss]) -> list[Miss]:
    """Add each structure's name, and its SMILES or else its source."""
    shards = Shards(context)
    positions = read_columns(context.manifests[split].receipts["folds"][0].read(), ["structure"])["structure"]
    read_shard = lru_cache(maxsize=1)(shards.as_read)
    names = {}
    for position in sorted({miss.structure for miss in misses}):
        index = np.searchsorted(shards.offsets[1:], np.searchsorted(positions, position), side="right")
        structures = read_shard(int(index))
        row = np.searchsorted(structures.ids, position)
        smiles = structures.tags["smiles"][row] if "smiles" in structures.tags else ""
        names[position] = structures.names[row], smiles or structures.tags[READ_FROM][row]
    return [replace(miss, name=names[miss.structure][0], detail=names[miss.structure][1]) for miss in misses]
