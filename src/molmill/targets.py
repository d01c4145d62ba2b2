"""What is learned. It is decided from the training labels, once for each fit, and stored in the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from molmill.structures import Structures

POOLING_IN_WORDS = {
    "extensive": "a sum over the atoms",
    "intensive": "a mean over the atoms",
    "dipole": "the length of a dipole",
    "extent": "a sum of terms in r²",
}


@dataclass(frozen=True)
class Target:
    """Lists by element follow the model's elements. The defaults say that nothing is known."""

    name: str
    per_atom: bool = False
    pooling: str = ""  # how atoms make up a structure's value: one of POOLING_IN_WORDS
    pooling_evidence: str = ""
    pooled_by_name: bool = False  # only its name says that it is a sum
    pooling_is_open: bool = False  # neither the data nor the study tells a sum from a mean
    smallest: int = 0  # atoms in a training structure with this label, free atoms aside
    largest: int = 0
    # Rows of a weight for each element's count and one for a constant. Each sums to zero on every training structure,
    # so the training labels cannot fix the baseline of a composition on which one does not.
    unvaried: list[list[float]] = field(default_factory=list)
    usual_value: float | None = None  # the value that more than half of the labels have, such as a metal's gap of 0
    baseline: str = ""  # the trivial model that its errors stand beside, in words
    baseline_terms: list[float] = field(default_factory=list)  # for `composition_terms`, or by element if per atom

    def trivial_values(self, structures: Structures, elements: Sequence[int]) -> np.ndarray:
        """What the baseline predicts, for each atom or each structure."""
        if self.per_atom:
            return np.array(self.baseline_terms)[np.searchsorted(elements, structures.numbers)]
        terms = composition_terms(element_counts(structures, elements), structures.electronic_states)
        return np.einsum("st,t->s", terms, self.baseline_terms)

    def beyond_training(self, structures: Structures, elements: Sequence[int]) -> dict[int, str]:
        """Why the training labels cannot fix a structure's value, by its index in the batch."""
        reasons, sizes = {}, structures.sizes
        if self.unvaried:
            counts = np.column_stack([element_counts(structures, elements), np.ones(len(structures))])
            reason = f"the training compositions vary too little to fix the baseline of {self.name} for this one"
            reasons = dict.fromkeys(np.flatnonzero(leaves_span(counts, np.array(self.unvaried))).tolist(), reason)
        if self.pooling_is_open:
            seen = f"{self.smallest}" + f" to {self.largest}" * (self.largest > self.smallest)
            for index in np.flatnonzero((sizes < self.smallest) | (sizes > self.largest)).tolist():
                reasons[index] = (
                    f"it has {sizes[index]} atoms, and training on {seen} did not tell whether {self.name} is a sum "
                    f"or a mean; it is taken as {POOLING_IN_WORDS[self.pooling]}, and the study's pooling can say so"
                )
        return reasons

    def widening(self, structures: Structures) -> np.ndarray | float:
        """The error of a sum grows with the atoms, as a supercell's is a multiple of its cell's."""
        return np.maximum(1, structures.sizes / self.largest) if self.pooling == "extensive" else 1.0


def element_counts(structures: Structures, elements: Sequence[int], weights: np.ndarray | None = None) -> np.ndarray:
    """(structures, elements): each element's atoms, or the sum of their `weights`. `elements` ascend."""
    cells = structures.owners * len(elements) + np.searchsorted(elements, structures.numbers)
    return np.bincount(cells, weights, len(structures) * len(elements)).reshape(-1, len(elements))


def composition_terms(counts: np.ndarray, states: np.ndarray) -> np.ndarray:
    """(structures, terms): each element's count, each element's share of the atoms, and the charge and spin."""
    counts = counts.astype(np.float64)
    return np.hstack([counts, counts / counts.sum(axis=1, keepdims=True), states])


def leaves_span(rows: np.ndarray, unvaried: np.ndarray) -> np.ndarray:
    """A mask of the rows that have a part along one of these unit vectors."""
    parts = np.abs(np.einsum("rt,dt->rd", rows, unvaried)).max(axis=1, initial=0)
    return parts > 1e-5 * np.linalg.norm(rows, axis=1)
