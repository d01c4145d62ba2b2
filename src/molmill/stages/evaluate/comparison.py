"""Predictions beside their labels, for one shard's test structures, and the errors between them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from molmill.elements import SYMBOLS
from molmill.models.dipoles import dipoles
from molmill.models.model import Assessment, Model
from molmill.quantities import ENERGY, ENERGY_PER_ATOM
from molmill.storage.shards import row_keys
from molmill.targets import Target
from molmill.training.metrics import Errors, MetricRow
from molmill.units import standard

THIRDS = ("narrow", "middle", "wide")  # of the rows, by the width of their intervals
SUBSETS = (*THIRDS, "flagged")


@dataclass(frozen=True)
class Comparison:
    """The labelled rows of a target, or of a quantity that is derived from one, in the unit of the report."""

    quantity: Target  # its name, its unit and its baseline
    is_stored: bool  # whether its rows are kept, or only their errors
    structure: np.ndarray  # each (rows,)
    atom: np.ndarray  # -1 for a value of a whole structure
    Z: np.ndarray  # 0 for such a value
    component: np.ndarray  # its position among the target's components, or 0
    reference: np.ndarray
    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    trivial: np.ndarray  # what the trivial baseline predicts
    flag: np.ndarray

    def metric_rows(self, subsets: Mapping[str, np.ndarray]) -> list[MetricRow]:
        """Sum the errors of all the rows, of each element's, and of those in each of these masks."""
        groups = {"all": np.ones(len(self.Z), bool)}
        groups |= {SYMBOLS[number]: number == self.Z for number in np.unique(self.Z) if number}
        widths = self.upper - self.predicted
        return [
            MetricRow(
                target=self.quantity.name,
                unit=self.quantity.unit or "",
                group=group,
                baseline=self.quantity.baseline,
                errors=Errors.of(self.reference[rows], self.predicted[rows], widths[rows], self.trivial[rows]),
            )
            for group, rows in (groups | dict(subsets)).items()
            if rows.any()
        ]


def compare(
    model: Model, assessed: Assessment, report_units: Mapping[str, str]
) -> Iterator[tuple[Comparison, list[MetricRow]]]:
    """Compare each target with its labels, and then what is derived from it.

    That is a potential's energy for each atom, a charge's dipole, and a charge as it was before its correction.
    """
    structures, values = assessed.structures, assessed.values
    for index, target in enumerate(model.description.targets):
        labels = target.labels(structures)
        trivial = target.trivial_values(structures, model.description.numbers)
        unit = report_units.get(target.label_field)
        unit_size = standard(unit or "", of_tensor=bool(target.components))[1]

        comparison = _comparison(
            replace(target, unit=unit or target.unit), assessed, labels, values[target.name], trivial
        )
        comparison = _divided(comparison, unit_size)
        is_energy = target.of_potential and target.name == ENERGY
        sizes = structures.sizes[~np.isnan(labels)] if is_energy else 1
        subsets = {"flagged": comparison.flag != ""}
        widths = comparison.upper - comparison.predicted
        if model.intervals and not np.isnan(widths).any():
            calibrated_widths = widths / sizes if is_energy else widths
            thirds = np.searchsorted(model.intervals.thirds[index] / unit_size, calibrated_widths)
            subsets |= {name: thirds == place for place, name in enumerate(THIRDS)}
        yield comparison, comparison.metric_rows(subsets)

        if is_energy:
            comparison = replace(
                _divided(comparison, sizes), quantity=replace(comparison.quantity, name=ENERGY_PER_ATOM)
            )
            yield comparison, comparison.metric_rows({})

        raw = replace(target, name=f"{target.name}_raw")
        if raw.name in values and raw.name not in model.targets:
            comparison = replace(_comparison(raw, assessed, labels, values[raw.name], trivial), is_stored=False)
            yield comparison, comparison.metric_rows({})

        dipole_unit = "D" if target.unit == "e" else "D (for charges in e)"
        dipole = replace(target, name=f"{target.name}_dipole", per="structure", unit=dipole_unit)
        if target.is_charge and dipole.name not in model.targets:
            comparison = _comparison(
                dipole,
                assessed,
                reference=dipoles(structures, labels),
                predicted=dipoles(structures, values[target.name]),
                trivial=dipoles(structures, trivial),
            )
            yield comparison, comparison.metric_rows({})


def total_rows(rows: Sequence[MetricRow], targets: Sequence[Target]) -> list[MetricRow]:
    """Join the rows of several shards and folds. The targets come first, and take their baseline's name from here."""
    leading = [ENERGY_PER_ATOM] if targets[0].of_potential else []
    by_quantity: dict[str, dict[str, list[MetricRow]]] = {name: {} for name in leading + [own.name for own in targets]}
    for row in rows:
        by_quantity.setdefault(row.target, {}).setdefault(row.group, []).append(row)

    baselines = {target.name: target.baseline for target in targets}
    totals = []
    for name, groups in by_quantity.items():
        for group in sorted(groups, key=["all", *SYMBOLS, *SUBSETS].index):
            first = groups[group][0]
            errors = Errors.total([row.errors for row in groups[group]])
            totals.append(replace(first, baseline=baselines.get(name, first.baseline), errors=errors))
    return totals


def _comparison(
    quantity: Target, assessed: Assessment, reference: np.ndarray, predicted: np.ndarray, trivial: np.ndarray
) -> Comparison:
    structures, labelled = assessed.structures, ~np.isnan(reference)
    rows, *components = np.nonzero(labelled)
    keys = row_keys(structures, quantity.per_atom)
    no_interval = np.full(reference.shape, np.nan)
    return Comparison(
        quantity=quantity,
        is_stored=True,
        structure=keys["structure"][rows],
        atom=keys.get("atom", np.full(len(reference), -1, np.int32))[rows],
        Z=quantity.row_elements(structures)[rows],
        component=(components[0] if components else np.zeros(len(rows))).astype(np.int8),
        reference=reference[labelled],
        predicted=predicted[labelled],
        lower=assessed.lower.get(quantity.name, no_interval)[labelled],
        upper=assessed.upper.get(quantity.name, no_interval)[labelled],
        trivial=trivial[labelled],
        flag=assessed.flags[quantity.row_owners(structures)][rows],
    )


def _divided(comparison: Comparison, size: np.ndarray | float) -> Comparison:
    return replace(
        comparison,
        reference=comparison.reference / size,
        predicted=comparison.predicted / size,
        lower=comparison.lower / size,
        upper=comparison.upper / size,
        trivial=comparison.trivial / size,
    )
