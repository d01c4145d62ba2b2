"""The report as one self-contained page. The template escapes everything that it is given."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import NamedTuple

import jinja2
import numpy as np
import yaml

from molmill import display
from molmill.decisions import Decision
from molmill.elements import SYMBOLS
from molmill.rejections import Rejection
from molmill.report import figures
from molmill.report.model_section import ModelSection
from molmill.runtime.facts import IngestFacts, ScreenFacts
from molmill.runtime.jobs import Usage
from molmill.study import Study
from molmill.training.metrics import Metric, metrics_of

PACKAGES = ("molmill", "numpy", "numba", "torch", "rdkit", "openbabel", "ase", "pyarrow", "h5py", "mpi4py", "snakemake")
MAX_REJECTED = 50  # rows on the page


@dataclass(frozen=True)
class ScreenSection:
    """All that the page shows of one screen."""

    targets: Sequence[str]
    facts: ScreenFacts
    kept: Sequence[int]  # how many of the best fingerprints the models take

    def picture(self) -> figures.Picture:
        """Draw the importance by rank."""
        return figures.importance(self.facts.importance, self.facts.importance_of_z, self.kept)


class MetricColumn(NamedTuple):
    """A column of a table of errors."""

    name: str
    metric: Metric
    is_published: bool  # for some row, so that the published values get a column beside it


def metric_columns(models: Sequence[ModelSection], whole: bool) -> list[MetricColumn]:
    """Choose the columns for these models: all their metrics, or the headlines and those with published values."""
    published = {name for model in models for name in model.published_metrics}
    metrics = metrics_of(target for model in models for target in model.facts.description.targets)
    columns = [MetricColumn(name, metric, name in published) for name, metric in metrics.items()]
    return [column for column in columns if whole or column.metric.is_headline or column.is_published]


def render(
    study: Study,
    data: IngestFacts,
    models: Sequence[ModelSection],
    screens: Sequence[ScreenSection],
    rejections: Sequence[Rejection],
    decisions: Sequence[Decision],
    usage: Mapping[str, Usage],
) -> str:
    """Fill in page.html. `usage` has each job's by its id."""
    settings = study.model_dump(mode="json", exclude_none=True)
    unwanted_first = sorted(rejections, key=lambda rejection: rejection.wanted)
    return _template().render(
        study=study,
        resolved=yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110),
        data=data,
        models=models,
        screens=screens,
        rejected=unwanted_first[:MAX_REJECTED],
        left_out=len({rejection.position for rejection in rejections}),
        decisions=decisions,
        usage=usage,
        versions={"Python": platform.python_version()} | {name: _version(name) for name in PACKAGES},
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("molmill.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "error": display.error,
        "size": display.size,
        "duration": display.duration,
        "count": "{:,}".format,
        "share": display.share,
        "plain": lambda value: np.format_float_positional(value, trim="-"),
        "symbol": lambda number: SYMBOLS[int(number)],
    }
    return environment.get_template("page.html", globals={"metric_columns": metric_columns})


def _version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "not installed by pip")
