"""What `predict` writes for one batch of records: rows of a table, or structures with their predicted fields."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from molmill.chemistry.building import FORCE_FIELD, REMOVED
from molmill.chemistry.geometries import INPUT
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.formats.options import ReadOptions
from molmill.formats.output import Original, Originals
from molmill.formats.records import Numbered, placeholders
from molmill.formats.spreadsheets import write_csv
from molmill.formats.table import WRITERS
from molmill.inputs.frames import parse_frame
from molmill.inputs.own_output import CELL_COLUMNS, POSITION_COLUMNS, PREDICTED_BY
from molmill.inputs.reading import parse_frames
from molmill.models.model import Assessment, Model
from molmill.quantities import is_energy, quantity_of
from molmill.record import READ_FROM
from molmill.runtime.facts import PredictFacts
from molmill.runtime.settings import Relaxation
from molmill.stages.predict.identifiers import add_identifiers
from molmill.storage.shards import write_table
from molmill.structures import NAMED_VALUES, Structures
from molmill.targets import Target

_OWN_COLUMNS = ("structure", "name", "atom", "element", "geometry", REMOVED, "flag", "rejected")


class _Column(NamedTuple):
    values: np.ndarray
    is_missing: np.ndarray


def write_batch(
    model: Model,
    batch: list[Numbered],
    options: ReadOptions,
    suffix: str,
    path: Path,
    repeated: Sequence[str],
    relaxation: Relaxation | None = None,
    header: bool = True,
) -> PredictFacts:
    """Predict a batch of frames, and write it in the format of `suffix`. Every record keeps its place.

    `repeated` are the input's own columns that a table is to have, from `identifier_columns`.
    """
    identifiers: dict[str, list[str]] = {name: [] for name in repeated}
    structures, unreadable = parse_frames(batch, options, on_parsed=partial(add_identifiers, identifiers))
    prepared, causes = model.prepare(structures)
    assessed = _assess_relaxed(model, prepared, relaxation) if relaxation else model.assess_prepared(prepared)

    # The output shows the geometry that was predicted on. A mol2 file is the exception: it is usually a pose that is
    # to get charges, so it keeps its coordinates and only names the force field.
    is_pose = suffix == ".mol2" and not relaxation
    keeps_coordinates = is_pose or (model.geometry == INPUT and not relaxation)
    shown = _as_given(structures.without(causes), assessed.structures) if is_pose else assessed.structures
    everything = _with_predictions(model, shown, assessed)
    if causes or unreadable:
        refused = _with_inputs_renamed(model, structures[list(causes)])
        refused = replace(refused, tags=refused.tags | {"rejected": np.array(list(causes.values()), object)})
        everything = Structures.concatenate([everything, refused, placeholders(unreadable)])
        everything = everything[np.argsort(everything.ids)]
    if suffix in WRITERS:
        originals = _originals(batch, structures, suffix, options) if keeps_coordinates else {}
        _write_structures(model, everything, originals, suffix, path)
    else:
        _write_table(model, _table(model, everything, identifiers, bool(relaxation)), suffix, path, header)

    rejections = [cause for cause in everything.tags["rejected"] if cause]
    return PredictFacts(
        predicted=len(prepared),
        flagged=int(np.count_nonzero(assessed.flags != "")),
        rejected=len(rejections),
        first_cause=rejections[0] if rejections else None,
        without_intervals=[
            name for name in model.targets if (np.isnan(assessed.upper[name]) & ~np.isnan(assessed.values[name])).any()
        ],
    )


def check_predicted(facts: PredictFacts, source: Path) -> None:
    """Raise if there were only rejections. That is a failure, which must not replace an earlier output."""
    if not facts.predicted:
        raise MolmillError(f"no structure of {source} could be predicted. The first: {facts.first_cause}")


def _assess_relaxed(model: Model, structures: Structures, relaxation: Relaxation) -> Assessment:
    from molmill.stages.predict.relaxing import relaxed  # which imports ASE's optimisers

    structures, unfinished = relaxed(model, structures, relaxation)
    # The input's own energies, forces and stresses are those of another geometry now.
    outdated = [*filter(is_energy, structures.fields), *filter(quantity_of, structures.vectors)]
    assessed = model.assess_prepared(_with_suffix(structures, outdated))
    for index, reason in unfinished.items():
        assessed.flags[index] = "; ".join(filter(None, [reason, assessed.flags[index]]))
    return assessed


def _originals(batch: list[Numbered], structures: Structures, suffix: str, options: ReadOptions) -> Originals:
    """Return the text of each structure that was read from the output's own format, and whose atoms are still those."""
    frames = dict(batch)
    originals = {}
    for index, position in enumerate(structures.ids.tolist()):
        if suffix in (".sdf", ".mol2") and frames[position].layout == suffix[1:] and not options.rebuild:
            record, _ = parse_frame(frames[position], options)
            if len(record.numbers) == structures.offsets[index + 1] - structures.offsets[index]:  # no hydrogens added
                originals[position] = Original(frames[position].text, record)
    return originals


def _write_structures(model: Model, structures: Structures, originals: Originals, suffix: str, path: Path) -> None:
    structures.tags[PREDICTED_BY] = np.full(len(structures), "molmill", object)
    charges = _unclashed(model.charges[0]) if model.charges else None
    path.write_text(WRITERS[suffix](structures, charges, originals), encoding="utf-8")


def _write_table(model: Model, columns: dict[str, _Column], suffix: str, path: Path, header: bool) -> None:
    if suffix == ".csv":
        cells = [np.ma.array(column.values, mask=column.is_missing).tolist() for column in columns.values()]
        write_csv(path, list(columns) if header else [], zip(*cells, strict=True))
    else:
        write_table(path, columns, {"predictions": model.targets, "units": model.units})


def _unclashed(column: str) -> str:
    return f"{column}_predicted" if column in _OWN_COLUMNS else column


def _column_names(target: Target) -> list[str]:
    return [_unclashed(column) for column in target.output_columns]


def _with_inputs_renamed(model: Model, structures: Structures) -> Structures:
    """Rename the input's own fields and tags where a prediction's would replace them, or be taken for one."""
    ours = {"flag", "rejected", *(name for target in model.description.targets for name in _column_names(target))}
    return _with_suffix(structures, ours)


def _with_suffix(structures: Structures, names: Collection[str]) -> Structures:
    def renamed(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {f"{name}_input" if name in names else name: values for name, values in columns.items()}

    values: dict[str, Any] = {kind: renamed(getattr(structures, kind)) for kind in NAMED_VALUES}
    return replace(structures, **values)


def _as_given(given: Structures, prepared: Structures) -> Structures:
    """Return the structures in the geometry that they came in, with what a force field noted as it relaxed them."""
    tags = {name: texts for name, texts in prepared.tags.items() if name != "geometry"}
    # The tag "geometry" would say that these positions were built.
    tags |= {name: texts for name, texts in given.tags.items() if name == "geometry"}
    return replace(given, fields=prepared.fields, tags=tags)


def _with_predictions(model: Model, structures: Structures, assessed: Assessment) -> Structures:
    """Return the structures with their predictions as fields."""
    structures = _with_inputs_renamed(model, structures)
    structures.tags.update(flag=assessed.flags, rejected=np.full(len(structures), "", object))
    for target in model.description.targets:
        values = [assessed.values[target.name], assessed.lower[target.name], assessed.upper[target.name]]
        if target.components:
            values[1:] = [assessed.half_widths(target.name)]
        for name, own in zip(_column_names(target), values, strict=True):
            target.fields_of(structures, vectors=own.ndim > 1)[name] = own
        if target.unit is not None:
            structures.tags[f"{target.name}_unit"] = np.full(len(structures), target.unit, object)
    return structures


def _scalar_fields(target: Target, structures: Structures) -> dict[str, np.ndarray]:
    """Return what was predicted for a target, with a vector cut into its components."""
    names, fields = _column_names(target), {}
    if target.components:
        vectors = target.fields_of(structures, vectors=True)[names.pop(0)]
        fields = {f"{target.name}_{ending}": vectors[:, place] for place, ending in enumerate(target.components)}
    return fields | {name: target.fields_of(structures)[name] for name in names}


def _table(
    model: Model, structures: Structures, repeated: dict[str, list[str]], with_geometry: bool
) -> dict[str, _Column]:
    """A row for each structure or, if there are values of atoms, for each atom of a predicted structure."""
    of_each_atom = bool(model.atom_targets) or with_geometry
    is_rejected = structures.tags["rejected"] != ""
    row_counts = np.where(is_rejected, 1, structures.sizes) if of_each_atom else np.ones(len(structures), int)
    owners = np.repeat(np.arange(len(structures)), row_counts)
    atoms = np.arange(len(owners)) - np.repeat(np.cumsum(row_counts) - row_counts, row_counts)
    left_out = is_rejected[owners]

    def of_atoms(values: np.ndarray) -> np.ndarray:
        """A rejected structure may have no atoms, so its row takes a blank that is appended for it."""
        return np.append(values, values.dtype.type())[np.where(left_out, -1, structures.offsets[owners] + atoms)]

    def text(values: np.ndarray) -> _Column:
        return _Column(values[owners], is_missing=(values == "")[owners])

    def numbers(fields: dict[str, np.ndarray], per_atom: bool) -> dict[str, _Column]:
        rows = {name: of_atoms(values) if per_atom else values[owners] for name, values in fields.items()}
        return {name: _Column(values, left_out | np.isnan(values)) for name, values in rows.items()}

    names = np.where(is_rejected & (structures.names == ""), structures.tags[READ_FROM], structures.names)
    columns = {"structure": _Column(structures.ids[owners], np.zeros(len(owners), bool)), "name": text(names)}
    if of_each_atom:
        columns["atom"] = _Column(atoms.astype(np.int32), left_out)
        columns["element"] = _Column(np.array(SYMBOLS, object)[of_atoms(structures.numbers)], left_out)
    if with_geometry:
        cells = structures.cells.reshape(-1, 9)
        columns |= numbers(dict(zip(POSITION_COLUMNS, structures.positions.T, strict=True)), per_atom=True)
        columns |= numbers(dict(zip(CELL_COLUMNS, cells.T, strict=True)), per_atom=False)
    for target in model.description.targets:
        columns |= numbers(_scalar_fields(target, structures), target.per_atom)
        if target.unit is not None:
            columns[f"{target.name}_unit"] = text(structures.tags[f"{target.name}_unit"])
    if model.geometry != INPUT:
        for column, tag in ("geometry", FORCE_FIELD), (REMOVED, REMOVED):
            columns[column] = text(np.where(is_rejected, "", structures.tags.get(tag, np.array("", object))))
    columns |= {"flag": text(structures.tags["flag"]), "rejected": text(structures.tags["rejected"])}

    own = {}
    for name, texts in repeated.items():
        is_taken = name in columns or name in _OWN_COLUMNS
        own[f"{name}_input" if is_taken else name] = text(np.array(texts, object))
    return {"structure": columns["structure"], "name": columns["name"]} | own | columns
