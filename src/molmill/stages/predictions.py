"""What `predict` writes for one batch of records: rows of a table, or structures with their predicted fields."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from molmill.chemistry.building import FORCE_FIELD, REMOVED
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.formats.options import ReadOptions
from molmill.formats.records import Numbered, placeholders
from molmill.formats.spreadsheets import write_csv
from molmill.formats.table import WRITERS
from molmill.inputs.own_output import PREDICTED_BY
from molmill.inputs.reading import parse_frames
from molmill.models.model import Assessment, Model
from molmill.record import READ_FROM
from molmill.structures import Structures

_OWN_COLUMNS = ("structure", "name", "atom", "element", "geometry", REMOVED, "flag", "rejected")


def write_batch(
    model: Model, batch: list[Numbered], options: ReadOptions, suffix: str, path: Path, header: bool = True
) -> dict[str, Any]:
    """Every record keeps its place. Returns how many were predicted, flagged and rejected, and the first cause."""
    structures, unreadable = parse_frames(batch, options)
    prepared, causes = model.prepare(structures)
    assessed, refused = model.assess_prepared(prepared), _set_aside(model, structures[sorted(causes)])
    refused = replace(refused, tags=refused.tags | {"rejected": np.array(list(causes.values()), object)})
    parts = [_annotated(model, assessed), refused, placeholders(unreadable)]
    everything = Structures.concatenate(parts) if causes or unreadable else parts[0]
    everything = everything[np.argsort(everything.ids)] if causes or unreadable else everything
    if suffix in WRITERS:
        everything.tags[PREDICTED_BY] = np.full(len(everything), "molmill", object)
        charges = _column(model.charges[0]) if model.charges else None
        path.write_text(WRITERS[suffix](everything, charges), encoding="utf-8")
    elif suffix == ".csv":
        columns = _table(model, everything)
        cells = [np.ma.array(values, mask=missing).tolist() for values, missing in columns.values()]
        write_csv(path, list(columns) if header else [], zip(*cells, strict=True))
    else:
        from molmill.storage.shards import write_table

        write_table(path, _table(model, everything), {"predictions": model.targets, "units": model.units})
    reasons = [cause for cause in everything.tags.get("rejected", ()) if cause]
    flagged = int(np.count_nonzero(assessed.flags != ""))
    counts = {"predicted": len(prepared), "flagged": flagged, "rejected": len(reasons), "cause": reasons[:1]}
    return counts | {"unbounded": [target for target in model.targets if np.isnan(assessed.upper[target]).any()]}


def check_predicted(counts: Mapping[str, Any], source: Path) -> None:
    """Nothing but rejections is a failure, which must not replace an earlier output."""
    if not counts["predicted"]:
        raise MolmillError(f"no structure of {source} could be predicted. The first: {counts['cause'][0]}")


def _column(target: str) -> str:
    return f"{target}_predicted" if target in _OWN_COLUMNS else target


def _names(target: str) -> list[str]:
    return [_column(target), f"{target}_lower", f"{target}_upper"]


def _set_aside(model: Model, s: Structures) -> Structures:
    """Rename the input's own fields and tags where a prediction's would replace them, or be taken for one."""
    ours = {"flag", "rejected", *(name for target in model.targets for name in _names(target))}
    fields, atom_fields, tags = (
        {f"{name}_input" if name in ours else name: values for name, values in part.items()}
        for part in (s.fields, s.atom_fields, s.tags)
    )
    return replace(s, fields=fields, atom_fields=atom_fields, tags=tags)


def _annotated(model: Model, assessed: Assessment) -> Structures:
    """The structures in the geometry that was predicted on, with the predictions as fields."""
    s = _set_aside(model, assessed.structures)
    tags = s.tags | {"flag": assessed.flags, "rejected": np.full(len(s), "", object)}
    for target in model.targets:
        values = (part[target] for part in (assessed.values, assessed.lower, assessed.upper))
        (s.atom_fields if target in model.atom_targets else s.fields).update(zip(_names(target), values, strict=True))
        if target in model.units:
            tags[f"{target}_unit"] = np.full(len(s), model.units[target], object)
    return replace(s, tags=tags)


def _table(model: Model, s: Structures) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each column's values and where they are missing. With a target per atom, each predicted atom has a row."""
    rejected = s.tags["rejected"] != ""
    counts = np.where(rejected, 1, s.sizes) if model.atom_targets else np.ones(len(s), int)
    rows = np.repeat(np.arange(len(s)), counts)
    left_out, places = rejected[rows], np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)

    def of_atoms(values: np.ndarray) -> np.ndarray:
        return np.append(values, values.dtype.type())[np.where(left_out, -1, s.offsets[rows] + places)]

    def text(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[rows], (values == "")[rows]

    names = np.where(rejected & (s.names == ""), s.tags[READ_FROM], s.names)
    columns = {"structure": (s.ids[rows], np.zeros(len(rows), bool)), "name": text(names)}
    if model.atom_targets:
        columns["atom"] = places.astype(np.int32), left_out
        columns["element"] = np.array(SYMBOLS, object)[of_atoms(s.numbers)], left_out
    for target in model.targets:
        for name in _names(target):
            values = of_atoms(s.atom_fields[name]) if target in model.atom_targets else s.fields[name][rows]
            columns[name] = values, left_out | np.isnan(values)
        if target in model.units:
            columns[f"{target}_unit"] = text(s.tags[f"{target}_unit"])
    if model.geometry != "input":
        for column, tag in ("geometry", FORCE_FIELD), (REMOVED, REMOVED):
            columns[column] = text(np.where(rejected, "", s.tags.get(tag, np.array("", object))))
    return columns | {"flag": text(s.tags["flag"]), "rejected": text(s.tags["rejected"])}
