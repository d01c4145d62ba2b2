"""What passes between the workflow and a kind of model: fits and tasks for training, and predictors afterwards."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from molmill.decisions import Decision
from molmill.models.description import Description
from molmill.structures import Structures
from molmill.training.examples import Examples

if TYPE_CHECKING:
    import torch

    from molmill.training.loop import Session

State = Mapping[str, np.ndarray]  # all that was learned, as named numeric arrays


@dataclass(frozen=True)
class Fit:
    """One independent training of a model: on a fold's complement, on everything, or for a learning curve."""

    name: str
    description: Description
    seed: int
    structures: int  # that it trains on; one that comes in two geometries counts twice
    atoms: int  # of those structures
    largest: int  # atoms in one of them
    data_key: Sequence[Any] = ()  # stands for its training rows and its seed in the key of a task


@dataclass(frozen=True)
class TrainingTask:
    """A piece of a fit that one rank trains and stores. A fit's state is that of all its tasks together."""

    fit: Fit
    name: str  # unique within the fit; it becomes part of a file's name
    train: Callable[[Examples[Any]], State]
    # All that the result depends on. By default that is the fit's data, its targets and the model's own keys.
    key: Sequence[Any] | None = None


@dataclass(frozen=True)
class NetworkTask:
    """A piece of a fit for a kind with `NetworkSettings`. Its session gives it a device, a team and a checkpoint."""

    fit: Fit
    name: str
    train: Callable[[Examples[Any], "Session"], State]  # every member of the team must get the same state
    useful_ranks: Callable[[bool], int] = lambda on_gpus: 1  # the largest team that makes it faster


class Estimates(NamedTuple):
    """Predictions by target, with a row for each atom or each structure."""

    # Each (rows,) or (rows, components) float64, in the target's unit. `NAME_raw` may give a charge as it was before it
    # was made to add up.
    values: dict[str, np.ndarray]
    # Each (rows, features). They are not negative, and tend to be larger where the error is. Calibration turns them
    # into intervals. Every target has the same number of them.
    uncertainty_features: dict[str, np.ndarray]
    flags: Mapping[int, str] = {}  # why the predictor itself finds a structure unusual, by its index in the batch

    @classmethod
    def concatenate(cls, parts: Sequence["Estimates"]) -> "Estimates":
        """Join the values and the features of consecutive batches."""

        def joined(tables: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
            return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

        return cls(joined([part.values for part in parts]), joined([part.uncertainty_features for part in parts]))


class Predictor(Protocol):
    """A trained fit. It is given only structures in the model's geometry, with elements that it was trained on."""

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Say why a structure cannot be predicted, by its index in the batch."""

    def predict(self, structures: Structures) -> Estimates:
        """Predict every target for a batch, which may be empty."""


class NetworkPredictor(Predictor, Protocol):
    """The predictor of a kind with `NetworkSettings`. It is restored on the CPU."""

    def on(self, device: "torch.device") -> "NetworkPredictor":
        """Return the same predictor, working on this device."""


class PotentialPredictor(Predictor, Protocol):
    """The predictor of a potential. It works on the CPU, and gives an energy, forces and a stress."""

    def for_one_run(self) -> "PotentialPredictor":
        """Return the same predictor for one moving structure. It may keep between calls what has not changed."""

    def decisions(self) -> list[Decision]:
        """Return what its training found out about the labels."""


class LayeredPredictor(Predictor, Protocol):
    """A predictor whose layers the report draws."""

    def layers(self, structures: Structures) -> list[np.ndarray]:
        """Return the (structures, units) input and each hidden layer."""
