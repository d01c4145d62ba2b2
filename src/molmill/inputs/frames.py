"""Stream a whole input as frames: list its files, split each by its format, and group the frames into batches.

A frame is the unparsed text of one structure, and its type is in `molmill.formats.records`. `parse_frame` turns one
into a `molmill.record.Record`, and `reading.py` goes on from there to checked structures.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import count, islice
from pathlib import Path
from typing import IO

from molmill.errors import MolmillError
from molmill.formats.options import DEFAULTS, ReadOptions
from molmill.formats.records import Frame, Numbered
from molmill.formats.streams import ARCHIVES, DAMAGE, members, suffixes
from molmill.formats.table import KNOWN, PARSERS, format_of
from molmill.formats.text import stem
from molmill.inputs.own_output import MARK, is_prediction
from molmill.inputs.sources import find_files
from molmill.record import READ_AS, READ_FROM, Record, RecordError

# Up to these sizes, an input takes about as long to process as the workflow takes to start.
SMALL_ATOMS = 100_000
SMALL_SMILES = 300  # geometries to build
SMALL_BYTES = 30e6


def input_files(path: Path, options: ReadOptions = DEFAULTS) -> list[tuple[str, str]]:
    """Return the files that reading `path` would open, as (name, path).

    Those of data.test come last, and only there.
    """
    files, tested = _structure_files(path, options), test_files(options)
    if tested:
        only_tested = {Path(file).resolve() for _, file in tested}
        files = [(name, file) for name, file in files if Path(file).resolve() not in only_tested]
    if not files:
        raise MolmillError(f"data.test: it holds all of {path}, so nothing is left to train on")
    return files + tested


def test_files(options: ReadOptions) -> list[tuple[str, str]]:
    """Return the files of data.test, as (name, path).

    A folder's name is kept in front of its files' names, which may be those of training files too.
    """
    files = {}
    for path in options.test_paths:
        for name, file in _structure_files(path, options):
            files[Path(file).resolve()] = (f"{path.name}/{name}" if path.is_dir() else name, file)
    return list(files.values())


def _structure_files(path: Path, options: ReadOptions) -> list[tuple[str, str]]:
    """Return the readable files behind a path. Tables count only if there are no structure files beside them."""

    def readable(name: str) -> bool:
        return bool(format_of(name, options)) or suffixes(name)[0] in ARCHIVES

    def is_label_table(name: str, file: str) -> bool:
        return bool(
            options.labels and _is_table(name, options) and Path(file).resolve() == Path(options.labels).resolve()
        )

    files = [
        (name, file) for name, file in find_files(path, readable) if readable(name) and not is_label_table(name, file)
    ]
    structures = [(name, file) for name, file in files if not _is_table(name, options)]
    if not structures and not path.is_file():
        files = [(name, file) for name, file in files if not is_prediction(Path(file))]
    if not files:
        raise MolmillError(f"{path}: no structure files there; {KNOWN}")
    return structures or files


def _is_table(name: str, options: ReadOptions) -> bool:
    entry = format_of(name, options)
    return entry is not None and entry.table and not options.format


def frames(path: Path, options: ReadOptions = DEFAULTS) -> Iterator[Numbered]:
    """Yield each frame of the input that the stride takes, with its 0-based position in the whole input.

    A part that cannot be read gives a frame with the layout "unreadable", which the stride never skips.
    """
    positions = count()
    tested = {file for _, file in test_files(options)}
    named = {str(given) for given in (path, *options.test_paths)}  # as opposed to found in a folder or by a glob
    for name, file in input_files(path, options):
        try:
            with open(file, "rb") as raw:  # noqa: PTH123, as a Path would double the cost of a tiny file
                found = split_file(raw, name, options)
                if file not in named and "predictions" not in options.accept:
                    found = _without_predictions(found)
                for frame in found:
                    position = next(positions)
                    if position % options.stride == 0 or frame.layout == "unreadable":
                        yield position, frame._replace(tested=True) if file in tested else frame
        except DAMAGE as error:
            raise MolmillError(f"{file}: cannot be read to its end ({error}); copy or download it again") from error


def _without_predictions(found: Iterator[Frame]) -> Iterator[Frame]:
    """Pass a file's frames on, unless `predict` wrote the file: its values must not be taken for labels."""
    for frame in found:
        if frame.record == 1 and MARK.search(frame.text):
            cause = "molmill wrote this file of predictions; to read it, name it alone or set data.accept=[predictions]"
            yield Frame(frame.source, 1, "unreadable", 0, cause)
            return
        yield frame


def split_file(raw: IO[bytes], name: str, options: ReadOptions = DEFAULTS) -> Iterator[Frame]:
    """Yield the frames of one open file, which may be compressed or an archive.

    Where a file or a member cannot be split any further, its last frame is "unreadable" and holds the cause.
    """

    def wanted(member: str) -> bool:
        return bool(format_of(member, options)) and (bool(options.smiles) or not _is_table(member, options))

    for stream, source in members(raw, name, wanted):
        entry = format_of(source, options)
        assert entry
        record = 0
        try:
            for frame in entry.split(stream, source, options):
                record = frame.record
                yield frame
            if not record:
                raise RecordError("the file is empty, or holds no structure in the format that its name tells")
        except RecordError as error:
            yield Frame(source, record + 1, "unreadable", 0, str(error))


def parse_frame(frame: Frame, options: ReadOptions) -> tuple[Record, str]:
    """Parse a frame. Return its record, and the cause if it is unusable or else an empty string.

    A file's first record is named after the file if it has no name of its own.
    """
    record = deepcopy(frame.known) if frame.known else Record()
    cause = ""
    try:
        PARSERS[frame.layout](frame, record, options)
    except RecordError as error:
        cause = str(error)
    if not record.name and frame.record == 1:
        record.name = stem(frame.source)
    record.tags[READ_FROM] = frame.where
    record.tags.pop(READ_AS, None)
    if frame.tested:
        record.tags[READ_AS] = "test"
    return record, cause


def shard_atoms(index: int, most: int) -> int:
    """Return how many atoms shard `index` should hold, which is `most` at the most.

    The first shards are small, so that a small input has work for several ranks.
    """
    return min(most, 4096 << min(index // 4, 30))


def in_batches(numbered: Iterable[Numbered], atoms: Callable[[int], int]) -> Iterator[list[Numbered]]:
    """Group frames so that batch k holds about `atoms(k)` atoms."""
    batch: list[Numbered] = []
    index, room = 0, atoms(0)
    for position, frame in numbered:
        batch.append((position, frame))
        room -= max(1, frame.atoms)
        if room <= 0:
            yield batch
            index += 1
            batch, room = [], atoms(index)
    if batch:
        yield batch


def small_input(path: Path, options: ReadOptions) -> list[Numbered] | None:
    """Return all the frames if one process would finish them sooner than several ranks, and otherwise None."""
    if sum(Path(file).stat().st_size for _, file in input_files(path, options)) > SMALL_BYTES:
        return None
    batches = list(islice(in_batches(frames(path, options), lambda _: SMALL_ATOMS), 2))
    if not batches:
        raise MolmillError(f"{path}: no structures there; {KNOWN}")
    first, *more = batches
    smiles = options.rebuild or any(frame.layout == "smiles" for _, frame in first)
    return None if more or (smiles and len(first) > SMALL_SMILES) else first


def first_records(path: Path, options: ReadOptions, atoms: int = 200_000) -> Iterator[tuple[int, Record]]:
    """Yield the first records that parse, with their positions in the input, until about `atoms` atoms are seen.

    They have no labels, and are not checked.
    """
    for position, frame in frames(path, options):
        record, cause = parse_frame(frame, options)
        if not cause:
            yield position, record
        atoms -= max(10, frame.atoms)
        if atoms < 0:
            return
