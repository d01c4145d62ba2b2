"""What a study's first records can show to be wrong with it, before any job starts."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.chemistry.geometries import INPUT
from molmill.errors import MolmillError, suggestion
from molmill.formats.components import refuse_whole_vector, vector_lengths
from molmill.formats.options import ReadOptions
from molmill.formats.properties import as_quantity
from molmill.formats.xyz import qm9_index
from molmill.inputs.files import input_files
from molmill.inputs.frames import frames, parse_frame
from molmill.inputs.labels import Labels
from molmill.inputs.own_output import RESULTS
from molmill.inputs.reading import PEEK, check_stated_units, prepare
from molmill.models.settings import ModelSettings
from molmill.models.target_checks import find_target, refuse_mixed_units, refuse_vector, refuse_word
from molmill.planning.source import data_path, missing_downloads, reading_options
from molmill.quantities import potential_fields
from molmill.record import READ_AS, Record
from molmill.study import Study
from molmill.targets import Per
from molmill.training.split_fields import as_texts, date_ranks, sides
from molmill.training.split_settings import Split
from molmill.units import common_units


class _WantedTarget(NamedTuple):
    key: str  # of the study, which names it
    name: str
    learns: Sequence[Per]
    learns_forces: bool = False


def check_study(study: Study, models: Sequence[str], folder: Path) -> None:
    """Look for the study's fields in the first records. What only a later one might settle is left to the jobs."""
    if missing_downloads(study):
        return
    path, options = data_path(study), reading_options(study)
    _check_inputs_lie_elsewhere(path, options, folder)
    labels = Labels.load(path, options)
    check_stated_units(path, options, labels)

    targets = [
        _WantedTarget(f"models.{model}.targets", name, study.models[model].learns, study.models[model].learns_forces)
        for model in models
        for name in study.models[model].targets
    ]
    if study.screen.target:
        targets.append(_WantedTarget("screen.target", study.screen.target, ["atom"]))
    splits = [study.split_of(study.models[model]) for model in models]
    split_fields = [(f"split.{key}", name) for split in splits for key, name in split.fields.items() if name != READ_AS]
    other_fields = [*(("data.units", name) for name in options.units), *split_fields]

    sought = {target.name for target in targets} | {name for _, name in other_fields}
    records, are_all = _first_records(path, options, labels, None if split_fields else sought)
    if not records:
        return
    _check_fields(records, are_all, targets, other_fields)
    for model in models:
        _check_potential(model, study.models[model], records)
    if are_all and split_fields and not study.data.exclude:
        for split in splits:
            _check_split(split, records)


def _check_fields(
    records: Sequence[Record], are_all: bool, targets: Sequence[_WantedTarget], others: Sequence[tuple[str, str]]
) -> None:
    """`others` are fields that need only exist, each with the key of the study that names it."""
    fields = dict.fromkeys(name for record in records for name in record.fields)
    atom_fields = dict.fromkeys(name for record in records for name in record.atom_fields)
    tags = {name: text for record in records for name, text in record.tags.items()}
    vectors = {name for record in records for name in record.vectors}
    known = [*fields, *atom_fields, *tags]
    for key, name in others:
        if name not in known and name not in vectors:
            raise MolmillError(f'{key}: the data has no field "{name}"{suggestion(name, known)}')

    units = common_units((record.units, record.numeric_names) for record in records)
    for target in targets:
        if target.name not in fields and target.name not in atom_fields:
            refuse_whole_vector(target.name, vector_lengths(records))
            texts = [record.tags for record in records if target.name in record.tags]
            # A column of text can have numbers too, and the cell to name is one that is none.
            for own in sorted(texts, key=lambda own: as_quantity(own[target.name]) is not None)[:1]:
                refuse_word(target.name, own)
        try:
            refuse_vector(target.name, vectors, target.learns_forces)
            if target.name not in vectors:
                find_target(target.name, target.learns, fields, atom_fields)
        except MolmillError as error:
            has_namesake = target.name.lower() in [name.lower() for name in (*known, *vectors)]
            if are_all or has_namesake:
                raise MolmillError(f"{target.key}: {error}") from None
        refuse_mixed_units(target.name, units)


def _check_potential(name: str, model: ModelSettings, records: Sequence[Record]) -> None:
    vectors = {field for record in records for field in record.vectors}
    of_atoms = {field for record in records for field in (*record.atom_fields, *record.atom_vector_fields)}
    try:
        is_potential = potential_fields(model.targets, vectors, {*of_atoms, *COMPUTED_LABELS})
    except MolmillError as error:
        raise MolmillError(f"models.{name}.targets: {error}") from None
    if is_potential and {*model.trained_on, model.tested_on} != {INPUT}:
        raise MolmillError(f"models.{name}.geometry: forces belong to the input's own geometries, so leave this out")


def _check_inputs_lie_elsewhere(path: Path, options: ReadOptions, folder: Path) -> None:
    own = tuple(f"{folder.resolve() / entry}/" for entry in RESULTS)
    files = [file for _, file in input_files(path, options)] + [
        file for file in (options.labels, options.topology) if file
    ]
    for parent, file in {Path(file).parent: file for file in files}.items():
        if f"{parent.resolve() / Path(file).name}/".startswith(own):
            raise MolmillError(f"{file} is an input, and lies where the results would be written; use another --out")


def _check_split(split: Split, records: Sequence[Record]) -> None:
    def texts(name: str) -> np.ndarray:
        return as_texts([record.fields.get(name, record.tags.get(name, "")) for record in records])

    if split.field:
        sides(split.field, texts(split.field), split.tested, split.folds)
    if split.latest:
        date_ranks(split.latest, texts(split.latest))


def _first_records(
    path: Path, options: ReadOptions, labels: Labels | None, sought: set[str] | None
) -> tuple[list[Record], bool]:
    """The first usable records, and whether later ones can hold nothing new. It stops once all `sought` are seen."""
    records, seen, atoms, count = [], set(COMPUTED_LABELS), 0, 0
    for position, frame in islice(frames(path, options), PEEK):
        atoms, count = atoms + frame.atoms, count + 1
        if atoms > 100 * PEEK:
            return [], False
        record, cause = parse_frame(frame, options)
        if cause or prepare(record, position, options, labels):
            continue
        records.append(record)
        seen |= {*record.fields, *record.atom_fields, *record.tags, *record.vectors}
        is_published = not labels and (frame.layout == "qm7b" or qm9_index(frame))  # and so alike throughout
        if sought is not None and (sought <= seen or is_published):
            break
    return records, count < PEEK
