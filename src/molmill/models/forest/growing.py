"""Growing a forest in blocks of a few trees, which different ranks can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from molmill.errors import MolmillError
from molmill.models.forest.settings import Settings
from molmill.models.forest.trees import Binned, bin_edges, bin_rows, grow_tree
from molmill.models.interface import Fit, State
from molmill.training.examples import Examples, Rows

BLOCK = 4  # trees in one task
MAX_BYTES = 1_500_000_000  # of one block's binned rows
READ_VALUES = 8_000_000  # inputs read at once
EDGE_ROWS = 20_000  # sampled to place the bins
TOLERANCE = 5e-4  # a node whose squared error is below this share of one row's variance is a leaf


@dataclass(frozen=True)
class Block:
    """Some trees of one fit, for one of its targets."""

    settings: Settings
    fit: Fit
    target: int  # its position among the fit's targets
    trees: range
    last_rows: dict[Any, tuple[Binned, float]]  # shared by all blocks: the rows that this process binned last

    @property
    def name(self) -> str:
        """The target's position and the first tree's number."""
        return f"{self.target}-{self.trees.start:06}"

    @property
    def max_rows(self) -> int:
        """The most rows that it grows on."""
        return min(self.settings.max_rows, MAX_BYTES // self.fit.description.input_width)

    @property
    def key(self) -> list[Any]:
        """All that its trees depend on. That leaves out how many others there are, so a forest can be extended."""
        node = self.settings.inputs_per_node, self.settings.leaf_rows
        return [[*self.fit.data_key, self.target, self.max_rows, node, self.trees.start, self.trees.stop]]

    def grow(self, examples: Examples[Rows]) -> tuple[State, np.ndarray]:
        """Return its part of the forest's state, and the (inputs,) importance of each input."""
        # Past the limit each block draws its own rows. Below it they are the same, and need be binned only once.
        draw = self.trees.start if len(examples) > self.max_rows else 0
        sample = self.fit.name, self.target, draw
        if sample not in self.last_rows:
            self.last_rows.clear()
            random = np.random.default_rng([self.fit.seed, self.target, draw, 1])
            self.last_rows[sample] = load_rows(examples, self.target, self.max_rows, random)
        data, mean = self.last_rows[sample]
        return grow_trees(
            data,
            mean,
            target=self.target,
            trees=self.trees,
            seed=self.fit.seed,
            inputs_per_node=self.settings.inputs_per_node,
            leaf_rows=self.settings.leaf_rows,
        )

    def train(self, examples: Examples[Rows]) -> State:
        """Return its part of the forest's state."""
        return self.grow(examples)[0]


def blocks(settings: Settings, fits: Sequence[Fit]) -> list[Block]:
    """Cut every fit's forest for every target into blocks."""
    last_rows: dict[Any, tuple[Binned, float]] = {}
    return [
        Block(settings, fit, target, range(first, min(first + BLOCK, settings.trees)), last_rows)
        for fit in fits
        for target in range(len(fit.description.targets))
        for first in range(0, settings.trees, BLOCK)
    ]


def load_rows(examples: Examples[Rows], target: int, limit: int, random: np.random.Generator) -> tuple[Binned, float]:
    """Bin the labelled rows among a sample of at most `limit`. Returns them with centred labels, and the mean."""
    total = len(examples)
    rows = np.arange(total) if total <= limit else np.sort(random.choice(total, limit, replace=False, shuffle=False))
    edge_rows = np.sort(random.choice(rows, min(EDGE_ROWS, len(rows)), replace=False))
    edges = bin_edges(examples.read(edge_rows).inputs)

    codes = np.empty((len(rows), examples.width), np.uint8)
    labels = np.empty(len(rows))
    filled = 0
    for chunk in np.array_split(rows, 1 + len(rows) * examples.width // READ_VALUES):
        read = examples.read(chunk)
        labelled = ~np.isnan(read.targets[:, target])
        place = slice(filled, filled + int(labelled.sum()))
        bin_rows(read.inputs if labelled.all() else read.inputs[labelled], edges, codes[place])
        labels[place] = read.targets[labelled, target]
        filled = place.stop
    if not filled:
        raise MolmillError("no training atom has a label")
    mean = float(labels[:filled].mean())
    return Binned(codes[:filled], edges, (labels[:filled] - mean).astype(np.float32)), mean


def grow_trees(
    data: Binned, mean: float, target: int, trees: range, seed: int, inputs_per_node: float, leaf_rows: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Grow the trees with these numbers. Returns their part of a forest's state, and each input's importance."""
    width = data.codes.shape[1]
    tried = max(1, round(inputs_per_node * width))
    tolerance = TOLERANCE * float(data.targets.var(dtype=np.float64))
    state: dict[str, np.ndarray] = {}
    importance = np.zeros(width)
    for tree in trees:
        links, values, gains = grow_tree(data, tried, leaf_rows, tolerance, np.random.default_rng([seed, target, tree]))
        name = f"{target}/{tree:06}"
        state |= {f"{name}/links": links, f"{name}/values": values, f"{name}/offset": np.array(mean)}
        importance += gains / (gains.sum() or 1)
    return state, importance
