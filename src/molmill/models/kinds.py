"""The table of model kinds. A kind's module is imported only when a model of it is restored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from molmill.structures import Structures


class Predictor(Protocol):
    def refusals(self, structures: Structures) -> dict[int, str]: ...

    def predict(self, structures: Structures) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class Kind:
    descriptor: str
    per_atom: bool  # whether its targets are per atom or per structure
    restore: Callable[[Mapping[str, np.ndarray], dict[str, Any]], Predictor]  # from the state and the description


def _forest(state: Mapping[str, np.ndarray], about: dict[str, Any]) -> Predictor:
    from molmill.models.forest import Forest

    return Forest.restore(state, about["targets"], about["columns"], about["charges"])


def _coulomb(state: Mapping[str, np.ndarray], about: dict[str, Any]) -> Predictor:
    from molmill.models.coulomb import CoulombNetwork

    return CoulombNetwork.restore(state, about["targets"])


KINDS = {"forest": Kind("steinhardt", True, _forest), "coulomb": Kind("coulomb", False, _coulomb)}
