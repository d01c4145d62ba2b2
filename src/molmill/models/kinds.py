"""The table of model kinds. docs/extending.md shows how to add one."""

from collections.abc import Sequence
from typing import Any, Protocol

from molmill.models import coulomb, forest, graph
from molmill.models.description import Description
from molmill.models.interface import Fit, NetworkTask, Predictor, State, TrainingTask
from molmill.models.settings import ModelSettings, NetworkSettings


class Kind(Protocol):
    """What the package of a kind exports. A dry run imports it, so it imports torch and numba only inside these."""

    @property
    def Settings(self) -> type[ModelSettings]:
        """Its keys in a study. The other exports are given an instance of this class as `settings`."""

    def training_tasks(self, settings: Any, fits: Sequence[Fit]) -> Sequence[TrainingTask] | Sequence[NetworkTask]:
        """Cut the training of these fits into tasks. Every rank calls this, and must get the same list."""

    def restore(self, state: State, description: Description) -> Predictor:
        """Rebuild one fit from the arrays that its tasks returned."""

    def describe(self, settings: Any, description: Description) -> str:
        """Say what the model is, as the start of a sentence in the report."""

    def compile_kernels(self, description: Description, training: bool) -> None:
        """Call the numba kernels that it predicts or trains with, so that one rank compiles them for all."""


KINDS: dict[str, Kind] = {"graph": graph, "forest": forest, "coulomb": coulomb}


def is_network(kind: str) -> bool:
    """Tell whether a kind is trained in steps with torch, and so keeps a learning log."""
    return issubclass(KINDS[kind].Settings, NetworkSettings)


def can_use_gpu(description: Description) -> bool:
    """Tell whether a fit trains and predicts on a GPU if there is one. A potential's kernels are for the CPU."""
    return is_network(description.kind) and not description.is_potential
