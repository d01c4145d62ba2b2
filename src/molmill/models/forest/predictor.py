"""A grown forest as a predictor: the mean of its trees, with charges corrected to add up."""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from molmill.descriptors.featurizer import Featurizer, as_matrix, model_inputs
from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.forest.trees import is_tree, walk
from molmill.models.interface import Estimates, State
from molmill.structures import Structures

PREDICT_VALUES = 4_000_000  # inputs, or votes, in memory at once
TRIMMED = 0.2  # of the trees at either end, for a charge


class Tree(NamedTuple):
    """One tree, in the form that `trees` describes."""

    links: np.ndarray
    values: np.ndarray
    offset: float  # the training labels' mean, which its leaves leave out


@dataclass(frozen=True, eq=False)
class Forest:
    """The trees of every target, and what computes their inputs."""

    description: Description
    featurizers: list[Featurizer]
    trees: list[list[Tree]]  # for each target

    @classmethod
    def restore(cls, state: State, description: Description) -> "Forest":
        """Rebuild a forest from arrays that are named TARGET/TREE/ARRAY."""
        trees: list[list[Tree]] = [[] for _ in description.targets]
        for name in sorted({key.rpartition("/")[0] for key in state}):
            tree = Tree(state[f"{name}/links"], state[f"{name}/values"], float(state[f"{name}/offset"]))
            if not is_tree(tree.links, tree.values, description.input_width):
                raise MolmillError(f"tree {name} is malformed")
            trees[int(name.partition("/")[0])].append(tree)
        return cls(description, description.featurizers(), trees)

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Refuse what any of its descriptors refuses."""
        causes: dict[int, str] = {}
        for featurizer in self.featurizers:
            causes |= featurizer.refusals(structures)
        return causes

    def predict(self, structures: Structures) -> Estimates:
        """Predict each atom's values. The uncertainty features are the trees' mean and median distance from them."""
        widest = max(self.description.input_width, *map(len, self.trees))
        return Estimates.concatenate(
            [self._predict(batch) for batch, _ in structures.batches(PREDICT_VALUES // widest)]
        )

    def _predict(self, structures: Structures) -> Estimates:
        inputs = self._inputs(structures)
        values, features = {}, {}
        for target, trees in zip(self.description.targets, self.trees, strict=True):
            votes = np.array([walk(inputs, tree.links, tree.values) + tree.offset for tree in trees])
            values[target.name] = _mean(votes)
            if target.is_charge:
                values[f"{target.name}_raw"] = values[target.name]
                values[target.name] = _balanced_charges(structures, votes)
            distances = np.abs(votes - values[target.name])
            features[target.name] = np.column_stack([_mean(distances), np.sort(distances, axis=0)[len(trees) // 2]])
        return Estimates(values, features)

    def _inputs(self, structures: Structures) -> np.ndarray:
        descriptors = [featurizer.columns(structures) for featurizer in self.featurizers]
        inputs = as_matrix(model_inputs(descriptors, structures.numbers))
        if inputs.shape[1] != self.description.input_width:  # the kernel that walks a tree trusts the width
            raise MolmillError(
                f"the model was trained on {self.description.input_width} inputs, and its descriptors now give "
                f"{inputs.shape[1]}; train it again"
            )
        return inputs


def _balanced_charges(structures: Structures, votes: np.ndarray) -> np.ndarray:
    """Return (atoms,) charges that add up to each structure's, from the (trees, atoms) votes.

    A tree that mistakes an atom's environment is far off, so the outer votes are dropped. The excess then goes to the
    atoms on which the trees disagree: an even spread would spoil the many on which they agree.
    """
    dropped = int(TRIMMED * len(votes))
    charges = _mean(np.sort(votes, axis=0)[dropped : len(votes) - dropped])
    spread = _mean(np.abs(votes - charges)) + 1e-5
    excess = (structures.sum_by_structure(charges) - structures.charges) / structures.sum_by_structure(spread)
    return charges - spread * excess[structures.owners]


def _mean(rows: np.ndarray) -> np.ndarray:
    """Row by row, so that an atom's bits do not depend on how many share its batch."""
    return reduce(np.add, rows) / len(rows)
