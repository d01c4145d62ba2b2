"""Each fit predicts the structures that it never saw: a task for each fit and each shard that holds some of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.model import Assessment
from molmill.quantities import ENERGY_PER_ATOM, STRESS
from molmill.runtime.context import Context, Task
from molmill.runtime.facts import ShardFacts
from molmill.runtime.settings import EvaluateSettings
from molmill.runtime.sharded import Shards, failures_of
from molmill.stages.evaluate.comparison import Comparison, compare
from molmill.stages.evaluate.trained_fits import ModelCache, TrainedFit
from molmill.stages.train.fit_sets import read_folds
from molmill.storage.receipts import STATE, Receipt, digest
from molmill.storage.shards import write_columns
from molmill.training.metrics import MetricRow

_STORED_COLUMNS = ("structure", "atom", "Z", "component", "reference", "predicted", "lower", "upper", "flag")


@dataclass(frozen=True)
class TestedShard(ShardFacts):
    """The outcome of one fit on one shard. Its failures are the structures that the fit refused."""

    fit: int  # its position among the model's fits
    shard: int
    rows: list[MetricRow]


def stored_quantities(description: Description) -> list[str]:
    """List what a stored prediction can be of: the targets, and then what is derived from them.

    A row holds its position here.
    """
    if description.is_potential:
        return [*description.names, ENERGY_PER_ATOM]
    return [*description.names, *(f"{name}_dipole" for name in description.names)]


def predict_test_structures(
    context: Context, shards: Shards, fits: Sequence[TrainedFit], cache: ModelCache
) -> list[tuple[Receipt, TestedShard]]:
    """Store every fit's predictions, a file for each shard. A learning curve's fits keep only their errors."""
    settings = context.settings(EvaluateSettings)
    folder = f"{STATE}/predictions/{context.job.name}"
    quantities = stored_quantities(fits[0].description)

    def work(payload: tuple[int, int, np.ndarray], path: Path) -> TestedShard:
        number, index, tested = payload
        model, structures = cache.model_of(fits[number]), shards.load(index)
        structures = structures[np.isin(structures.ids, tested)]
        causes = model.refusals(structures)
        assessed = model.assess_prepared(structures.without(causes))
        _check_finite(assessed)

        stored, rows = [], []
        for comparison, own_rows in compare(model, assessed, settings.report_units):
            rows += own_rows
            if comparison.is_stored and fits[number].curve_size is None:
                stored.append(comparison)
        write_columns(path, _as_columns(stored, quantities) if stored else {}, {})
        return TestedShard(fit=number, shard=index, rows=rows, failures=failures_of(structures, causes))

    tasks = list(_tasks(context, shards, fits, folder, settings)) if context.ranks.is_root else []
    receipts = context.run_tasks("pieces", tasks, work, unit="shards")
    context.remove_others(folder, "*.parquet", keep=[receipt.path for receipt in receipts])
    return [(receipt, receipt.read_facts(TestedShard)) for receipt in receipts]


def _tasks(
    context: Context, shards: Shards, fits: Sequence[TrainedFit], folder: str, settings: EvaluateSettings
) -> Iterator[Task]:
    positions, folds = read_folds(context)
    for number, fit in enumerate(fits):
        fit_key, failed = fit.key, np.array(list(fit.failed_labels), int)
        for index, (start, stop) in enumerate(pairwise(shards.offsets)):
            tested = np.setdiff1d(positions[start:stop][folds[start:stop] == fit.fold], failed)
            if len(tested):
                shard_key = shards.key(index, fit.description.label_fields)
                key = [number, fit_key, shard_key, digest(tested.tolist()), settings.report_units]
                yield context.task(f"{folder}/{fit.name}-{index:06}.parquet", key, payload=(number, index, tested))


def _as_columns(comparisons: Sequence[Comparison], quantities: list[str]) -> dict[str, np.ndarray]:
    columns = {name: np.concatenate([getattr(own, name) for own in comparisons]) for name in _STORED_COLUMNS}
    numbers = [np.full(len(own.Z), quantities.index(own.quantity.name), np.int16) for own in comparisons]
    return columns | {"target": np.concatenate(numbers)}


def _check_finite(assessed: Assessment) -> None:
    for target, values in assessed.values.items():
        if target == STRESS and values.ndim > 1:  # which a molecule does not have
            continue
        if not np.isfinite(values).all():
            raise MolmillError(f'the fit diverged: it predicts no finite "{target}". No model is saved')
