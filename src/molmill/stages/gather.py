"""Gather: a model's columns and labels as one HDF5 training set."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from molmill.elements import SYMBOLS
from molmill.models.kinds import check_target
from molmill.stages.context import Context, Facts
from molmill.stages.featurize import chosen_fingerprints
from molmill.stages.sharded import check_rejections, each_shard, load_shard, shard_inputs, shards
from molmill.storage.shards import read_columns, row_keys
from molmill.storage.training_set import write_part, write_whole
from molmill.structures import Structures
from molmill.training.examples import Rows

CHARGE_TOLERANCE = 0.02  # e; labels rounded to three decimals still add up within it


def run(context: Context) -> Facts:
    per_atom = context.settings["per_atom"]
    fingerprints = chosen_fingerprints(context)
    names = ["Z", *fingerprints] if fingerprints else None

    def describe(index: int, structures: Structures) -> dict[str, np.ndarray]:
        columns = read_columns(shards(context, "descriptors")[index].read(), names)
        return {name: values for name, values in columns.items() if name not in ("structure", "atom")}

    def load(index: int) -> Structures:
        structures = load_shard(context, index)
        refused = [position for position, _ in shards(context, "descriptors")[index].facts["failures"]]
        return structures[~np.isin(structures.ids, refused)]

    def inputs(index: int) -> Any:
        return [names, shards(context, "descriptors")[index].checksum]

    return gather(context, f"training/{context.job.name}", names or [], per_atom, load, describe, inputs)


def gather(
    context: Context,
    folder: str,
    columns: Sequence[str],
    per_atom: bool,
    load: Callable[[int], Structures],
    describe: Callable[[int, Structures], dict[str, np.ndarray]],
    inputs: Callable[[int], Any],
) -> Facts:
    """Write a part for each shard, from its structures and their input columns, and then `folder`.h5 over them."""
    targets, data = context.settings["targets"], context.inputs["structures"].facts
    check_rejections(context)
    for target in targets:
        check_target(target, per_atom, data["fields"], data["atom_fields"])

    def labels(structures: Structures) -> np.ndarray:
        return np.column_stack([(structures.atom_fields if per_atom else structures.fields)[name] for name in targets])

    def work(index: int, path: Path) -> Facts:
        structures = load(index)
        values = _by_row(list(describe(index, structures).values()))
        write_part(path, Rows(values, labels(structures), row_keys(structures, per_atom)["structure"]))
        return {"rows": len(values), "width": values.shape[1]}

    def key(index: int) -> Any:
        return [targets, shard_inputs(context, index, targets), inputs(index)]

    parts = each_shard(context, folder, key, work, "h5")
    units = {name: unit for name, unit in {**data["units"], "gasteiger": "e"}.items() if name in targets}
    about = {"targets": targets, "columns": list(columns), "units": units}
    whole = context.task(f"{folder}.h5", about, [key(index) for index in range(len(parts))])

    def summarise(index: int) -> dict[str, np.ndarray]:
        structures = load(index)
        return summarise_labels(structures, labels(structures), per_atom)

    summaries = context.ranks.deal(() if context.has(whole) else range(len(parts)), summarise)

    def write(path: Path) -> Facts:
        index = {name: np.concatenate([summary[name] for summary in summaries]) for name in summaries[0]}
        write_whole(path, whole.path, parts, index, about)
        return {"unlabelled": dict(zip(targets, (~index["labelled"]).sum(axis=0).tolist(), strict=True))}

    return about | context.single("whole", whole, write).facts


def _by_row(columns: list[np.ndarray]) -> np.ndarray:
    if columns[0].ndim > 1:
        return np.hstack(columns, dtype=np.float32)
    rows = np.empty((len(columns[0]), len(columns)), np.float32)
    for start in range(0, len(columns), 16):  # a cache line of each row at a time
        rows[:, start : start + 16] = np.stack(columns[start : start + 16], dtype=np.float32).T
    return rows


def summarise_labels(structures: Structures, labels: np.ndarray, per_atom: bool) -> dict[str, np.ndarray]:
    """What a fit must know of its training structures before it reads them."""
    present = np.zeros((len(structures), len(SYMBOLS)), bool)
    present[structures.owners, structures.numbers] = True
    labelled, adds_up = ~np.isnan(labels), np.zeros((len(structures), labels.shape[1]), bool)
    if per_atom:
        labelled = np.column_stack([structures.sum_by_structure(column) > 0 for column in labelled.T])
        sums = np.column_stack([structures.sum_by_structure(column) for column in labels.T])
        sizes = np.column_stack([structures.sum_by_structure(np.abs(column)) for column in labels.T])
        # Relative too, or any field of small numbers would pass for the charges of a neutral molecule.
        adds_up = np.abs(sums - structures.charges[:, None]) <= np.minimum(CHARGE_TOLERANCE, 0.05 * sizes)
    return {
        "structure": structures.ids,
        "rows": structures.sizes if per_atom else np.ones(len(structures), np.int64),
        "elements": np.packbits(present, axis=1),
        "labelled": labelled,
        "adds_up_to_charge": adds_up,
    }
