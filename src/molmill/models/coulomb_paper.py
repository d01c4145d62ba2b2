"""The recipe of Montavon et al., appendix B: binarised inputs and targets, three sigmoid layers and averaged SGD.

The gradients are written out so that a layer's update is one rank-25 product into its weights, without a gradient
matrix in memory. The tests compare them with autograd's. In training, a layer's weights are stored as blocks of columns
and multiplied as a batch: a thread then has whole blocks to itself, which is faster than sharing so thin a product.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from molmill.models.coulomb_inputs import fit_binariser
from molmill.models.coulomb_targets import fit_baseline, residuals, subtract
from molmill.parallel.team import Team
from molmill.training.batches import Batches
from molmill.training.examples import Examples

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
    layers = [inputs]
    for weight, bias in zip(weights, biases, strict=True):
        blocks = weight.view(-1, *weight.shape[-2:])
        sums = _joined(torch.bmm(layers[-1].expand(len(blocks), -1, -1), blocks))
        layers.append(sums.add_(bias).sigmoid_().sub_(0.5))
    return layers


class Fit:
    """The recipe as a learner for the training loop."""

    def __init__(
        self, examples: Examples, targets: Sequence[str], batches: Batches, team: Team, seed: int, steps: int
    ) -> None:
        self.batches, self.team, self.seed, self.steps = batches, team, seed, steps
        # The paper has no baseline. Only a target too wide for its code, such as a total energy, gets one.
        baseline = fit_baseline(examples, targets)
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
        self.binariser = fit_binariser(examples, seed, SLOPE)[0].to(team.device)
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
        self._prepared: dict[int, tuple[Tensor, Tensor, int]] = {}

    @torch.inference_mode()
    def step(self, step: int) -> tuple[Tensor, float]:
        team, (inputs, codes, count) = self.team, self._batch(step)
        layers = activations(inputs, self.weights, self.biases)
        errors = (layers[3] - codes).nan_to_num_()
        signs = errors.sign()
        loss = errors.flatten().dot(signs.flatten()) / count
        deltas = [_times_slope(signs, layers[3])]
        for depth in (2, 1):
            deltas.insert(0, _times_slope(torch.bmm(_blocks(deltas[0]), self.weights[depth].mT).sum(0), layers[depth]))
        if team.size > 1:
            # The factors of the update are a twentieth of its size, so the ranks exchange those.
            padding = (0, 0, team.share(count).start, count - team.share(count).stop)
            layers, deltas = ([torch.nn.functional.pad(x, padding) for x in part] for part in (layers[:3], deltas))
            team.add_up([loss, *layers, *deltas])
        rate, ones = RATE * min(1.0, (step + 1) / WARM_UP), loss.new_ones(count)
        for weight, bias, layer, delta in zip(self.weights, self.biases, layers, deltas, strict=False):
            weight.baddbmm_(layer.T.expand(BLOCKS, -1, -1), _blocks(delta), alpha=-rate / count)
            bias.addmv_(delta.T, ones, alpha=-rate / count)
        if (self.steps - 1 - step) % AVERAGE_EVERY == 0:
            # A weight of 10 / step at each step remembers the last tenth of the training so far.
            for average, parameter in zip(self.averages, self.weights + self.biases, strict=True):
                average.lerp_(parameter, 10 * AVERAGE_EVERY / (10 * AVERAGE_EVERY + step))
        return loss, rate

    def state(self) -> dict[str, Tensor]:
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
        levels = torch.from_numpy((values / self.granularity).astype(np.float32)).to(self.team.device)
        distances = levels.gather(1, self.owners.expand(len(levels), -1)).sub_(self.thresholds)
        return distances.clamp_(-SATURATED, SATURATED).sigmoid_().sub_(0.5)


def _times_slope(gradient: Tensor, centred: Tensor) -> Tensor:
    """Multiply by the derivative of a sigmoid, given its centred value."""
    return torch.addcmul(centred.new_full((), 0.25), centred, centred, value=-1).mul_(gradient)


def _blocks(matrix: Tensor) -> Tensor:
    """View (rows, columns) as (BLOCKS, rows, columns / BLOCKS)."""
    return matrix.unflatten(1, (BLOCKS, -1)).transpose(0, 1)


def _joined(blocks: Tensor) -> Tensor:
    return blocks.transpose(0, 1).flatten(1)
