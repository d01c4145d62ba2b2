"""A study's input before any job starts: where it is, whether it changed, and what its first records hold."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

from molmill.errors import MolmillError, suggestion
from molmill.formats.downloads import DATASETS, UNCHARACTERIZED, Download, cache, fetch
from molmill.formats.frames import frames, input_files, parse_frame
from molmill.formats.labels import Labels
from molmill.formats.options import ReadOptions
from molmill.formats.reading import prepare
from molmill.formats.spreadsheets import respellings, table_rows
from molmill.formats.table import format_of
from molmill.formats.xyz import qm9_index
from molmill.models.kinds import KINDS, check_target, refuse_word
from molmill.record import Record
from molmill.storage.receipts import digest
from molmill.study import Study

PEEK = 2000  # records


def data_path(study: Study) -> Path:
    return Path(study.data.path) if study.data.path else cache() / DATASETS[study.data.dataset or ""].files[0].name


def missing_downloads(study: Study) -> list[Download]:
    wanted = [] if study.data.path else [DATASETS[study.data.dataset or ""].files[0]]
    if study.data.exclude == "uncharacterized" and _exclusion_file(study).parent == cache():
        wanted.append(UNCHARACTERIZED)
    return [download for download in wanted if not (cache() / download.name).is_file()]


def fetch_missing(study: Study) -> None:
    for download in missing_downloads(study):
        print(f"downloading {download.name} to {cache()}", flush=True)
        fetch(download)


def ingest_settings(study: Study) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ingest job's settings, and what its key is made of: the files' names, sizes and times, not their place."""
    data, reading, files, exclude = study.data, reading_options(study), [], []
    if not missing_downloads(study):
        files = input_files(data_path(study), reading) + [("labels", file) for file in [reading.labels] if file]
        exclude = sorted(data.exclude) if isinstance(data.exclude, list) else _excluded(study)
    settings = {"limit": data.limit, "exclude": exclude, "shard_atoms": data.shard_atoms}
    settings["seed"] = study.seed if data.limit else None
    options = as_settings(reading)
    identity = {**settings, "reading": options | {"labels": None}, "files": stamps(files)}
    return {**settings, "reading": options, "path": str(data_path(study))}, identity


def stamps(files: Sequence[tuple[str, str]]) -> str:
    return digest([(name, (status := os.stat(file)).st_size, status.st_mtime_ns) for name, file in files])  # noqa: PTH116


def as_settings(options: ReadOptions) -> dict[str, Any]:
    return asdict(options) | {"types": {str(kind): symbol for kind, symbol in options.type_symbols.items()}}


def reading_options(study: Study) -> ReadOptions:
    """The study's own, with a table's headers taking the case in which the study spells them."""
    models = study.models.values()
    names = [*(target for model in models for target in model.targets), *study.data.reading.units]
    names += [field for split in (study.split, *(model.split for model in models)) if split and (field := split.field)]
    return respelt(data_path(study), study.data.reading, names)


def respelt(path: Path, options: ReadOptions, names: Collection[str]) -> ReadOptions:
    entry = format_of(path.name, options)
    tables = [options.labels, str(path) if entry and entry.table and path.is_file() else None]
    header = [column for table in tables if table for column in next(table_rows(table))[1]]
    return replace(options, rename=respellings(header, names) | options.rename)


def _exclusion_file(study: Study) -> Path:
    if study.data.exclude != "uncharacterized":
        return Path(str(study.data.exclude))
    beside = data_path(study).parent / UNCHARACTERIZED.name
    return beside if beside.is_file() else cache() / UNCHARACTERIZED.name


def _excluded(study: Study) -> list[int]:
    if study.data.exclude is None:
        return []
    if not (path := _exclusion_file(study)).is_file():
        raise MolmillError(f"data.exclude: {path}: no such file")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if not (indices := re.findall(r"^[ \t]*(\d+)(?!\S)", text, re.MULTILINE)):
        raise MolmillError(f"data.exclude: no line of {path} starts with an index")
    return sorted(set(map(int, indices)))


def check_fields(study: Study, models: Sequence[str]) -> None:
    """Look for the study's fields in the first records. What only a later one might settle is left to the jobs."""
    if missing_downloads(study):
        return
    options = reading_options(study)
    wanted = [
        (f"models.{m}.targets", t, KINDS[study.models[m].kind].rows) for m in models for t in study.models[m].targets
    ]
    wanted += [("screen.target", study.screen.target, ("atom",))] if study.screen.target else []
    splits = [(study.models[name].split or study.split).field for name in models]
    named = [*(("data.units", name) for name in options.units), *(("split.field", f) for f in splits if f)]
    seen, whole = _first_fields(data_path(study), options, {w[1] for w in wanted} | {n[1] for n in named})
    if seen is None:
        return
    known = [*seen.fields, *seen.atom_fields, *seen.tags]
    for key, name in named:
        if name not in (*known, *seen.vectors):
            raise MolmillError(f'{key}: the data has no field "{name}"{suggestion(name, known)}')
    for key, target, rows in wanted:
        if target not in (*seen.fields, *seen.atom_fields):
            refuse_word(target, seen.tags)
        try:
            check_target(target, rows, seen.fields, seen.atom_fields, seen.vectors)
        except MolmillError as error:
            if whole or target.lower() in map(str.lower, (*known, *seen.vectors)):
                raise MolmillError(f"{key}: {error}") from None


def _first_fields(path: Path, options: ReadOptions, sought: set[str]) -> tuple[Record | None, bool]:
    """The first records' fields, merged into one record, and whether later records can have no others."""
    labels, merged, atoms, count = Labels.load(path, options), None, 0, 0
    for count, (position, frame) in enumerate(islice(frames(path, options), PEEK), 1):  # noqa: B007
        if (atoms := atoms + frame.atoms) > 100 * PEEK:
            return None, False
        record, cause = parse_frame(frame, options)
        if cause or prepare(record, position, options, labels):
            continue
        merged = merged or Record()
        for kind in "fields", "atom_fields", "tags":
            getattr(merged, kind).update(getattr(record, kind))
        merged.vectors = tuple({*merged.vectors, *record.vectors})
        if sought <= {*merged.fields, *merged.atom_fields, *merged.tags, *merged.vectors, "gasteiger"}:
            break
        if not labels and (frame.layout == "qm7b" or qm9_index(frame)):  # published, and alike throughout
            break
    return merged, count < PEEK
