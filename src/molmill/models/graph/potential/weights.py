"""A potential's weights as they are initialised, optimised and stored.

`network.Network.of` cuts them into blocks. Their names are a part of the formats of models and checkpoints.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from molmill.errors import MolmillError
from molmill.lanes import SINGLES
from molmill.models.graph.potential.interactions import DEGREE, INVARIANTS, KEPT_DEGREE, filter_count, weight_count
from molmill.models.graph.potential.radial import WAVES
from molmill.models.graph.weights import Weights

MATRICES = ("mix", "hidden", "update", "send")  # the stacks that Muon trains
LARGE = ("element", "filter", "path")  # their entries are of the order of 1, so they take longer steps
# A round has a matrix that mixes the channels for each of these degrees: of the atom's own features, of the two factors
# of the products, and of the features that it keeps.
MIXED_DEGREES = (range(KEPT_DEGREE + 1), range(DEGREE + 1), range(DEGREE + 1), range(1, KEPT_DEGREE + 1))
STATES = 3  # as `Structures.electronic_states`


@dataclass(frozen=True)
class Shape:
    """The size of a potential's network."""

    rounds: int  # of message passing
    scalars: int  # features of an atom that do not turn with it
    channels: int  # of those that do; a multiple of lanes.SINGLES

    @property
    def filter_counts(self) -> list[int]:
        """The radial filters of each round, for one channel."""
        return [filter_count(is_first_round=number == 0) for number in range(self.rounds)]

    @property
    def path_counts(self) -> list[int]:
        """The weights of each round's products, for one channel."""
        return [weight_count(KEPT_DEGREE)] * (self.rounds - 1) + [weight_count(0)]

    @classmethod
    def of(cls, weights: Weights) -> "Shape":
        """Find the size from some weights."""
        return cls(*weights["send"].shape)


def initial_weights(shape: Shape, elements: int, seed: int) -> dict[str, Tensor]:
    """Draw the float32 weights of an untrained network for so many elements."""
    random = torch.Generator().manual_seed(seed % 2**64)
    rounds, scalars, channels = shape.rounds, shape.scalars, shape.channels

    def normal(*size: int) -> Tensor:
        return torch.randn(size, generator=random)

    def matrices(gain: float, count: int, rows: int, columns: int) -> Tensor:
        return normal(count, rows, columns) * gain / rows**0.5

    mixes = [
        matrices(gain, len(degrees), channels, channels)
        for _ in range(rounds)
        for gain, degrees in zip((0.5, 1, 1, 0.7), MIXED_DEGREES, strict=True)
    ]
    return {
        "element": normal(elements, scalars),
        "state": torch.zeros(STATES, scalars),
        "send": matrices(1, rounds, scalars, channels),
        "filter": normal(WAVES, sum(shape.filter_counts) * channels),
        "mix": torch.cat(mixes),
        "path": normal(sum(shape.path_counts), 1, channels),
        "hidden": matrices(0.3, rounds, scalars + INVARIANTS * channels, scalars),
        "hidden_bias": torch.zeros(rounds, scalars),
        "update": matrices(0.3, rounds, scalars, scalars + KEPT_DEGREE * channels),
        "output": normal(scalars) * 0.1 / scalars**0.5,
        "direct": torch.zeros(elements, rounds * INVARIANTS * channels),
        "offset": torch.zeros(elements),
    }


def check_weights(weights: Weights, elements: int) -> None:
    """Raise unless stored weights fit together, since the kernels trust the sizes of their arrays."""
    shape = Shape.of(weights)
    expected = initial_weights(shape, elements, seed=0)
    fit_together = all(
        weights[name].shape == tensor.shape and weights[name].dtype == tensor.dtype for name, tensor in expected.items()
    )
    if not fit_together or shape.channels % SINGLES:
        raise MolmillError("its network is malformed")
