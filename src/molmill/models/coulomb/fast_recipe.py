"""The fast recipe: whitened inputs, gated residual layers, a linear head, L1 loss and AdamW."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from molmill.models.coulomb.baselines import fit_baseline, residuals, subtract
from molmill.models.coulomb.inputs import fit_binariser
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.devices import upload
from molmill.training.examples import Examples
from molmill.training.optimisers import adamw
from molmill.training.team import Team

BATCH = 125
SLOPE = 2.0  # sigm(2 x) is tanh(x), once centred and scaled
POOLING = 8.0
DIRECTIONS = 400  # principal components of the inputs that the first layer sees
WIDTH, GATED_LAYERS = 300, 2
RATE, WARM_UP = 3e-3, 0.1
DECAY = 4.0  # weight decay times the peak rate times the steps, so that a fit of any length forgets equally often


def default_steps(rows: int, steps_per_epoch: int) -> int:
    """60 epochs, but fewer above 5,000 rows, and at least 300 steps."""
    return max(300, round(steps_per_epoch * max(10, 60 * min(1, math.sqrt(5000 / rows)))))


def activations(
    inputs: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], bf16: bool = False
) -> list[Tensor]:
    """Return the inputs, each hidden layer and the outputs."""
    layers = [inputs, functional.silu(torch.addmm(biases[0], inputs, weights[0]))]
    for weight, bias in zip(weights[1:-1], biases[1:-1], strict=True):
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=bf16):
            gate, value = torch.addmm(bias, layers[-1], weight).chunk(2, dim=1)
        layers.append(layers[-1] + functional.silu(gate) * value)
    return [*layers, torch.addmm(biases[-1], layers[-1], weights[-1])]


class Learner:
    """The recipe as a learner for the training loop."""

    def __init__(
        self, examples: Examples, targets: Sequence[Target], batches: Batches, team: Team, seed: int, steps: int
    ) -> None:
        # This network has no second part. A squared loss also keeps it from learning only the usual value.
        self.is_squared = torch.tensor([target.learning.loss == "two-part" for target in targets], device=team.device)
        self.batches, self.team, self.seed, self.steps = batches, team, seed, steps
        self.baseline = fit_baseline(examples, [target.name for target in targets])
        self.spread = np.maximum(residuals(examples, self.baseline).spread, np.finfo(np.float64).tiny)
        self.decoder = np.diag(self.spread)
        random = torch.Generator().manual_seed(seed % 2**64)
        binariser, sample = fit_binariser(examples, seed, SLOPE, POOLING)
        self.binariser, self.whitening = upload((binariser, _whitening(sample, random)), team.device)
        shapes = [(self.whitening.shape[1], WIDTH), *[(WIDTH, 2 * WIDTH)] * GATED_LAYERS, (WIDTH, len(targets))]
        weights = [(2 * torch.rand(shape, generator=random) - 1) / math.sqrt(shape[0]) for shape in shapes]
        self.weights = [weight.to(team.device).requires_grad_() for weight in weights]
        self.biases = [torch.zeros(width, device=team.device, requires_grad=True) for _, width in shapes]
        self.parameters = self.weights + self.biases
        self.momenta = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.squares = [torch.zeros_like(parameter) for parameter in self.parameters]

    def gradients(self, step: int) -> tuple[Tensor, list[Tensor]]:
        """Return the loss of a step's global batch, and its gradient by each parameter."""
        rows, team = self.batches[step], self.team
        labels = (subtract(self.baseline, rows) / self.spread)[team.share(len(rows.targets))]
        wanted = upload(torch.from_numpy(labels.astype(np.float32)), team.device)
        inputs = self.binariser.present({step: rows}, team, self.seed) @ self.whitening
        outputs = activations(inputs, self.weights, self.biases, team.fast_bf16)[-1]
        errors = (outputs - wanted.nan_to_num()).abs() * ~wanted.isnan()
        errors = torch.where(self.is_squared, errors.square(), errors)
        loss = errors.sum() / max(1, int(np.count_nonzero(~np.isnan(rows.targets))))
        gradients, loss = list(torch.autograd.grad(loss, self.parameters)), loss.detach()
        team.add_up([loss, *gradients])
        return loss, gradients

    def step(self, step: int) -> tuple[Tensor, float]:
        """Learn from the batch of a 0-based step. Return its loss and the learning rate."""
        loss, gradients = self.gradients(step)
        done = (step + 0.5) / self.steps
        rate = RATE * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        decay = DECAY / RATE / max(self.steps, 1000)
        step_tensor, rate_tensor = upload(torch.tensor([step, rate]), self.team.device)
        with torch.no_grad():
            adamw(self.parameters, gradients, self.momenta, self.squares, step_tensor, rate_tensor, decay)
        return loss, rate

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint stores."""
        # Principal directions are only defined up to a rotation, which another processor may choose differently.
        tensors = [self.whitening, *self.parameters, *self.momenta, *self.squares]
        return {str(index): tensor for index, tensor in enumerate(tensors)}

    def result(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the weights and biases to predict with. The whitening becomes part of the first layer."""
        return [self.whitening @ self.weights[0], *self.weights[1:]], self.biases


def _whitening(sample: Tensor, random: torch.Generator) -> Tensor:
    """Return an (inputs, directions) map onto the leading principal components, the larger half at equal variance.

    Neighbouring thresholds are so correlated that a network without it spends most of its steps on a few directions.
    """
    basis = torch.randn(sample.shape[1], min(DIRECTIONS, *sample.shape), generator=random)
    for _ in range(3):  # subspace iteration, which is linear in the number of inputs
        basis = torch.linalg.qr(sample.T @ (sample @ basis)).Q
    projected = (sample @ basis).double()
    variances, rotation = torch.linalg.eigh(projected.T @ projected / len(sample))
    damping = torch.maximum(variances.median(), 1e-4 * variances[-1])
    scales = (variances + damping).rsqrt()
    return basis @ (rotation * scales / (variances * scales**2).mean().sqrt()).float()
