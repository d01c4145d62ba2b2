"""From a path to checked structures. A new format is one module and one entry in each of the two tables here."""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import count
from pathlib import Path
from typing import IO

from molmill.errors import MolmillError
from molmill.formats import xyz
from molmill.formats.records import Frame, Record, RecordError, Rejection, assemble
from molmill.formats.sources import ARCHIVES, DAMAGE, find_files, members, suffixes
from molmill.structures import Structures


def _refuse(frame: Frame) -> Record:
    raise RecordError(frame.text)


SPLITTERS: dict[str, Callable[[IO[bytes], str], Iterator[Frame]]] = {".xyz": xyz.split, ".extxyz": xyz.split}
PARSERS: dict[str, Callable[[Frame], Record]] = {"xyz": xyz.parse, "qm7b": xyz.parse_qm7b, "unreadable": _refuse}
# In a folder or an archive these are listed as rejected, where a readme is passed over.
OTHER_STRUCTURE_FILES = (".sdf", ".mol", ".mol2", ".pdb", ".cif", ".db", ".traj", ".smi")
_ONLY = f"molmill reads {' and '.join(SPLITTERS)} files, alone or in a folder, tar or zip"

Numbered = tuple[int, Frame]  # with its 0-based position in the input


def input_files(path: Path) -> list[tuple[str, str]]:
    """The files that reading `path` would open, as (name, path)."""
    files = find_files(path, {*SPLITTERS, *OTHER_STRUCTURE_FILES, *ARCHIVES})
    if not any(suffixes(name)[0] in (*SPLITTERS, *ARCHIVES) for name, _ in files):
        raise MolmillError(f"{path}: {_ONLY}")
    return files


def frames(path: Path) -> Iterator[Numbered]:
    positions = count()
    for name, file in input_files(path):
        try:
            with Path(file).open("rb") as raw:
                for frame in split_file(raw, name):
                    yield next(positions), frame
        except DAMAGE as error:
            raise MolmillError(f"{file}: cannot be read to its end ({error}); copy or download it again") from error


def split_file(raw: IO[bytes], name: str) -> Iterator[Frame]:
    for stream, source in members(raw, name, {*SPLITTERS, *OTHER_STRUCTURE_FILES}):
        splitter = SPLITTERS.get(suffixes(source)[0])
        yield from splitter(stream, source) if splitter else [Frame(source, 1, "unreadable", 0, _ONLY)]


def shard_atoms(index: int, most: int) -> int:
    """The atoms in shard `index`. The first shards are small, so that a small input has work for several ranks."""
    return min(most, 4096 << min(index // 4, 30))


def in_batches(numbered: Iterable[Numbered], atoms: Callable[[int], int]) -> Iterator[list[Numbered]]:
    """Group frames so that batch k holds about `atoms(k)` atoms."""
    batch: list[Numbered] = []
    index, room = 0, atoms(0)
    for item in numbered:
        batch.append(item)
        room -= max(1, item[1].atoms)
        if room <= 0:
            yield batch
            index += 1
            batch, room = [], atoms(index)
    if batch:
        yield batch


def parse_frames(numbered: list[Numbered]) -> tuple[Structures, list[Rejection]]:
    """Parse and check frames. The structures are tagged with their source."""
    from molmill.formats.checks import faults

    records, ids, rejected = [], [], []
    for position, frame in numbered:
        try:
            records.append(PARSERS[frame.layout](frame))
            records[-1].tags["source"] = where(frame)
            ids.append(position)
        except RecordError as error:
            rejected.append(Rejection(position, where(frame), str(error)))
    structures = assemble(records, ids)
    causes = faults(structures)
    rejected += [Rejection(ids[index], structures.tags["source"][index], cause) for index, cause in causes.items()]
    return structures.without(causes), sorted(rejected)


def where(frame: Frame) -> str:
    return f"{frame.source}, record {frame.record}".encode(errors="replace").decode()


def read(path: str | os.PathLike[str], *, skip_bad: bool = False) -> Structures:
    """Read a file, folder, glob or archive into memory. A bad record is an error, unless `skip_bad` is set."""
    batches = []
    for batch in in_batches(frames(Path(path)), lambda _: 32768):
        structures, rejected = parse_frames(batch)
        if rejected and not skip_bad:
            raise MolmillError(f"{rejected[0].source}: {rejected[0].cause}")
        batches.append(structures)
    if not batches:
        raise MolmillError(f"{path}: no structures there; {_ONLY}")
    return Structures.concatenate(batches)
