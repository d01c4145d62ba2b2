"""From the training labels to each `Target`: a sum or a mean, its trivial baseline, and what the labels cannot fix."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from molmill.decisions import Decision
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.quantities import ENERGY, FORCES, predicted_unit
from molmill.targets import POOLING_IN_WORDS, Per, Target
from molmill.training import outliers
from molmill.training.label_table import LabelTable, in_chunks
from molmill.training.least_squares import LinearFit, least_squares, unvaried_directions

# One baseline is preferred to another if it leaves at most this share of the other's squared error.
PREFERRED_ERROR_RATIO = 0.7
# It needs this share to overrule a target's name, or to be an extent, as much else grows with a molecule's length.
DECISIVE_ERROR_RATIO = 0.02
MIN_LOG_LIKELIHOOD_RATIO = 5.0  # of the two baselines, so that chance cannot explain the difference
_TOTAL_ENERGY = re.compile(r"(?i)(.*[_ .-])?(energy|totenergy|enthalpy|e|etot|toten|u0|zpve)([_ .-].*)?|[UHG]")
_NOT_A_TOTAL = re.compile(r"(?i)per[_ -]?atom|/atom|gap|homo|lumo|fermi|hull|excit|ioni[sz]|orbital|activation")


@dataclass(frozen=True)
class TrainingLabels:
    """A training set's labels, with what the study says of them."""

    table: LabelTable
    targets: Sequence[str]
    atom_targets: Sequence[str]
    units: Mapping[str, str]
    pooling: Mapping[str, str] | None = field(default_factory=dict)  # as stated; None for a model that pools no atoms
    quantities: Mapping[str, str] = field(default_factory=dict)  # from `potential_fields`

    def failed(self, training: np.ndarray, keep_outliers: bool = False) -> dict[int, str]:
        """The structures with a label that looks like a failed calculation, by row, with the cause."""
        table, causes = self.table, {}
        for column, name in reversed(list(enumerate(self.targets))):
            extremes = table.lowest[:, column]
            if name in self.atom_targets:
                atom_column = self.atom_targets.index(name)
                highest = table.highest[:, atom_column]
                extremes = np.where(np.abs(highest) > np.abs(extremes), highest, extremes)
            far = np.abs(extremes) > outliers.ABSURD
            # The frames with the largest forces teach a potential to repel, so those are kept.
            is_judged = not keep_outliers and self.quantities.get(name, ENERGY) == ENERGY
            if is_judged and name in self.atom_targets:
                far |= outliers.failed_atom_labels(table, column, atom_column, training)
            elif is_judged:
                far |= outliers.failed_structure_labels(table, column, training)
            for row in np.flatnonzero(far).tolist():
                causes[row] = (
                    f"its {name} of {extremes[row]:.6g} is so far from the others that it looks like a failure"
                )
        return causes

    def decide(self, training: np.ndarray, numbers: Sequence[int]) -> list[Target]:
        """Decide each target, from a mask of the training structures and the atomic numbers that those hold."""
        elements = self.table.counts[training].any(axis=0)
        if self.quantities:
            return [self._potential_target(name, training, elements, numbers) for name in self.targets]
        return [
            self._atom_target(name, training, elements)
            if name in self.atom_targets
            else self._structure_target(name, training, elements)
            for name in self.targets
        ]

    def _potential_target(
        self, name: str, training: np.ndarray, elements: np.ndarray, numbers: Sequence[int]
    ) -> Target:
        quantity, unit = self.quantities[name], self.units.get(name)
        if self.pooling and self.pooling.get(name, "extensive") != "extensive":
            raise MolmillError(f'pooling: "{name}" belongs to a potential, whose energy is always a sum')
        if quantity != ENERGY:
            per: Per = "atom" if quantity == FORCES else "structure"
            unit = predicted_unit(name, unit, vectors=[name])
            return Target(quantity, per, unit, task="potential", read_from=name, baseline="zero")

        table, labels = self.table, self.table.lowest[:, self.targets.index(name)]
        is_neutral = ~table.states[:, :2].any(axis=1)
        free_atoms: dict[int, float] = {}
        for row in np.flatnonzero(training & table.free_atoms & is_neutral & ~np.isnan(labels)):
            number = numbers[table.counts[row, elements].argmax()]
            free_atoms[number] = min(float(labels[row]), free_atoms.get(number, math.inf))  # its ground state
        return replace(
            replace(self, pooling={name: "extensive"})._structure_target(name, training, elements),
            name=ENERGY,
            task="potential",
            usual_value=None,
            read_from=name,
            free_atoms=dict(sorted(free_atoms.items())),
        )

    def _atom_target(self, name: str, training: np.ndarray, elements: np.ndarray) -> Target:
        if self.pooling and name in self.pooling:
            raise MolmillError(f'pooling: "{name}" is given per atom, so it is not pooled')
        table, column = self.table, self.atom_targets.index(name)
        counts = table.atom_counts[training, column].sum(axis=0, dtype=np.int64)[elements]
        sums = table.atom_sums[training, column].sum(axis=0)[elements]
        means = np.where(counts > 0, sums / counts.clip(1), sums.sum() / counts.sum())
        mostly_zero = counts.sum() > table.zeros[training, column].sum(dtype=np.int64) > counts.sum() / 2
        return Target(
            name,
            per="atom",
            unit=self.units.get(name),
            task="mostly constant" if mostly_zero else "regression",
            usual_value=0.0 if mostly_zero else None,
            baseline="each element's mean",
            baseline_terms=means.tolist(),
        )

    def _structure_target(self, name: str, training: np.ndarray, elements: np.ndarray) -> Target:
        table, sizes = self.table, self.table.sizes
        labels = table.lowest[:, self.targets.index(name)]
        rows = np.flatnonzero(training & ~np.isnan(labels))
        bound = rows[sizes[rows] > 1] if (sizes[rows] > 1).any() else rows  # free atoms say nothing of bound ones
        baselines = _Baselines(table, labels, bound)
        if self.pooling is None:
            pooling = _Pooling("", "", is_open=False)
        elif name in self.pooling:
            pooling = _Pooling(self.pooling[name], "the study says so", is_open=False)
        else:
            pooling = _detect_pooling(name, self.units.get(name), baselines)
        if pooling.kind in ("dipole", "extent") and np.isnan(table.extents[training]).any():
            raise MolmillError(f'pooling: "{name}" cannot be a molecule\'s {pooling.kind}, as the data is periodic')
        is_known = pooling.kind and not pooling.is_open
        baseline, terms = baselines.best()
        usual_value = outliers.usual_value(labels[rows])
        return Target(
            name,
            unit=self.units.get(name),
            task="regression" if usual_value is None else "mostly constant",
            pooling=pooling.kind,
            pooling_evidence=pooling.evidence,
            pooled_by_name=pooling.by_name,
            pooling_is_open=pooling.is_open,
            smallest=int(sizes[bound].min()),
            largest=int(sizes[bound].max()),
            unvaried=[] if pooling.kind == "dipole" else _unvaried(table, bound, elements, with_constant=not is_known),
            usual_value=usual_value,
            baseline=baseline,
            baseline_terms=terms[np.concatenate([elements, elements, [True] * 3])].tolist(),
        )


class _Baselines:
    """Least-squares fits of one target's training labels, as a sum, as a mean and as an extent."""

    def __init__(self, table: LabelTable, labels: np.ndarray, rows: np.ndarray) -> None:
        self.table, self.labels, self.rows = table, labels[rows], rows
        self.is_periodic = bool(np.isnan(table.extents[rows]).any())
        gram = np.zeros((1, 1))
        for chunk in in_chunks(rows):
            columns = np.column_stack([table.terms(chunk), np.nan_to_num(table.extents[chunk]), labels[chunk]])
            gram = gram + columns.T @ columns
        self.sums = least_squares(gram, table.columns("extensive"))
        self.means = least_squares(gram, table.columns("intensive"))
        self.extent = least_squares(gram, np.append(table.columns("extensive"), len(gram) - 2))

    def prefers(self, one: LinearFit, other: LinearFit, share: float) -> bool:
        """Whether one fit leaves so much less than another that chance cannot explain it."""
        ratio = (one.squared_error + 1e-300) / (other.squared_error + 1e-300)
        return ratio < share and (len(self.rows) - one.rank) / 2 * -math.log(ratio) > MIN_LOG_LIKELIHOOD_RATIO

    def best(self) -> tuple[str, np.ndarray]:
        """The trivial model with the least absolute error, in words and as coefficients of the table's terms."""
        median = np.zeros(len(self.sums.coefficients) - 1)
        median[self.table.columns("intensive")[:-3]] = np.median(self.labels)  # the shares add up to 1
        candidates = {
            "the median": (median, 1),
            "per-element sums": (self.sums.coefficients[:-1], self.sums.rank),
            "per-element means": (self.means.coefficients[:-1], self.means.rank),
        }

        def expected_error(name: str) -> float:
            """A fit with many terms for few labels does worse on new data, by about this factor."""
            terms, rank = candidates[name]
            predicted = np.concatenate([self.table.terms(chunk) @ terms for chunk in in_chunks(self.rows)])
            spare = len(self.rows) - rank
            return np.abs(predicted - self.labels).sum() / spare if spare > 0 else math.inf

        name = min(candidates, key=expected_error)
        return name, candidates[name][0]


@dataclass(frozen=True)
class _Pooling:
    kind: str
    evidence: str
    is_open: bool
    by_name: bool = False


def _detect_pooling(name: str, unit: str | None, fits: _Baselines) -> _Pooling:
    """Where the data cannot tell, either choice learns the sizes in training, and any other size is flagged."""
    if unit == "D" and fits.labels.min() >= 0 and not fits.is_periodic:
        return _Pooling("dipole", "its unit is D and no label is negative", is_open=False)
    if not fits.is_periodic and all(
        fits.prefers(fits.extent, other, DECISIVE_ERROR_RATIO) for other in (fits.sums, fits.means)
    ):
        return _Pooling("extent", "sums of r² fit the training labels far better than anything else", is_open=False)
    if fits.prefers(fits.sums, fits.means, PREFERRED_ERROR_RATIO):
        return _Pooling(
            "extensive", "per-element sums fit the training labels clearly better than means", is_open=False
        )
    is_total = bool(_TOTAL_ENERGY.fullmatch(name)) and not _NOT_A_TOTAL.search(name)
    if fits.prefers(fits.means, fits.sums, DECISIVE_ERROR_RATIO if is_total else PREFERRED_ERROR_RATIO):
        return _Pooling(
            "intensive", "per-element means fit the training labels clearly better than sums", is_open=False
        )
    sizes = fits.table.sizes[fits.rows]
    seen = f"all have {sizes[0]} atoms" if np.ptp(sizes) == 0 else f"have {sizes.min()} to {sizes.max()} atoms"
    evidence = f"the training structures {seen}, and their labels cannot tell a sum from a mean"
    if fits.sums.squared_error < PREFERRED_ERROR_RATIO * fits.means.squared_error:
        return _Pooling("extensive", f"{evidence}, but sums fit them better", is_open=True)
    if is_total:
        return _Pooling("extensive", f"{evidence}, but the name is that of a total energy", is_open=True, by_name=True)
    return _Pooling("intensive", evidence, is_open=True)


def _unvaried(table: LabelTable, rows: np.ndarray, elements: np.ndarray, with_constant: bool) -> list[list[float]]:
    """`Target.unvaried`. Without the constant, a multiple of a training composition is fixed as well as it is."""
    gram = np.zeros((1, 1))
    for chunk in in_chunks(rows):
        counts = np.column_stack([table.counts[chunk][:, elements], np.ones(len(chunk))])
        gram = gram + counts.T @ counts
    if with_constant:
        return unvaried_directions(gram).tolist()
    return np.pad(unvaried_directions(gram[:-1, :-1]), ((0, 0), (0, 1))).tolist()


def target_decisions(targets: Sequence[Target], model: str) -> list[Decision]:
    """Record how a model's targets were decided. Those that were decided alike share a line."""
    if targets[0].of_potential:
        return _potential_decisions(targets, model)
    alike: dict[tuple[str, str], list[str]] = {}
    for target in targets:
        if target.pooling:
            choice = POOLING_IN_WORDS[target.pooling]
            if target.pooling_is_open:
                choice += ", and other sizes are flagged"
            alike.setdefault((choice, target.pooling_evidence), []).append(target.name)
    decisions = [
        Decision(f"pooling of {', '.join(names)}", choice, evidence, f"models.{model}.pooling")
        for (choice, evidence), names in alike.items()
    ]
    for target in targets:
        if target.usual_value is not None:
            choice = f"it is mostly {target.usual_value:g}, so the other values are learned and calibrated apart"
            evidence = "more than half of the training labels have exactly that value"
            decisions.append(Decision(f"values of {target.name}", choice, evidence, f"models.{model}.targets"))
    return decisions


def _potential_decisions(targets: Sequence[Target], model: str) -> list[Decision]:
    sources = ", ".join(f'{target.name} from "{target.label_field}"' for target in targets)
    key = f"models.{model}.targets"
    choice = f"one energy and its derivatives, computed on the CPU: {sources}"
    decisions = [Decision("potential", choice, "the fields' names say so", key)]
    for target in targets:
        if target.free_atoms:
            choice = ", ".join(f"{SYMBOLS[number]} {energy:.4f}" for number, energy in target.free_atoms.items())
            decisions.append(Decision("energies of free atoms", choice, "the data has these atoms alone", "data.path"))
    return decisions
