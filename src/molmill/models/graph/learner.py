"""One step of training: an L1 loss with missing labels masked, Muon for the matrices and AdamW for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from molmill.models.graph.baselines import LOGIT_GAIN, Baselines
from molmill.models.graph.inputs import Graph
from molmill.models.graph.network import Network
from molmill.models.graph.readout import Outputs
from molmill.models.graph.weights import MATRICES, Shape, initial_weights
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.optimisers import adamw, muon
from molmill.training.team import Team

RATE = 1e-2  # the peak learning rate
WARM_UP = 0.03  # the share of the steps in which the rate rises; it then falls linearly to zero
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

    @torch.no_grad()
    def step(self, step: int) -> tuple[Tensor, float]:
        """Learn from the batch of a 0-based step. Return its mean scaled error, and the learning rate."""
        with torch.enable_grad():
            errors, gradients = self.gradients(step)
        self.recent_errors.lerp_(errors.clamp(1e-4), 0.02)

        done = (step + 0.5) / self.steps
        rate = RATE * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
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
        return errors.mean(), rate

    def gradients(self, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the (targets,) mean scaled errors of a step's whole batch, and the loss's gradient by each weight.

        A target without a label in the batch gets its recent error.
        """
        batch = self.batches[step]
        labels = self.baselines.regressed_labels(batch, self.targets)
        counts = self.scales.new_tensor([np.count_nonzero(~np.isnan(values)) for values in labels])
        own = self._own_share(batch)
        outputs = self._evaluate(own)

        errors, error_losses = self._summed_errors(outputs, own)
        balance = 1 / self.recent_errors  # so that noisy targets do not drown the rest
        loss = ((errors * balance / balance.mean() + error_losses) / counts.clamp(1)).mean()
        for output, index in enumerate(self.baselines.two_part, len(self.targets)):
            loss = loss + self._chance_loss(outputs.values[output], index, own, batch) / len(self.targets)

        gradients = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        errors = errors.detach()
        self.team.add_up([errors, *gradients])
        mean_errors = torch.where(counts > 0, errors / counts, self.recent_errors)
        return mean_errors, dict(zip(self.weights, gradients, strict=True))

    def _own_share(self, batch: Structures) -> Structures:
        """The team shares out the atoms, which take the time. A structure goes to whoever has its middle atom."""
        if self.team.size == 1:
            return batch
        atoms = self.team.share(len(batch.numbers))
        middles = batch.offsets[:-1] + batch.sizes // 2
        first, last = np.searchsorted(middles, [atoms.start, atoms.stop])
        return batch[first:last]

    def _evaluate(self, structures: Structures) -> Outputs:
        graph = Graph.of(structures, self.cutoff, self.strength, self.team.device)
        network = Network.of(self.weights, bf16=self.team.device.type == "cuda" and self.team.fast_bf16)
        return network(graph, self.baselines.output_readouts, self.scales)

    def _summed_errors(self, outputs: Outputs, structures: Structures) -> tuple[Tensor, Tensor]:
        """Sum each target's absolute errors, and the squared misses of the logarithms that the network expected."""
        labels = self.baselines.regressed_labels(structures, self.targets)
        errors, error_losses = [], []
        for index, baseline in enumerate(self.baselines.values(structures)):
            wanted = self.scales.new_tensor((labels[index] - baseline) / self.baselines.scales[index])
            predicted, log_expected = outputs.values[index], outputs.log_expected_errors[index]
            if np.isnan(labels[index]).any():
                known = ~wanted.isnan()
                wanted, predicted, log_expected = wanted[known], predicted[known], log_expected[known]
            absolute = (predicted - wanted).abs()
            errors.append(absolute.sum())
            log_actual = (absolute.detach() / self.recent_errors[index] + 0.05).log()
            error_losses.append((log_expected - log_actual).square().sum())
        return torch.stack(errors), torch.stack(error_losses)

    def _chance_loss(self, outputs: Tensor, index: int, own: Structures, batch: Structures) -> Tensor:
        """This rank's part of the mean cross entropy of whether a two-part target has another value than usual."""
        target = self.targets[index]
        labels = target.labels(own)
        is_other = outputs.new_tensor(labels != target.usual_value)
        is_known = outputs.new_tensor(~np.isnan(labels))
        loss = functional.binary_cross_entropy_with_logits(LOGIT_GAIN * outputs, is_other, is_known, reduction="sum")
        return loss / max(1, int(np.count_nonzero(~np.isnan(target.labels(batch)))))

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint stores."""
        parts = {"weights": self.weights, "momenta": self.momenta, "squares": self.squares}
        state = {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}
        return state | {"recent": self.recent_errors}

    @torch.no_grad()
    def whitening(self, sample: Structures) -> Tensor:
        """Return the (scalars, scalars) map under which training atoms' features have unit length on average."""
        features = torch.cat([self._evaluate(batch).features for batch, _ in sample.batches(4096)]).double()
        variances, directions = torch.linalg.eigh(features.T @ features / len(features))
        return (directions * (len(variances) * (variances + 1e-6 * variances[-1])).rsqrt()).float()
