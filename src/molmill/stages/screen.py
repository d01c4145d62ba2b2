"""Screen: rank the fingerprints by forest importance, on a sample of structures that is never tested."""

from pathlib import Path

import numpy as np

from molmill.descriptors.fingerprints import PAPER_SELECTION, Fingerprint
from molmill.descriptors.table import DESCRIPTORS
from molmill.formats.spreadsheets import write_csv
from molmill.runtime.context import Context, Facts
from molmill.runtime.sharded import WATER, load_shard
from molmill.stages.featurize import review
from molmill.stages.fits import Fit, labelling
from molmill.stages.gather import gather
from molmill.stages.split import compare, comparison_inputs
from molmill.stages.train_forest import grow
from molmill.storage.receipts import STATE, Receipt
from molmill.storage.shards import read_columns, write_columns
from molmill.structures import Structures
from molmill.study.schema import Split
from molmill.study.splitting import divide, group
from molmill.training.gathered import TrainingSet
from molmill.training.splits import TRAIN

LARGEST_SHARE = 0.2  # of the structures
# Every node tries every input, as in the paper. With a third of them, near-copies of the best input fill the list.
FOREST = {"inputs_per_node": 1.0, "leaf_rows": 2, "max_rows": 500_000}


def run(context: Context) -> Facts:
    settings, name = context.settings, context.job.name
    sample = read_columns(_choose_sample(context).read())["structure"]
    descriptor, columns = DESCRIPTORS["steinhardt"], ["Z", *settings["columns"]]
    context.warm(lambda: descriptor.columns(WATER, settings))
    review(context, descriptor, settings)

    def load(index: int) -> Structures:
        structures = load_shard(context, index)
        structures = structures[np.isin(structures.ids, sample)]
        return structures.without(descriptor.refusals(structures, settings))

    key = [columns, descriptor.version, context.receipts["sample"][0].checksum]
    folder = f"{STATE}/screen/{name}"
    gather(context, folder, columns, ["atom"], load, lambda _, s: descriptor.columns(s, settings), lambda _: key)
    data = TrainingSet(context.receipts["shards"], context.receipts["whole"][0])
    sound = np.ones(len(data.index["structure"]), bool)
    sound[list(labelling(data).failed(sound))] = False
    everything = Fit("sample", sound, None, settings["seed"])
    blocks = grow(context, data, [everything], {**FOREST, "trees": settings["trees"]}, keep=False)
    importance = np.sum([block.facts["importance"] for block in blocks], axis=0)
    importance /= importance.sum() or 1
    order = np.argsort(-importance, kind="stable")

    def write(path: Path) -> None:
        shares = zip(order, importance[order].tolist(), np.cumsum(importance[order]).tolist(), strict=True)
        rows = (
            (rank, columns[i], *(Fingerprint.parse(columns[i]) if i else [None] * 3), share, cumulative)
            for rank, (i, share, cumulative) in enumerate(shares, 1)
        )
        write_csv(path, ["rank", "name", "degree", "cutoff", "weight", "importance", "cumulative"], rows)

    context.single("table", context.task(f"screen/{name}.csv", columns, importance.tolist()), write)
    ranking = [columns[index] for index in order if index]
    return {
        "ranking": ranking,
        "importance": [float(importance[index]) for index in order if index],
        "importance_of_z": float(importance[0]),
        "structures": len(sample),
        "shared_with_paper": len(set(ranking[: len(PAPER_SELECTION)]) & set(PAPER_SELECTION)),
    }


def _choose_sample(context: Context) -> Receipt:
    """Whole groups, from the end of the order that a random split tests last, or from a given split's training set."""
    split, seed, size = Split(**context.settings["split"]), context.settings["seed"], context.settings["structures"]
    inputs = context.settings["split"], seed, size, comparison_inputs(context, split)
    task = context.task(f"screen/{context.job.name}-sample.parquet", inputs)
    compared = compare(context, split, skip=context.has(task))

    def write(path: Path) -> None:
        assert compared
        among = np.ones(len(compared.ids), bool)
        if split.is_stated:
            folds = divide(split, compared.traits, compared.fields, seed).folds
            among = folds == TRAIN if (folds == TRAIN).any() else among
        order = group(split, compared.traits, compared.fields, seed).order
        count = min(size, max(1, int(LARGEST_SHARE * len(among))))
        write_columns(path, {"structure": compared.ids[order.take(count, among, back=True)]}, {})

    return context.single("sample", task, write)
