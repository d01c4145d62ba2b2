"""The network's weights as they are initialised, optimised and stored.

The weights of all the rounds lie in one tensor for each block, with the round as its first axis. The optimiser then
treats all the rounds in one call. `network.Network.of` cuts them into blocks. Their names are a part of the formats of
models and checkpoints.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.lanes import SINGLES
from molmill.models.graph.inputs import KNOTS, STATES
from molmill.models.graph.messages import FILTERS
from molmill.models.interface import State

Weights = Mapping[str, Tensor]
# The stacks that Muon trains. In this order, two ranks that take turns get equal work.
MATRICES = ("hidden", "update", "mix0", "signal", "context", "head", "mix1")


@dataclass(frozen=True)
class Shape:
    """The size of a network."""

    rounds: int  # of message passing
    scalars: int  # features of an atom that do not turn with it
    hidden: int  # units in the update's hidden layer
    channels: tuple[int, int]  # of vectors and of traceless tensors; multiples of lanes.SINGLES


def initial_weights(shape: Shape, outputs: int, seed: int) -> dict[str, Tensor]:
    """Draw the float32 weights of an untrained network with so many outputs."""
    random = torch.Generator().manual_seed(seed % 2**64)
    rounds, scalars, channels = shape.rounds, shape.scalars, sum(shape.channels)
    vectors, tensors = shape.channels

    def normal(gain: float, *size: int) -> Tensor:
        return torch.randn(size, generator=random) * gain

    def matrices(gain: float, count: int, rows: int, columns: int) -> Tensor:
        return normal(gain / rows**0.5, count, rows, columns)

    weights = {
        "element": normal(1, len(SYMBOLS), scalars),
        "state": torch.zeros(STATES, scalars),
        "signal": matrices(0.7, rounds, scalars, 3 * channels),
        "filter": normal(0.65, rounds, KNOTS, FILTERS * channels),
        "mix0": matrices(1, 2 * rounds, vectors, vectors),
        "mix1": matrices(1, 2 * rounds, tensors, tensors),
        "hidden": matrices(1, rounds, scalars + 2 * channels, shape.hidden),
        "update": matrices(0.05, rounds, shape.hidden, scalars + channels),
        "context": matrices(0.1, rounds - 1, scalars, scalars),
        "head": matrices(1, 1, scalars, scalars),
        "output": matrices(0.1, 1, scalars, 2 * outputs),
        "hardness": torch.zeros(1, scalars, outputs),  # the readout of the expected error
        "dipole": torch.zeros(vectors, outputs),
    }
    for name in "signal", "hidden", "update", "head", "output", "hardness":
        weights[f"{name}_bias"] = torch.zeros_like(weights[name][:, 0])
    return weights


def check_weights(weights: Weights, outputs: int) -> None:
    """Raise unless stored weights fit together, since the kernels trust the sizes of their arrays."""
    rounds, scalars, _ = weights["signal"].shape
    channels = weights["mix0"].shape[1], weights["mix1"].shape[1]
    expected = initial_weights(Shape(rounds, scalars, weights["hidden"].shape[2], channels), outputs, seed=0)
    fit_together = all(
        weights[name].shape == tensor.shape and weights[name].dtype == tensor.dtype for name, tensor in expected.items()
    )
    if not fit_together or any(width % SINGLES for width in channels):
        raise MolmillError("its network is malformed")


def members_in(state: State) -> tuple[Weights, ...]:
    """Find each member's weights among a model's arrays."""
    members: dict[str, dict[str, Tensor]] = {}
    for key in sorted(state):
        member, _, name = key.partition("/")
        if member.startswith("member"):
            members.setdefault(member, {})[name] = torch.tensor(state[key])
    return tuple(members.values())


def whitening_of(features: Tensor) -> Tensor:
    """Return the (scalars, scalars) map under which these (atoms, scalars) features have unit length on average."""
    precise = features.double()
    variances, directions = torch.linalg.eigh(precise.T @ precise / len(precise))
    return (directions * (len(variances) * (variances + 1e-6 * variances[-1])).rsqrt()).float()
