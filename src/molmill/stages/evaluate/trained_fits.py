"""The fits that train stored, as evaluate loads them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from molmill.models.description import Description
from molmill.models.interface import State
from molmill.models.model import Model
from molmill.runtime.context import Context
from molmill.runtime.facts import TrainFacts
from molmill.runtime.settings import EvaluateSettings
from molmill.storage.arrays import read_arrays
from molmill.storage.receipts import Receipt, digest
from molmill.storage.typed_json import as_json

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class TrainedFit:
    """One fit, with the files that hold its state."""

    name: str
    fold: int | None  # that tests it
    curve_size: int | None  # its nominal training size, if it is a point of the learning curve
    description: Description
    failed_labels: dict[int, str]  # by a structure's position: why its labels look like a failed calculation
    pieces: list[Receipt]

    @property
    def key(self) -> str:
        """Stands for the whole fit in a task's key."""
        return digest(as_json(self.description), [piece.checksum for piece in self.pieces])

    def state(self) -> State:
        """Read its arrays."""
        return {name: array for piece in self.pieces for name, array in read_arrays(piece.read())[0].items()}


class ModelCache:
    """Holds the fit that a rank used last, as a model. A rank never holds two."""

    def __init__(self, device: "torch.device | None") -> None:
        self._device = device  # of a network
        self._fit: TrainedFit | None = None
        self._model: Model | None = None

    def model_of(self, fit: TrainedFit) -> Model:
        """Return a fit as a model, which is read unless it is the last one."""
        if self._model is None or fit is not self._fit:
            self.clear()
            self._fit, self._model = fit, Model(fit.state(), fit.description)
            if self._device:
                self._model.move_to(self._device)
        return self._model

    def clear(self) -> None:
        """Free the model's memory."""
        self._model = None


def trained_fits(context: Context, settings: EvaluateSettings) -> list[TrainedFit]:
    """List the model's fits, each described with the geometry that it is tested on. The first is the one to save."""
    trained = context.input("fits")
    receipts = {receipt.path: receipt for receipt in trained.receipts["pieces"]}
    return [
        TrainedFit(
            name=fit.name,
            fold=fit.fold,
            curve_size=fit.curve_size,
            description=replace(fit.description, geometry=settings.geometry, keeps_distorted=settings.keep_distorted),
            failed_labels=fit.failed_labels,
            pieces=[receipts[path] for path in fit.pieces],
        )
        for fit in trained.read_facts(TrainFacts).fits
    ]
