"""A rotation-equivariant graph network for targets of structures and of atoms, in molecules and in crystals.

`network` is the place to start reading.
"""

from collections.abc import Sequence

from molmill.models.description import Description
from molmill.models.graph.settings import Settings
from molmill.models.interface import Fit, NetworkTask, Predictor, State

__all__ = ["Settings", "compile_kernels", "describe", "restore", "training_tasks"]


def training_tasks(settings: Settings, fits: Sequence[Fit]) -> list[NetworkTask]:
    """Make a task of each member of each fit's ensemble."""
    from molmill.models.graph.training import members

    return [
        NetworkTask(fit, str(member.number), member.train, member.useful_ranks)
        for fit in fits
        for member in members(settings, fit)
    ]


def restore(state: State, description: Description) -> Predictor:
    """Rebuild a trained ensemble."""
    from molmill.models.graph.predictor import Ensemble

    return Ensemble.restore(state, description.names)


def describe(settings: Settings, description: Description) -> str:
    """Say what the model is, for the report."""
    return f"A graph network (effort: {settings.effort})"


def compile_kernels(training: bool) -> None:
    """Pass one molecule through a tiny network and, for `training`, back."""
    from molmill.models.graph.predictor import run_tiny_network

    run_tiny_network(backward=training)
