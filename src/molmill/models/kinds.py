"""The table of model kinds. A kind's module is imported only when a model of it is restored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np

from molmill.errors import MolmillError, suggestion
from molmill.record import READ_FROM
from molmill.structures import Structures
from molmill.units import MIXED


class Estimates(NamedTuple):
    """By target, with a row for each atom or each structure."""

    values: dict[str, np.ndarray]  # (rows,) float64
    doubts: dict[str, np.ndarray]  # (rows, doubts), not negative, and larger where the error tends to be

    @classmethod
    def concatenate(cls, parts: Sequence["Estimates"]) -> "Estimates":
        return cls(*({key: np.concatenate([p[i][key] for p in parts]) for key in parts[0][i]} for i in range(2)))


class Predictor(Protocol):
    def refusals(self, structures: Structures) -> dict[int, str]: ...

    def predict(self, structures: Structures) -> Estimates: ...


@dataclass(frozen=True)
class Kind:
    descriptor: str | None  # None: it reads the structures themselves
    rows: tuple[str, ...]  # what its targets may be given for
    restore: Callable[[Mapping[str, np.ndarray], dict[str, Any]], Predictor]  # from the state and the description
    warm: Callable[[Structures], Any]  # calls the kernels that a prediction needs, which compiles them


def _forest(state: Mapping[str, np.ndarray], about: dict[str, Any]) -> Predictor:
    from molmill.models.forest import Forest

    return Forest.restore(state, about["targets"], about["columns"], about["charges"])


def _coulomb(state: Mapping[str, np.ndarray], about: dict[str, Any]) -> Predictor:
    from molmill.models.coulomb import CoulombNetwork

    return CoulombNetwork.restore(state, about["targets"])


def _graph(state: Mapping[str, np.ndarray], about: dict[str, Any]) -> Predictor:
    from molmill.models.graph.ensemble import Ensemble

    return Ensemble.restore(state, about["targets"])


def _warm(module: str) -> Callable[[Structures], Any]:
    return lambda structures: import_module(f"molmill.models.{module}").warm(structures)


KINDS = {
    "forest": Kind("steinhardt", ("atom",), _forest, _warm("forest")),
    "coulomb": Kind("coulomb", ("structure",), _coulomb, _warm("coulomb")),
    "graph": Kind(None, ("structure", "atom"), _graph, _warm("graph.ensemble")),
}


def check_target(
    target: str, rows: Collection[str], fields: Collection[str], atom_fields: Collection[str], vectors: Collection[str]
) -> str:
    """Say which of `rows` a target is given for."""
    refuse_vector(target, vectors)
    known = {"structure": [*fields], "atom": [*atom_fields, "gasteiger"]}
    if found := next((row for row in rows if target in known[row]), None):
        return found
    if other := next((row for row in known if target in known[row]), None):
        kinds = " or ".join(name for name, kind in KINDS.items() if other in kind.rows)
        raise MolmillError(f'"{target}" is given per {other}; learn it with kind: {kinds}')
    choices = suggestion(target, [name for row in rows for name in known[row]])
    raise MolmillError(f'the data has no field "{target}" with one number for each {" or ".join(rows)}{choices}')


def refuse_word(target: str, tags: Mapping[str, str]) -> None:
    """A value such as ">100" or "(2.5)" is read as text. To take it for a missing label would bias the model."""
    if word := tags.get(target):
        raise MolmillError(
            f'{tags[READ_FROM]}: its {target} is "{word[:40]}", not a number; write one, or nothing if it is not known'
        )


def refuse_mixed_units(target: str, units: Mapping[str, str]) -> None:
    if units.get(target) == MIXED:
        raise MolmillError(
            f'some files state a unit for "{target}", and others state none or another. Give the unit of those '
            f"that state none, as in data.units={{{target}: hartree}}"
        )


def refuse_vector(target: str, vectors: Collection[str]) -> None:
    if target in vectors:
        raise MolmillError(
            f"{target} is a vector; a target has one number for each structure or each atom, "
            "so store its length or a component as a field of its own (or, if it has decimal commas, write points)"
        )
