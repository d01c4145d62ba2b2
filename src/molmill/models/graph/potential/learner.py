"""One step of a potential's training.

Forces are slopes of the energy, so their loss has a gradient by the weights that is a second derivative. With v the
loss's gradient by those slopes, it is the derivative along v of the energy's gradient by the weights. That is taken as
a difference: one pass at the structure gives the forces, and one more at the structure moved a little along v gives the
rest. Only this gradient is a finite difference. The forces themselves are exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from molmill.models.graph.potential.inputs import Graph
from molmill.models.graph.potential.loss import QUANTITIES, Labels, loss_and_errors
from molmill.models.graph.potential.network import Network
from molmill.models.graph.potential.pairs import find_pairs
from molmill.models.graph.potential.predictor import Member, Potential
from molmill.models.graph.potential.references import References
from molmill.models.graph.potential.weights import LARGE, MATRICES, Shape, initial_weights
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.devices import map_tensors
from molmill.training.optimisers import adamw, muon, rate_share
from molmill.training.team import Team

Gradients = dict[str, Tensor]  # of the loss, by each weight

DISPLACEMENT = 0.005  # Å; its sign alternates, so that the error of the difference averages out
LARGE_RATE_RATIO = 4.0  # of the learning rate of the LARGE weights to that of the others
LONGEST_GRADIENT = 2.0  # times the recent length of the gradient


@dataclass(eq=False)
class Learner:
    """A network with its data and its optimisers, for `training.loop`."""

    targets: Sequence[Target]
    references: References
    shape: Shape
    batches: Batches[Structures]
    team: Team
    steps: int
    rate: float  # the peak learning rate
    seed: int

    def __post_init__(self) -> None:
        initial = initial_weights(self.shape, len(self.references.elements), self.seed)
        self.weights = {name: tensor.requires_grad_() for name, tensor in initial.items()}
        self.momenta = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items()}
        self.squares = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items() if name not in MATRICES}
        self.recent_errors = torch.full((len(QUANTITIES),), 0.1 * self.references.scale)  # for each atom
        self.recent_length = torch.zeros(())  # of the gradient

    def step(self, step: int) -> tuple[Tensor, float]:
        """Learn from the batch of a 0-based step. Return its mean error over the scale, and the learning rate."""
        (sums, counts), gradients = self.gradients(step)
        errors = torch.where(counts > 0, sums / counts, self.recent_errors)
        bounded = errors.clamp(min=1e-6 * self.references.scale).minimum(10 * self.recent_errors)
        self.recent_errors.lerp_(bounded, 0.02)
        rate = self.rate * rate_share(step, self.steps)
        self._update(self._clipped(gradients), torch.tensor(float(step)), torch.tensor(rate))
        return sums.sum() / counts.sum().clamp(min=1) / (2 * self.references.scale), rate

    def gradients(self, step: int) -> tuple[Tensor, Gradients]:
        """Return the errors of a step's whole batch, as `loss_and_errors` does, and the gradient by each weight."""
        own = self.team.own_structures(self.batches[step])
        graph = Graph.of(own, find_pairs(own, self.references.cutoff), self.references)
        labels = Labels.of(own, self.targets, self.references)
        network, blocks = self.network(self.weights), list[Tensor]()
        map_tensors(blocks.append, network)

        vectors = graph.vectors.clone().requires_grad_()
        energies = graph.total(network(graph, vectors).energies)
        slopes, *here = torch.autograd.grad(energies.sum(), [vectors, *blocks], materialize_grads=True)

        energies, slopes = energies.detach().requires_grad_(), slopes.requires_grad_()
        loss, errors = loss_and_errors(graph, energies, slopes, labels, self.recent_errors, step / self.steps)
        by_energies, by_slopes = torch.autograd.grad(loss, [energies, slopes])

        # The energies' own part of the gradient comes with the second pass, as a weight for each structure.
        distance = DISPLACEMENT * (-1) ** step
        moved = graph.total(network(graph, graph.vectors + distance * by_slopes).energies)
        there = torch.autograd.grad((moved * (1 + distance * by_energies)).sum(), blocks, materialize_grads=True)
        by_blocks = [after.sub(before).div_(distance) for before, after in zip(here, there, strict=True)]

        gradients = torch.autograd.grad(blocks, list(self.weights.values()), by_blocks)
        self.team.add_up([errors, *gradients])
        return errors, dict(zip(self.weights, gradients, strict=True))

    def network(self, weights: dict[str, Tensor]) -> Network:
        """Return the network that has these weights."""
        return Network.of(weights, self.references.strength, self.references.scale)

    def as_potential(self) -> Potential:
        """Return what it has learned so far as a predictor, which finds no structure unusual."""
        network = self.network({name: tensor.detach() for name, tensor in self.weights.items()})
        return Potential(self.references, (Member(network, whitening=torch.zeros(self.shape.scalars, 1)),))

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint stores."""
        parts = {"weights": self.weights, "momenta": self.momenta, "squares": self.squares}
        state = {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}
        return state | {"recent_errors": self.recent_errors, "recent_length": self.recent_length}

    def _clipped(self, gradients: Gradients) -> Gradients:
        """One odd structure must not fill the momenta."""
        length = float(np.linalg.norm([gradient.norm().item() for gradient in gradients.values()]))
        recent = self.recent_length.item() or length
        allowed = min(length, LONGEST_GRADIENT * recent)
        self.recent_length.fill_(recent + 0.05 * (allowed - recent))
        if allowed < length:
            return {name: gradient * (allowed / length) for name, gradient in gradients.items()}
        return gradients

    @torch.no_grad()
    def _update(self, gradients: Gradients, step: Tensor, rate: Tensor) -> None:
        """There is no weight decay. The labels have little noise, and any decay that was tried raised the errors."""
        muon(
            weights=[self.weights[name] for name in MATRICES],
            gradients=[gradients[name] for name in MATRICES],
            momenta=[self.momenta[name] for name in MATRICES],
            rate=rate,
            decay=0,
            team=self.team,
        )
        small = [name for name in self.squares if name not in LARGE]
        for names, own_rate in (LARGE, LARGE_RATE_RATIO * rate), (small, rate):
            adamw(
                weights=[self.weights[name] for name in names],
                gradients=[gradients[name] for name in names],
                momenta=[self.momenta[name] for name in names],
                squares=[self.squares[name] for name in names],
                step=step,
                rate=own_rate,
                decay=0,
            )
