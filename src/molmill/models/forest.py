"""A random forest for per-atom targets, on the atom's own Z and its fingerprints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from molmill.descriptors.fingerprints import Fingerprint
from molmill.descriptors.steinhardt import steinhardt
from molmill.errors import MolmillError
from molmill.models.trees import Binned, bin_edges, bin_rows, grow_tree, is_tree, walk
from molmill.structures import Structures
from molmill.training.examples import Examples

BLOCK = 4  # trees in one task
MAX_BYTES = 1_500_000_000  # of one block's binned rows
READ_VALUES = 8_000_000  # inputs read at once
EDGE_ROWS = 20_000  # sampled to place the bins
TOLERANCE = 5e-4  # a node whose squared error is below this share of one row's variance is a leaf
PREDICT_VALUES = 4_000_000


def row_cap(width: int, max_rows: int) -> int:
    return min(max_rows, MAX_BYTES // width)


def load_rows(examples: Examples, target: int, cap: int, random: np.random.Generator) -> tuple[Binned, float]:
    """Bin the labelled rows among a sample of at most `cap`. The targets come back less their mean, and the mean."""
    total = len(examples)
    rows = np.arange(total) if total <= cap else np.sort(random.choice(total, cap, replace=False, shuffle=False))
    edges = bin_edges(examples.read(np.sort(random.choice(rows, min(EDGE_ROWS, len(rows)), replace=False))).inputs)
    codes, targets, filled = np.empty((len(rows), examples.width), np.uint8), np.empty(len(rows)), 0
    for chunk in np.array_split(rows, 1 + len(rows) * examples.width // READ_VALUES):
        read = examples.read(chunk)
        labelled = ~np.isnan(read.targets[:, target])
        place = slice(filled, filled := filled + int(labelled.sum()))
        bin_rows(read.inputs if labelled.all() else read.inputs[labelled], edges, codes[place])
        targets[place] = read.targets[labelled, target]
    if not filled:
        raise MolmillError("no training atom has a label")
    mean = float(targets[:filled].mean())
    return Binned(codes[:filled], edges, (targets[:filled] - mean).astype(np.float32)), mean


def grow_block(
    data: Binned, mean: float, target: int, trees: range, seed: int, inputs_per_node: float, leaf_rows: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Grow the trees with these numbers. Returns their part of a forest's state, and each input's importance."""
    width = data.codes.shape[1]
    tried, tolerance = max(1, round(inputs_per_node * width)), TOLERANCE * float(data.targets.var(dtype=np.float64))
    state: dict[str, np.ndarray] = {}
    importance = np.zeros(width)
    for tree in trees:
        links, values, gains = grow_tree(data, tried, leaf_rows, tolerance, np.random.default_rng([seed, target, tree]))
        name = f"{target}/{tree:06}"
        state |= {f"{name}/links": links, f"{name}/values": values, f"{name}/offset": np.array(mean)}
        importance += gains / (gains.sum() or 1)
    return state, importance


@dataclass(frozen=True, eq=False)
class Forest:
    fingerprints: tuple[str, ...]
    trees: dict[str, list[tuple[np.ndarray, np.ndarray, float]]]  # by target: links, values, and the values' offset
    charges: tuple[str, ...]  # the targets that are made to sum to the structure's charge

    @classmethod
    def restore(
        cls, state: Mapping[str, np.ndarray], targets: Sequence[str], columns: Sequence[str], charges: Sequence[str]
    ) -> "Forest":
        trees: dict[str, list[tuple[np.ndarray, np.ndarray, float]]] = {target: [] for target in targets}
        for name in sorted({key.rpartition("/")[0] for key in state}):
            links, values = state[f"{name}/links"], state[f"{name}/values"]
            if not is_tree(links, values, len(columns)):
                raise MolmillError(f"tree {name} is malformed")
            trees[targets[int(name.partition("/")[0])]].append((links, values, float(state[f"{name}/offset"])))
        return cls(tuple(Fingerprint.parse(name).name for name in columns[1:]), trees, tuple(charges))

    def refusals(self, structures: Structures) -> dict[int, str]:
        from molmill.descriptors.table import DESCRIPTORS

        return DESCRIPTORS["steinhardt"].refusals(structures, {"columns": self.fingerprints})

    def predict(self, structures: Structures) -> dict[str, np.ndarray]:
        """(atoms,) values of each target. A charge also comes as `TARGET_raw`, before it is made to add up."""
        means = {target: np.empty(len(structures.numbers)) for target in self.trees}
        variances = {target: np.empty(len(structures.numbers)) for target in self.charges}
        for batch, first in structures.batches(PREDICT_VALUES // (1 + len(self.fingerprints))):
            inputs = np.empty((len(batch.numbers), 1 + len(self.fingerprints)), np.float32)
            inputs[:, 0], inputs[:, 1:] = batch.numbers, steinhardt(batch, columns=self.fingerprints)
            for target, trees in self.trees.items():
                total, squares = np.zeros(len(inputs)), np.zeros(len(inputs))
                for links, values, offset in trees:
                    leaves = walk(inputs, links, values) + offset
                    total += leaves
                    squares += leaves * leaves
                place = slice(first, first + len(inputs))
                means[target][place] = total / len(trees)
                if target in variances:
                    variances[target][place] = squares / len(trees) - means[target][place] ** 2
        for target, variance in variances.items():
            # With independent errors, the likeliest charges of the right sum shift each atom in proportion to its
            # variance. An even spread would spoil the many atoms on which all trees agree.
            raw, weights = means[target], np.maximum(variance, 0) + 1e-8
            excess = (structures.sum_by_structure(raw) - structures.charges)[structures.owners]
            means[target] = raw - excess * weights / structures.sum_by_structure(weights)[structures.owners]
            means[f"{target}_raw"] = raw
        return means
