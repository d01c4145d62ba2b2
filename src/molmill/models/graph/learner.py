"""One step of training, with Muon for the matrices and AdamW for the rest.

The host prepares a batch, and the device turns it into gradients and then updates the weights. On a GPU the host never
waits for either, so it prepares the next batch meanwhile.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from molmill.models.graph.baselines import Baselines
from molmill.models.graph.inputs import Graph
from molmill.models.graph.loss import Labels, loss_and_errors
from molmill.models.graph.network import Network
from molmill.models.graph.readout import Outputs
from molmill.models.graph.weights import MATRICES, Shape, initial_weights, whitening_of
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.devices import upload
from molmill.training.optimisers import adamw, muon, rate_share
from molmill.training.replay import Recordings, padded_size
from molmill.training.team import Team

Gradients = dict[str, Tensor]  # of the loss, by each weight

MOST_REPLAYED_PAIRS = 1 << 18  # a larger batch keeps a GPU busy without a recording, which would hold its memory
RATE = 1e-2  # the peak learning rate
DECAY = 12.0  # weight decay times the peak rate times the steps, so that a fit of any length forgets equally often


@dataclass(eq=False)
class Learner:
    """A network with its data and its optimisers, for `training.loop`."""

    targets: Sequence[Target]
    baselines: Baselines
    shape: Shape
    cutoff: float  # Å
    strength: float  # of every message
    batches: Batches[Structures]
    team: Team
    steps: int
    seed: int

    def __post_init__(self) -> None:
        device = self.team.device
        initial = initial_weights(self.shape, len(self.baselines.output_readouts), self.seed)
        self.weights = {name: tensor.to(device).requires_grad_() for name, tensor in initial.items()}
        self.momenta = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items()}
        self.squares = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items() if name not in MATRICES}
        self.scales = torch.tensor(self.baselines.scales, dtype=torch.float32, device=device)
        self.recent_errors = torch.ones_like(self.scales)  # each target's scaled error, as a moving average

        self._recordings = Recordings(device) if device.type == "cuda" else None

    def step(self, step: int) -> tuple[Tensor, float]:
        """Learn from the batch of a 0-based step. Return its mean scaled error, and the learning rate."""
        errors, gradients = self.gradients(step)
        self.recent_errors.lerp_(errors.clamp(1e-4), 0.02)

        rate = RATE * rate_share(step, self.steps)
        step_tensor, rate_tensor = upload(torch.tensor([step, rate]), self.team.device)
        if self._recordings and self.team.size == 1:  # a team exchanges parts of the update, which no recording can
            self._recordings.run(self._update, gradients, step_tensor, rate_tensor)
        else:
            self._update(gradients, step_tensor, rate_tensor)
        return errors.mean(), rate

    def gradients(self, step: int) -> tuple[Tensor, Gradients]:
        """Return the (targets,) mean scaled errors of a step's whole batch, and the loss's gradient by each weight.

        A target without a label in the batch gets its recent error.
        """
        batch = self.batches[step]
        own = self.team.own_structures(batch)
        graph = Graph.of(own, self.cutoff, self.strength)
        pairs = len(graph.pairs.others)

        if self._recordings and pairs <= MOST_REPLAYED_PAIRS:
            graph = graph.padded(padded_size(len(batch) + 1), padded_size(len(own.numbers) + 1), padded_size(pairs))
            labels = Labels.of(own, batch, graph, self.targets, self.baselines)
            errors, gradients = self._recordings.run(self._own_gradients, graph, labels)
        else:
            labels = Labels.of(own, batch, graph, self.targets, self.baselines)
            errors, gradients = self._own_gradients(*upload((graph, labels), self.team.device))

        self.team.add_up([errors, *gradients.values()])
        return torch.where(upload(labels.are_labelled, self.team.device), errors, self.recent_errors), gradients

    def _own_gradients(self, graph: Graph, labels: Labels) -> tuple[Tensor, Gradients]:
        """Return this rank's part of the mean errors and of the gradients."""
        loss, errors = loss_and_errors(self._evaluate(graph), labels, self.recent_errors)
        gradients = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        return errors, dict(zip(self.weights, gradients, strict=True))

    @torch.no_grad()
    def _update(self, gradients: Gradients, step: Tensor, rate: Tensor) -> None:
        decay = DECAY / RATE / max(self.steps, 3000)
        muon(
            weights=[self.weights[name] for name in MATRICES],
            gradients=[gradients[name] for name in MATRICES],
            momenta=[self.momenta[name] for name in MATRICES],
            rate=rate,
            decay=decay,
            team=self.team,
        )
        self.weights["filter"].mul_(1 - rate * decay)
        adamw(
            weights=[self.weights[name] for name in self.squares],
            gradients=[gradients[name] for name in self.squares],
            momenta=[self.momenta[name] for name in self.squares],
            squares=list(self.squares.values()),
            step=step,
            rate=rate,
            decay=0,
        )

    def _evaluate(self, graph: Graph) -> Outputs:
        return Network.of(self.weights)(graph, self.baselines.output_readouts, self.scales)

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint stores."""
        parts = {"weights": self.weights, "momenta": self.momenta, "squares": self.squares}
        state = {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}
        return state | {"recent": self.recent_errors}

    @torch.no_grad()
    def whitening(self, sample: Structures) -> Tensor:
        """Return the (scalars, scalars) map under which training atoms' features have unit length on average."""
        graphs = (Graph.of(batch, self.cutoff, self.strength) for batch, _ in sample.batches(4096))
        parts = [self._evaluate(upload(graph, self.team.device)).features for graph in graphs]
        return whitening_of(torch.cat(parts).cpu())
