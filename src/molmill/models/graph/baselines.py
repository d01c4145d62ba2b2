"""What the network is left to learn of each target: its labels less a linear baseline, over a scale. All in float64.

A target with a two-part loss mostly has one value, such as a band gap of 0. The network learns the chance that a value
is another one, and what it then is. An L1 loss on all its labels would learn only their median.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from molmill.models.description import Description
from molmill.models.graph.readout import ATOM_READOUTS, READOUTS
from molmill.models.interface import State
from molmill.structures import Structures
from molmill.targets import Target, composition_terms, element_counts
from molmill.training.batches import in_order
from molmill.training.examples import Examples
from molmill.training.least_squares import least_squares

LOGIT_GAIN = 4.0  # turns an output, which is of the order of 1, into the logit of that chance


@dataclass(frozen=True, eq=False)
class Baselines:
    """The baseline and the scale of every target."""

    elements: np.ndarray  # the atomic numbers seen
    readouts: list[str]  # for each target, one of READOUTS
    coefficients: np.ndarray  # (targets, terms), for the columns of `_terms`; per atom, the first are elements' means
    scales: np.ndarray  # (targets,) the root mean square of what the baseline leaves
    usual: np.ndarray  # (targets,) the value that a two-part target mostly has, or NaN

    def state(self) -> dict[str, np.ndarray]:
        """Return its arrays, under the names that a model file has for them."""
        return {
            "elements": self.elements,
            "readouts": np.array([READOUTS.index(readout) for readout in self.readouts]),
            "baselines": self.coefficients,
            "scales": self.scales,
            "usual": self.usual,
        }

    @classmethod
    def restore(cls, state: State) -> "Baselines":
        """Rebuild the baselines from their `state`."""
        readouts = [READOUTS[position] for position in state["readouts"]]
        usual = state.get("usual", np.full(len(readouts), np.nan))  # model format 1 has no two-part targets
        return cls(state["elements"], readouts, state["baselines"], state["scales"], usual)

    @property
    def two_part(self) -> list[int]:
        """The positions of the targets that are learned in two parts."""
        return np.flatnonzero(~np.isnan(self.usual)).tolist()

    @property
    def output_readouts(self) -> list[str]:
        """The readout of each of the network's outputs: the targets, and then the two-part targets' chances."""
        chances = ["atom" if self.readouts[index] in ATOM_READOUTS else "intensive" for index in self.two_part]
        return self.readouts + chances

    def values(self, structures: Structures) -> list[np.ndarray]:
        """Return each target's baseline in its unit, as (structures,) or (atoms,)."""
        element_places = np.searchsorted(self.elements, structures.numbers)
        # einsum does not wake NumPy's BLAS threads, which would then spin on the cores that torch is using.
        of_structures = np.einsum("st,nt->ns", _terms(structures, self.elements), self.coefficients)
        values = []
        for index, readout in enumerate(self.readouts):
            own = self.coefficients[index][element_places] if readout in ATOM_READOUTS else of_structures[index]
            values.append(with_total_charge(structures, own) if readout == "charge" else own)
        return values

    def regressed_labels(self, structures: Structures, targets: Sequence[Target]) -> list[np.ndarray]:
        """Return each target's labels, with NaN in place of the value that a two-part target mostly has."""
        labels = [target.labels(structures) for target in targets]
        return [np.where(values == usual, np.nan, values) for values, usual in zip(labels, self.usual, strict=True)]


def with_total_charge(structures: Structures, charges: np.ndarray) -> np.ndarray:
    """Shift (atoms,) charges evenly, so that they add up to each structure's total."""
    excess = structures.sum_by_structure(charges) - structures.charges
    return charges - (excess / structures.sizes)[structures.owners]


def fit_baselines(examples: Examples[Structures], description: Description) -> Baselines:
    """Make two passes over all the rows, as an element may be rare: for the baselines, and for what they leave."""
    targets, elements = description.targets, np.array(description.numbers)
    terms = 3 * len(elements) + 3
    is_two_part = [target.learning.loss == "two-part" and not target.is_charge for target in targets]
    baselines = Baselines(
        elements=elements,
        readouts=["charge" if target.is_charge else target.pooling or "atom" for target in targets],
        coefficients=np.zeros((len(targets), terms)),
        scales=np.ones(len(targets)),
        usual=np.array(
            [target.usual_value if two else np.nan for target, two in zip(targets, is_two_part, strict=True)]
        ),
    )

    grams = np.zeros((len(targets), terms + 1, terms + 1))  # of the terms, and then the label
    for batch in in_order(examples):
        structure_terms = _terms(batch, elements)
        for index, labels in enumerate(baselines.regressed_labels(batch, targets)):
            rows = batch.numbers[:, None] == elements if targets[index].per_atom else structure_terms
            known = np.column_stack([rows, labels])[~np.isnan(labels)]
            used = [*range(rows.shape[1]), terms]
            grams[index][np.ix_(used, used)] += known.T @ known
    for index, readout in enumerate(baselines.readouts):
        baselines.coefficients[index] = _solve(grams[index], readout, len(elements), is_two_part[index])

    squares, counts = np.zeros(len(targets)), np.zeros(len(targets))
    for batch in in_order(examples):
        pairs = zip(baselines.regressed_labels(batch, targets), baselines.values(batch), strict=True)
        for index, (labels, baseline) in enumerate(pairs):
            squares[index] += np.nansum((labels - baseline) ** 2)
            counts[index] += np.count_nonzero(~np.isnan(labels))
    return replace(baselines, scales=np.sqrt(squares / counts).clip(1e-12))


def _solve(gram: np.ndarray, readout: str, elements: int, is_two_part: bool) -> np.ndarray:
    """A two-part target has too few other values to fit a term for each element, so all its elements share one."""
    counts, shares, extents, states = np.split(np.arange(3 * elements + 3), elements * np.arange(1, 4))
    groups = {"intensive": [shares], "dipole": [], "extent": [counts, extents]}.get(readout, [counts])
    coefficients = np.zeros(len(gram) - 1)
    if groups and is_two_part:
        shared = groups[0]
        coefficients[shared] = gram[shared, -1].sum() / gram[np.ix_(shared, shared)].sum()
    elif groups:
        coefficients = least_squares(gram, np.concatenate([*groups, states])).coefficients
    return coefficients


def _terms(structures: Structures, elements: np.ndarray) -> np.ndarray:
    """(structures, terms): each element's count, its share and its sum of r², and then the charge and spin."""
    numbers = elements.tolist()
    extents = element_counts(structures, numbers, np.square(structures.centred_positions).sum(axis=1))
    terms = composition_terms(element_counts(structures, numbers), structures.electronic_states)
    return np.hstack([terms[:, :-3], extents, terms[:, -3:]])
