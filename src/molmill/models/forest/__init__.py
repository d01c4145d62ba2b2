"""A random forest for targets of atoms, on each atom's atomic number and descriptors.

With bond-orientational fingerprints it is the method of Doi et al. 2022.
"""

from collections.abc import Sequence

from molmill.models.description import Description
from molmill.models.forest.settings import Settings
from molmill.models.interface import Fit, Predictor, State, TrainingTask

__all__ = ["Settings", "compile_kernels", "describe", "restore", "training_tasks"]


def training_tasks(settings: Settings, fits: Sequence[Fit]) -> list[TrainingTask]:
    """Make a task of every few trees of each fit and target."""
    from molmill.models.forest.growing import blocks

    return [TrainingTask(block.fit, block.name, block.train, key=block.key) for block in blocks(settings, fits)]


def restore(state: State, description: Description) -> Predictor:
    """Rebuild a forest from its trees."""
    from molmill.models.forest.predictor import Forest

    return Forest.restore(state, description)


def describe(settings: Settings, description: Description) -> str:
    """Say what the model is, for the report."""
    columns = f"{description.input_width - 1} columns of {' and '.join(settings.inputs)}"
    return f"A random forest of {settings.trees} trees on Z and {columns}"


def compile_kernels(description: Description, training: bool) -> None:
    """Grow and walk one tiny tree."""
    from molmill.models.forest.trees import compile_tree_kernels

    compile_tree_kernels(training)
