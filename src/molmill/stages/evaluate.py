"""Evaluate: each fit predicts the structures that it never saw. Then the predictions, metrics and model are written."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.models.model import Model
from molmill.stages import model_files
from molmill.stages.context import Context, Facts, Task
from molmill.stages.fits import folds
from molmill.stages.sharded import failures, load_shard, note_failures, shard_inputs, shards
from molmill.storage.receipts import STATE, digest
from molmill.storage.shards import row_keys, write_columns
from molmill.structures import Structures
from molmill.training.metrics import Errors
from molmill.units import DEBYE_PER_E_ANGSTROM


def run(context: Context) -> Facts:
    fits = model_files.trained_fits(context)
    targets, folder = fits[0].about["targets"], f"{STATE}/predictions/{context.job.name}"
    names = [*targets, *(f"{target}_dipole" for target in targets)]
    loaded: dict[int, Model] = {}

    def work(payload: tuple[int, int, np.ndarray], path: Path) -> Facts:
        number, index, tested = payload
        structures = load_shard(context, index)
        structures = structures[np.isin(structures.ids, tested)]
        if number not in loaded:
            loaded.clear()  # first, so that a rank never holds two
            loaded[number] = fits[number].restore()
        kept, predicted, causes = loaded[number].attempt(structures, prepared=True)
        errors, rows = [], []
        for name, columns in _comparisons(loaded[number], kept, predicted):
            errors += _errors(name, columns)
            if name in names and fits[number].curve is None:
                rows.append({**columns, "target": np.full(len(columns["Z"]), names.index(name), np.int16)})
        write_columns(path, {key: np.concatenate([row[key] for row in rows]) for key in (rows[0] if rows else ())}, {})
        return {"fit": number, "shard": index, "errors": errors, **failures(structures, causes)}

    tasks = list(_tasks(context, fits, folder)) if context.ranks.leads else []
    if not fits[0].is_network:
        context.warm(model_files.compile_forest)
    pieces = context.spread("pieces", tasks, work, "shards")
    context.clear(folder, "*.parquet", [piece.path for piece in pieces])
    loaded.clear()

    main = [piece for piece in pieces if fits[piece.facts["fit"]].curve is None]
    note_failures(context, [(piece.facts["shard"], piece) for piece in main], f"not tested by {context.job.name}: ")
    metrics = _metrics([piece.facts["errors"] for piece in main], fits[0].about)
    if not metrics:
        raise MolmillError("no test structure has a label and could be predicted; see rejected.csv")
    curve = [
        {"size": fit.curve, "fit": fit.name, **row}
        for number, fit in enumerate(fits)
        if fit.curve
        for row in _metrics([piece.facts["errors"] for piece in pieces if piece.facts["fit"] == number], fit.about)
        if row["group"] == "all" and row["target"] in targets
    ]
    model_files.write_all(context, fits, main, names, metrics, curve)
    return {"metrics": metrics, "curve": curve, "names": names, "about": fits[0].about}


def _tasks(context: Context, fits: Sequence[model_files.TrainedFit], folder: str) -> Iterator[Task]:
    """A task for each fit and each shard that holds some of its test structures."""
    ids, labels = folds(context)
    cuts = np.cumsum([0, *(shard.facts["structures"] for shard in shards(context))])
    for number, fit in enumerate(fits):
        key = fit.key
        for index, (start, stop) in enumerate(pairwise(cuts)):
            if len(tested := ids[start:stop][labels[start:stop] == fit.fold]):
                inputs = [number, key, shard_inputs(context, index, fit.about["targets"]), digest(tested.tolist())]
                yield context.task(f"{folder}/{fit.name}-{index:06}.parquet", inputs, payload=(number, index, tested))


def _comparisons(
    model: Model, structures: Structures, predicted: dict[str, np.ndarray]
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """The labelled rows of each target, and of a charge's raw forest and dipole."""

    def rows(per_atom: bool, reference: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
        keys = {"atom": np.full(len(values), -1, np.int32), **row_keys(structures, per_atom)}
        keys["Z"] = structures.numbers if per_atom else np.zeros(len(values), np.uint8)
        columns = {**keys, "reference": reference, "predicted": values}
        return {name: column[~np.isnan(reference)] for name, column in columns.items()}

    for target in model.targets:
        reference = (structures.atom_fields if model.per_atom else structures.fields)[target]
        yield target, rows(model.per_atom, reference, predicted[target])
        if f"{target}_raw" in predicted and f"{target}_raw" not in model.targets:
            yield f"{target}_raw", rows(True, reference, predicted[f"{target}_raw"])
            yield (
                f"{target}_dipole",
                rows(False, dipoles(structures, reference), dipoles(structures, predicted[target])),
            )


def dipoles(structures: Structures, charges: np.ndarray) -> np.ndarray:
    """|sum q r| in D, about the centre of nuclear charge, which matters for an ion. A periodic structure gets NaN."""
    numbers, total = structures.numbers.astype(float), structures.sum_by_structure
    moments = [
        total(charges * axis) - total(charges) * total(numbers * axis) / total(numbers)
        for axis in structures.positions.T
    ]
    return np.where(structures.pbc.any(axis=1), np.nan, DEBYE_PER_E_ANGSTROM * np.linalg.norm(moments, axis=0))


def _errors(name: str, columns: dict[str, np.ndarray]) -> list[Any]:
    """Rows of the target, the atomic number (0 for all) and the sums."""
    numbers = columns["Z"]
    groups = {0: np.ones(len(numbers), bool)} | {
        int(number): numbers == number for number in np.unique(numbers) if number
    }
    return [
        [name, number, Errors.of(columns["reference"][rows], columns["predicted"][rows])]
        for number, rows in groups.items()
        if rows.any()
    ]


def _metrics(pieces: Sequence[list[Any]], about: dict[str, Any]) -> list[dict[str, Any]]:
    sums: dict[str, dict[int, list[Errors]]] = {target: defaultdict(list) for target in about["targets"]}
    for name, number, errors in (row for piece in pieces for row in piece):
        sums.setdefault(name, defaultdict(list))[number].append(Errors(*errors))
    units = {name: about["units"].get(name, "") for name in about["targets"]}
    for name in about["charges"]:
        units = {
            f"{name}_raw": units[name],
            f"{name}_dipole": "D" if units[name] == "e" else "D (for charges in e)",
        } | units
    return [
        {"target": name, "unit": units[name], "group": SYMBOLS[number] if number else "all"}
        | (total := Errors.total(groups[number])).summary()
        | {"low": total.low, "high": total.high}
        for name, groups in sums.items()
        for number in sorted(groups)
    ]
