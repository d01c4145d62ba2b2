"""The report as one self-contained page. The template escapes everything that it is given."""

import math
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import jinja2
import numpy as np
import yaml

from molmill.elements import SYMBOLS
from molmill.report import figures, numbers
from molmill.report.parity import Density

PACKAGES = ("molmill", "numpy", "numba", "torch", "rdkit", "openbabel", "ase", "pyarrow", "h5py", "mpi4py", "snakemake")
MAX_PANELS = 24  # in one picture


def model_section(
    name: str,
    settings: Mapping[str, Any],
    facts: Mapping[str, Any],
    densities: Mapping[tuple[str, str], Density],
    layers: Mapping[str, np.ndarray],
    with_matrix: bool,
) -> dict[str, Any]:
    """One model's tables and pictures, from its settings in the study and what evaluate found."""
    targets, reference = facts["about"]["targets"], settings.get("reference", {})
    rows = [
        {**row, "reference": reference.get("values", {}).get(row["target"], {}).get(row["group"], {})}
        for row in facts["metrics"]
    ]
    totals = [row for row in rows if row["group"] == "all"]
    published = {row["target"]: row["reference"]["mae"] for row in totals if "mae" in row["reference"]}
    ratios = [published[row["target"]] / row["mae"] for row in totals if published.get(row["target"]) and row["mae"]]

    def parity(chosen: Sequence[Mapping[str, Any]], title: str) -> dict[str, Any]:
        return figures.parity(
            [(row[title], row, densities[row["target"], row["group"]]) for row in chosen[:MAX_PANELS]]
        )

    pictures = []
    shades = "Brighter means more, on a logarithmic scale."
    if whole := [row for row in totals if row["target"] in set(targets) - set(facts["about"]["atom_targets"])]:
        pictures.append((f"Predicted against reference values. {shades}", parity(whole, "target")))
    for target in facts["about"]["atom_targets"]:
        if own := [row for row in rows if row["target"] == target]:
            pictures.append((f"{target}, by element. {shades}", parity(own, "group")))
    if dipoles := [row for row in totals if row["target"] in set(facts["names"]) - set(targets)]:
        pictures.append(
            ("Dipoles from the predicted charges and from the reference charges.", parity(dipoles, "target"))
        )
    if facts["curve"]:
        caption = "Learning curves: the mean and standard deviation over repeats. A dashed line is the published error."
        pictures.append((caption, figures.learning_curves(facts["curve"], published)))
    if layers:
        known = ~np.isnan(layers["labels"]).all(axis=0)
        names, values = [t for t, kept in zip(targets, known, strict=True) if kept], layers["labels"][:, known]
        if with_matrix and len(names) > 1:
            caption = "The targets' reference values against each other, on test structures."
            pictures.append((caption, figures.scatter_matrix(names[:MAX_PANELS], values[:, :MAX_PANELS])))
        if names and (components := [layers[key] for key in sorted(layers) if key != "labels"]):
            shown = list(range(0, len(names), math.ceil(len(names) / 3)))
            caption = (
                "Test structures on the first two principal components of each layer. Brighter means a higher value."
            )
            pictures.append((caption, figures.layers(components, [names[i] for i in shown], values[:, shown])))
    return {
        "name": name,
        "settings": settings,
        "about": facts["about"],
        "source": reference.get("source"),
        "rows": rows,
        "verdicts": facts["verdicts"],
        "totals": totals,
        "trust": [
            {**row, **{subset["group"]: subset for subset in facts["trust"] if subset["target"] == row["target"]}}
            for row in totals
            if row["target"] in targets
        ],
        "score": math.exp(np.mean(np.log(ratios))) if len(ratios) > 1 else None,
        "pictures": pictures,
    }


def render(study: Mapping[str, Any], **content: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("molmill.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "error": numbers.error,
        "r2": numbers.fit_quality,
        "size": numbers.size,
        "duration": numbers.duration,
        "count": "{:,}".format,
        "share": numbers.share,
        "plain": lambda value: np.format_float_positional(value, trim="-"),
        "symbol": lambda number: SYMBOLS[int(number)],
    }
    versions = {"Python": platform.python_version()} | {name: _version(name) for name in PACKAGES}
    resolved = yaml.safe_dump(dict(study), sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
    return environment.get_template("page.html").render(study=study, resolved=resolved, versions=versions, **content)


def _version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "not installed by pip")
