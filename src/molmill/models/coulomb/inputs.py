"""From plain Coulomb matrices to a network's inputs: a random atom order, then soft thresholds on each entry."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from molmill.descriptors.hashing import keyed_noise
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.training.devices import upload
from molmill.training.examples import Examples, Rows
from molmill.training.team import Team

SAMPLE_ROWS = 4096  # random matrices that choose and scale the inputs
SAMPLE_ENTRIES = 1 << 24
MAX_COMPONENTS = 4096  # the largest entries get wider thresholds, and the least varying go, to stay within it
MIN_SPREAD = 0.05  # a component varies if its deviation is this share of the largest
MAX_PAIRS = 64  # the commonest pairs of elements get pooled components
POOL_LEVELS, POOL_STEP = 64, 1 / 60  # thresholds on M_IJ / (Z_I Z_J), and their spacing in 1/bohr


@dataclass(frozen=True)
class Binariser:
    """Component c is sigm(slopes[c] (x - thresholds[c])) of entry x = M[first[c], second[c]], centred and scaled.

    Pooled components, if any, follow. Each counts the entries of one pair of elements that pass one threshold, so it
    is the same in every atom order.
    """

    first: Tensor  # (entries,) row of each entry in use
    second: Tensor  # (entries,) its column
    entries: Tensor  # (components,) index into those
    slopes: Tensor  # (components,)
    thresholds: Tensor  # (components,)
    pairs: Tensor  # (elements, elements) number of each pair of atomic numbers, from 1; 0 for a pair not pooled
    pooled: Tensor  # (pooled components,) index into the flattened (pairs, POOL_LEVELS) counts
    means: Tensor  # (components + pooled components,)
    scales: Tensor  # the same

    def __call__(self, matrices: Tensor, noise: Tensor) -> Tensor:
        """Turn (rows, size, size) matrices and (rows or 1, draws, size) noise into (rows, draws, inputs) float32."""
        values = _random_entries(matrices, noise, self.first, self.second).float()
        inputs = values.gather(2, self.entries.expand(*values.shape[:2], -1))
        inputs.sub_(self.thresholds).mul_(self.slopes).sigmoid_()
        if len(self.pooled):
            counts = (
                _count_pairs(matrices.float(), self.pairs, self._pooled_pairs).flatten(1).index_select(1, self.pooled)
            )
            inputs = torch.cat([inputs, counts[:, None].expand(-1, values.shape[1], -1)], dim=2)
        return inputs.sub_(self.means).mul_(self.scales)

    @cached_property
    def _pooled_pairs(self) -> int:
        """The number of pooled pairs of elements. It is cached because reading it waits for a GPU."""
        return int(self.pairs.max())

    def present(self, batches: Mapping[int, Rows], team: Team, seed: int) -> Tensor:
        """Return the (rows, inputs) of this rank's share of each step's batch, as random matrices, end to end."""
        plain, noise = [], []
        for step, rows in batches.items():
            share = team.share(len(rows.inputs))
            plain.append(square(rows.inputs[share]))
            noise.append(keyed_noise(rows.structures[share], plain[-1].shape[1], seed, step)[:, None])
        tensors = tuple(torch.from_numpy(np.concatenate(part, dtype=np.float32)) for part in (plain, noise))
        return self(*upload(tensors, team.device))[:, 0]


def square(inputs: np.ndarray) -> np.ndarray:
    """View (rows, size * size) inputs as matrices."""
    size = math.isqrt(inputs.shape[1])
    return inputs.reshape(len(inputs), size, size)


def fit_binariser(examples: Examples, seed: int, slope: float, pooling: float = 0.0) -> tuple[Binariser, Tensor]:
    """Choose and scale the components on a sample of random matrices. Also return that sample's inputs.

    The matrix's components share one scale, which gives them unit variance on average. The pooled ones get the
    deviation `pooling` on average, and are left out if it is 0.
    """
    random = np.random.default_rng([seed % 2**64, 2])
    count = min(SAMPLE_ROWS, 16 * len(examples), SAMPLE_ENTRIES // examples.width)
    rows = np.sort(random.choice(len(examples), min(count, len(examples)), replace=False))
    matrices = torch.from_numpy(square(examples.read(rows).inputs[np.arange(count) % len(rows)]))
    size = matrices.shape[1]
    noise = torch.from_numpy(random.standard_normal((count, 1, size), np.float32))
    first, second = torch.triu_indices(size, size)
    values = _random_entries(matrices, noise, first, second)[:, 0].T.contiguous()
    entries, thresholds, slopes = _components(values, first == second, slope)
    used, entries = entries.unique(return_inverse=True)
    pairs, pooled = _pooled_components(matrices) if pooling else (torch.zeros(0, 0).long(), torch.zeros(0).long())
    raw = Binariser(
        first[used], second[used], entries, slopes, thresholds, pairs, pooled, torch.zeros(1), torch.ones(1)
    )
    inputs = raw(matrices, noise)[:, 0]
    means, spreads = inputs.mean(0), inputs.std(0)
    plain, counted = spreads.split([len(entries), len(pooled)])
    scales = torch.cat([plain.square().mean().rsqrt().expand_as(plain), pooling / (counted * counted.mean()).sqrt()])
    return replace(raw, means=means, scales=scales), inputs.sub_(means).mul_(scales)


def _random_entries(matrices: Tensor, noise: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Order the atoms by row norm plus noise, padding last, and pick (rows, draws, entries) from the result."""
    norms = torch.linalg.vector_norm(matrices, dim=2)
    order = (norms.masked_fill(norms == 0, -math.inf)[:, None] + noise).argsort(dim=2, descending=True).flatten(0, 1)
    places = (order * matrices.shape[1]).index_select(1, first).add_(order.index_select(1, second))
    copies = matrices.flatten(1)[:, None].expand(-1, noise.shape[1], -1)
    return copies.gather(2, places.unflatten(0, (-1, noise.shape[1])))


def _components(values: Tensor, diagonal: Tensor, slope: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return the entry, threshold and slope of each component that varies over (entries, rows).

    Thresholds are a unit apart. But a diagonal entry takes only one value an element, so all the thresholds between
    two such values are copies of one component: 315 of them between oxygen and sulphur. One is kept, since
    the copies cost time and make the gradient ill-conditioned.
    """
    highest, limit = values.amax(1), 128
    while limit > 2 and (highest[~diagonal].clamp(max=limit) + 1).sum() > 2 * MAX_COMPONENTS:
        limit //= 2
    candidates = []
    for entry, column in enumerate(values):
        if diagonal[entry]:
            levels = column.unique()
            thresholds, spacing = (levels[1:] + levels[:-1]) / 2, 1.0
        else:
            spacing = max(1.0, float(highest[entry]) / limit)
            thresholds = torch.arange(0, float(highest[entry]) + spacing, spacing)
        if len(thresholds):
            spreads = torch.sigmoid((column - thresholds[:, None]).mul_(slope / spacing).clamp_(-30, 30)).std(1)
            entries, slopes = torch.full_like(spreads, entry), torch.full_like(spreads, slope / spacing)
            candidates.append(torch.stack([entries, thresholds, slopes, spreads]))
    entries, thresholds, slopes, spreads = torch.cat([torch.zeros(4, 1), *candidates], dim=1)
    if spreads.max() < 1e-6:
        raise MolmillError("all training structures have the same Coulomb matrix, so there is nothing to learn from")
    kept = spreads.argsort(descending=True, stable=True)[:MAX_COMPONENTS].sort().values
    kept = kept[spreads[kept] > MIN_SPREAD * spreads.max()]
    return entries[kept].long(), thresholds[kept], slopes[kept]


def _pooled_components(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Number the commonest pairs of elements, and choose the counts that vary and differ from the next level's."""
    elements = len(SYMBOLS)
    one, other, _ = _atom_pairs(matrices)
    low, high = torch.minimum(one, other), torch.maximum(one, other)
    frequency = torch.bincount((low * elements + high)[low > 0], minlength=elements**2)
    commonest = frequency.argsort(descending=True, stable=True)[: min(MAX_PAIRS, int((frequency > 0).sum()))]
    pairs = torch.zeros(elements**2, dtype=torch.int64)
    pairs[commonest] = torch.arange(len(commonest)) + 1
    pairs = torch.maximum(pairs.view(elements, elements), pairs.view(elements, elements).T)
    counts = _count_pairs(matrices, pairs, int(pairs.max()))
    changes = counts.diff(dim=2, prepend=torch.zeros_like(counts[:, :, :1]))
    return pairs, ((counts.std(0) > 0.1) & (changes.std(0) > 0.03)).flatten().nonzero()[:, 0]


def _atom_pairs(matrices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return both atomic numbers and the entry of each pair of atoms, each (rows, pairs of atoms)."""
    size = matrices.shape[1]
    first, second = torch.triu_indices(size, size, 1, device=matrices.device)
    numbers = (2 * matrices.diagonal(dim1=1, dim2=2)).pow(1 / 2.4).round().long()
    entries = matrices.flatten(1).index_select(1, first * size + second)
    return numbers.index_select(1, first), numbers.index_select(1, second), entries


def _count_pairs(matrices: Tensor, pairs: Tensor, count: int) -> Tensor:
    """Return (rows, pairs of elements, POOL_LEVELS) sums of clamp(1 + u - level, 0, 1), with u = 1 / (r POOL_STEP).

    That is a linearly interpolated histogram summed from the top, which spares a comparison with every threshold.
    """
    one, other, entries = _atom_pairs(matrices)
    levels = (entries / (one * other).clamp_(min=1) / POOL_STEP).clamp_(max=POOL_LEVELS - 1.001)
    upper = levels.frac()
    # The histogram runs from the top level down, so that the sum is a plain cumulative one.
    bins = (pairs.take(one * len(pairs) + other) + 1) * POOL_LEVELS - 1 - levels.long()
    histogram = matrices.new_zeros(len(matrices), (count + 1) * POOL_LEVELS)
    histogram.scatter_add_(1, bins, 1 - upper).scatter_add_(1, bins - 1, upper)
    return histogram.unflatten(1, (-1, POOL_LEVELS))[:, 1:].cumsum(2)
