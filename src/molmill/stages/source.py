"""A study's input before any job starts: where it is, whether it changed, and what its first records hold."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from molmill.errors import MolmillError, suggestion
from molmill.formats.downloads import DATASETS, UNCHARACTERIZED, Download, cache, fetch
from molmill.formats.reading import PARSERS, frames, input_files
from molmill.formats.records import RecordError
from molmill.models.kinds import KINDS, check_target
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
    data, files, exclude = study.data, [], []
    if not missing_downloads(study):
        files = [(name, os.stat(file)) for name, file in input_files(data_path(study))]  # noqa: PTH116
        exclude = sorted(data.exclude) if isinstance(data.exclude, list) else _excluded(study)
    settings = {"limit": data.limit, "exclude": exclude, "units": data.units, "shard_atoms": data.shard_atoms}
    settings["seed"] = study.seed if data.limit else None
    stamps = digest([(name, status.st_size, status.st_mtime_ns) for name, status in files])
    return {**settings, "path": str(data_path(study))}, {**settings, "files": stamps}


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
    wanted = [
        (f"models.{m}.targets", t, KINDS[study.models[m].kind].per_atom)
        for m in models
        for t in study.models[m].targets
    ]
    wanted += [("screen.target", study.screen.target, True)] if study.screen.target else []
    splits = [(study.models[name].split or study.split).field for name in models]
    named = [*(("data.units", name) for name in study.data.units), *(("split.field", f) for f in splits if f)]
    fields: dict[str, Any] = {}
    atom_fields: dict[str, Any] = {}
    tags: dict[str, Any] = {}
    seen, readable, atoms = 0, False, 0
    for _, frame in islice(frames(data_path(study)), PEEK):
        seen, atoms = seen + 1, atoms + frame.atoms
        if atoms > 100 * PEEK:
            return
        with suppress(RecordError):
            record = PARSERS[frame.layout](frame)
            fields, atom_fields, tags = fields | record.fields, atom_fields | record.atom_fields, tags | record.tags
            readable = True
            if record.units:  # a published layout, whose records are all alike
                break
            if {name for _, name, *_ in [*wanted, *named]} <= {*fields, *atom_fields, *tags, "gasteiger"}:
                break
    known = [*fields, *atom_fields, *tags]
    for key, name in named:
        if readable and name not in known:
            raise MolmillError(f'{key}: the data has no field "{name}"{suggestion(name, known)}')
    for key, target, per_atom in wanted if readable else ():
        try:
            check_target(target, per_atom, fields, atom_fields)
        except MolmillError as error:
            if seen < PEEK or target.lower() in map(str.lower, known):
                raise MolmillError(f"{key}: {error}") from None
