"""Gather: a model's columns and labels as one training set."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.inputs.findings import unit_decisions
from molmill.models.kinds import check_target, refuse_mixed_units, refuse_word
from molmill.runtime.context import Context, Facts
from molmill.runtime.sharded import check_rejections, each_shard, load_shard, shard_inputs, shards
from molmill.stages.featurize import chosen_fingerprints
from molmill.storage.shards import read_columns, row_keys
from molmill.structures import Structures
from molmill.training.examples import Rows
from molmill.training.gathered import write_part, write_whole
from molmill.training.label_table import LabelTable
from molmill.units import standard

CHARGE_TOLERANCE = 0.02  # e; labels rounded to three decimals still add up within it


def run(context: Context) -> Facts:
    settings, folder = context.settings, f"training/{context.job.name}"
    if "descriptors" not in context.inputs:
        both = settings["both"]
        return gather(
            context, folder, [], settings["rows"], partial(load_shard, context, both=both), None, lambda _: both
        )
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

    return gather(context, folder, names or [], settings["rows"], load, describe, inputs)


def gather(
    context: Context,
    folder: str,
    columns: Sequence[str],
    rows: Sequence[str],
    load: Callable[[int], Structures],
    describe: Callable[[int, Structures], dict[str, np.ndarray]] | None,
    inputs: Callable[[int], Any],
) -> Facts:
    """Write a part for each shard, and then `folder`.h5 over them. Without `describe`, a part holds the structures."""
    targets, data = context.settings["targets"], context.inputs["structures"].facts
    check_rejections(context)
    known = data["fields"], data["atom_fields"], data["vectors"]
    per_atom = [name for name in targets if check_target(name, rows, *known) == "atom"]
    for name in targets:
        refuse_mixed_units(name, data["units"])
    elements = sorted({1, *map(int, data["elements"])})  # a salt's parent may be given a hydrogen

    def labelled(index: int) -> Structures:
        s = load(index)
        fields = {name: s.fields[name] for name in targets if name not in per_atom}
        for name in sorted(fields.keys() & s.tags.keys()):
            for row in np.flatnonzero(np.isnan(fields[name]) & (s.tags[name] != "")):
                refuse_word(name, {key: texts[row] for key, texts in s.tags.items()})
        bare: Any = {"names": np.full(len(s), "", object), "tags": {}, "units": {}, "bonds": np.full(len(s), None)}
        return replace(s, fields=fields, atom_fields={name: s.atom_fields[name] for name in per_atom}, **bare)

    def work(index: int, path: Path) -> Facts:
        s = labelled(index)
        if not describe:
            return write_part(path, s)
        values, labels = _by_row(list(describe(index, s).values())), [*s.fields.values(), *s.atom_fields.values()]
        return write_part(path, Rows(values, np.column_stack(labels), row_keys(s, bool(per_atom))["structure"]))

    def key(index: int) -> Any:
        return [targets, per_atom, shard_inputs(context, index, targets), inputs(index)]

    context.clear(folder, "part-*.parquet" if describe else "part-*.h5", [])
    parts = each_shard(context, folder, key, work, "h5" if describe else "parquet")
    units = {name: unit for name, unit in {**data["units"], "gasteiger": "e"}.items() if name in targets}
    for name, unit in context.settings.get("units", {}).items():
        if standard(unit)[0] != units.get(name):
            raise MolmillError(
                f'report_units: "{name}" is in {units.get(name, "no stated unit")}, which is not like {unit}'
            )
    about = {"targets": targets, "atom_targets": per_atom, "columns": list(columns), "units": units}
    about["from_smiles"] = 2 * data["from_smiles"] > data["structures"]
    about["table_elements"] = elements
    whole = context.task(f"{folder}.h5", about, [key(index) for index in range(len(parts))])

    def summarise(index: int) -> dict[str, np.ndarray]:
        s = labelled(index)
        _, firsts, copies = np.unique(s.ids, return_index=True, return_counts=True)
        s = s[firsts] if len(firsts) < len(s) else s
        summary = summarise_labels(s, targets) | vars(LabelTable.of(s, targets, per_atom, elements))
        return summary | {"rows": (summary["atoms"] if describe and per_atom else copies).astype(np.int32)}

    summaries = context.ranks.deal(() if context.has(whole) else range(len(parts)), summarise)

    def write(path: Path) -> Facts:
        index = {name: np.concatenate([summary.pop(name) for summary in summaries]) for name in list(summaries[0])}
        write_whole(path, whole.path, parts, index, about)
        return {"unlabelled": dict(zip(targets, (~index["labelled"]).sum(axis=0).tolist(), strict=True))}

    decisions = unit_decisions(targets, units, data["stated_units"])
    return about | context.single("whole", whole, write).facts | {"decisions": decisions}


def _by_row(columns: list[np.ndarray]) -> np.ndarray:
    if columns[0].ndim > 1:
        return np.hstack(columns, dtype=np.float32)
    rows = np.empty((len(columns[0]), len(columns)), np.float32)
    for start in range(0, len(columns), 16):  # a cache line of each row at a time
        rows[:, start : start + 16] = np.stack(columns[start : start + 16], dtype=np.float32).T
    return rows


def summarise_labels(structures: Structures, targets: Sequence[str]) -> dict[str, np.ndarray]:
    """What a fit must know of its training structures before it reads them."""
    present = np.zeros((len(structures), len(SYMBOLS)), bool)
    present[structures.owners, structures.numbers] = True
    labelled, adds_up = np.zeros((2, len(structures), len(targets)), bool)
    for column, name in enumerate(targets):
        if name in structures.fields:
            labelled[:, column] = ~np.isnan(structures.fields[name])
            continue
        labels, total = structures.atom_fields[name], structures.sum_by_structure
        labelled[:, column] = total(~np.isnan(labels)) > 0
        # Relative too, or any field of small numbers would pass for the charges of a neutral molecule.
        tolerance = np.minimum(CHARGE_TOLERANCE, 0.05 * total(np.abs(labels)))
        adds_up[:, column] = np.abs(total(labels) - structures.charges) <= tolerance
    return {
        "structure": structures.ids,
        "atoms": structures.sizes.astype(np.int32),
        "elements": np.packbits(present, axis=1),
        "labelled": labelled,
        "adds_up_to_charge": adds_up,
    }
