"""A multi-task network on random, binarised Coulomb matrices.

Montavon et al., New J. Phys. 15, 095003 (2013), doi:10.1088/1367-2630/15/9/095003. `paper_recipe` trains it as they do,
and `fast_recipe` is molmill's own.
"""

from collections.abc import Sequence

from molmill.models.coulomb.settings import Settings
from molmill.models.description import Description
from molmill.models.interface import Fit, NetworkTask, Predictor, State
from molmill.structures import WATER

__all__ = ["Settings", "compile_kernels", "describe", "restore", "training_tasks"]


def training_tasks(settings: Settings, fits: Sequence[Fit]) -> list[NetworkTask]:
    """Make one task of each fit. Its batch is so small that a second rank would only slow it."""
    from molmill.models.coulomb.training import Trainer

    return [NetworkTask(fit, "0", Trainer(settings, fit.description.targets, fit.seed).train) for fit in fits]


def restore(state: State, description: Description) -> Predictor:
    """Rebuild a trained network."""
    from molmill.models.coulomb.predictor import CoulombNetwork

    return CoulombNetwork.restore(state, description.names)


def describe(settings: Settings, description: Description) -> str:
    """Say what the model is, for the report."""
    return f"A network on random Coulomb matrices (the {settings.recipe} recipe)"


def compile_kernels(description: Description, training: bool) -> None:
    """Put one matrix in its canonical order."""
    from molmill.descriptors.coulomb import canonical_order, coulomb_matrix

    canonical_order(coulomb_matrix(WATER, "plain"))
