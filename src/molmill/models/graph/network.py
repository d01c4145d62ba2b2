"""The network itself: its weights, and the pass from a graph to scaled values.

Each atom has scalars, and channels of vectors (degree 1) and of traceless tensors (degree 2). A round passes messages
(see `messages`), contracts each degree with itself to invariants, updates everything from those, and lets every atom
see its structure's mean. Only invariants reach a value, so nothing depends on orientation or atom order.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from molmill.elements import SYMBOLS
from molmill.models.graph.inputs import KNOTS, STATES, Graph
from molmill.models.graph.messages import FILTERS, exchange
from molmill.units import DEBYE_PER_E_ANGSTROM

Weights = Mapping[str, Tensor]
# The stacks, by round, that Muon trains. In this order, two ranks that take turns get equal work.
MATRICES = ("hidden", "update", "mix0", "signal", "context", "head", "mix1")
SUMMED = 0.25  # scales an atom's term in a sum, and its charge in e


@dataclass(frozen=True)
class Shape:
    rounds: int
    scalars: int
    hidden: int
    channels: tuple[int, int]  # of each degree; multiples of lanes.SINGLES


class Outputs(NamedTuple):
    values: list[Tensor]  # for each target, (structures,) or (atoms,), less its baseline and in units of its scale
    hardness: list[Tensor]  # the logarithm of the error that the network expects of each
    features: Tensor  # (atoms, scalars), which the values are linear in
    shares: Tensor  # (atoms, targets): how much of its structure's value each atom decides


def initial_weights(shape: Shape, targets: int, seed: int) -> dict[str, Tensor]:
    random, rounds, scalars = torch.Generator().manual_seed(seed % 2**64), shape.rounds, shape.scalars
    channels = sum(shape.channels)

    def normal(gain: float, *size: int) -> Tensor:
        return torch.randn(size, generator=random) * gain

    def matrices(gain: float, count: int, rows: int, columns: int) -> Tensor:
        return normal(gain / rows**0.5, count, rows, columns)

    weights = {
        "element": normal(1, len(SYMBOLS), scalars),
        "state": torch.zeros(STATES, scalars),
        "signal": matrices(0.7, rounds, scalars, 3 * channels),
        "filter": normal(0.65, rounds, KNOTS, FILTERS * channels),
        **{f"mix{degree}": matrices(1, 2 * rounds, count, count) for degree, count in enumerate(shape.channels)},
        "hidden": matrices(1, rounds, scalars + 2 * channels, shape.hidden),
        "update": matrices(0.05, rounds, shape.hidden, scalars + channels),
        "context": matrices(0.1, rounds - 1, scalars, scalars),
        "head": matrices(1, 1, scalars, scalars),
        "output": matrices(0.1, 1, scalars, 2 * targets),
        "hardness": torch.zeros(1, scalars, targets),
        "dipole": torch.zeros(shape.channels[0], targets),
    }
    biased = "signal", "hidden", "update", "head", "output", "hardness"
    return weights | {f"{name}_bias": torch.zeros_like(weights[name][:, 0]) for name in biased}


def propagate(weights: Weights, graph: Graph, bf16: bool = False) -> tuple[Tensor, Tensor]:
    """Return each atom's final features, and its (atoms, 3, channels) vectors."""
    stacks = {name: stack.unbind() for name, stack in weights.items() if name not in ("element", "state", "dipole")}
    widths, count = [len(stacks[f"mix{degree}"][0]) for degree in range(2)], len(graph.numbers)

    def layer(name: str, index: int, inputs: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16) if bf16 and name != "head" else nullcontext():
            return torch.addmm(stacks[f"{name}_bias"][index], inputs, stacks[name][index]).float()

    scalars = torch.addmm(functional.embedding(graph.numbers, weights["element"]), graph.states, weights["state"])
    features = [scalars.new_zeros(count, 2 * degree + 3, width) for degree, width in enumerate(widths)]
    sizes = graph.total(scalars.new_ones(count, 1))
    for index, filters in enumerate(stacks["filter"]):
        parts, mixed = [_normalised(scalars)], []
        signals = layer("signal", index, parts[0]).split([3 * width for width in widths], 1)
        tables = (_smoothing(filters.device) @ filters).split([FILTERS * width for width in widths], 1)
        for degree, width in enumerate(widths):
            table, signal = tables[degree].reshape(KNOTS, FILTERS, width), signals[degree].reshape(count, 3, width)
            received, features[degree] = exchange(graph.pairs, table, signal, features[degree])
            left, right = (features[degree] @ mix for mix in stacks[f"mix{degree}"][2 * index : 2 * index + 2])
            parts += [received, (left * right).sum(1)]
            mixed.append(left)
        update = layer("update", index, functional.silu(layer("hidden", index, torch.cat(parts, 1))))
        change, *gates = update.split([scalars.shape[1], *widths], 1)
        scalars = scalars + change
        if index < len(stacks["context"]):
            features = [old.addcmul(new, gate[:, None]) for old, new, gate in zip(features, mixed, gates, strict=True)]
            scalars = scalars + (graph.total(change) / sizes @ stacks["context"][index]).index_select(0, graph.owners)
    return functional.silu(layer("head", 0, _normalised(scalars))), mixed[0] * (1 + gates[0][:, None])


def evaluate(weights: Weights, graph: Graph, readouts: Sequence[str], scales: Tensor, bf16: bool = False) -> Outputs:
    """A charge's values add up to zero, as its baseline adds up to the total."""
    features, vectors = propagate(weights, graph, bf16)
    terms, logits = torch.addmm(weights["output_bias"][0], features, weights["output"][0]).chunk(2, 1)
    hardness = torch.addmm(weights["hardness_bias"][0], features.detach(), weights["hardness"][0])
    weighed = torch.tensor([kind in ("intensive", "charge", "dipole") for kind in readouts], device=terms.device)
    shares = (logits.clamp(-30, 30) * weighed).exp()
    shares = shares / graph.total(shares).index_select(0, graph.owners)
    sums = graph.total(terms)
    pooled = {"extensive": (SUMMED * sums).unbind(1), "intensive": graph.total(shares * terms).unbind(1)}
    if set(readouts) - set(pooled):
        neutral = terms - shares * sums.index_select(0, graph.owners)
        pooled |= {"atom": terms.unbind(1), "charge": neutral.unbind(1)}
    values = []
    for index, kind in enumerate(readouts):
        if kind == "dipole":
            charges = SUMMED * neutral[:, index] + shares[:, index] * graph.charges[graph.owners]
            moment = graph.total(charges[:, None] * graph.places + SUMMED * vectors @ weights["dipole"][:, index])
            values.append(DEBYE_PER_E_ANGSTROM / scales[index] * (moment.square().sum(1) + 1e-12).sqrt())
        elif kind == "extent":
            values.append(SUMMED * graph.total(terms[:, index] * graph.places.square().sum(1) + logits[:, index]))
        else:
            values.append(pooled[kind][index])
    by_row = graph.total(shares.detach() * hardness).unbind(1), hardness.unbind(1)
    return Outputs(values, [by_row[kind in ("atom", "charge")][i] for i, kind in enumerate(readouts)], features, shares)


@cache
@torch.inference_mode(False)  # or a fit could not use what a prediction had cached
def _smoothing(device: torch.device) -> Tensor:
    knots = torch.arange(KNOTS, device=device)
    return functional.normalize(torch.exp(-0.5 * (knots[:, None] - knots) ** 2))


def _normalised(scalars: Tensor) -> Tensor:
    return functional.layer_norm(scalars, scalars.shape[1:])
