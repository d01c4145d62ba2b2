"""The files in models/NAME, which are written from the stored fits and their predictions."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from molmill.formats.spreadsheets import write_csv
from molmill.models.description import Description
from molmill.models.interface import LayeredPredictor
from molmill.models.kinds import KINDS, is_network
from molmill.models.model import Model, save_model
from molmill.runtime.context import Context
from molmill.runtime.facts import EvaluateFacts
from molmill.runtime.sharded import Shards
from molmill.stages.evaluate.testing import TestedShard, stored_quantities
from molmill.stages.evaluate.trained_fits import TrainedFit
from molmill.storage.arrays import write_arrays
from molmill.storage.receipts import STATE, Receipt
from molmill.storage.shards import as_arrow, metadata, read_columns
from molmill.structures import Structures
from molmill.training.metrics import metrics_table

LAYER_SAMPLE = 2500  # test structures in the picture of a network's layers
OPTIONAL_FILES = ("dipoles.parquet", "derived_metrics.csv", "learning_curve.csv", "learning_log.csv")
PREDICTIONS = pa.schema(
    {
        "structure": pa.int64(),
        "atom": pa.int32(),
        "target": pa.string(),
        "reference": pa.float64(),
        "predicted": pa.float64(),
        "Z": pa.uint8(),
        "lower": pa.float64(),
        "upper": pa.float64(),
        "flag": pa.string(),
    },
    metadata({}),
)

Tested = Sequence[tuple[Receipt, TestedShard]]


class _File(NamedTuple):
    key: Any  # all that its content depends on
    write: Callable[[Path], None]


def write_model_files(
    context: Context, shards: Shards, fits: Sequence[TrainedFit], tested: Tested, facts: EvaluateFacts
) -> None:
    """Write each file as a task of its own. `tested` has the stored predictions of the folds."""
    folder = f"models/{context.job.name}"
    files = _files(fits[0], tested, facts)
    for name in OPTIONAL_FILES:
        if name not in files:
            context.remove_others(folder, name)
    _write(context, "files", {f"{folder}/{name}": file for name, file in files.items()})

    if KINDS[facts.description.kind].Settings.shows_layers:
        number = tested[0][1].fit
        of_one_fit = [(receipt, shard) for receipt, shard in tested if shard.fit == number]
        file = _File(
            [receipt.key for receipt, _ in of_one_fit], partial(_write_layers, shards, fits[number], of_one_fit)
        )
        _write(context, "layers", {f"{STATE}/layers/{context.job.name}.h5": file})


def _write(context: Context, name: str, files: dict[str, _File]) -> None:
    tasks = [context.task(path, file.key, payload=path) for path, file in files.items()]
    context.run_tasks(name, tasks, lambda path, temporary: files[path].write(temporary))


def _files(saved: TrainedFit, tested: Tested, facts: EvaluateFacts) -> dict[str, _File]:
    description = saved.description
    targets, quantities = description.targets, stored_quantities(description)
    predictions_key = [[receipt.checksum for receipt, _ in tested], quantities]
    main = quantities if description.is_potential else description.names  # the others have files of their own
    own = [row for row in facts.metrics if row.target in main]
    derived = [row for row in facts.metrics if row.target not in main]

    files = {
        "model.h5": _File(saved.key, lambda path: save_model(path, saved.state(), description)),
        "predictions.parquet": _File(predictions_key, partial(_merge, tested, description, range(len(main)))),
        "metrics.csv": _table(*metrics_table(own, targets)),
        "intervals.csv": _table(*metrics_table(facts.subsets, targets)),
    }
    if derived:
        dipoles = range(len(targets), len(quantities))
        files["dipoles.parquet"] = _File(predictions_key, partial(_merge, tested, description, dipoles))
        files["derived_metrics.csv"] = _table(*metrics_table(derived, targets))
    if facts.curve:
        header, lines = metrics_table([point.row for point in facts.curve], targets)
        lines = [[point.size, point.fit, *line] for point, line in zip(facts.curve, lines, strict=True)]
        files["learning_curve.csv"] = _table(["size", "fit", *header], lines)
    if is_network(description.kind):
        files["learning_log.csv"] = _File(saved.key, partial(_write_learning_log, saved))
    return files


def _table(header: list[str], lines: list[list[object]]) -> _File:
    return _File([header, lines], lambda path: write_csv(path, header, lines))


def _merge(tested: Tested, description: Description, wanted: range, path: Path) -> None:
    """Join the folds' rows of the `wanted` ones of `stored_quantities`, a shard at a time, in the input's order."""
    quantities = stored_quantities(description)
    names = as_arrow(np.array(quantities, object))
    schema = PREDICTIONS.append(pa.field("component", pa.string())) if description.is_potential else PREDICTIONS
    component_names = np.full((len(quantities), 6), None)
    for position, target in enumerate(description.targets):
        component_names[position, : len(target.components)] = target.components

    by_shard = groupby(sorted(tested, key=lambda item: item[1].shard), key=lambda item: item[1].shard)
    with pq.ParquetWriter(
        path, schema, use_dictionary=["target", "Z", "atom", "flag"], write_page_checksum=True
    ) as writer:
        for _, group in by_shard:
            parts = [read_columns(receipt.read()) for receipt, _ in group]
            columns = {name: np.concatenate([part[name] for part in parts]) for name in schema.names}
            order = np.lexsort([columns["atom"], columns["target"], columns["structure"]])
            order = order[np.isin(columns["target"][order], wanted)]
            columns = {name: values[order] for name, values in columns.items()}
            if "component" in columns:
                columns["component"] = component_names[columns["target"], columns["component"]]

            is_structure, has_no_interval = columns["atom"] < 0, np.isnan(columns["lower"])
            nulls = {"atom": is_structure, "Z": is_structure, "lower": has_no_interval, "upper": has_no_interval}
            arrays = {name: as_arrow(values, nulls=nulls.get(name)) for name, values in columns.items()}
            arrays["target"] = names.take(arrays["target"])
            writer.write_table(pa.Table.from_arrays(list(arrays.values()), schema=schema))


def _write_learning_log(fit: TrainedFit, path: Path) -> None:
    from molmill.training.loop import HISTORY  # which imports torch

    write_csv(path, HISTORY, ([int(step), *rest] for step, *rest in fit.state()["history"].tolist()))


def _write_layers(shards: Shards, fit: TrainedFit, tested: Tested, path: Path) -> None:
    """Store the first two principal components of each layer on some test structures, with their labels."""
    batches = []
    for receipt, shard in tested[:: max(1, len(tested) // 16)]:
        structures = shards.load(shard.shard)
        batches.append(structures[np.isin(structures.ids, read_columns(receipt.read())["structure"])])
    sample = Structures.concatenate(batches)
    sample = sample[:: 1 + len(sample) // LAYER_SAMPLE]

    arrays = {"labels": np.column_stack([target.labels(sample) for target in fit.description.targets])}
    if len(sample) > 2:
        network = cast(LayeredPredictor, Model(fit.state(), fit.description).predictor)
        for number, layer in enumerate(network.layers(sample)):
            arrays[f"layer{number}"] = _two_components(layer)
    write_arrays(path, arrays, {})


def _two_components(rows: np.ndarray) -> np.ndarray:
    """This uses subspace iteration, as a full SVD would take longer than the predictions."""
    centred = rows - rows.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((centred.shape[1], 8), np.float32)
    for _ in range(12):
        basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    left, sizes, _ = np.linalg.svd(centred @ basis, full_matrices=False)
    return left[:, :2] * sizes[:2]
