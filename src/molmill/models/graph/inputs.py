"""What the network is shown of some structures: elements, charge and spin, and the pairs within its cutoff."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from molmill.descriptors.neighbours import find_neighbours
from molmill.kernels import kernel
from molmill.models.graph.messages import Pairs
from molmill.structures import Structures

KNOTS = 20  # of a radial filter, which is a quadratic spline
NEAREST = 0.6  # Å, where the knots start
STATES = 6  # numbers that tell an atom its structure's charge and spin


@dataclass(frozen=True)
class Graph:
    """A batch of structures as tensors on one device."""

    pairs: Pairs
    numbers: Tensor  # (atoms,) int64
    states: Tensor  # (atoms, STATES)
    places: Tensor  # (atoms, 3) in Å, about the centre of nuclear charge
    owners: Tensor  # (atoms,) int64
    charges: Tensor  # (structures,) in e
    sizes: Tensor  # (structures, 1) the number of atoms, as float32

    @classmethod
    def of(cls, structures: Structures, cutoff: float, strength: float) -> "Graph":
        """Find the pairs within `cutoff` Å, on the host. `strength` scales every message."""

        def tensor(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values.astype("f4" if values.dtype.kind == "f" else "i8", copy=False))

        near = find_neighbours(structures, cutoff)
        knots = np.empty(len(near.atoms), np.int64)
        weights = np.empty((len(near.atoms), 3), np.float32)
        harmonics = np.empty((len(near.atoms), 8), np.float32)
        _describe_pairs(near.vectors, np.log1p(near.distances), cutoff, strength, knots, weights, harmonics)
        pairs = Pairs(
            offsets=tensor(near.offsets),
            centres=tensor(near.centres),
            others=tensor(near.atoms),
            knots=tensor(knots),
            weights=tensor(weights),
            harmonics=tensor(harmonics),
        )

        # As a share for each atom, which is size-consistent, and as a whole, which a small molecule's orbitals feel.
        owners, sizes, states = structures.owners, structures.sizes[:, None], structures.electronic_states
        states = np.hstack([10 * states / sizes, np.tanh(states / 2)])
        return cls(
            pairs=pairs,
            numbers=tensor(structures.numbers),
            states=tensor(states[owners]),
            places=tensor(structures.centred_positions),
            owners=tensor(owners),
            charges=tensor(structures.charges),
            sizes=tensor(sizes.astype(float)),
        )

    def padded(self, structures: int, atoms: int, pairs: int) -> "Graph":
        """Grow to these sizes, of which the first two must be larger than its own. No value that it gives changes.

        The new atoms make up the first new structure. The new pairs have the weight 0, so their messages are zero.
        """

        def grown(tensor: Tensor, rows: int, value: int = 0) -> Tensor:
            return torch.cat([tensor, tensor.new_full((rows - len(tensor), *tensor.shape[1:]), value)])

        # A GPU adds to one atom at a time, so the new pairs are spread over all the atoms.
        ends = torch.arange(pairs - len(self.pairs.others)) % atoms
        padded_pairs = Pairs(
            offsets=grown(self.pairs.offsets, atoms + 1, len(self.pairs.others)),
            centres=torch.cat([self.pairs.centres, ends]),
            others=torch.cat([self.pairs.others, ends]),
            knots=grown(self.pairs.knots, pairs),
            weights=grown(self.pairs.weights, pairs),
            harmonics=grown(self.pairs.harmonics, pairs),
        )
        return Graph(
            pairs=padded_pairs,
            numbers=grown(self.numbers, atoms),
            states=grown(self.states, atoms),
            places=grown(self.places, atoms),
            owners=grown(self.owners, atoms, len(self.charges)),
            charges=grown(self.charges, structures),
            sizes=grown(self.sizes, structures, atoms - len(self.numbers)),
        )

    def for_atoms(self, values: Tensor) -> Tensor:
        """Give each atom its structure's row of (structures, ...) values."""
        return values.index_select(0, self.owners)

    def total(self, values: Tensor) -> Tensor:
        """Sum (atoms, ...) values over each structure."""
        return values.new_zeros(len(self.charges), *values.shape[1:]).index_add_(0, self.owners, values)


@kernel
def _describe_pairs(
    vectors: np.ndarray, warped: np.ndarray, cutoff: float, strength: float,
    knots: np.ndarray, weights: np.ndarray, harmonics: np.ndarray,
) -> None:  # fmt: skip
    """The knots are even in log(1 + r), so they are densest at bond lengths. Weights fall smoothly to the cutoff."""
    start, root = np.log1p(NEAREST), np.sqrt(3.0)
    density = (KNOTS - 2) / (np.log1p(cutoff) - start)
    for pair in range(len(vectors)):
        x, y, z = vectors[pair, 0], vectors[pair, 1], vectors[pair, 2]
        squared = x * x + y * y + z * z
        inverse = 1 / np.sqrt(squared + 1e-12)
        x, y, z = x * inverse, y * inverse, z * inverse
        place = min(max((warped[pair] - start) * density, 0.0), KNOTS - 2 - 1e-9)
        knots[pair] = knot = int(place)
        t, size = place - knot, strength * (1 - squared / cutoff**2) ** 2 * min(inverse, 1 / NEAREST)
        for tap, weight in enumerate(((1 - t) ** 2 / 2, 0.5 + t - t * t, t * t / 2)):
            weights[pair, tap] = weight * size
        second = root * x * y, root * y * z, root * x * z, root / 2 * (x * x - y * y), 1.5 * z * z - 0.5
        for component, value in enumerate((x, y, z) + second):  # noqa: RUF005, numba cannot unpack it
            harmonics[pair, component] = value
