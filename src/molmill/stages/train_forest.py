"""Forests as tasks: a block of trees each."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from molmill.models.forest import BLOCK, grow_block, load_rows, row_cap
from molmill.models.trees import Binned, bin_edges, bin_rows
from molmill.runtime.context import Context, Facts
from molmill.stages.fits import FOLDER, Fit
from molmill.storage.arrays import write_arrays
from molmill.storage.receipts import Receipt
from molmill.training.gathered import TrainingSet


def grow(
    context: Context, data: TrainingSet, fits: Sequence[Fit], settings: dict[str, Any], keep: bool = True
) -> list[Receipt]:
    """Grow every fit's forest for every target. Without `keep`, only the inputs' importance is wanted."""
    cap, shape = row_cap(data.width, settings["max_rows"]), (settings["inputs_per_node"], settings["leaf_rows"])
    folder = f"{FOLDER}/{context.job.name}" if keep else f"{FOLDER}/screen/{context.job.name}"
    loaded: dict[Any, tuple[Binned, float]] = {}

    def work(block: tuple[int, int, range], path: Path) -> Facts:
        fit, target, trees = fits[block[0]], *block[1:]
        examples = data.examples(fit.trains_on)
        # Past the cap each block draws its own rows. Below it they are the same, and a rank keeps them.
        sample = (block[0], target, trees.start if len(examples) > cap else 0)
        if sample not in loaded:
            loaded.clear()
            loaded[sample] = load_rows(examples, target, cap, np.random.default_rng([fit.seed, *sample[1:], 1]))
        state, importance = grow_block(*loaded[sample], target, trees, fit.seed, *shape)
        write_arrays(path, state if keep else {}, {}, packed=True)
        return {"fit": fit.name} if keep else {"importance": importance.tolist()}

    tasks = [
        context.task(
            f"{folder}/{fit.name}-{target}-{start:06}.h5",
            [data.key, fit.key, target, cap, shape, start, stop := min(start + BLOCK, settings["trees"])],
            payload=(index, target, range(start, stop)),
        )
        for index, fit in enumerate(fits if context.ranks.leads else ())
        for target in range(len(data.about["targets"]))
        for start in range(0, settings["trees"], BLOCK)
    ]
    context.warm(_compile)
    return context.spread("pieces", tasks, work, "blocks of trees")


def _compile() -> None:
    inputs, codes = np.zeros((2, 2), np.float32), np.empty((2, 2), np.uint8)
    edges = bin_edges(inputs)
    bin_rows(inputs, edges, codes)
    grow_block(Binned(codes, edges, np.zeros(2, np.float32)), 0.0, 0, range(1), 0, 1.0, 1)
