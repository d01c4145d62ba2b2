"""The potential's network, from the pairs of atoms to each atom's energy.

    element, charge and spin
              |
          embedding                     scalars     (atoms, scalars)
              |
      +-> messages  <-- pairs           density     (16, atoms, channels), the neighbours' features up to degree 3
      |       |
    rounds  products                    invariants of up to three neighbours, and features of degree 1 and 2
      |       |
      +--- update                       a change of the scalars, and gates for the features
              |
           readout                      energy      (atoms,), linear in the scalars and in every round's invariants

The invariants reach the energy directly, so the large and smooth part of it is a polynomial, which extrapolates well.
A perceptron that gives all of the energy has three times the errors on frames that are hotter than the training ones.

An atom's energy depends only on the atoms within `rounds` cutoffs of it, and smoothly on all of those.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from molmill.models.graph.layers import Linear
from molmill.models.graph.potential import interactions, radial
from molmill.models.graph.potential.harmonics import components
from molmill.models.graph.potential.inputs import Graph
from molmill.models.graph.potential.operations import for_atoms, for_pairs
from molmill.models.graph.potential.weights import MIXED_DEGREES, Shape
from molmill.models.graph.weights import Weights

DIRECT_GAIN = 0.1  # of the invariants' weights in the energy, which are many and so must move slowly
BOUND_SHARE = 0.6  # of the cutoff: one neighbour this near leaves nothing of an atom's energy as a free atom


class Geometry(NamedTuple):
    """The pairs as the kernels take them. See `operations.for_pairs`."""

    ends: np.ndarray
    values: Tensor


class Outputs(NamedTuple):
    """What the network gives."""

    energies: Tensor  # (atoms,) less each element's baseline, in the labels' unit
    features: Tensor  # (atoms, scalars), the last scalars


class Features(NamedTuple):
    """What the atoms hold after a round."""

    scalars: Tensor  # (atoms, scalars)
    kept: Tensor | None = None  # (8, atoms, channels) of degree 1 and 2, if there was a round and another follows
    invariants: tuple[Tensor, ...] = ()  # each (atoms, channels), from all the rounds so far


@dataclass(frozen=True)
class Round:
    """One round of message passing. Each mix is (components, channels, channels), and is shared within a degree."""

    send: Tensor  # (scalars, channels)
    table: Tensor  # (knots, filters, channels), the radial filters' splines
    own_mix: Tensor
    left_mix: Tensor
    right_mix: Tensor
    kept_mix: Tensor
    path_weights: Tensor  # (paths, 1, channels)
    hidden: Linear
    update: Tensor  # (scalars, scalars + gates)

    def __call__(self, geometry: Geometry, before: Features, is_last: bool) -> Features:
        """Exchange messages, and update every atom."""
        scalars, kept, earlier_invariants = before
        sent = (scalars @ self.send)[None]
        if kept is not None:
            sent = torch.cat([sent, kept])
        own = torch.bmm(sent, self.own_mix[: len(sent)])
        density = for_pairs(interactions.messages, geometry.ends, sent, self.table, geometry.values, start=own)

        formula = interactions.last_products if is_last else interactions.products
        factors = torch.bmm(density, self.left_mix), torch.bmm(density, self.right_mix)
        invariants, features = for_atoms(formula, *factors, self.path_weights)

        rows = invariants.unbind()
        hidden = functional.silu(self.hidden(torch.cat([scalars, *rows], 1)))
        change, gates = (hidden @ self.update).tensor_split([scalars.shape[1]], 1)
        after = Features(scalars + change, invariants=earlier_invariants + rows)
        if is_last:
            return after
        gates = 1 + gates.unflatten(1, (interactions.KEPT_DEGREE, -1)).transpose(0, 1)
        gained = torch.bmm(features * gates.index_select(0, _matrix_of_component(MIXED_DEGREES[-1])), self.kept_mix)
        return after._replace(kept=gained if kept is None else kept + gained)


@dataclass(frozen=True)
class Network:
    """The blocks of the figure above."""

    element: Tensor  # (elements, scalars)
    state: Tensor  # (STATES, scalars), for the structure's charge and spin
    rounds: tuple[Round, ...]
    output: Tensor  # (scalars,)
    direct: Tensor  # (elements, the invariants of all the rounds)
    offset: Tensor  # (elements,)

    def __call__(self, graph: Graph, vectors: Tensor) -> Outputs:
        """Evaluate the network with these (pairs, 3) vectors in Å between the graph's pairs."""
        distances = vectors.norm(dim=1, keepdim=True)
        knots, fractions = radial.knots_and_fractions(distances, graph.cutoff)
        geometry = Geometry(
            ends=torch.cat([graph.ends, knots], 1).numpy(), values=torch.cat([vectors / distances, fractions], 1)
        )

        features = Features(torch.addmm(self.element.index_select(0, graph.elements), graph.states, self.state))
        for step in self.rounds:
            features = step(geometry, features, is_last=step is self.rounds[-1])

        energies = torch.addmv(self.offset.index_select(0, graph.elements), features.scalars, self.output)
        energies = energies + (torch.cat(features.invariants, 1) * self.direct.index_select(0, graph.elements)).sum(1)
        return Outputs(torch.lerp(graph.free_energies, energies, _how_bound(graph, distances)), features.scalars)

    @classmethod
    def of(cls, weights: Weights, strength: float, scale: float) -> "Network":
        """Cut stacked weights into blocks, through which gradients flow back.

        `strength` multiplies every message, and `scale` the energy.
        """
        shape = Shape.of(weights)
        tables = (strength * radial.waves() @ weights["filter"]).unflatten(1, (-1, shape.channels))
        all_degrees = MIXED_DEGREES * shape.rounds
        stacks = weights["mix"].split([len(degrees) for degrees in all_degrees])
        mixes = (
            stack.index_select(0, _matrix_of_component(degrees))
            for stack, degrees in zip(stacks, all_degrees, strict=True)
        )
        rounds = [
            Round(
                send=weights["send"][number],
                table=table.contiguous(),
                own_mix=next(mixes),
                left_mix=next(mixes),
                right_mix=next(mixes),
                kept_mix=next(mixes),
                path_weights=path_weights,
                hidden=Linear(weights["hidden"][number], weights["hidden_bias"][number]),
                update=weights["update"][number],
            )
            for number, (table, path_weights) in enumerate(
                zip(tables.split(shape.filter_counts, 1), weights["path"].split(shape.path_counts), strict=True)
            )
        ]
        return cls(
            element=weights["element"],
            state=weights["state"],
            rounds=tuple(rounds),
            output=scale * weights["output"],
            direct=scale * DIRECT_GAIN * weights["direct"],
            offset=scale * weights["offset"],
        )


def _how_bound(graph: Graph, distances: Tensor) -> Tensor:
    """An (atoms,) share that is 1 for any bonded atom, and falls smoothly to 0 as its last neighbour leaves."""
    nearness = ((1 - (distances[:, 0] / graph.cutoff).square()) / (1 - BOUND_SHARE**2)).clamp(min=0) ** 3
    sums = nearness.new_zeros(len(graph.elements)).index_add(0, graph.ends.flatten(), nearness.repeat_interleave(2))
    share = sums.clamp(max=1)
    return share**3 * (10 + share * (6 * share - 15))


@cache
@torch.inference_mode(False)  # or a fit could not use what a prediction had cached
def _matrix_of_component(degrees: range) -> Tensor:
    """For each component of these degrees, the position of its degree among them."""
    return torch.tensor([position for position, degree in enumerate(degrees) for _ in components(degree)])
