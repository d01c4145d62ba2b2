"""The report's pictures, each as a PNG in a data URL."""

import base64
import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator, NullFormatter

from molmill.display import error
from molmill.report.predictions import Density
from molmill.runtime.facts import CurvePoint
from molmill.training.metrics import MetricRow

INK, ACCENT, GREY = "#1c2430", "#1f6f8b", "#8a93a0"
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "text.parse_math": False,  # a field called $x$ is text
}
styled = matplotlib.rc_context(STYLE)


class Picture(NamedTuple):
    """A PNG, and the width in pixels at which the page shows it."""

    url: str
    width: int


class Panel(NamedTuple):
    """One plot of predictions against references."""

    title: str
    row: MetricRow
    density: Density


def _panels(count: int, columns: int, height: float = 2.45, width: float = 2.6) -> tuple[Figure, list[Any]]:
    """Fixed margins: matplotlib's own layout would double the report's time."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((width * columns, height * rows))
    places = [divmod(index, columns) for index in range(count)]
    box = ((1 - 0.82 / width) / columns, (1 - 0.78 / height) / rows)
    return figure, [
        figure.add_axes(((column + 0.68 / width) / columns, (rows - 1 - row + 0.48 / height) / rows, *box))
        for row, column in places
    ]


def _picture(figure: Figure) -> Picture:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160, metadata={"Software": None})
    url = "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
    return Picture(url, width=round(100 * figure.get_figwidth()))


def _with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def _wrapped(title: str) -> str:
    """A target's name may be a spreadsheet's whole column header, which is wider than a panel."""
    return textwrap.fill(title, width=26, max_lines=3, placeholder="…")


def _plain_log(axis: Any) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(NullFormatter())


@styled
def parity(panels: Sequence[Panel]) -> Picture:
    """Draw each panel's density of predictions against references."""
    figure, axes = _panels(len(panels), 3 if len(panels) in (5, 6, 9) else 4)
    for axis, (title, row, density) in zip(axes, panels, strict=True):
        span = (density.low, density.high)
        axis.plot(span, span, color=GREY, linewidth=0.6, zorder=0)
        counts = np.ma.masked_equal(density.counts.T, 0)
        scale = LogNorm(1, max(10, density.counts.max()))
        axis.imshow(counts, origin="lower", extent=span * 2, norm=scale, aspect="auto", interpolation="nearest")
        axis.set(
            title=_wrapped(title), xlabel=_with_unit("reference", row.unit), ylabel=_with_unit("predicted", row.unit)
        )
        axis.text(
            0.04,
            0.96,
            f"MAE {error(row.errors.mae)}\nn = {row.errors.n:,}",
            transform=axis.transAxes,
            va="top",
            color=INK,
        )
        for ticks in axis.xaxis, axis.yaxis:
            ticks.set_major_locator(MaxNLocator(3 if max(map(abs, span)) > 1000 else 4))
    return _picture(figure)


@styled
def importance(shares: Sequence[float], of_z: float, kept: Sequence[int]) -> Picture:
    """Draw the fingerprints' shares of the importance by rank, with a line after each number that is kept."""
    figure, (each, summed) = _panels(2, 2, 2.8, 4.4)
    ranks = np.arange(1, len(shares) + 1)
    each.plot(ranks, np.maximum(shares, 1e-9), color=ACCENT)
    each.set(ylabel="share of the importance", yscale="log", title="Each fingerprint")
    _plain_log(each.yaxis)
    summed.plot(ranks, 100 * (of_z + np.cumsum(shares)), color=ACCENT)
    summed.set(ylabel="cumulative share (%)", title="With Z and all better fingerprints")
    for axis in each, summed:
        axis.set(xlabel="rank", xscale="log")
        _plain_log(axis.xaxis)
        for count in kept:
            axis.axvline(count, color=GREY, linewidth=0.8, linestyle="--")
    return _picture(figure)


@styled
def learning_curves(points: Sequence[CurvePoint], references: Mapping[str, float]) -> Picture:
    """Draw each target's MAE against the training size. `references` are published MAEs, by target."""
    targets = list(dict.fromkeys(point.row.target for point in points))
    figure, axes = _panels(len(targets), 4, 2.1)
    for axis, target in zip(axes, targets, strict=True):
        own = [point for point in points if point.row.target == target]
        sizes = sorted({point.size for point in own})
        errors = [[point.row.errors.mae for point in own if point.size == size] for size in sizes]
        spreads = [np.std(values, ddof=1) if len(values) > 1 else 0 for values in errors]
        axis.errorbar(sizes, [np.mean(v) for v in errors], spreads, color=ACCENT, marker="o", markersize=3, capsize=2)
        if target in references:
            axis.axhline(references[target], color=GREY, linewidth=0.8, linestyle="--")
        axis.set(
            title=_wrapped(target),
            xlabel="training structures",
            ylabel=_with_unit("MAE", own[0].row.unit),
            xscale="log",
        )
        axis.set(xticks=sizes, ylim=(0, None))
        _plain_log(axis.xaxis)
    return _picture(figure)


@styled
def scatter_matrix(names: Sequence[str], values: np.ndarray) -> Picture:
    """Every pair of (structures, targets) values, on one set of axes: a pair of axes each would take seconds."""
    side = min(10.0, 1.6 + 1.3 * (len(names) - 1))
    figure = Figure((side, side))
    axis = figure.add_axes((1.0 / side, 1.0 / side, 1 - 1.05 / side, 1 - 1.05 / side))
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    scaled = 0.06 + 0.88 * (values - low) / np.where(high > low, high - low, 1)
    dot = np.clip(60 / np.sqrt(len(values)), 1.2, 5)
    for row in range(1, len(names)):
        for column in range(row):
            axis.plot(
                column + scaled[:, column], row - scaled[:, row], ".", color=ACCENT, markersize=dot, alpha=0.4, mew=0
            )
            axis.add_patch(Rectangle((column, row - 1), 1, 1, fill=False, color="#d5dae1", linewidth=0.5))
    middles = np.arange(len(names) - 1) + 0.5
    axis.set_xticks(middles, names[:-1], rotation=45, ha="right")
    axis.set_yticks(middles, names[1:])
    axis.set(xlim=(0, len(names) - 1), ylim=(len(names) - 1, 0))
    return _picture(figure)


@styled
def layers(components: Sequence[np.ndarray], names: Sequence[str], values: np.ndarray) -> Picture:
    """A column for each layer's (structures, 2) principal components, and a row for each target that colours them."""
    figure, axes = _panels(len(components) * len(names), len(components), 2.3)
    for place, axis in enumerate(axes):
        target, layer = divmod(place, len(components))
        low, high = np.nanpercentile(values[:, target], [2, 98])
        axis.scatter(*components[layer].T, c=values[:, target], s=3, linewidths=0, vmin=low, vmax=high)
        title = f"{f'layer {layer}' if layer else 'input'}, by {names[target]}"
        axis.set(title=_wrapped(title), xticks=[], yticks=[], xlabel="component 1", ylabel="component 2")
    return _picture(figure)
