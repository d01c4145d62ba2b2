"""Binary formats: ASE's databases and trajectories, and molmill's own Parquet shards.

A library decodes them while they are split, so each frame already holds its record.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from molmill.formats.options import ReadOptions
from molmill.formats.records import DECODED, Frame, check_count, library_errors
from molmill.formats.streams import on_disk
from molmill.record import Record, RecordError
from molmill.units import give_units, standard

_PAGE = 500  # rows; ASE fetches all that a query selects at once


def split_database(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each row of an ASE SQLite database, in the order of the rows' ids."""
    return _frames(stream, source, "an ASE database", _rows)


def split_trajectory(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each image of an ASE trajectory."""
    return _frames(stream, source, "an ASE trajectory", _images)


def split_shard(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each structure in a shard, which is a Parquet file that molmill wrote."""
    return _frames(stream, source, "a shard of structures", _shard)


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Check a record that was decoded during splitting: it must have atoms, and each must have an element."""
    check_count(frame.atoms)
    if not record.numbers.all():
        raise RecordError(f"atom {record.numbers.argmin() + 1} has no element")


def _frames(stream: IO[bytes], source: str, what: str, read: Callable[[Path], Iterator[Record]]) -> Iterator[Frame]:
    with on_disk(stream) as path, library_errors(f"{what} from here on"):
        for place, record in enumerate(read(path), 1):
            yield Frame(source, place, DECODED, len(record.numbers), "", record)


def _images(path: Path) -> Iterator[Record]:
    from ase.io.trajectory import TrajectoryReader

    with path.open("rb") as file, TrajectoryReader(file) as trajectory:
        yield from map(Record.from_ase, trajectory)


def _rows(path: Path) -> Iterator[Record]:
    from ase.db import connect

    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as plain:
        plain.execute("SELECT id FROM systems LIMIT 1")  # ASE would add its tables to any other database
    database: Any = connect(path, type="db", use_lock_file=False)
    per_atom = None
    last = 0  # the id of the last row that was read
    while rows := list(database.select(f"id>{last}", sort="id", limit=_PAGE)):
        if per_atom is None:
            per_atom = _per_atom_keys(rows)
        for row in rows:
            atoms = row.toatoms()
            atoms.info |= row.key_value_pairs
            atoms.info |= {key: value for key, value in row.data.items() if key not in per_atom}
            atoms.arrays |= {
                key: value for key, value in row.data.items() if key in per_atom and _is_per_atom(value, row)
            }
            yield _in_stated_units(Record.from_ase(atoms), database.metadata)
        last = rows[-1].id


def _per_atom_keys(rows: list[Any]) -> set[str]:
    """Return the keys of the rows' data whose arrays have one entry for each atom.

    If all rows have one atom or three, none is returned, because a scalar or a dipole would have that length too.
    """
    keys = {key for row in rows for key in row.data}
    telling = any(row.natoms not in (1, 3) for row in rows)
    return {key for key in keys if telling and all(_is_per_atom(row.data[key], row) for row in rows if key in row.data)}


def _is_per_atom(value: Any, row: Any) -> bool:
    return getattr(value, "shape", ())[:1] == (row.natoms,)


def _in_stated_units(record: Record, metadata: dict[str, Any]) -> Record:
    """Convert a record to molmill's units from those in the database's metadata, where SchNetPack states them."""
    length = standard(metadata.get("_distance_unit") or "angstrom")[1]
    record.positions, record.cell = record.positions * length, record.cell * length
    stated = metadata.get("_property_unit_dict", {})
    give_units(record, {name: unit for name, unit in stated.items() if isinstance(unit, str)})
    return record


def _shard(path: Path) -> Iterator[Record]:
    import pyarrow.parquet as pq

    from molmill.storage.shards import structures_of

    if not is_shard(path):
        raise ValueError("it is damaged or has no positions; the structures of a run are in its folder structures/")
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        yield from structures_of(file.read(use_threads=False)).records()


def is_shard(path: Path) -> bool:
    """Tell whether a Parquet file holds structures that molmill wrote. A damaged file gives False."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except (pa.ArrowException, OSError):
        return False
    return b"molmill" in (schema.metadata or {}) and "positions" in schema.names
