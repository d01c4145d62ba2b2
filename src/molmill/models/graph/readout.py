"""The network's last block: from each atom's features to the values of atoms and of structures.

Readout        The value                                         Its baseline has a term for each element's
extensive      a sum over the atoms                              count
intensive      a mean with learned weights                       share of the atoms
dipole         the length of sum(q r + atomic dipole)            (none)
extent         a sum of learned terms in 1 and r²                count and sum of r²
atom, charge   one for each atom; charges add up to the total    mean
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from molmill.models.graph.inputs import Graph
from molmill.models.graph.layers import Linear
from molmill.units import DEBYE_PER_E_ANGSTROM

READOUTS = ("extensive", "intensive", "dipole", "extent", "atom", "charge")  # a model stores their positions
ATOM_READOUTS = ("atom", "charge")
WEIGHTED_READOUTS = ("intensive", "charge", "dipole")  # the others share a structure's value equally among its atoms
TERM_SCALE = 0.25  # of an atom's term in a sum, and of its charge in e


class Outputs(NamedTuple):
    """What the network gives. Each list has a (structures,) or an (atoms,) tensor for each output."""

    values: list[Tensor]  # less the baseline, and in units of the target's scale
    log_expected_errors: list[Tensor]  # relative to the target's recent mean error in training
    features: Tensor  # (atoms, scalars), which the values are linear in
    shares: Tensor  # (atoms, outputs): how much of its structure's value each atom decides


@dataclass(frozen=True)
class Readout:
    """Gives each atom a term and a weight for each output, and pools them."""

    terms: Linear  # to each output's term, and then to the logit of its weight
    log_expected_error: Linear
    dipoles: Tensor  # (channels, outputs), from an atom's vectors to its own dipole

    def __call__(
        self, graph: Graph, features: Tensor, vectors: Tensor, readouts: Sequence[str], scales: Tensor
    ) -> Outputs:
        """Take the (atoms, scalars) features and the (atoms, 3, channels) vectors."""
        terms, logits = self.terms(features).chunk(2, 1)  # each (atoms, outputs)
        atom_errors = self.log_expected_error(features.detach())  # learning these must not change the values

        # A softmax over each structure's atoms.
        shares = (logits.clamp(-30, 30) * _are_weighted(tuple(readouts), terms.device)).exp()
        shares = shares / graph.for_atoms(graph.total(shares))

        # These are computed for all the outputs at once, and each output takes its column of one.
        sums = graph.total(terms)
        neutral = terms - shares * graph.for_atoms(sums)  # adds up to zero, as a charge's baseline has the total
        columns = {
            "extensive": (TERM_SCALE * sums).unbind(1),
            "intensive": graph.total(shares * terms).unbind(1),
            "atom": terms.unbind(1),
            "charge": neutral.unbind(1),
        }

        values = []
        for index, readout in enumerate(readouts):
            if readout == "dipole":
                charges = TERM_SCALE * neutral[:, index] + shares[:, index] * graph.for_atoms(graph.charges)
                dipoles = TERM_SCALE * vectors @ self.dipoles[:, index]
                values.append(DEBYE_PER_E_ANGSTROM / scales[index] * _dipole_lengths(graph, charges, dipoles))
            elif readout == "extent":
                squared_radii = graph.places.square().sum(1)
                values.append(TERM_SCALE * graph.total(terms[:, index] * squared_radii + logits[:, index]))
            else:
                values.append(columns[readout][index])

        errors = by_readout(readouts, of_structures=graph.total(shares.detach() * atom_errors), of_atoms=atom_errors)
        return Outputs(values, errors, features, shares)


def _dipole_lengths(graph: Graph, charges: Tensor, dipoles: Tensor) -> Tensor:
    """Return each structure's dipole in e Å, from its atoms' (atoms,) charges and their own (atoms, 3) dipoles."""
    moments = graph.total(charges[:, None] * graph.places + dipoles)
    return (moments.square().sum(1) + 1e-12).sqrt()


@cache
@torch.inference_mode(False)  # or a fit could not use what a prediction had cached
def _are_weighted(readouts: tuple[str, ...], device: torch.device) -> Tensor:
    """An (outputs,) mask. It is cached because making a tensor from a list waits for a GPU."""
    return torch.tensor([readout in WEIGHTED_READOUTS for readout in readouts], device=device)


def by_readout(readouts: Sequence[str], of_structures: Tensor, of_atoms: Tensor) -> list[Tensor]:
    """Take each output's column from the (structures, outputs) or the (atoms, outputs) tensor, as its readout says."""
    columns = zip(readouts, of_structures.unbind(1), of_atoms.unbind(1), strict=True)
    return [atoms if readout in ATOM_READOUTS else structures for readout, structures, atoms in columns]
