"""What is learned.

A `Target` is decided once, from a fit's training labels, and is stored in the model. Everything that differs from one
target to another is asked of it: the loss, the metrics, the intervals, the output columns and the plot.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from molmill.quantities import COMPONENTS, ENERGY, vector_labels
from molmill.structures import Structures

Per = Literal["structure", "atom"]
Plot = Literal["parity", "parity by element"]

POOLING_IN_WORDS = {
    "extensive": "a sum over the atoms",
    "intensive": "a mean over the atoms",
    "dipole": "the length of a dipole",
    "extent": "a sum of terms in r²",
}


@dataclass(frozen=True)
class LearningTask:
    """How one sort of target is learned and judged."""

    # Two parts are whether a value is the usual one, and what it is if it is not.
    loss: Literal["absolute", "two-part", "huber"]
    metrics: tuple[str, ...]  # keys of `training.metrics.METRICS`
    judged_by: str  # the metric on which a model has to beat the trivial baseline


_REGRESSION_METRICS = ("mae", "rmse", "mse", "r2", "coverage", "half_width")
LEARNING_TASKS = {
    "regression": LearningTask(loss="absolute", metrics=_REGRESSION_METRICS, judged_by="mae"),
    # The usual value has the least absolute error on such a target, and is of no use as a prediction.
    "mostly constant": LearningTask(loss="two-part", metrics=_REGRESSION_METRICS, judged_by="rmse"),
    # The energy of a potential or one of its derivatives. The target's name says which.
    "potential": LearningTask(loss="huber", metrics=_REGRESSION_METRICS, judged_by="rmse"),
}


@dataclass(frozen=True)
class Target:
    """A property to learn. It has a row of values for each structure or for each atom, as `per` says.

    Lists by element follow the model's elements. The defaults say that nothing is known.
    """

    name: str
    per: Per = "structure"
    unit: str | None = None
    task: str = "regression"  # a key of LEARNING_TASKS
    usual_value: float | None = None  # what a mostly constant target mostly is, such as a metal's gap of 0
    is_charge: bool = False  # its atoms' values add up to the structure's total charge
    read_from: str = ""  # the data's field that holds its labels, if that has another name
    free_atoms: dict[int, float] = field(default_factory=dict)  # a potential's energy of each free atom that is known

    pooling: str = ""  # how atoms make up a structure's value: a key of POOLING_IN_WORDS
    pooling_evidence: str = ""
    pooled_by_name: bool = False  # only its name says that it is a sum
    pooling_is_open: bool = False  # neither the data nor the study tells a sum from a mean
    smallest: int = 0  # atoms in a training structure with this label, free atoms aside
    largest: int = 0
    # Rows of a weight for each element's count and one for a constant. Each sums to zero on every training structure,
    # so the training labels cannot fix the baseline of a composition on which one does not.
    unvaried: list[list[float]] = field(default_factory=list)

    baseline: str = ""  # the trivial model that its errors stand beside, in words
    baseline_terms: list[float] = field(default_factory=list)  # for `composition_terms`, or by element if per atom

    @property
    def per_atom(self) -> bool:
        """Whether each atom has a value."""
        return self.per == "atom"

    @property
    def components(self) -> tuple[str, ...]:
        """The names of the numbers in a row, such as x, y and z. There are none if a row is one number."""
        return COMPONENTS.get(self.name, ()) if self.of_potential else ()

    @property
    def of_potential(self) -> bool:
        """Whether it is the energy, the forces or the stress of a potential."""
        return self.task == "potential"

    @property
    def label_field(self) -> str:
        """The name that the data and the study have for it."""
        return self.read_from or self.name

    @property
    def learning(self) -> LearningTask:
        """Its loss and its metrics."""
        return LEARNING_TASKS[self.task]

    @property
    def plot(self) -> Plot:
        """How the report draws its predictions."""
        return "parity by element" if self.per_atom else "parity"

    @property
    def output_columns(self) -> list[str]:
        """The fields that `predict` writes: the value, and the ends of its interval or a vector's one half-width."""
        if self.components:
            return [self.name, f"{self.name}_uncertainty"]
        return [self.name, f"{self.name}_lower", f"{self.name}_upper"]

    def fields_of(self, structures: Structures, vectors: bool = False) -> dict[str, np.ndarray]:
        """Return those of a batch's fields, or of its vector fields, that have the same rows as this target."""
        if vectors:
            return structures.atom_vector_fields if self.per_atom else structures.vector_fields
        return structures.atom_fields if self.per_atom else structures.fields

    def labels(self, structures: Structures) -> np.ndarray:
        """Return the (rows,) or (rows, components) labels in its unit, with NaN where one is missing."""
        if self.components:
            return vector_labels(structures, self.label_field)
        return self.fields_of(structures)[self.label_field]

    def for_components(self, values: np.ndarray) -> np.ndarray:
        """Repeat each row of an array for each component, so that it goes with the flattened labels."""
        return values.repeat(len(self.components), axis=0) if self.components else values

    def row_owners(self, structures: Structures) -> np.ndarray:
        """Return the (rows,) index of each value's structure in the batch."""
        return structures.owners if self.per_atom else np.arange(len(structures))

    def row_elements(self, structures: Structures) -> np.ndarray:
        """Return the (rows,) atomic number of each value's atom, or 0 for a value of a whole structure."""
        return structures.numbers if self.per_atom else np.zeros(len(structures), np.uint8)

    def unusual_rows(self, labels: np.ndarray) -> np.ndarray:
        """Return a mask of the flattened labels that differ from the usual value, which intervals must also hold."""
        if self.usual_value is None:
            return np.zeros(labels.size, bool)
        return (labels != self.usual_value) & ~np.isnan(labels)

    def interval_widening(self, structures: Structures) -> np.ndarray | float:
        """Return the factor by which each interval grows, as a supercell's error is a multiple of its cell's."""
        if self.of_potential:  # its errors are calibrated for each atom
            return structures.sizes if self.name == ENERGY else 1.0
        return np.maximum(1, structures.sizes / self.largest) if self.pooling == "extensive" else 1.0

    def trivial_values(self, structures: Structures, elements: Sequence[int]) -> np.ndarray:
        """Return the trivial baseline's predictions, shaped as the labels. `elements` are the model's."""
        if self.components:
            return np.zeros((len(self.row_owners(structures)), len(self.components)))
        if self.per_atom:
            return np.array(self.baseline_terms)[np.searchsorted(elements, structures.numbers)]
        terms = composition_terms(element_counts(structures, elements), structures.electronic_states)
        return np.einsum("st,t->s", terms, self.baseline_terms)

    def beyond_training(self, structures: Structures, elements: Sequence[int]) -> dict[int, str]:
        """Say why the training labels cannot fix a structure's value, by its index in the batch."""
        reasons, sizes = {}, structures.sizes
        if self.unvaried:
            counts = np.column_stack([element_counts(structures, elements), np.ones(len(structures))])
            reason = f"the training compositions vary too little to fix the baseline of {self.name} for this one"
            reasons = dict.fromkeys(np.flatnonzero(leaves_span(counts, np.array(self.unvaried))).tolist(), reason)
        if self.pooling_is_open:
            seen = f"{self.smallest} to {self.largest}" if self.largest > self.smallest else f"{self.smallest}"
            for index in np.flatnonzero((sizes < self.smallest) | (sizes > self.largest)).tolist():
                reasons[index] = (
                    f"it has {sizes[index]} atoms, and training on {seen} did not tell whether {self.name} is a sum "
                    f"or a mean; it is taken as {POOLING_IN_WORDS[self.pooling]}, and the study's pooling can say so"
                )
        return reasons


def element_counts(structures: Structures, elements: Sequence[int], weights: np.ndarray | None = None) -> np.ndarray:
    """Return (structures, elements) counts of atoms, or sums of their (atoms,) `weights`. `elements` ascend."""
    cells = structures.owners * len(elements) + np.searchsorted(elements, structures.numbers)
    return np.bincount(cells, weights, len(structures) * len(elements)).reshape(-1, len(elements))


def composition_terms(counts: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Return (structures, terms): each element's count, each element's share of the atoms, and the charge and spin."""
    counts = counts.astype(np.float64)
    return np.hstack([counts, counts / counts.sum(axis=1, keepdims=True), states])


def leaves_span(rows: np.ndarray, unvaried: np.ndarray) -> np.ndarray:
    """Return a mask of the (rows, terms) that have a part along one of these (directions, terms) unit vectors."""
    parts = np.abs(np.einsum("rt,dt->rd", rows, unvaried)).max(axis=1, initial=0)
    return parts > 1e-5 * np.linalg.norm(rows, axis=1)
