"""What the network is left to learn of each target, and how atoms make up a structure's value. All in float64.

Readout        The value                                         Its baseline has a term for each element's
extensive      a sum over the atoms                              count
intensive      a mean with learned weights                       share of the atoms
dipole         the length of sum(q r + atomic dipole)            (none)
extent         a sum of learned terms in 1 and r²                count and sum of r²
atom, charge   one for each atom; charges add up to the total    mean

A target that mostly has one value, such as a band gap of 0, is learned in two parts: the chance that a value is
another one, and what it then is. An L1 loss on all its labels would learn only their median.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from molmill.structures import Structures
from molmill.targets import Target, composition_terms, element_counts
from molmill.training.batches import in_order
from molmill.training.examples import Examples
from molmill.training.least_squares import least_squares

READOUTS = ("extensive", "intensive", "dipole", "extent", "atom", "charge")  # a model stores their positions
LOGIT_GAIN = 4.0  # turns an output, which is of the order of 1, into the logit of that chance


@dataclass(frozen=True, eq=False)
class Targets:
    elements: np.ndarray  # the atomic numbers seen
    readouts: np.ndarray  # (targets,) positions in READOUTS
    baselines: np.ndarray  # (targets, terms), for the columns of `_terms`; per atom, the first are the elements' means
    scales: np.ndarray  # (targets,) the root mean square of what the baseline leaves
    usual: np.ndarray  # (targets,) the value that a target mostly has, or NaN

    @property
    def kinds(self) -> list[str]:
        return [READOUTS[readout] for readout in self.readouts]

    @property
    def two_part(self) -> list[int]:
        """The targets that mostly have one value. The network's outputs for their chances follow all the targets."""
        return np.flatnonzero(~np.isnan(self.usual)).tolist()

    @property
    def output_kinds(self) -> list[str]:
        kinds = self.kinds
        return kinds + ["atom" if per_atom(kinds[index]) else "intensive" for index in self.two_part]

    def offsets(self, structures: Structures) -> list[np.ndarray]:
        """Each target's baseline, for each atom or each structure."""
        terms, kinds = _terms(structures, self.elements), np.searchsorted(self.elements, structures.numbers)
        # einsum does not wake NumPy's BLAS threads, which would then spin on the cores that torch is using.
        whole = np.einsum("st,nt->ns", terms, self.baselines)
        offsets = [self.baselines[i][kinds] if per_atom(kind) else whole[i] for i, kind in enumerate(self.kinds)]
        for offset, kind in zip(offsets, self.kinds, strict=True):
            if kind == "charge":  # the network's part adds up to zero
                offset -= ((structures.sum_by_structure(offset) - structures.charges) / structures.sizes)[
                    structures.owners
                ]
        return offsets

    def regressed(self, labels: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each target's labels, with NaN in place of the value that it mostly has."""
        return [np.where(values == usual, np.nan, values) for values, usual in zip(labels, self.usual, strict=True)]


def per_atom(readout: str) -> bool:
    return readout in ("atom", "charge")


def labels(structures: Structures, about: Mapping[str, Any]) -> list[np.ndarray]:
    s = structures
    return [(s.atom_fields if name in about["atom_targets"] else s.fields)[name] for name in about["targets"]]


def fit_targets(examples: Examples[Structures], about: Mapping[str, Any], decided: Sequence[Target]) -> Targets:
    """Two passes over all the rows, as an element may be rare: for the baselines, and for what they leave."""
    elements, size = np.array(about["numbers"]), 3 * len(about["numbers"]) + 3
    kinds = ["charge" if t.name in about["charges"] else t.pooling or "atom" for t in decided]
    usual = [np.nan if t.usual_value is None or t.name in about["charges"] else t.usual_value for t in decided]
    readouts, unscaled = np.array([READOUTS.index(kind) for kind in kinds]), np.ones(len(kinds))
    targets = Targets(elements, readouts, np.zeros((len(kinds), size)), unscaled, np.array(usual))

    grams = np.zeros((len(kinds), size + 1, size + 1))
    for batch in in_order(examples):
        terms = _terms(batch, elements)
        for index, values in enumerate(targets.regressed(labels(batch, about))):
            rows = batch.numbers[:, None] == elements if per_atom(kinds[index]) else terms
            known = np.column_stack([rows, values])[~np.isnan(values)]
            used = [*range(rows.shape[1]), size]
            grams[index][np.ix_(used, used)] += known.T @ known
    for index, kind in enumerate(kinds):
        targets.baselines[index] = _baseline(grams[index], kind, len(elements), index in targets.two_part)

    sums = np.zeros((len(kinds), 2))
    for batch in in_order(examples):
        regressed = targets.regressed(labels(batch, about))
        for index, (values, offset) in enumerate(zip(regressed, targets.offsets(batch), strict=True)):
            sums[index] += np.nansum((values - offset) ** 2), np.count_nonzero(~np.isnan(values))
    return replace(targets, scales=np.sqrt(sums[:, 0] / sums[:, 1]).clip(1e-12))


def _baseline(gram: np.ndarray, kind: str, elements: int, two_part: bool) -> np.ndarray:
    """A two-part target has too few other values to fit a term for each element, so all its elements share one."""
    counts, shares, extents, states = np.split(np.arange(3 * elements + 3), elements * np.arange(1, 4))
    own = {"intensive": [shares], "dipole": [], "extent": [counts, extents]}.get(kind, [counts])
    coefficients = np.zeros(len(gram) - 1)
    if own and two_part:
        coefficients[own[0]] = gram[own[0], -1].sum() / gram[np.ix_(own[0], own[0])].sum()
    elif own:
        coefficients = least_squares(gram, np.concatenate([*own, states])).coefficients
    return coefficients


def _terms(structures: Structures, elements: np.ndarray) -> np.ndarray:
    """(structures, terms): each element's count, its share and its sum of r², and then the charge and spin."""
    numbers = elements.tolist()
    extents = element_counts(structures, numbers, np.square(structures.centred_positions).sum(axis=1))
    terms = composition_terms(element_counts(structures, numbers), structures.electronic_states)
    return np.hstack([terms[:, :-3], extents, terms[:, -3:]])
