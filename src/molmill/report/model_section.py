"""One model's part of the report: its tables' rows and its pictures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from molmill.chemistry.geometries import BUILT, INPUT, geometry_in_words
from molmill.models.kinds import KINDS
from molmill.models.settings import ModelSettings
from molmill.quantities import ENERGY, ENERGY_PER_ATOM
from molmill.report import figures
from molmill.report.figures import Panel, Picture
from molmill.report.predictions import Density, Miss
from molmill.runtime.facts import EvaluateFacts, SplitFacts
from molmill.training.metrics import Errors, MetricRow

MAX_PANELS = 24  # in one picture
SHADES = "Brighter means more, on a logarithmic scale."


class Figure(NamedTuple):
    """A picture with the words under it."""

    caption: str
    picture: Picture


@dataclass(frozen=True)
class ModelSection:
    """All that the page shows of one model."""

    name: str
    settings: ModelSettings
    facts: EvaluateFacts
    split: SplitFacts
    unlabelled: Mapping[str, int]  # the structures without a label, by target
    densities: Mapping[tuple[str, str], Density]  # by target and group
    worst: Sequence[Miss]
    layers: Mapping[str, np.ndarray]  # the test structures' `labels` and two components of each layer, if it shows them
    has_new_targets: bool  # no earlier model of the report has the same ones

    @property
    def sentence(self) -> str:
        """What the model is, and which geometries it was trained and tested on."""
        settings = self.settings
        what = KINDS[settings.kind].describe(settings, self.facts.description)
        of_input = BUILT if self.facts.description.from_smiles else INPUT
        trained_on = [of_input if name == INPUT else name for name in settings.trained_on]
        sentence = f"{what}, trained on {' and '.join(map(geometry_in_words, trained_on))}"
        if settings.trained_on != [settings.tested_on]:
            sentence += f" and tested on {geometry_in_words(settings.tested_on)}"
        return f"{sentence}."

    @property
    def totals(self) -> list[MetricRow]:
        """The errors on all the rows of each target, and of each quantity that is derived from one."""
        return [row for row in self.facts.metrics if row.group == "all"]

    def subsets(self, target: str) -> dict[str, Errors]:
        """Return a target's errors in each third by the width of the interval, and on flagged structures."""
        return {row.group: row.errors for row in self.facts.subsets if row.target == target}

    def published(self, row: MetricRow) -> dict[str, float]:
        """Return the study's published values for a row, by metric."""
        values = self.settings.reference.values if self.settings.reference else {}
        return {metric: value for metric, value in values.get(row.target, {}).get(row.group, {}).items()}  # noqa: C416

    @property
    def published_metrics(self) -> list[str]:
        """The metrics that have a published value in any row."""
        return [metric for row in self.facts.metrics for metric in self.published(row)]

    @property
    def score(self) -> float | None:
        """The geometric mean of the published MAEs over the model's, if several are published."""
        published = self._published_maes()
        ratios = [
            published[row.target] / row.errors.mae
            for row in self.totals
            if published.get(row.target) and row.errors.mae
        ]
        return math.exp(np.mean(np.log(ratios))) if len(ratios) > 1 else None

    def figures(self) -> list[Figure]:
        """Draw its pictures."""
        drawn = self._parity_plots()
        if self.facts.curve:
            caption = (
                "Learning curves: the mean and standard deviation over repeats. A dashed line is the published error."
            )
            drawn.append(Figure(caption, figures.learning_curves(self.facts.curve, self._published_maes())))
        return drawn + (self._layer_plots() if self.layers else [])

    def _published_maes(self) -> dict[str, float]:
        return {row.target: self.published(row)["mae"] for row in self.totals if "mae" in self.published(row)}

    def _parity_plots(self) -> list[Figure]:
        """Each target says whether it is a panel of one shared picture, or a picture with a panel for each element."""
        plots = {target.name: target.plot for target in self.facts.description.targets}
        if self.facts.description.is_potential:  # total energies would show little but the structures' sizes
            plots[ENERGY_PER_ATOM] = plots.pop(ENERGY, "parity")
        shared = [self._panel(row.target, row) for row in self.totals if plots.get(row.target) == "parity"]
        groups = [(f"Predicted against reference values. {SHADES}", shared)]
        for name, plot in plots.items():
            if plot == "parity by element":
                panels = [self._panel(row.group, row) for row in self.facts.metrics if row.target == name]
                groups.append((f"{name}, by element. {SHADES}", panels))
        derived = [row for row in self.totals if row.target not in plots]
        dipoles = [self._panel(row.target, row) for row in derived if row.target.endswith("_dipole")]
        groups.append(("Dipoles from the predicted charges and from the reference charges.", dipoles))
        return [Figure(caption, figures.parity(panels[:MAX_PANELS])) for caption, panels in groups if panels]

    def _panel(self, title: str, row: MetricRow) -> Panel:
        return Panel(title, row, self.densities[row.target, row.group])

    def _layer_plots(self) -> list[Figure]:
        has_labels = ~np.isnan(self.layers["labels"]).all(axis=0)
        names = [name for name, kept in zip(self.facts.description.names, has_labels, strict=True) if kept]
        labels = self.layers["labels"][:, has_labels]
        components = [self.layers[key] for key in sorted(self.layers) if key != "labels"]

        drawn = []
        if self.has_new_targets and len(names) > 1:
            caption = "The targets' reference values against each other, on test structures."
            drawn.append(Figure(caption, figures.scatter_matrix(names[:MAX_PANELS], labels[:, :MAX_PANELS])))
        if names and components:
            step = math.ceil(len(names) / 3)  # so that at most three targets colour them
            caption = (
                "Test structures on the first two principal components of each layer. Brighter means a higher value."
            )
            drawn.append(Figure(caption, figures.layers(components, names[::step], labels[:, ::step])))
        return drawn
