"""A potential's loss, on the errors of energies, forces and stresses.

An error counts with its square while it is of the usual size, and beyond that in proportion. So the root mean square
falls, and a wrong label cannot pull the fit far. Each quantity's usual size is its recent mean error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from molmill.models.graph.potential.inputs import Graph
from molmill.models.graph.potential.references import References
from molmill.quantities import ENERGY, FORCES, STRESS, as_tensors, volumes
from molmill.structures import Structures
from molmill.targets import Target

QUANTITIES = (ENERGY, FORCES, STRESS)  # the order of their errors
USUAL_RANGE = 2.0  # recent mean errors, within which an error counts with its square
# The weights of a structure's energy and of its stress times its volume, in 1/Å, beside the force on one atom. Forces
# teach the most, so the energy's weight rises only towards the end.
FIRST_ENERGY_WEIGHT, LAST_ENERGY_WEIGHT, STRESS_WEIGHT = 1.0, 5.0, 0.1


@dataclass(frozen=True)
class Labels:
    """What the network should give for a batch. A missing label is NaN."""

    energies: Tensor  # (structures,) less the baseline
    forces: Tensor  # (atoms, 3)
    strain_slopes: Tensor  # (structures, 3, 3), the stress times the volume
    sizes: Tensor  # (structures,) the number of atoms

    @classmethod
    def of(cls, structures: Structures, targets: Sequence[Target], references: References) -> "Labels":
        """Take the labels of these targets."""
        given = {target.name: target.labels(structures) for target in targets}
        energies = given.get(ENERGY, np.nan) - references.baseline(structures)
        forces = given.get(FORCES, np.full_like(structures.positions, np.nan))
        stresses = np.where(references.misplaced_stress, np.nan, given.get(STRESS, np.nan))
        strain_slopes = as_tensors(stresses * volumes(structures)[:, None])
        return cls(*(torch.from_numpy(own).float() for own in (energies, forces, strain_slopes, structures.sizes)))


def loss_and_errors(
    graph: Graph, energies: Tensor, slopes: Tensor, labels: Labels, recent_errors: Tensor, done: float
) -> tuple[Tensor, Tensor]:
    """Return the loss, and a (2, QUANTITIES) tensor with the sums of the errors for each atom and their counts.

    `slopes` are the (pairs, 3) derivatives of the `energies`, and `done` is the share of the training that is over.
    """
    energy_weight = FIRST_ENERGY_WEIGHT + (LAST_ENERGY_WEIGHT - FIRST_ENERGY_WEIGHT) * done**3
    terms = [
        (energy_weight, (energies - labels.energies)[:, None], labels.sizes),
        (1.0, graph.forces(slopes) - labels.forces, torch.ones(len(labels.forces))),
        (STRESS_WEIGHT, (graph.strain_slopes(slopes) - labels.strain_slopes).flatten(1), labels.sizes),
    ]
    loss, errors = torch.zeros(()), torch.zeros(2, len(QUANTITIES))
    for place, (weight, differences, atoms) in enumerate(terms):
        is_known = ~differences.isnan().all(1)
        squares, atoms = differences[is_known].nan_to_num().square().sum(1), atoms[is_known]
        loss = loss + weight * (squares + (USUAL_RANGE * recent_errors[place] * atoms).square()).sqrt().sum()
        errors[0, place], errors[1, place] = (squares.detach().sqrt() / atoms).sum(), len(atoms)
    return loss, errors
