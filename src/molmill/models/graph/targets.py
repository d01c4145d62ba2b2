"""What the network is left to learn of each target, and how atoms make up a structure's value. All in float64.

Readout        The value                                         Its baseline has a term for each element's
extensive      a sum over the atoms                              count
intensive      a mean with learned weights                       share of the atoms
dipole         the length of sum(q r + atomic dipole)            (none)
extent         a sum of learned terms in 1 and r²                count and sum of r²
atom, charge   one for each atom; charges add up to the total    mean
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from molmill.errors import MolmillError
from molmill.models.dipoles import from_centre
from molmill.models.graph.inputs import electronic_states
from molmill.structures import Structures
from molmill.training.batches import in_order
from molmill.training.examples import Examples

READOUTS = ("extensive", "intensive", "dipole", "extent", "atom", "charge")  # a model stores their positions
CLEARLY = 0.7  # a baseline must leave at most this share of another's squared error to be preferred to it
FAR = 0.02  # and the one for an extent this share, as much else grows with a molecule's length


@dataclass(frozen=True, eq=False)
class Targets:
    elements: np.ndarray  # the atomic numbers seen
    readouts: np.ndarray  # (targets,) positions in READOUTS
    baselines: np.ndarray  # (targets, terms), for the columns of `_terms`; per atom, the first are the elements' means
    scales: np.ndarray  # (targets,) the root mean square of what the baseline leaves

    @property
    def kinds(self) -> list[str]:
        return [READOUTS[readout] for readout in self.readouts]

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


def per_atom(readout: str) -> bool:
    return readout in ("atom", "charge")


def labels(structures: Structures, about: Mapping[str, Any]) -> list[np.ndarray]:
    s = structures
    return [(s.atom_fields if name in about["atom_targets"] else s.fields)[name] for name in about["targets"]]


def fit_targets(examples: Examples[Structures], about: Mapping[str, Any], pooling: Mapping[str, str]) -> Targets:
    """Two passes over all the rows, as an element may be rare: for the baselines, and for what they leave."""
    names, elements = about["targets"], np.array(about["numbers"])
    size = 3 * len(elements) + 3
    grams, lowest, periodic = np.zeros((len(names), size + 1, size + 1)), np.full(len(names), np.inf), False
    for batch in in_order(examples):
        terms, periodic = _terms(batch, elements), periodic or bool(batch.pbc.any())
        for index, values in enumerate(labels(batch, about)):
            rows = batch.numbers[:, None] == elements if names[index] in about["atom_targets"] else terms
            known = np.column_stack([rows, values])[~np.isnan(values)]
            used = [*range(rows.shape[1]), size]
            grams[index][np.ix_(used, used)] += known.T @ known
            lowest[index] = min(lowest[index], known[:, -1].min(initial=np.inf))
    readouts, baselines = [], []
    for name, gram, low in zip(names, grams, lowest, strict=True):
        fits = {kind: _least_squares(gram, columns) for kind, columns in _columns(len(elements)).items()}
        if name in about["atom_targets"]:
            if name in pooling:
                raise MolmillError(f'pooling: "{name}" is given per atom, so it is not pooled')
            kind = "charge" if name in about["charges"] else "atom"
        elif not (kind := pooling.get(name, "")):
            is_dipole = about["units"].get(name) == "D" and low >= 0
            kind = _detect({key: fit[1] for key, fit in fits.items()}, is_dipole, periodic)
        if periodic and kind in ("dipole", "extent"):
            raise MolmillError(f'pooling: "{name}" cannot be a molecule\'s {kind}, as the data is periodic')
        readouts.append(READOUTS.index(kind))
        baselines.append(fits["extensive" if per_atom(kind) else kind][0])
    unscaled = Targets(elements, np.array(readouts), np.array(baselines), np.ones(len(names)))
    sums = np.zeros((len(names), 2))
    for batch in in_order(examples):
        for index, (values, offset) in enumerate(zip(labels(batch, about), unscaled.offsets(batch), strict=True)):
            sums[index] += np.nansum((values - offset) ** 2), np.count_nonzero(~np.isnan(values))
    return Targets(elements, unscaled.readouts, unscaled.baselines, np.sqrt(sums[:, 0] / sums[:, 1]).clip(1e-12))


def _detect(errors: Mapping[str, float], is_dipole: bool, periodic: bool) -> str:
    """Where all structures have one size, the data cannot tell, and a weighted mean can learn a sum too."""
    if is_dipole and not periodic:
        return "dipole"
    if not periodic and errors["extent"] < FAR * min(errors["extensive"], errors["intensive"]):
        return "extent"
    return "extensive" if errors["extensive"] < CLEARLY * errors["intensive"] else "intensive"


def _terms(structures: Structures, elements: np.ndarray) -> np.ndarray:
    """(structures, terms): each element's count, its share and its sum of r², and then the charge and spin."""
    cells = structures.owners * len(elements) + np.searchsorted(elements, structures.numbers)
    counts, extents = (
        np.bincount(cells, weights, len(structures) * len(elements)).reshape(-1, len(elements))
        for weights in (None, (from_centre(structures) ** 2).sum(axis=1))
    )
    return np.hstack([counts, counts / structures.sizes[:, None], extents, electronic_states(structures)])


def _columns(elements: int) -> dict[str, list[int]]:
    counts, shares, extents, states = (
        list(part) for part in np.split(np.arange(3 * elements + 3), elements * np.arange(1, 4))
    )
    return {
        "extensive": counts + states,
        "intensive": shares + states,
        "dipole": [],
        "extent": counts + extents + states,
    }


def _least_squares(gram: np.ndarray, columns: Sequence[int]) -> tuple[np.ndarray, float]:
    """The coefficients of these columns for the last one, and the squared error that they leave."""
    coefficients, moments = np.zeros(len(gram) - 1), gram[columns, -1]
    norms = np.sqrt(gram[columns, columns]).clip(1e-30)
    scaled = gram[np.ix_(columns, columns)] / np.outer(norms, norms)
    coefficients[columns] = np.linalg.lstsq(scaled, moments / norms, rcond=1e-11)[0] / norms
    return coefficients, max(gram[-1, -1] - coefficients[columns] @ moments, 1e-13 * gram[-1, -1])
