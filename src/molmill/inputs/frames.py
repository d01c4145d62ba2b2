"""Stream a whole input as frames: split each of its files by its format, and group the frames into batches.

A frame is the unparsed text of one structure, and its type is in `molmill.formats.records`. `parse_frame` turns one
into a `molmill.record.Record`, and `reading.py` goes on from there to checked structures.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import count, islice
from pathlib import Path
from typing import IO, NamedTuple

from molmill.errors import MolmillError
from molmill.formats.options import DEFAULTS, ReadOptions
from molmill.formats.records import COORDINATES, DECODED, UNREADABLE, Frame, Numbered
from molmill.formats.streams import DAMAGE, members, with_start
from molmill.formats.table import KNOWN, PARSERS, format_by_content, format_of, has_shared_name
from molmill.formats.text import stem
from molmill.inputs.files import input_files, is_table, test_files
from molmill.inputs.own_output import MARK
from molmill.inputs.topology import FORCE_FIELD_SUFFIXES, read_force_field_topology, with_atoms
from molmill.record import READ_AS, READ_FROM, Record, RecordError

# Up to these sizes, an input takes about as long to process as the workflow takes to start.
SMALL_ATOMS = 100_000
SMALL_SMILES = 300  # geometries to build
SMALL_BYTES = 30e6


class InputFile(NamedTuple):
    """One file of an input."""

    name: str  # as messages give it
    path: str
    is_tested: bool  # it is one of data.test
    may_be_predictions: bool  # it was found in a folder or by a glob, so it is refused if molmill predicted it


def listed_files(path: Path, options: ReadOptions) -> list[InputFile]:
    """List the files of an input, in the order in which they are read."""
    tested = {file for _, file in test_files(options)}
    named = {str(given) for given in (path, *options.test_paths)}
    accepts_predictions = "predictions" in options.accept
    return [
        InputFile(name, file, file in tested, may_be_predictions=file not in named and not accepts_predictions)
        for name, file in input_files(path, options)
    ]


def open_file(path: str) -> IO[bytes]:
    """Open a file for its bytes."""
    return open(path, "rb")  # noqa: PTH123, as a Path would double the cost of a tiny file


def frames(path: Path, options: ReadOptions = DEFAULTS) -> Iterator[Numbered]:
    """Yield each frame of the input that the stride takes, with its 0-based position in the whole input.

    A part that cannot be read gives a frame with the layout "unreadable", which the stride never skips.
    """
    yield from frames_of_files(listed_files(path, options), options)


def frames_of_files(
    files: Iterable[InputFile], options: ReadOptions, opener: Callable[[str], IO[bytes]] = open_file
) -> Iterator[Numbered]:
    """Do as `frames` does for some of an input's files, with positions that are counted from the first of them."""
    positions = count()
    topology = cache(partial(_topology, options))  # which is read only if a trajectory needs it
    for file in files:
        try:
            with opener(file.path) as raw:
                found = split_file(raw, file.name, options)
                for frame in _without_predictions(found) if file.may_be_predictions else found:
                    position = next(positions)
                    if position % options.stride == 0 or frame.layout == UNREADABLE:
                        frame = _decoded(frame, topology) if frame.decode else frame
                        yield position, frame._replace(tested=True) if file.is_tested else frame
        except DAMAGE as error:
            message = f"{file.path}: cannot be read to its end ({error}); copy or download it again"
            raise MolmillError(message) from error


def _decoded(frame: Frame, topology: Callable[[], Record]) -> Frame:
    """Return a frame with the record that its `decode` gives, or an unreadable frame with the cause."""
    assert frame.decode
    try:
        record = frame.decode()
        if frame.layout == COORDINATES:
            record = with_atoms(record, topology())
    except RecordError as error:
        return Frame(frame.source, frame.record, UNREADABLE, 0, str(error))
    return Frame(frame.source, frame.record, DECODED, len(record.numbers), "", record)


def _topology(options: ReadOptions) -> Record:
    """Return the first structure in the file of data.topology. A fault in it is no one record's, and stops reading."""
    path = Path(options.topology or "")
    if not path.is_file():
        raise MolmillError(f"data.topology: {path}: no such file")
    alone = ReadOptions(types=options.types, accept=options.accept)
    try:
        if path.suffix.lower() in FORCE_FIELD_SUFFIXES:
            return read_force_field_topology(path, alone)
        _, first = next(frames(path, alone))
        record, cause = parse_frame(first, alone)
        if cause or not len(record.numbers):
            raise RecordError(cause or "it has no atoms with positions")
    except RecordError as error:
        raise MolmillError(f"data.topology: {path.name}: {error}") from None
    return record


def _without_predictions(found: Iterator[Frame]) -> Iterator[Frame]:
    """Pass a file's frames on, unless `predict` wrote the file: its values must not be taken for labels."""
    for frame in found:
        if frame.record == 1 and MARK.search(frame.text):
            cause = "molmill wrote this file of predictions; to read it, name it alone or set data.accept=[predictions]"
            yield Frame(frame.source, 1, UNREADABLE, 0, cause)
            return
        yield frame


def split_file(raw: IO[bytes], name: str, options: ReadOptions = DEFAULTS) -> Iterator[Frame]:
    """Yield the frames of one open file, which may be compressed or an archive.

    Where a file or a member cannot be split any further, its last frame is "unreadable" and holds the cause.
    """

    def wanted(member: str) -> bool:
        if format_of(member, options):
            return bool(options.smiles) or not is_table(member, options)
        return has_shared_name(member)

    for stream, source in members(raw, name, wanted):
        entry = format_of(source, options)
        if entry is None:
            start, stream = with_start(stream)
            entry = format_by_content(start, source)
        if entry is None:  # an archive's member that only has a name such as run.log
            continue
        record = 0
        try:
            for frame in entry.split(stream, source, options):
                record = frame.record
                yield frame
            if not record:
                raise RecordError("the file is empty, or holds no structure in the format that its name tells")
        except RecordError as error:
            yield Frame(source, record + 1, UNREADABLE, 0, str(error))


def parse_frame(frame: Frame, options: ReadOptions) -> tuple[Record, str]:
    """Parse a frame. Return its record, and the cause if it is unusable or else an empty string.

    A file's first record is named after the file if it has no name of its own.
    """
    record = frame.known.copy() if frame.known else Record()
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
