"""What the potential's network is shown of some structures, and how its slopes add up to forces and stress."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from molmill.models.graph.potential.pairs import Pairs
from molmill.models.graph.potential.references import References
from molmill.structures import Structures


@dataclass(frozen=True)
class Graph:
    """A batch of structures as tensors."""

    cutoff: float  # Å
    ends: Tensor  # (pairs, 2) int64, the first and the second atom
    vectors: Tensor  # (pairs, 3) in Å, from the first to the second
    elements: Tensor  # (atoms,) int64, positions among the model's elements
    states: Tensor  # (atoms, STATES), the atom's share of its structure's charge and spin
    free_energies: Tensor  # (atoms,) what each would have without a neighbour, less its baseline
    owners: Tensor  # (atoms,) int64
    structures: int

    @classmethod
    def of(cls, structures: Structures, pairs: Pairs, references: References) -> "Graph":
        """Take a batch and its pairs within the cutoff."""
        elements, owners = np.searchsorted(references.elements, structures.numbers), structures.owners
        states = 10 * structures.electronic_states / structures.sizes[:, None]
        return cls(
            cutoff=references.cutoff,
            ends=torch.from_numpy(np.column_stack([pairs.firsts, pairs.seconds]).astype(np.int64, copy=False)),
            vectors=torch.from_numpy(pairs.vectors).float(),
            elements=torch.from_numpy(elements),
            states=torch.from_numpy(states[owners]).float(),
            free_energies=torch.from_numpy((references.free_atoms - references.bound_atoms)[elements]).float(),
            owners=torch.from_numpy(owners),
            structures=len(structures),
        )

    def total(self, values: Tensor) -> Tensor:
        """Sum (atoms,) values over each structure."""
        return values.new_zeros(self.structures).index_add(0, self.owners, values)

    def forces(self, slopes: Tensor) -> Tensor:
        """Return the (atoms, 3) forces, from the energy's (pairs, 3) derivatives by the vectors."""
        forces = slopes.new_zeros(len(self.elements), 3)
        return forces.index_add(0, self.ends[:, 0], slopes).index_add(0, self.ends[:, 1], slopes, alpha=-1)

    def strain_slopes(self, slopes: Tensor) -> Tensor:
        """Return the energy's (structures, 3, 3) derivatives by a strain, which are the stress times the volume."""
        owners = self.owners.index_select(0, self.ends[:, 0])
        terms = slopes[:, :, None] * self.vectors[:, None]
        return slopes.new_zeros(self.structures, 3, 3).index_add(0, owners, terms)
