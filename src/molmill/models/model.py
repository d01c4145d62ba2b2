"""A trained model of any kind, and its file."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from molmill.chemistry.building import are_built
from molmill.descriptors.neighbours import too_crowded
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.models import domain
from molmill.models.intervals import Intervals, looseness
from molmill.models.kinds import KINDS
from molmill.models.preparing import DISTORTION, in_geometry, with_later_causes
from molmill.storage.arrays import read_arrays, write_arrays
from molmill.structures import Structures, StructuresLike, as_structures
from molmill.targets import Target
from molmill.training.similarity import formula_keys

T = TypeVar("T")

FORMAT = 2
FLAG_ATOMS = 16384  # checked against the domain at once
_NO_SMILES = (
    "its geometry is built from a SMILES or from bonds, and the model learned from its data's own geometries. "
    "Give 3D coordinates from the same method, or train with geometry: mmff"
)
_OTHER_ATOMS = "it is a salt or solvate, whose parent has other atoms than those to predict for; give the parent alone"


@dataclass(frozen=True, eq=False)
class Assessment:
    """Predictions, with how far to trust them. A target has a value an atom, end to end, or one a structure."""

    structures: Structures  # in the geometry that was predicted on
    values: dict[str, np.ndarray]
    lower: dict[str, np.ndarray]  # of the 90% interval; NaN where the model has none
    upper: dict[str, np.ndarray]
    flags: np.ndarray  # (structures,) str objects: why it is unlike the training set, or ""


class Model:
    """`targets`, their `units` where known, the `elements` seen in training, and the `geometry` that it predicts on.

    `atom_targets` are the targets with a value for each atom, and `charges` those that add up to the total charge.
    """

    def __init__(self, state: Mapping[str, np.ndarray], about: dict[str, Any]) -> None:
        self.kind: str = about["kind"]
        self.targets: tuple[str, ...] = tuple(about["targets"])
        self.atom_targets: tuple[str, ...] = tuple(about["atom_targets"])
        self.charges: tuple[str, ...] = tuple(about["charges"])
        self.units: dict[str, str] = about["units"]
        self.elements: tuple[str, ...] = tuple(SYMBOLS[number] for number in about["numbers"])
        is_built = about["geometry"] == "input" and about["from_smiles"]
        self.geometry: str = "mmff" if is_built else about["geometry"]
        self.decided = {target["name"]: Target(**target) for target in about["decided"]}
        self.intervals, self._domain = Intervals.restore(state), state.get("domain")
        own = {key: array for key, array in state.items() if key.partition("/")[0] not in ("intervals", "domain")}
        self.predictor = KINDS[self.kind].restore(own, about)
        self._numbers, self._keeps_distorted = about["numbers"], about["keeps_distorted"]

    def predict(self, structures: StructuresLike) -> dict[str, np.ndarray]:
        """Each target's values: one an atom, end to end, or one a structure. A refused structure is an error."""
        values = self.predictor.predict(self._all_prepared(structures)).values
        return {target: values[target] for target in self.targets}

    def assess(self, structures: StructuresLike) -> Assessment:
        """The values with their 90% intervals, and a flag for each structure that is unlike the training set."""
        return self.assess_prepared(self._all_prepared(structures))

    def assess_prepared(self, structures: Structures) -> Assessment:
        values, doubts = self.predictor.predict(structures)
        widths = [
            self.intervals.half_widths(index, doubts[target], row_elements(structures, target in self.atom_targets))
            if self.intervals
            else np.nan * values[target]
            for index, target in enumerate(self.targets)
        ]
        flags = self._flags(structures, widths)
        widths = [
            width * target.widening(structures) for width, target in zip(widths, self.decided.values(), strict=True)
        ]
        lower, upper = (
            {target: values[target] + side * width for target, width in zip(self.targets, widths, strict=True)}
            for side in (-1, 1)
        )
        return Assessment(structures, values, lower, upper, flags)

    def _flags(self, structures: Structures, widths: list[np.ndarray]) -> np.ndarray:
        """Each structure's gravest reason: a later one here replaces an earlier one."""
        reasons: dict[int, str] = {}
        if self.intervals:
            loose = looseness(widths, self.owners(structures), self.intervals.thirds, len(structures))
            for index in np.flatnonzero(loose > self.intervals.widest).tolist():
                reasons[index] = f"the model is unsure: its intervals are {loose[index]:.1f} times as wide as usual"
        for target in reversed(self.decided.values()):
            reasons |= target.beyond_training(structures, self._numbers)
        if self._domain is not None:
            for batch, first_atom in structures.batches(FLAG_ATOMS):
                first = int(np.searchsorted(structures.offsets, first_atom))
                reasons |= {first + index: reason for index, reason in domain.novelties(batch, self._domain).items()}
        if self.geometry == "gaff":
            reasons |= {index: reason for index, reason in enumerate(structures.tags.get(DISTORTION, ())) if reason}
        flags = np.full(len(structures), "", object)
        flags[list(reasons)] = list(reasons.values())
        return flags

    def trivial_values(self, structures: Structures, target: str) -> np.ndarray:
        """What the trivial baseline predicts, which the model's errors stand beside."""
        return self.decided[target].trivial_values(structures, self._numbers)

    def owners(self, structures: Structures) -> list[np.ndarray]:
        """For each target, the index of each value's structure."""
        return [structures.owners if name in self.atom_targets else np.arange(len(structures)) for name in self.targets]

    def labels(self, structures: Structures, target: str) -> np.ndarray:
        return (structures.atom_fields if target in self.atom_targets else structures.fields)[target]

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Why a structure that is in the model's geometry cannot be predicted, by its index in the batch."""
        causes = too_crowded(structures, domain.reach) | self.predictor.refusals(structures)
        owners = structures.owners
        for atom in np.flatnonzero(~np.isin(structures.numbers, self._numbers)):
            unseen = SYMBOLS[structures.numbers[atom]]
            causes[int(owners[atom])] = f"it has {unseen}, and the model saw only {', '.join(self.elements)}"
        if self.geometry == "input":
            causes |= dict.fromkeys(np.flatnonzero(are_built(structures)).tolist(), _NO_SMILES)
        return dict(sorted(causes.items()))

    def prepare(self, structures: Structures) -> tuple[Structures, dict[int, str]]:
        """The structures that can be predicted, in the geometry of the training ones, and the cause for each other."""
        relaxed, causes = in_geometry(structures, self.geometry, self._keeps_distorted)
        refused = self.refusals(relaxed)
        if self.atom_targets and self.geometry == "mmff":
            read = structures.without(causes)
            is_changed = formula_keys(read) != formula_keys(relaxed)
            refused |= dict.fromkeys(np.flatnonzero(is_changed).tolist(), _OTHER_ATOMS)
        return relaxed.without(refused), with_later_causes(causes, refused, len(structures))

    def _all_prepared(self, structures: StructuresLike) -> Structures:
        batch = as_structures(structures)
        kept, causes = self.prepare(batch)
        for index, cause in causes.items():
            raise MolmillError(f"{batch.describe(index)}: {cause}")
        return kept

    def __repr__(self) -> str:
        return f"Model(kind={self.kind!r}, targets={self.targets}, elements={self.elements})"


def warm(kind: str, structures: Structures) -> None:
    """Call every kernel that a model of this kind needs."""
    domain.survey(structures)
    KINDS[kind].warm(structures)


def row_elements(structures: Structures, per_atom: bool) -> np.ndarray:
    """The atomic number of each value's atom, or 0 for a value of a whole structure."""
    return structures.numbers if per_atom else np.zeros(len(structures), np.uint8)


def save_model(path: Path, state: Mapping[str, np.ndarray], about: dict[str, Any]) -> None:
    write_arrays(path, state, {"model_format": FORMAT, **about}, packed=True)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open a `model.h5`. It holds only numbers and JSON, so loading it runs no code."""
    return _opened(path, Model)


def describe_model(path: Path) -> dict[str, Any]:
    """What a model file says of itself. This imports nothing of its kind."""
    return _opened(path, lambda _, about: about)


def _opened(path: str | os.PathLike[str], build: Callable[[dict[str, np.ndarray], dict[str, Any]], T]) -> T:
    if not Path(path).is_file():
        raise MolmillError(f"{path}: no such model file; a run writes it to DIR/models/NAME/model.h5")
    content = Path(path).read_bytes()
    try:
        state, about = read_arrays(content)
        if about["model_format"] > FORMAT or about["kind"] not in KINDS:
            raise MolmillError("it was written by a newer molmill; upgrade to open it")
        return build(state, _from_format_1(about) if about["model_format"] == 1 else about)
    except MolmillError as error:
        raise MolmillError(f"{path}: {error}") from None
    except (OSError, KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise MolmillError(f"{path}: not a molmill model, or a damaged one ({error})") from error


def _from_format_1(about: dict[str, Any]) -> dict[str, Any]:
    """Its SMILES were relaxed with GAFF, whatever that did to them, and it has no record of its training labels."""
    return about | {
        "geometry": "gaff" if about["from_smiles"] else about["geometry"],
        "keeps_distorted": True,
        "decided": [{"name": name, "per_atom": name in about["atom_targets"]} for name in about["targets"]],
    }
