"""The files in models/NAME, which evaluate writes from the stored fits and their predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from molmill.formats.spreadsheets import write_csv
from molmill.models.model import Model, save_model
from molmill.runtime.context import Context
from molmill.runtime.sharded import load_shard, shard_inputs
from molmill.storage.arrays import read_arrays, write_arrays
from molmill.storage.receipts import STATE, Receipt, digest
from molmill.storage.shards import as_arrow, metadata, read_columns
from molmill.structures import Structures
from molmill.training.metrics import COLUMNS

LAYER_SAMPLE = 2500  # test structures in the picture of a network's layers


@dataclass(frozen=True)
class TrainedFit:
    name: str
    fold: int | None
    curve: int | None
    about: dict[str, Any]
    failed: dict[int, str]  # by structure: why its labels look like a failed calculation
    pieces: list[Receipt]

    @property
    def key(self) -> str:
        return digest(self.about, [piece.checksum for piece in self.pieces])

    @property
    def is_network(self) -> bool:
        return self.about["kind"] != "forest"

    def state(self) -> dict[str, np.ndarray]:
        return {name: array for piece in self.pieces for name, array in read_arrays(piece.read())[0].items()}

    def restore(self) -> Model:
        return Model(self.state(), self.about)


def trained_fits(context: Context) -> list[TrainedFit]:
    trained = context.inputs["fits"]
    geometry = {key: context.settings[key] for key in ("geometry", "keeps_distorted")}
    return [
        TrainedFit(
            name=fit["name"],
            fold=fit["fold"],
            curve=fit["curve"],
            about={**fit["about"], **geometry, "decided": fit["decided"]},
            failed=dict(fit["failed"]),
            pieces=[piece for piece in trained.receipts["pieces"] if piece.facts["fit"] == fit["name"]],
        )
        for fit in trained.facts["fits"]
    ]


def write_all(
    context: Context,
    fits: Sequence[TrainedFit],
    pieces: Sequence[Receipt],
    names: list[str],
    facts: dict[str, list[dict[str, Any]]],
) -> None:
    """Write each file as a task of its own. The pieces number their `names`: the targets, then their dipoles."""
    saved, folder = fits[0], f"models/{context.job.name}"
    targets, predicted = saved.about["targets"], [piece.checksum for piece in pieces]
    metrics, curve = facts["metrics"], facts["curve"]
    derived = [row for row in metrics if row["target"] not in targets]

    def table(rows: list[dict[str, Any]], columns: Sequence[str]) -> tuple[Any, Callable[[Path], None]]:
        return rows, lambda path: write_csv(path, columns, ([row[column] for column in columns] for row in rows))

    files: dict[str, tuple[Any, Callable[[Path], None]]] = {
        "model.h5": (saved.key, lambda path: save_model(path, saved.state(), saved.about)),
        "predictions.parquet": ([predicted, names], partial(_merge, pieces, names, range(len(targets)))),
        "metrics.csv": table([row for row in metrics if row["target"] in targets], COLUMNS),
        "intervals.csv": table(facts["trust"], COLUMNS),
    }
    if derived:
        files["dipoles.parquet"] = ([predicted, names], partial(_merge, pieces, names, range(len(targets), len(names))))
        files["derived_metrics.csv"] = table(derived, COLUMNS)
    if curve:
        files["learning_curve.csv"] = table(curve, ["size", "fit", *COLUMNS])
    if saved.is_network:
        files["learning_log.csv"] = (saved.key, partial(_write_log, saved))
    optional = ("dipoles.parquet", "derived_metrics.csv", "learning_curve.csv", "learning_log.csv")
    for name in set(optional) - set(files):
        context.clear(folder, name, [])
    paths = {f"{folder}/{name}": file for name, file in files.items()}
    if saved.about["kind"] == "coulomb":
        first = [piece for piece in pieces if piece.facts["fit"] == pieces[0].facts["fit"]]
        inputs = [[piece.key, shard_inputs(context, piece.facts["shard"], targets)] for piece in first]
        fit = fits[first[0].facts["fit"]]
        paths[f"{STATE}/layers/{context.job.name}.h5"] = (inputs, partial(_write_layers, context, fit, first))
    tasks = [context.task(path, inputs, payload=path) for path, (inputs, _) in paths.items()]
    context.spread("files", tasks, lambda name, path: paths[name][1](path))


def _merge(pieces: Sequence[Receipt], names: list[str], wanted: range, path: Path) -> None:
    """Join the folds' rows for the wanted targets, a shard at a time, in the input's order."""
    kinds = {"structure": pa.int64(), "atom": pa.int32(), "target": pa.string(), "reference": pa.float64()}
    trust = {"lower": pa.float64(), "upper": pa.float64(), "flag": pa.string()}
    schema = pa.schema({**kinds, "predicted": pa.float64(), "Z": pa.uint8(), **trust}, metadata({}))
    labels = as_arrow(np.array(names, object))
    with pq.ParquetWriter(
        path, schema, use_dictionary=["target", "Z", "atom", "flag"], write_page_checksum=True
    ) as writer:
        for _, group in groupby(sorted(pieces, key=lambda piece: piece.facts["shard"]), lambda p: p.facts["shard"]):
            parts = [read_columns(piece.read()) for piece in group]
            columns = {name: np.concatenate([part[name] for part in parts]) for name in schema.names}
            order = np.lexsort([columns[name] for name in ("atom", "target", "structure")])
            order = order[np.isin(columns["target"][order], wanted)]
            columns = {name: values[order] for name, values in columns.items()}
            nulls = dict.fromkeys(["atom", "Z"], columns["atom"] < 0)
            nulls |= dict.fromkeys(["lower", "upper"], np.isnan(columns["lower"]))
            arrays = {name: as_arrow(values, nulls=nulls.get(name)) for name, values in columns.items()}
            arrays["target"] = labels.take(arrays["target"])
            writer.write_table(pa.Table.from_arrays(list(arrays.values()), schema=schema))


def _write_log(fit: TrainedFit, path: Path) -> None:
    from molmill.training.loop import HISTORY

    write_csv(path, HISTORY, ([int(step), *rest] for step, *rest in fit.state()["history"].tolist()))


def _write_layers(context: Context, fit: TrainedFit, pieces: Sequence[Receipt], path: Path) -> None:
    """The first two principal components of each layer on test structures, with their labels."""
    batches: list[Structures] = []
    for piece in pieces[:: max(1, len(pieces) // 16)]:
        structures = load_shard(context, piece.facts["shard"])
        batches.append(structures[np.isin(structures.ids, read_columns(piece.read())["structure"])])
    sample = Structures.concatenate(batches)
    sample = sample[:: 1 + len(sample) // LAYER_SAMPLE]
    network: Any = fit.restore().predictor
    arrays = {"labels": np.column_stack([sample.fields[target] for target in fit.about["targets"]])}
    for number, layer in enumerate(network.layers(sample) if len(sample) > 2 else ()):
        centred = layer - layer.mean(axis=0)
        basis = np.random.default_rng(0).standard_normal((centred.shape[1], 8), np.float32)
        for _ in range(12):  # subspace iteration: a full SVD would take longer than the predictions
            basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
        left, sizes, _ = np.linalg.svd(centred @ basis, full_matrices=False)
        arrays[f"layer{number}"] = left[:, :2] * sizes[:2]
    write_arrays(path, arrays, {})
