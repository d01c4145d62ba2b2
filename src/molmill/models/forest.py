"""A random forest for per-atom targets, on the atom's own Z and its fingerprints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from molmill.descriptors.fingerprints import Fingerprint
from molmill.descriptors.steinhardt import steinhardt
from molmill.errors import MolmillError
from molmill.models.kinds import Estimates
from molmill.models.trees import Binned, bin_edges, bin_rows, grow_tree, is_tree, walk
from molmill.structures import Structures
from molmill.training.examples import Examples

BLOCK = 4  # trees in one task
MAX_BYTES = 1_500_000_000  # of one block's binned rows
READ_VALUES = 8_000_000  # inputs read at once
EDGE_ROWS = 20_000  # sampled to place the bins
TOLERANCE = 5e-4  # a node whose squared error is below this share of one row's variance is a leaf
PREDICT_VALUES = 4_000_000
TRIMMED = 0.2  # of the trees at either end, for a charge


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

    def predict(self, structures: Structures) -> Estimates:
        """A charge also comes as `TARGET_raw`: the trees' plain mean. The doubts are how far the trees disagree."""
        parts = []
        widest = max(1 + len(self.fingerprints), *map(len, self.trees.values()))
        for batch, _ in structures.batches(PREDICT_VALUES // widest):
            inputs = np.empty((len(batch.numbers), 1 + len(self.fingerprints)), np.float32)
            inputs[:, 0], inputs[:, 1:] = batch.numbers, steinhardt(batch, columns=self.fingerprints)
            values, doubts = {}, {}
            for target, trees in self.trees.items():
                leaves = np.array([walk(inputs, links, votes) + offset for links, votes, offset in trees])
                values[target] = _mean(leaves)
                if target in self.charges:
                    values |= {f"{target}_raw": values[target], target: _balanced(batch, leaves)}
                distances = np.abs(leaves - values[target])
                doubts[target] = np.column_stack([_mean(distances), np.sort(distances, axis=0)[len(trees) // 2]])
            parts.append(Estimates(values, doubts))
        return Estimates.concatenate(parts)


def warm(structures: Structures) -> None:
    leaf = np.zeros(1, np.int64), np.zeros(1, np.float32), 0.0
    Forest(("q4_r150_f1",), {"": [leaf]}, ()).predict(structures)


def _balanced(structures: Structures, leaves: np.ndarray) -> np.ndarray:
    """Charges that add up to each structure's, from the (trees, atoms) votes.

    A tree that mistakes an atom's environment is far off, so the outer votes are dropped. The excess then goes to the
    atoms on which the trees disagree: an even spread would spoil the many on which they agree.
    """
    dropped = int(TRIMMED * len(leaves))
    charges = _mean(np.sort(leaves, axis=0)[dropped : len(leaves) - dropped])
    doubt = _mean(np.abs(leaves - charges)) + 1e-5
    excess = (structures.sum_by_structure(charges) - structures.charges) / structures.sum_by_structure(doubt)
    return charges - doubt * excess[structures.owners]


def _mean(rows: np.ndarray) -> np.ndarray:
    """Row by row, so that an atom's bits do not depend on how many share its batch."""
    return reduce(np.add, rows) / len(rows)
