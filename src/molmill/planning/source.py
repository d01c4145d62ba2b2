"""A study's input before any job starts: where it is, and whether it changed."""

import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from molmill.errors import MolmillError
from molmill.formats.components import possible_components
from molmill.formats.headers import respellings
from molmill.formats.options import PATH_OPTIONS, ReadOptions
from molmill.formats.spreadsheets import label_table
from molmill.formats.table import format_of
from molmill.inputs.downloads import DATASETS, UNCHARACTERIZED, Download, cache, fetch
from molmill.inputs.files import input_files, test_files
from molmill.runtime.jobs import Plan
from molmill.runtime.settings import IngestSettings
from molmill.storage.receipts import checksum, digest
from molmill.storage.typed_json import as_json
from molmill.study import Study

CLOCK_TICK = 2.0  # seconds; a file that changed more lately could change again without its times showing it


def data_path(study: Study) -> Path:
    """Return the study's input, or the place of its data set in the cache."""
    return Path(study.data.path) if study.data.path else cache() / DATASETS[study.data.dataset or ""].files[0].name


def missing_downloads(study: Study) -> list[Download]:
    """List the public files that the study needs and the cache lacks."""
    wanted = [] if study.data.path else [DATASETS[study.data.dataset or ""].files[0]]
    if study.data.exclude == "uncharacterized" and _exclusion_file(study).parent == cache():
        wanted.append(UNCHARACTERIZED)
    return [download for download in wanted if not (cache() / download.name).is_file()]


def fetch_missing(study: Study) -> None:
    """Download those files."""
    for download in missing_downloads(study):
        print(f"downloading {download.name} to {cache()}", flush=True)
        fetch(download)


class InputChecksums:
    """Checksums of input files, so that results are keyed by what the inputs hold.

    Reading a large input takes long, so the last run's checksum is used again while no file has changed in any way.
    The change time tells that: unlike the modification time, an archive or a copy cannot set it.
    """

    def __init__(self, earlier: Plan | None) -> None:
        self._earlier = earlier.input_checksums if earlier else {}
        self.known: dict[str, str] = {}  # by the files' status; a plan keeps it for the next run

    def of(self, files: Sequence[tuple[str, str]]) -> str:
        """Return one checksum of some files, each given as its name and its path."""
        statuses = [os.stat(file) for _, file in files]  # noqa: PTH116
        stamps = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
        status = digest([name for name, _ in files], stamps)
        content = self._earlier.get(status) or digest([(name, checksum(Path(file))) for name, file in files])
        if all(time.time() - s.st_ctime > CLOCK_TICK for s in statuses):
            self.known[status] = content
        return content


def ingest_settings(study: Study, checksums: InputChecksums) -> tuple[IngestSettings, Any]:
    """Return the ingest job's settings, and what stands for them in its key: the files' content, not their place."""
    data, reading = study.data, reading_options(study)
    files, test_file_count, exclude = [], 0, []
    if not missing_downloads(study):
        files = input_files(data_path(study), reading)
        files += [(Path(aid).name, aid) for aid in (reading.labels, reading.topology) if aid and Path(aid).is_file()]
        test_file_count = len(test_files(reading))
        exclude = sorted(data.exclude) if isinstance(data.exclude, list) else _excluded(study)
    settings = IngestSettings(
        path=str(data_path(study)),
        reading=reading,
        limit=data.limit,
        seed=study.seed if data.limit else None,
        exclude=exclude,
        shard_atoms=data.shard_atoms,
    )
    without_paths = as_json(settings) | {"path": None, "reading": as_json(reading) | dict.fromkeys(PATH_OPTIONS)}
    return settings, [without_paths, test_file_count, checksums.of(files)]


def reading_options(study: Study) -> ReadOptions:
    """Return how a study's input is read. A table's headers take the case in which the study spells them."""
    models = study.models.values()
    names = [*(target for model in models for target in model.targets), *study.data.reading.units]
    names += [field for model in models for field in study.split_of(model).fields.values()]
    return respelt(data_path(study), study.data.reading, names)


def respelt(path: Path, options: ReadOptions, names: Collection[str]) -> ReadOptions:
    """Make the options yield the fields of these names, where the input has them in another form.

    A table's header that differs only by its case is renamed, and a vector's component becomes a field.
    """
    entry = format_of(path.name, options)
    tables = [options.labels, str(path) if entry and entry.table and path.is_file() else None]
    header = []
    for file in filter(None, tables):
        with label_table(file, options) as table:
            header += table.header
    components = possible_components([*options.components, *names])
    return replace(options, rename=respellings(header, names) | options.rename, components=components)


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
