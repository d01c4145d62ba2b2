"""A trained model of any kind, and its file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from molmill.chemistry.calculations import gaff_geometries
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.models.kinds import KINDS
from molmill.storage.arrays import read_arrays, write_arrays
from molmill.structures import Structures, StructuresLike, as_structures

FORMAT = 1


class Model:
    """`targets`, their `units` where known, the `elements` seen in training, and the `geometry` that it predicts on."""

    def __init__(self, state: Mapping[str, np.ndarray], about: dict[str, Any]) -> None:
        self.kind: str = about["kind"]
        self.targets: tuple[str, ...] = tuple(about["targets"])
        self.units: dict[str, str] = about["units"]
        self.elements: tuple[str, ...] = tuple(SYMBOLS[number] for number in about["numbers"])
        self.geometry: str = about["geometry"]
        self.per_atom = KINDS[self.kind].per_atom
        self.predictor = KINDS[self.kind].restore(state, about)
        self._numbers = about["numbers"]

    def predict(self, structures: StructuresLike) -> dict[str, np.ndarray]:
        """Each target's values: one an atom, end to end, or one a structure. A refused structure is an error."""
        batch = as_structures(structures)
        _, values, causes = self.attempt(batch)
        for index, cause in causes.items():
            raise MolmillError(f"{batch.describe(index)}: {cause}")
        return {target: values[target] for target in self.targets}

    def attempt(
        self, structures: Structures, *, prepared: bool = False
    ) -> tuple[Structures, dict[str, np.ndarray], dict[int, str]]:
        """The structures that could be predicted, their values, and the cause for each other one by its index.

        A model of force-field geometries relaxes the structures first, unless they are `prepared`.
        """
        causes = self.predictor.refusals(structures)
        owners = structures.owners
        for atom in np.flatnonzero(~np.isin(structures.numbers, self._numbers)):
            unseen = SYMBOLS[structures.numbers[atom]]
            causes[int(owners[atom])] = f"it has {unseen}, and the model saw only {', '.join(self.elements)}"
        kept = structures.without(causes)
        if self.geometry == "gaff" and not prepared:
            places = np.setdiff1d(np.arange(len(structures)), list(causes))
            kept, failures = gaff_geometries(kept)
            causes |= {int(places[index]): cause for index, cause in failures.items()}
        return kept, self.predictor.predict(kept), dict(sorted(causes.items()))

    def __repr__(self) -> str:
        return f"Model(kind={self.kind!r}, targets={self.targets}, elements={self.elements})"


def save_model(path: Path, state: Mapping[str, np.ndarray], about: dict[str, Any]) -> None:
    write_arrays(path, state, {"model_format": FORMAT, **about}, packed=True)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a `model.h5`. It holds only numbers and JSON, so loading it runs no code."""
    if not Path(path).is_file():
        raise MolmillError(f"{path}: no such model file; a run writes it to DIR/models/NAME/model.h5")
    content = Path(path).read_bytes()
    try:
        state, about = read_arrays(content)
        if about["model_format"] > FORMAT or about["kind"] not in KINDS:
            raise MolmillError("it was written by a newer molmill; upgrade to open it")
        return Model(state, about)
    except MolmillError as error:
        raise MolmillError(f"{path}: {error}") from None
    except (OSError, KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise MolmillError(f"{path}: not a molmill model, or a damaged one ({error})") from error
