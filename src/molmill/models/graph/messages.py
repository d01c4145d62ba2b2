"""One round of messages for the features of one degree l, which have 2 l + 1 components in each channel.

For the pair of atom i and its neighbour j, with harmonics Y of their direction and five radial filters w:

    gate = 1 + z / sqrt(1 + z²)        z = query_i + key_j + w0 + w1 (x_j . Y) + x_i . x_j
    scalar_i += gate w2 value_j        x_i += gate (w3 value_j Y + w4 x_j)

Then x_i is divided by sqrt(SOFTNESS + its mean square). Products of features would otherwise grow without bound.

`plain` says that in torch, and serves a GPU. It takes the pairs in slices, which bounds its memory. On a CPU, two
kernels do the same without storing anything for each pair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from molmill.kernels import kernel
from molmill.lanes import SINGLES, add_to, element, load, root, splat, store, total

FILTERS = 5
SOFTNESS = 0.3
SLICE_PAIRS = 1 << 16  # that `plain` takes at once


@dataclass(frozen=True)
class Pairs:
    """Atom i has the pairs `offsets[i]:offsets[i + 1]`. A filter is three rows of a table, from `knots` on."""

    offsets: Tensor  # (atoms + 1,) int64
    centres: Tensor  # (pairs,) int64, the atom that receives the message
    others: Tensor  # (pairs,) int64, the atom that sends it
    knots: Tensor  # (pairs,) int64
    weights: Tensor  # (pairs, 3) float32
    harmonics: Tensor  # (pairs, 8) float32: degree 1, then degree 2

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """What the kernels take, as numpy arrays in their order."""
        return tuple(part.numpy() for part in (self.offsets, self.others, self.knots, self.weights, self.harmonics))


def exchange(pairs: Pairs, table: Tensor, signals: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (atoms, channels) scalar messages and the features with their messages added.

    `table` is (knots, FILTERS, channels), `signals` is (atoms, 3, channels) with the query, key and value, and
    `features` is (atoms, 2 l + 1, channels).
    """
    if features.device.type != "cpu":
        return plain(pairs, table, signals, features)
    return _Fused.apply(pairs, table, signals, features)


def plain(pairs: Pairs, table: Tensor, signals: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """Do as `exchange` does in plain torch, on any device. This is the reference for the kernels."""
    slices = [slice(start, start + SLICE_PAIRS) for start in range(0, max(1, len(pairs.others)), SLICE_PAIRS)]
    received: Callable[..., tuple[Tensor, Tensor]] = _received
    if len(slices) > 1 and torch.is_grad_enabled():
        # Autograd would keep several kB for every pair. This has it compute each slice again when it gets there.
        received = partial(checkpoint, _received, use_reentrant=False, preserve_rng_state=False)

    scalars, carried = received(pairs, slices[0], table, signals, features)
    for part in slices[1:]:
        more_scalars, more_carried = received(pairs, part, table, signals, features)
        scalars, carried = scalars + more_scalars, carried + more_carried
    summed = features + carried
    return scalars, summed * torch.rsqrt(SOFTNESS + summed.square().mean((1, 2), keepdim=True))


def _received(pairs: Pairs, part: slice, table: Tensor, signals: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """Sum the messages of some of the pairs for each atom: the scalar ones, and those for its features."""
    centres, others = pairs.centres[part], pairs.others[part]
    rows = pairs.knots[part, None] + torch.arange(3, device=table.device)
    basis = table.new_zeros(len(rows), len(table)).scatter_(1, rows, pairs.weights[part].to(table.dtype))
    w = (basis @ table.flatten(1)).unflatten(1, table.shape[1:]).unbind(1)  # five (pairs, channels) filters
    first = _first_harmonic(features.shape[1])
    harmonics = pairs.harmonics[part, first : first + features.shape[1], None]

    queries, keys, values = signals.unbind(1)
    query, key, value = queries.index_select(0, centres), keys.index_select(0, others), values.index_select(0, others)
    own, theirs = features.index_select(0, centres), features.index_select(0, others)
    z = query + key + w[0] + w[1] * (theirs * harmonics).sum(1) + (own * theirs).sum(1)
    gate = 1 + z * torch.rsqrt(1 + z * z)
    gated = gate * value
    carried = (gated * w[3])[:, None] * harmonics + (gate * w[4])[:, None] * theirs
    scalars = features.new_zeros(values.shape).index_add_(0, centres, gated * w[2])
    return scalars, torch.zeros_like(features).index_add_(0, centres, carried)


def _first_harmonic(components: int) -> int:
    return (components // 2) ** 2 - 1


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pairs: Pairs, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        features = tensors[-1]
        atoms, components, channels = features.shape
        # The components as a tuple, whose length numba knows when it compiles.
        first = _first_harmonic(components)
        geometry = *pairs.arrays, tuple(range(first, first + components))
        context.inputs = *geometry, *(np.ascontiguousarray(tensor.numpy()) for tensor in tensors)
        scalars, updated = features.new_zeros(atoms, channels), features.clone()
        context.factors = np.empty(atoms, np.float32)
        _forward(*context.inputs, scalars.numpy(), updated.numpy(), context.factors)
        context.save_for_backward(updated)
        return scalars, updated

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        results = context.saved_tensors[0].detach().numpy(), context.factors
        gradients = [torch.zeros(array.shape) for array in context.inputs[-3:]]
        _backward(*context.inputs, *results, *(part.contiguous().numpy() for part in (*given, *gradients)))
        return None, *gradients


@kernel
def _forward(
    offsets: np.ndarray, others: np.ndarray, knots: np.ndarray, weights: np.ndarray, harmonics: np.ndarray,
    components: tuple[int, ...], table: np.ndarray, signals: np.ndarray, x: np.ndarray,
    scalars: np.ndarray, updated: np.ndarray, factors: np.ndarray,
) -> None:  # fmt: skip
    width, count = x.shape[2], len(components)
    step = FILTERS * width
    for i in range(len(x)):
        for pair in range(offsets[i], offsets[i + 1]):
            j, row, y = others[pair], knots[pair] * step, 8 * pair + components[0]
            b = element(weights, 3 * pair), element(weights, 3 * pair + 1), element(weights, 3 * pair + 2)
            for c in range(0, width, SINGLES):
                own, other, at = i * count * width + c, j * count * width + c, row + c
                along, z = (
                    splat(np.float32(0)),
                    load(signals, 3 * i * width + c) + load(signals, (3 * j + 1) * width + c),
                )
                for m in range(count):
                    along += load(x, other + m * width) * element(harmonics, y + m)
                    z += load(x, other + m * width) * load(x, own + m * width)
                z += _filter(table, at, step, b) + _filter(table, at + width, step, b) * along
                gate = 1 + z / root(1 + z * z)
                value = gate * load(signals, (3 * j + 2) * width + c)
                add_to(scalars, i * width + c, value * _filter(table, at + 2 * width, step, b))
                emitted = value * _filter(table, at + 3 * width, step, b)
                carried = gate * _filter(table, at + 4 * width, step, b)
                for m in range(count):
                    message = emitted * element(harmonics, y + m) + carried * load(x, other + m * width)
                    add_to(updated, own + m * width, message)
        factors[i] = 1 / np.sqrt(SOFTNESS + _mean_product(updated, updated, i))
        for at in range(i * count * width, (i + 1) * count * width, SINGLES):
            store(updated, at, load(updated, at) * factors[i])


@kernel
def _backward(
    offsets: np.ndarray, others: np.ndarray, knots: np.ndarray, weights: np.ndarray, harmonics: np.ndarray,
    components: tuple[int, ...], table: np.ndarray, signals: np.ndarray, x: np.ndarray,
    updated: np.ndarray, factors: np.ndarray,
    by_scalars: np.ndarray, by_updated: np.ndarray, by_table: np.ndarray, by_signals: np.ndarray, by_x: np.ndarray,
) -> None:  # fmt: skip
    """`by_NAME` is the loss's gradient by NAME."""
    width, count = x.shape[2], len(components)
    step, by_sum = FILTERS * width, np.empty(count * width, np.float32)
    for i in range(len(x)):
        first, radial = i * count * width, _mean_product(updated, by_updated, i)
        for at in range(0, count * width, SINGLES):
            store(by_sum, at, (load(by_updated, first + at) - radial * load(updated, first + at)) * factors[i])
            add_to(by_x, first + at, load(by_sum, at))
        for pair in range(offsets[i], offsets[i + 1]):
            j, row, y = others[pair], knots[pair] * step, 8 * pair + components[0]
            b = element(weights, 3 * pair), element(weights, 3 * pair + 1), element(weights, 3 * pair + 2)
            for c in range(0, width, SINGLES):
                own, other, at = i * count * width + c, j * count * width + c, row + c
                along = by_emitted = by_carried = splat(np.float32(0))
                z = load(signals, 3 * i * width + c) + load(signals, (3 * j + 1) * width + c)
                for m in range(count):
                    theirs, incoming = load(x, other + m * width), load(by_sum, c + m * width)
                    along += theirs * element(harmonics, y + m)
                    z += theirs * load(x, own + m * width)
                    by_emitted += incoming * element(harmonics, y + m)
                    by_carried += incoming * theirs
                w1, w4 = _filter(table, at + width, step, b), _filter(table, at + 4 * width, step, b)
                z += _filter(table, at, step, b) + w1 * along
                inverse = 1 / root(1 + z * z)
                gate, value = 1 + z * inverse, load(signals, (3 * j + 2) * width + c)
                by_scalar = load(by_scalars, i * width + c)
                by_value = by_scalar * _filter(table, at + 2 * width, step, b)
                by_value += by_emitted * _filter(table, at + 3 * width, step, b)
                by_z = (by_value * value + by_carried * w4) * (inverse * inverse * inverse)
                add_to(by_signals, 3 * i * width + c, by_z)
                add_to(by_signals, (3 * j + 1) * width + c, by_z)
                add_to(by_signals, (3 * j + 2) * width + c, by_value * gate)
                _add_to_filter(by_table, at, step, b, by_z)
                _add_to_filter(by_table, at + width, step, b, by_z * along)
                _add_to_filter(by_table, at + 2 * width, step, b, gate * value * by_scalar)
                _add_to_filter(by_table, at + 3 * width, step, b, gate * value * by_emitted)
                _add_to_filter(by_table, at + 4 * width, step, b, gate * by_carried)
                for m in range(count):
                    direct = gate * w4 * load(by_sum, c + m * width) + by_z * w1 * element(harmonics, y + m)
                    add_to(by_x, other + m * width, direct + by_z * load(x, own + m * width))
                    add_to(by_x, own + m * width, by_z * load(x, other + m * width))


@kernel
def _mean_product(first: np.ndarray, second: np.ndarray, atom: int) -> float:
    size, sums = first.shape[1] * first.shape[2], splat(np.float32(0))
    for at in range(atom * size, (atom + 1) * size, SINGLES):
        sums += load(first, at) * load(second, at)
    return total(sums) / size


@kernel
def _filter(table: np.ndarray, at: int, step: int, weights: Any) -> Any:
    return weights[0] * load(table, at) + weights[1] * load(table, at + step) + weights[2] * load(table, at + 2 * step)


@kernel
def _add_to_filter(table: np.ndarray, at: int, step: int, weights: Any, values: Any) -> None:
    for tap in range(3):
        add_to(table, at + tap * step, weights[tap] * values)
