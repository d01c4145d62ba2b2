"""Regression trees on binned inputs: grow one, and walk many.

A tree is two arrays in depth-first order. A node's left child follows it. `links` holds the input that a node tests
in its low 16 bits and the distance to its right child above them, and is 0 at a leaf. `values` holds the threshold,
or a leaf's mean. Rows that are at most the threshold go left.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from molmill.kernels import kernel
from molmill.lanes import trailing_zeros

BINS = 256
SPLIT_ROWS = 2048  # a larger node chooses its split from a random sample of about this many rows
WALKERS = 16  # rows that walk a tree side by side, so that their cache misses overlap


@dataclass(frozen=True)
class Binned:
    """Training rows whose inputs are replaced by the numbers of their bins."""

    codes: np.ndarray  # (rows, inputs) uint8
    edges: np.ndarray  # (inputs, BINS) float32; code c means edges[c - 1] < x <= edges[c]
    targets: np.ndarray  # (rows,) float32


def bin_edges(sample: np.ndarray) -> np.ndarray:
    """Edges halfway between neighbouring values of a (rows, inputs) sample, at its quantiles."""
    edges = np.full((sample.shape[1], BINS), np.inf, np.float32)
    for column, values in zip(edges, sample.T, strict=True):
        distinct = np.unique(values)
        places = np.unique(np.linspace(0, len(distinct) - 2, BINS - 1).round().astype(int))[: len(distinct) - 1]
        column[: len(places)] = (distinct[places].astype(float) + distinct[places + 1]) / 2
    return edges


@kernel
def bin_rows(inputs: np.ndarray, edges: np.ndarray, codes: np.ndarray) -> None:
    """Fill the (rows, inputs) `codes` with the bin of each input, which a binary search finds."""
    for start in range(0, len(inputs), 128):  # one column's edges stay in cache over a block of rows
        for column in range(inputs.shape[1]):
            limits = edges[column]
            for row in range(start, min(start + 128, len(inputs))):
                value, code = inputs[np.uint64(row), column], np.uint64(0)
                for power in range(7, -1, -1):
                    step = np.uint64(1 << power)
                    code += step * np.uint64(limits[code + step - np.uint64(1)] < value)
                codes[np.uint64(row), column] = code


def grow_tree(
    data: Binned, inputs_per_node: int, leaf_rows: int, tolerance: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grow a tree on a bootstrap sample. Returns links, values, and each input's reduction of the squared error.

    A node becomes a leaf when it has at most `leaf_rows` distinct rows, or a squared error of at most `tolerance`.
    """
    counts = np.bincount(random.integers(len(data.targets), size=len(data.targets)))
    rows = np.flatnonzero(counts)
    samples = np.empty(len(rows), [("row", np.uint32), ("weight", np.float32), ("target", np.float32)])
    samples["row"], samples["weight"], samples["target"] = rows, counts[rows], data.targets[rows]
    return _grow(data.codes, data.edges, samples, inputs_per_node, leaf_rows, tolerance, random.integers(1, 2**63))


@kernel
def _grow(
    codes: np.ndarray, edges: np.ndarray, samples: np.ndarray, tried: int, leaf_rows: int, tolerance: float, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    width = codes.shape[1]
    links, values = np.zeros(2 * len(samples), np.int64), np.empty(2 * len(samples), np.float32)
    gains, columns = np.zeros(width), np.arange(width).astype(np.uint64)
    histograms = np.zeros((tried, BINS + 4, 2), np.float32)  # padded, or all rows would share their cache sets
    occupied, spare = np.zeros((tried, BINS // 64), np.uint64), np.empty_like(samples)
    state, nodes = np.uint64(seed), 0
    pending = [(0, len(samples), -1)]
    while pending:
        first, last, parent = pending.pop()
        node, nodes = nodes, nodes + 1
        if parent >= 0:
            links[parent] |= (node - parent) << 16
        weight, mean, error = _moments(samples, first, last)
        values[node] = mean
        if last - first <= leaf_rows or error <= tolerance:
            continue

        column, code, drawn = -1, 0, 0
        stride = (last - first + SPLIT_ROWS - 1) // SPLIT_ROWS
        while column < 0 and drawn < width:  # draw again if none of the drawn inputs varies here
            count = min(tried, width - drawn)
            for place in range(drawn, drawn + count):
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                other = place + np.int64(((state >> np.uint64(32)) * np.uint64(width - place)) >> np.uint64(32))
                columns[place], columns[other] = columns[other], columns[place]
            start = first + np.int64(state >> np.uint64(40)) % stride
            column, code = _best_split(
                codes, samples, start, last, stride, mean, columns, drawn, count, histograms, occupied
            )
            drawn += count
            if column < 0 and drawn == width and stride > 1:  # the rows that differ were not in the sample
                drawn, stride = 0, 1
        if column < 0:
            continue

        middle, moved, left_weight, left_sum = first, 0, 0.0, 0.0
        for index in range(np.uint64(first), np.uint64(last)):
            sample = samples[index]
            left = codes[sample.row, np.uint64(column)] <= code
            left_weight += left * sample.weight
            left_sum += left * sample.weight * (sample.target - mean)
            spare[np.uint64(moved)] = sample  # written to both sides and kept on one: a branch is unpredictable
            samples[np.uint64(middle)] = sample
            middle, moved = middle + left, moved + 1 - left
        for index in range(moved):
            samples[np.uint64(middle + index)] = spare[index]
        gains[column] += left_sum**2 * weight / (left_weight * (weight - left_weight))
        links[node], values[node] = column, edges[column, code]
        pending.append((middle, last, node))
        pending.append((first, middle, -1))
    return links[:nodes].copy(), values[:nodes].copy(), gains


@kernel
def _moments(samples: np.ndarray, first: int, last: int) -> tuple[float, float, float]:
    origin, weight, total, squares = np.float64(samples[first].target), 0.0, 0.0, 0.0
    for index in range(np.uint64(first), np.uint64(last)):
        offset = samples[index].target - origin
        weight += samples[index].weight
        total += samples[index].weight * offset
        squares += samples[index].weight * offset * offset
    return weight, origin + total / weight, squares - total * total / weight


@kernel
def _best_split(
    codes: np.ndarray,
    samples: np.ndarray,
    first: int,
    last: int,
    stride: int,
    mean: float,
    columns: np.ndarray,
    drawn: int,
    count: int,
    histograms: np.ndarray,
    occupied: np.ndarray,
) -> tuple[Any, int]:
    """The input and last left bin that reduce the squared error most, or -1. Leaves the scratch arrays zeroed."""
    all_weight, all_sum = np.float32(0), np.float32(0)
    for index in range(first, last, stride):
        sample = samples[np.uint64(index)]
        row, weight, residual = sample.row, sample.weight, np.float32(sample.weight * (sample.target - mean))
        all_weight, all_sum = all_weight + weight, all_sum + residual
        for slot in range(count):
            code = np.uint64(codes[row, columns[np.uint64(drawn + slot)]])
            histograms[slot, code, 0] += weight
            histograms[slot, code, 1] += residual
            occupied[slot, code >> np.uint64(6)] |= np.uint64(1) << (code & np.uint64(63))

    best, best_slot, best_code = np.float32(0), -1, 0
    centre = all_sum / all_weight
    for slot in range(count):
        weight, total, previous = np.float32(0), np.float32(0), 0
        for word in range(BINS // 64):  # most nodes are small, so visit only the bins that hold a row
            bits = occupied[slot, word]
            occupied[slot, word] = 0
            while bits:
                code = np.uint64(word * 64) + trailing_zeros(bits)  # type: ignore[call-arg]
                bits &= bits - np.uint64(1)
                excess, balance = total - centre * weight, weight * (all_weight - weight)
                if excess * excess > best * balance:
                    best, best_slot, best_code = excess * excess / balance, slot, (previous + np.int64(code) - 1) // 2
                weight, total = weight + histograms[slot, code, 0], total + histograms[slot, code, 1]
                histograms[slot, code, 0], histograms[slot, code, 1] = 0, 0
                previous = np.int64(code)
    return (np.int64(columns[drawn + best_slot]) if best_slot >= 0 else -1), best_code


@kernel
def walk(inputs: np.ndarray, links: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The value of the leaf that each row of (rows, inputs) reaches."""
    leaves, nodes = np.empty(len(inputs)), np.empty(WALKERS, np.uint64)
    for start in range(0, len(inputs), WALKERS):
        count, moving = min(WALKERS, len(inputs) - start), 1
        nodes[:] = 0
        while moving:
            moving = 0
            for walker in range(count):
                node = nodes[walker]
                link = links[node]
                right = inputs[np.uint64(start + walker), np.uint64(link & 0xFFFF)] > values[node]
                nodes[walker] = node + np.uint64(link >> 16 if right else link != 0)
                moving |= link
        for walker in range(count):
            leaves[start + walker] = values[nodes[walker]]
    return leaves


def is_tree(links: np.ndarray, values: np.ndarray, width: int) -> bool:
    """Whether `walk`, which checks no bounds, stays inside these arrays."""
    if (links.dtype, values.dtype, links.ndim) != (np.int64, np.float32, 1) or not 0 < len(links) == len(values):
        return False
    inner = np.flatnonzero(links)
    jumps = links[inner] >> 16
    return bool(((links[inner] & 0xFFFF < width) & (jumps > 1) & (inner + jumps < len(links))).all())


def compile_tree_kernels(training: bool) -> None:
    """Call the kernel that walks a tree and, for `training`, those that grow one."""
    inputs = np.zeros((2, 2), np.float32)
    walk(inputs, np.zeros(1, np.int64), np.zeros(1, np.float32))
    if training:
        edges, codes = bin_edges(inputs), np.empty((2, 2), np.uint8)
        bin_rows(inputs, edges, codes)
        grow_tree(Binned(codes, edges, np.zeros(2, np.float32)), 2, 1, 0.0, np.random.default_rng(0))
