"""A rotation-equivariant graph network for targets of structures and of atoms, in molecules and in crystals.

`network` is the place to start reading. With forces or a stress among its targets the model is a `potential`, whose
network is local and smooth.
"""

from collections.abc import Sequence

from molmill.models.description import Description
from molmill.models.graph.settings import Settings
from molmill.models.interface import Fit, NetworkTask, Predictor, State

__all__ = ["Settings", "compile_kernels", "describe", "restore", "training_tasks"]


def training_tasks(settings: Settings, fits: Sequence[Fit]) -> list[NetworkTask]:
    """Make a task of each member of each fit's ensemble."""
    from molmill.models.graph import training
    from molmill.models.graph.potential import training as potential_training

    members = potential_training.members if fits[0].description.is_potential else training.members
    return [
        NetworkTask(fit, str(member.number), member.train, member.useful_ranks)
        for fit in fits
        for member in members(settings, fit)
    ]


def restore(state: State, description: Description) -> Predictor:
    """Rebuild a trained ensemble."""
    if description.is_potential:
        from molmill.models.graph.potential.predictor import Potential

        return Potential.restore(state)
    from molmill.models.graph.predictor import Ensemble

    return Ensemble.restore(state, description.names)


def describe(settings: Settings, description: Description) -> str:
    """Say what the model is, for the report."""
    return f"A graph network {'as a potential ' * description.is_potential}(effort: {settings.effort})"


def compile_kernels(description: Description, training: bool) -> None:
    """Pass one molecule through a tiny network and, for `training`, back."""
    if description.is_potential:
        from molmill.models.graph.potential.training import run_tiny_potential

        run_tiny_potential(training)
    else:
        from molmill.models.graph.predictor import run_tiny_network

        run_tiny_network(backward=training)
