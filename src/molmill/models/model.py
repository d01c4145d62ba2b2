"""A trained model of any kind, and its file."""

import copy
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from molmill.chemistry.building import are_built
from molmill.chemistry.geometries import BUILT, DISTORTION, GEOMETRIES, INPUT, in_geometry, with_later_causes
from molmill.descriptors.neighbours import too_crowded
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.gpus import DeviceChoice, device_choice
from molmill.models.description import Description, from_format_1
from molmill.models.interface import NetworkPredictor, PotentialPredictor, State
from molmill.models.kinds import KINDS, can_use_gpu
from molmill.models.uncertainty import domain
from molmill.models.uncertainty.intervals import Intervals, relative_widths
from molmill.storage.arrays import read_arrays, write_arrays
from molmill.storage.typed_json import as_json, from_json
from molmill.structures import WATER, Structures, StructuresLike, as_structures
from molmill.training.similarity import formula_keys

if TYPE_CHECKING:
    import torch

FORMAT = 2
FLAG_ATOMS = 16384  # checked against the domain at once
_NO_SMILES = (
    "its geometry is built from a SMILES or from bonds, and the model learned from its data's own geometries. "
    "Give 3D coordinates from the same method, or train with geometry: mmff"
)
_OTHER_ATOMS = "it is a salt or solvate, whose parent has other atoms than those to predict for; give the parent alone"


@dataclass(frozen=True, eq=False)
class Assessment:
    """Predictions, with how far to trust them. A target has a value for each atom, end to end, or each structure."""

    structures: Structures  # in the geometry that was predicted on
    values: dict[str, np.ndarray]
    lower: dict[str, np.ndarray]  # of the 90% interval; NaN where the model has none
    upper: dict[str, np.ndarray]
    flags: np.ndarray  # (structures,) str objects: why it is unlike the training set, or ""

    def half_widths(self, target: str) -> np.ndarray:
        """Return the half-width of a target's interval in each row. All the components of a vector share one."""
        widths = self.upper[target] - self.values[target]
        return widths[:, 0] if widths.ndim > 1 else widths


class Model:
    """A trained model, which `molmill.load_model` opens.

    It has the names of its `targets`, their `units` where known, the `elements` seen in training, and the `geometry`
    that it predicts on. `atom_targets` are the targets with a value for each atom, and `charges` those that add up to
    the total charge. `description` has the rest.
    """

    def __init__(self, state: State, description: Description) -> None:
        self.description = description
        self.kind = description.kind
        self.targets = tuple(description.names)
        self.atom_targets = tuple(target.name for target in description.targets if target.per_atom)
        self.charges = tuple(target.name for target in description.targets if target.is_charge)
        self.units = description.units
        self.elements = tuple(SYMBOLS[number] for number in description.numbers)
        was_built = description.geometry == INPUT and description.from_smiles
        self.geometry = BUILT if was_built else description.geometry

        self.intervals = Intervals.restore(state)
        self._domain = None if description.is_potential else state.get("domain")  # a potential judges each atom itself
        learned = {key: array for key, array in state.items() if key.partition("/")[0] not in ("intervals", "domain")}
        self.predictor = KINDS[self.kind].restore(learned, description)

    def move_to(self, device: "torch.device") -> None:
        """Have a network predict on this torch device. A potential, or any other kind of model, stays on the CPU."""
        if can_use_gpu(self.description):
            self.predictor = cast(NetworkPredictor, self.predictor).on(device)

    def for_one_run(self) -> "Model":
        """Return this model for one structure that moves. A potential then reuses its list of neighbours."""
        if not self.description.is_potential:
            return self
        moving = copy.copy(self)
        moving.predictor = cast(PotentialPredictor, self.predictor).for_one_run()
        return moving

    def predict(self, structures: StructuresLike) -> dict[str, np.ndarray]:
        """Return each target's values in its unit, as (structures,) or (atoms,). A refused structure is an error.

        A potential always gives "energy", (atoms, 3) "forces" and (structures, 6) "stress" in ASE's convention.
        """
        values = self.predictor.predict(self._all_prepared(structures)).values
        return values if self.description.is_potential else {name: values[name] for name in self.targets}

    def assess(self, structures: StructuresLike) -> Assessment:
        """Return the values with their 90% intervals, and a flag for each structure unlike the training set."""
        return self.assess_prepared(self._all_prepared(structures))

    def prepare(self, structures: Structures) -> tuple[Structures, dict[int, str]]:
        """Return the structures that can be predicted, in the model's geometry, and the cause for each other one."""
        relaxed, causes = in_geometry(structures, self.geometry, self.description.keeps_distorted)
        refused = self.refusals(relaxed)
        if self.atom_targets and self.geometry != INPUT:
            has_other_atoms = formula_keys(structures.without(causes)) != formula_keys(relaxed)
            refused |= dict.fromkeys(np.flatnonzero(has_other_atoms).tolist(), _OTHER_ATOMS)
        return relaxed.without(refused), with_later_causes(causes, refused, len(structures))

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Say why a structure that is in the model's geometry cannot be predicted, by its index in the batch."""
        causes = {} if self.description.is_potential else too_crowded(structures, domain.reach)
        causes |= self.predictor.refusals(structures)
        owners = structures.owners
        for atom in np.flatnonzero(~np.isin(structures.numbers, self.description.numbers)):
            unseen = SYMBOLS[structures.numbers[atom]]
            causes[int(owners[atom])] = f"it has {unseen}, and the model saw only {', '.join(self.elements)}"
        if self.geometry == INPUT:
            causes |= dict.fromkeys(np.flatnonzero(are_built(structures)).tolist(), _NO_SMILES)
        return dict(sorted(causes.items()))

    def assess_prepared(self, structures: Structures) -> Assessment:
        """Do as `assess` does, for structures that `prepare` has returned."""
        values, features, own_flags = self.predictor.predict(structures)
        widths, lower, upper = [], {}, {}
        for index, target in enumerate(self.description.targets):
            if self.intervals:
                width = self.intervals.half_widths(index, features[target.name], target.row_elements(structures))
            else:
                width = np.full(len(values[target.name]), np.nan)
            widths.append(width)
            widened = target.for_components(width * target.interval_widening(structures))
            widened = widened.reshape(values[target.name].shape)
            lower[target.name] = values[target.name] - widened
            upper[target.name] = values[target.name] + widened
        return Assessment(structures, values, lower, upper, self._flags(structures, widths, own_flags))

    def _flags(self, structures: Structures, widths: list[np.ndarray], own_flags: Mapping[int, str]) -> np.ndarray:
        """Each structure's gravest reason: a later one here replaces an earlier one."""
        targets = self.description.targets
        reasons: dict[int, str] = {}
        # This rule flags one structure in a hundred, so it would flag every long run of a potential.
        if self.intervals and not self.description.is_potential:
            owners = [target.row_owners(structures) for target in targets]
            ratios = relative_widths(widths, owners, self.intervals.thirds, len(structures))
            for index in np.flatnonzero(ratios > self.intervals.widest).tolist():
                reasons[index] = f"the model is unsure: its intervals are {ratios[index]:.1f} times as wide as usual"
        for target in reversed(targets):
            reasons |= target.beyond_training(structures, self.description.numbers)
        reasons |= own_flags
        if self._domain is not None:
            for batch, first_atom in structures.batches(FLAG_ATOMS):
                first = int(np.searchsorted(structures.offsets, first_atom))
                reasons |= {first + index: reason for index, reason in domain.novelties(batch, self._domain).items()}
        if self.geometry != INPUT and GEOMETRIES[self.geometry].distortions:
            reasons |= {index: reason for index, reason in enumerate(structures.tags.get(DISTORTION, ())) if reason}
        flags = np.full(len(structures), "", object)
        flags[list(reasons)] = list(reasons.values())
        return flags

    def _all_prepared(self, structures: StructuresLike) -> Structures:
        batch = as_structures(structures)
        kept, causes = self.prepare(batch)
        if causes:
            first = min(causes)
            raise MolmillError(f"{batch.describe(first)}: {causes[first]}")
        return kept

    def __repr__(self) -> str:
        return f"Model(kind={self.kind!r}, targets={self.targets}, elements={self.elements})"


def compile_kernels(description: Description) -> None:
    """Call every numba kernel that this model predicts with, so that they are compiled and cached."""
    domain.domain_of(WATER)
    for featurizer in description.featurizers():
        featurizer.compile_kernels()
    KINDS[description.kind].compile_kernels(description, training=False)


def save_model(path: Path, state: State, description: Description) -> None:
    """Write a `model.h5`."""
    write_arrays(path, state, {"model_format": FORMAT, **as_json(description)}, packed=True)


def load_model(path: str | os.PathLike[str], device: DeviceChoice = "auto") -> Model:
    """Open a `model.h5`. It holds only numbers and JSON, so loading it runs no code.

    A network predicts on `device`: "cpu", "cuda", or "auto" for a GPU if torch can use one.
    """
    choice = device_choice(device)
    with _opened(Path(path)) as (state, description):
        model = Model(state, description)
    if can_use_gpu(model.description):
        from molmill.training.devices import choose_device  # which imports torch

        model.move_to(choose_device(choice))
    return model


def describe_model(path: Path) -> Description:
    """Read what a model file says of itself, without importing what its kind predicts with."""
    with _opened(path) as (_, description):
        return description


@contextmanager
def _opened(path: Path) -> Iterator[tuple[State, Description]]:
    """Whatever goes wrong inside the block is reported as a fault of this file."""
    if not path.is_file():
        raise MolmillError(f"{path}: no such model file; a run writes it to DIR/models/NAME/model.h5")
    content = path.read_bytes()
    try:
        state, stored = read_arrays(content)
        if stored["model_format"] > FORMAT or stored["kind"] not in KINDS:
            raise MolmillError("it was written by a newer molmill; upgrade to open it")
        yield state, from_json(Description, from_format_1(stored) if stored["model_format"] == 1 else stored)
    except MolmillError as error:
        raise MolmillError(f"{path}: {error}") from None
    except (OSError, KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise MolmillError(f"{path}: not a molmill model, or a damaged one ({error})") from error
