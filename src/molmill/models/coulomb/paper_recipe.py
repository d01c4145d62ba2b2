"""The recipe of Montavon et al., appendix B: binarised inputs and targets, three sigmoid layers and averaged SGD.

Autograd gives the loss's gradient by each layer's weighted sums. A layer's update is then one product of that with its
inputs, added straight into its weights, so no gradient matrix is held in memory. In training, a layer's weights are
stored as blocks of columns and multiplied as a batch: a thread then has whole blocks to itself, which is faster than
sharing so thin a product.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from molmill.models.coulomb.baselines import fit_baseline, residuals, subtract
from molmill.models.coulomb.inputs import fit_binariser
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.devices import upload
from molmill.training.examples import Examples
from molmill.training.team import Team

BATCH = 25
SLOPE = 1.0
WIDTH = 800
GRANULARITY = 0.25  # of the targets' thresholds, in their own units
MIN_LEVELS, MAX_LEVELS = 4, 512  # across a target's range; outside them the granularity is adapted
MARGIN = 3  # thresholds beyond each end of the range, where the sigmoid's tail still varies
RATE, WARM_UP = 0.1, 500
GAINS = (1.0, 4.0, 1.0)  # of the initial weights; 4 makes up for the sigmoid's slope of 1/4
AVERAGE_EVERY = 50  # steps; averaging at each would take as long as the update
BLOCKS = 4  # of each layer's columns
AHEAD = 20  # steps whose inputs and targets are binarised together
SATURATED = 30.0  # a sigmoid further out passes through denormal numbers, which are slow


def default_steps(rows: int, steps_per_epoch: int) -> int:
    """The paper's 250,000 steps, or for smaller data its 1,250 presentations of each molecule."""
    return min(250_000, 1250 * steps_per_epoch)


def activations(inputs: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> list[Tensor]:
    """Return the inputs, each hidden layer and the outputs, all with 1/2 taken from the sigmoid to centre it."""
    return _forward(inputs, weights, biases)[0]


def _forward(inputs: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Return the `activations`, and each layer's (rows, units) weighted sums before its sigmoid."""
    layers, sums = [inputs], []
    for weight, bias in zip(weights, biases, strict=True):
        blocks = weight.view(-1, *weight.shape[-2:])
        sums.append(_joined(torch.bmm(layers[-1].expand(len(blocks), -1, -1), blocks)) + bias)
        layers.append(sums[-1].sigmoid() - 0.5)
    return layers, sums


class Learner:
    """The recipe as a learner for the training loop."""

    def __init__(
        self, examples: Examples, targets: Sequence[Target], batches: Batches, team: Team, seed: int, steps: int
    ) -> None:
        self.batches, self.team, self.seed, self.steps = batches, team, seed, steps
        # The paper has no baseline. Only a target too wide for its code, such as a total energy, gets one.
        baseline = fit_baseline(examples, [target.name for target in targets])
        labels = residuals(examples, 0 * baseline)
        baseline *= labels.high - labels.low > GRANULARITY * MAX_LEVELS
        labels = residuals(examples, baseline)
        span = np.maximum(labels.high - labels.low, 1e-30)
        self.granularity = np.clip(GRANULARITY, span / MAX_LEVELS, span / MIN_LEVELS)
        counts = np.ceil(span / self.granularity).astype(np.int64) + 1 + 2 * MARGIN
        counts[counts.argmax()] += -counts.sum() % (8 * BLOCKS)  # misaligned rows take twice as long to update
        # With thresholds symmetric about the baseline, the inverse of the code is the sum of the centred outputs.
        baseline[0] += (labels.low + labels.high) / 2
        self.baseline, owners = baseline, np.repeat(np.arange(len(targets)), counts)
        self.decoder = np.diag(self.granularity)[owners]
        self.owners = torch.from_numpy(owners).to(team.device)
        self.thresholds = torch.cat([torch.arange(count) - (count - 1) / 2 for count in counts]).to(team.device)
        self.binariser = upload(fit_binariser(examples, seed, SLOPE)[0], team.device)
        random = torch.Generator().manual_seed(seed % 2**64)
        shapes = list(pairwise([len(self.binariser.means), WIDTH, WIDTH, len(owners)]))
        self.weights = [
            _blocks(torch.randn(shape, generator=random) * gain / math.sqrt(shape[0])).contiguous().to(team.device)
            for shape, gain in zip(shapes, GAINS, strict=True)
        ]
        self.biases = [torch.zeros(WIDTH, device=team.device) for _ in range(2)]
        codes = torch.cat(
            [self._code(subtract(baseline, batches[step])) for step in range(min(40, batches.per_window))]
        )
        self.biases.append((codes.nanmean(0).nan_to_num() + 0.5).logit(1e-3))
        self.averages = [parameter.clone() for parameter in self.weights + self.biases]
        for bias in self.biases:
            bias.requires_grad_()  # so that autograd follows every layer's sums
        self._prepared: dict[int, tuple[Tensor, Tensor, int]] = {}

    @torch.no_grad()
    def step(self, step: int) -> tuple[Tensor, float]:
        """Learn from the batch of a 0-based step. Return its loss and the learning rate."""
        inputs, codes, count = self._batch(step)
        with torch.enable_grad():
            layers, sums = _forward(inputs, self.weights, self.biases)
            summed_loss = (layers[-1] - codes).nan_to_num().abs().sum()  # the code of a missing label is NaN
        by_sums = list(torch.autograd.grad(summed_loss, sums))
        loss, layer_inputs = summed_loss / count, layers[:-1]
        if self.team.size > 1:
            # The two factors of the update are a twentieth of its size, so the ranks exchange those.
            share = self.team.share(count)
            padding = (0, 0, share.start, count - share.stop)
            layer_inputs = [torch.nn.functional.pad(own, padding) for own in layer_inputs]
            by_sums = [torch.nn.functional.pad(own, padding) for own in by_sums]
            self.team.add_up([loss, *layer_inputs, *by_sums])

        rate = RATE * min(1.0, (step + 1) / WARM_UP)
        for weight, bias, layer, gradient in zip(self.weights, self.biases, layer_inputs, by_sums, strict=True):
            weight.baddbmm_(layer.T.expand(BLOCKS, -1, -1), _blocks(gradient), alpha=-rate / count)
            bias.sub_(gradient.sum(0), alpha=rate / count)
        if (self.steps - 1 - step) % AVERAGE_EVERY == 0:
            # A weight of 10 / step at each step remembers the last tenth of the training so far.
            for average, parameter in zip(self.averages, self.weights + self.biases, strict=True):
                average.lerp_(parameter, 10 * AVERAGE_EVERY / (10 * AVERAGE_EVERY + step))
        return loss, rate

    def state(self) -> dict[str, Tensor]:
        """Return the live tensors that a checkpoint stores."""
        return {str(index): tensor for index, tensor in enumerate(self.weights + self.biases + self.averages)}

    def result(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the weights and biases to predict with."""
        return [_joined(blocks) for blocks in self.averages[:3]], self.averages[3:]

    def _batch(self, step: int) -> tuple[Tensor, Tensor, int]:
        """Return this rank's share of a step's inputs and binarised targets, and the length of the global batch."""
        if step not in self._prepared:
            first = step - step % AHEAD
            batches = {later: self.batches[later] for later in range(first, first + AHEAD)}
            counts = [len(rows.targets) for rows in batches.values()]
            values = [subtract(self.baseline, rows)[self.team.share(len(rows.targets))] for rows in batches.values()]
            lengths = [len(part) for part in values]
            inputs = self.binariser.present(batches, self.team, self.seed).split(lengths)
            codes = self._code(np.concatenate(values)).split(lengths)
            self._prepared = dict(zip(batches, zip(inputs, codes, counts, strict=True), strict=True))
        return self._prepared[step]

    def _code(self, values: np.ndarray) -> Tensor:
        """Binarise (rows, targets) values. The L1 distance of two codes is their values' distance in granules."""
        levels = upload(torch.from_numpy((values / self.granularity).astype(np.float32)), self.team.device)
        distances = levels.gather(1, self.owners.expand(len(levels), -1)).sub_(self.thresholds)
        return distances.clamp_(-SATURATED, SATURATED).sigmoid_().sub_(0.5)


def _blocks(matrix: Tensor) -> Tensor:
    """View (rows, columns) as (BLOCKS, rows, columns / BLOCKS)."""
    return matrix.unflatten(1, (BLOCKS, -1)).transpose(0, 1)


def _joined(blocks: Tensor) -> Tensor:
    return blocks.transpose(0, 1).flatten(1)
