"""The table of model kinds. A kind's module is imported only when a model of it is restored."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from molmill.errors import MolmillError, suggestion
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


def check_target(target: str, per_atom: bool, fields: Collection[str], atom_fields: Collection[str]) -> None:
    ours, others = ([*atom_fields, "gasteiger"], fields) if per_atom else (fields, [*atom_fields, "gasteiger"])
    if target in ours:
        return
    if target in others:
        kinds = " or ".join(name for name, kind in KINDS.items() if kind.per_atom != per_atom)
        raise MolmillError(
            f'"{target}" is given per {"structure" if per_atom else "atom"}; learn it with kind: {kinds}'
        )
    row = "atom" if per_atom else "structure"
    raise MolmillError(f'the data has no field "{target}" with one number for each {row}{suggestion(target, ours)}')
