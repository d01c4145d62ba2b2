"""What a study's first records can show to be wrong with it, before any job starts."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from molmill.errors import MolmillError, suggestion
from molmill.formats.options import ReadOptions
from molmill.formats.xyz import qm9_index
from molmill.inputs.frames import frames, input_files, parse_frame
from molmill.inputs.labels import Labels
from molmill.inputs.own_output import RESULTS
from molmill.inputs.reading import PEEK, check_stated_units, prepare
from molmill.models.kinds import KINDS, check_target, refuse_mixed_units, refuse_word
from molmill.planning.source import data_path, missing_downloads, reading_options
from molmill.record import READ_AS, Record
from molmill.study import Study
from molmill.study.schema import Split
from molmill.training.split_fields import as_texts, date_ranks, sides
from molmill.units import common_units


def check_study(study: Study, models: Sequence[str], folder: Path) -> None:
    """Look for the study's fields in the first records. What only a later one might settle is left to the jobs."""
    if missing_downloads(study):
        return
    path, options = data_path(study), reading_options(study)
    _check_inputs_lie_elsewhere(path, options, folder)
    wanted = [
        (f"models.{m}.targets", t, KINDS[study.models[m].kind].rows) for m in models for t in study.models[m].targets
    ]
    wanted += [("screen.target", study.screen.target, ("atom",))] if study.screen.target else []
    splits = [study.split_of(study.models[name]) for name in models]
    split_fields = [(f"split.{key}", name) for split in splits for key, name in split.fields.items() if name != READ_AS]
    named = [*(("data.units", name) for name in options.units), *split_fields]
    labels = Labels.load(path, options)
    check_stated_units(path, options, labels)
    sought = {target for _, target, _ in wanted} | {name for _, name in named}
    records, whole = _first_records(path, options, labels, None if split_fields else sought)
    if not records:
        return
    fields, atom_fields, tags = ({k: v for r in records for k, v in getattr(r, kind).items()} for kind in _KINDS)
    known, vectors = [*fields, *atom_fields, *tags], {name for record in records for name in record.vectors}
    for key, name in named:
        if name not in (*known, *vectors):
            raise MolmillError(f'{key}: the data has no field "{name}"{suggestion(name, known)}')
    for key, target, rows in wanted:
        if target not in (*fields, *atom_fields):
            refuse_word(target, tags)
        try:
            check_target(target, rows, fields, atom_fields, vectors)
        except MolmillError as error:
            if whole or target.lower() in map(str.lower, (*known, *vectors)):
                raise MolmillError(f"{key}: {error}") from None
        refuse_mixed_units(target, common_units((r.units, [*r.fields, *r.atom_fields]) for r in records))
    for split in splits if whole and split_fields and not study.data.exclude else ():
        _check_split(split, records)


_KINDS = ("fields", "atom_fields", "tags")


def _check_inputs_lie_elsewhere(path: Path, options: ReadOptions, folder: Path) -> None:
    own = tuple(f"{folder.resolve() / entry}/" for entry in RESULTS)
    files = [file for _, file in input_files(path, options)] + [file for file in [options.labels] if file]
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
    records, seen, atoms, count = [], {"gasteiger"}, 0, 0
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
