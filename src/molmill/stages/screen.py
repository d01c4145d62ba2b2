"""Screen: rank the fingerprints by their importance to a forest, on a sample of structures that is never tested."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from molmill.descriptors.featurizer import Featurizer
from molmill.descriptors.fingerprints import PAPER_SELECTION, Fingerprint
from molmill.descriptors.settings import FingerprintSettings
from molmill.formats.spreadsheets import write_csv
from molmill.models import forest
from molmill.models.description import Description
from molmill.models.forest.growing import blocks
from molmill.models.forest.trees import compile_tree_kernels
from molmill.runtime.context import Context
from molmill.runtime.facts import ScreenFacts
from molmill.runtime.settings import GatherSettings, ScreenSettings
from molmill.runtime.sharded import Shards
from molmill.stages.featurize import try_settings
from molmill.stages.gather import Source, gather
from molmill.stages.split import compare_structures, comparison_key
from molmill.stages.train.fit_sets import FOLDER, FitSets
from molmill.storage.arrays import write_arrays
from molmill.storage.receipts import STATE, Receipt
from molmill.storage.shards import read_columns, write_columns
from molmill.storage.typed_json import as_json
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.gathered import TrainingSet
from molmill.training.splits import TRAIN
from molmill.training.splitting import divide, group

LARGEST_SHARE = 0.2  # of the structures
MAX_ROWS = 500_000  # atoms that one block of trees grows on


@dataclass(frozen=True)
class _BlockFacts:
    importance: list[float]  # of each input, summed over the block's trees


def run(context: Context) -> ScreenFacts:
    """Write screen/NAME.csv, the ranking, and screen/NAME-sample.parquet, the structures that it comes from."""
    settings, shards = context.settings(ScreenSettings), Shards(context)
    sample = _choose_sample(context, settings, shards)
    data = _gather_sample(context, settings, shards, sample)
    importance = _importance(context, settings, data)  # of Z, and then of each fingerprint

    columns = ["Z", *settings.columns]
    order = np.argsort(-importance, kind="stable").tolist()
    task = context.task(f"screen/{context.job.name}.csv", columns, importance.tolist())
    context.run_on_root(
        "table", task, lambda path: _write_ranking(path, [columns[i] for i in order], importance[order])
    )

    order.remove(0)
    ranking = [columns[index] for index in order]
    return ScreenFacts(
        ranking=ranking,
        importance=importance[order].tolist(),
        importance_of_z=float(importance[0]),
        structures=len(read_columns(sample.read())["structure"]),
        shared_with_paper=len(set(ranking[: len(PAPER_SELECTION)]) & set(PAPER_SELECTION)),
    )


def _choose_sample(context: Context, settings: ScreenSettings, shards: Shards) -> Receipt:
    """Whole groups, from the end of the order that a random split tests last, or from a given split's training set."""
    split, seed = settings.split, settings.seed
    inputs = as_json(split), seed, settings.structures, comparison_key(shards, split)
    task = context.task(f"screen/{context.job.name}-sample.parquet", inputs)
    compared = compare_structures(context, shards, split, skip=context.root_finds(task))

    def write(path: Path) -> None:
        assert compared
        allowed = np.ones(len(compared.ids), bool)
        if split.is_stated:
            only_trains = divide(split, compared.traits, compared.fields, seed).folds == TRAIN
            allowed = only_trains if only_trains.any() else allowed
        order = group(split, compared.traits, compared.fields, seed).order
        count = min(settings.structures, max(1, int(LARGEST_SHARE * len(allowed))))
        write_columns(path, {"structure": compared.ids[order.take(count, allowed, back=True)]}, {})

    return context.run_on_root("sample", task, write)


def _gather_sample(context: Context, settings: ScreenSettings, shards: Shards, sample: Receipt) -> TrainingSet:
    """Compute every fingerprint for the sample alone, straight into a training set."""
    featurizer = Featurizer("steinhardt", FingerprintSettings(settings.columns))
    try_settings(context, shards, featurizer)
    ids = read_columns(sample.read())["structure"]

    def load(index: int) -> Structures:
        structures = shards.load(index)
        return featurizer.accepted(structures[np.isin(structures.ids, ids)])

    columns = ["Z", *settings.columns]
    source = Source(
        load=load,
        key=lambda index: [columns, featurizer.descriptor.version, sample.checksum],
        describe=lambda index, structures: [featurizer.columns(structures)],
        featurizers=[featurizer],
        columns=columns,
    )
    wanted = GatherSettings(
        targets=settings.targets,
        learns=("atom",),
        descriptors=[],
        both_geometries=False,
        report_units={},
        max_rejected=settings.max_rejected,
    )
    gather(context, shards, f"{STATE}/screen/{context.job.name}", wanted, source)
    return TrainingSet(context.receipts["shards"], context.receipts["whole"][0])


def _importance(context: Context, settings: ScreenSettings, data: TrainingSet) -> np.ndarray:
    """Grow a forest, and return each input's share of the reduction in its squared error."""
    sound = np.ones(len(data.index), bool)
    sound[list(data.labels().failed(sound))] = False
    targets = [Target(name, per="atom") for name in settings.targets]
    description = Description("forest", targets, data.index.atomic_numbers(sound), input_width=data.width)
    fit = FitSets("sample", trains_on=sound, fold=None, seed=settings.seed).as_fit(data, description)
    # Every node tries every input, as in the paper. With a third of them, near-copies of the best input fill the list.
    trees = forest.Settings(
        kind="forest", targets=settings.targets, trees=settings.trees, inputs_per_node=1.0, max_rows=MAX_ROWS
    )
    own_blocks = blocks(trees, [fit])

    def work(number: int, path: Path) -> _BlockFacts:
        _, importance = own_blocks[number].grow(data.examples(sound))
        write_arrays(path, {}, {})  # the trees themselves are not needed again
        return _BlockFacts(importance.tolist())

    folder = f"{FOLDER}/screen/{context.job.name}"
    tasks = [
        context.task(f"{folder}/{fit.name}-{block.name}.h5", *block.key, payload=number)
        for number, block in enumerate(own_blocks)
    ]
    context.compile_kernels(lambda: compile_tree_kernels(training=True))
    receipts = context.run_tasks("pieces", tasks, work, unit="blocks of trees")
    importance = np.sum([receipt.read_facts(_BlockFacts).importance for receipt in receipts], axis=0)
    return importance / (importance.sum() or 1)


def _write_ranking(path: Path, names: list[str], shares: np.ndarray) -> None:
    rows = []
    for place, cumulative in enumerate(np.cumsum(shares).tolist()):
        name = names[place]
        parameters = [None] * 3 if name == "Z" else Fingerprint.parse(name)
        rows.append([place + 1, name, *parameters, float(shares[place]), cumulative])
    write_csv(path, ["rank", "name", "degree", "cutoff", "weight", "importance", "cumulative"], rows)
