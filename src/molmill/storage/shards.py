"""Structures and descriptors as Parquet."""

import json
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from molmill.record import ATOM_VALUES
from molmill.storage.receipts import FORMAT
from molmill.structures import Structures

# A shard's metadata lists the columns of each of these kinds of values. The last three appear only if it has any.
_KINDS = ("fields", "atom_fields", "tags", "vector_fields", "atom_vector_fields", "atom_tags")


def part(folder: str, index: int, suffix: str = "parquet") -> str:
    """Return the path of a folder's shard with this number."""
    return f"{folder}/part-{index:06}.{suffix}"


def row_keys(structures: Structures, per_atom: bool) -> dict[str, np.ndarray]:
    """The columns that say what a row is about."""
    if not per_atom:
        return {"structure": structures.ids}
    return {"structure": structures.ids[structures.owners], "atom": structures.atom_indices.astype(np.int32)}


def as_arrow(values: np.ndarray, *, nulls: np.ndarray | None = None) -> pa.Array:
    """Turn (rows, ...) numbers or (rows,) texts into an Arrow column. `nulls` is a mask of the missing rows."""
    if values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(as_arrow(values.reshape(-1)), int(np.prod(values.shape[1:])))
    return pa.array(values, pa.string() if values.dtype == object else None, mask=nulls)


def as_numpy(column: Any) -> np.ndarray:
    """The inverse of `as_arrow`. Lists of varying length are laid end to end, and a missing number is NaN."""
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_fixed_size_list(column.type):
        return as_numpy(column.values).reshape(len(column), column.type.list_size)
    if pa.types.is_list(column.type):
        return as_numpy(column.values)
    return column.to_numpy(zero_copy_only=False)


def write_columns(path: Path, columns: Mapping[str, np.ndarray], about: dict[str, Any]) -> None:
    """Write plain numbers. Compressing them would cost more than computing them, and a receipt has the checksum."""
    arrays = {name: as_arrow(values) for name, values in columns.items()}
    fields = [pa.field(name, array.type, nullable=False) for name, array in arrays.items()]
    table = pa.Table.from_arrays(list(arrays.values()), schema=pa.schema(fields, metadata(about)))
    options = {"use_dictionary": False, "compression": "none", "write_statistics": ["structure"]}
    pq.write_table(table, path, write_batch_size=16384, **options)


def write_table(path: Path, columns: Mapping[str, tuple[np.ndarray, np.ndarray]], about: dict[str, Any]) -> None:
    """Write columns for users, each with a mask of its missing values."""
    arrays = [as_arrow(values, nulls=missing) for values, missing in columns.values()]
    texts = [name for name, (values, _) in columns.items() if values.dtype == object]
    table = pa.Table.from_arrays(arrays, list(columns), metadata=metadata(about))
    pq.write_table(table, path, use_dictionary=texts, write_page_checksum=True)


def join_tables(path: Path, contents: Iterable[bytes]) -> None:
    """Write the rows of several Parquet files with the same columns as one file."""
    tables = (pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False) for content in contents)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, write_page_checksum=True) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def about_file(path: Path) -> dict[str, Any]:
    """What molmill noted in a Parquet file. It is empty for any other file."""
    try:
        return json.loads((pq.read_schema(path).metadata or {}).get(b"molmill", "{}"))
    except (OSError, ValueError):
        return {}


def read_columns(content: bytes, names: list[str] | None = None) -> dict[str, np.ndarray]:
    """Read these columns of a Parquet file's bytes, or all of them."""
    table = pq.ParquetFile(pa.BufferReader(content)).read(names, use_threads=False)
    return {name: as_numpy(table[name]) for name in names or table.column_names}


def write_structures(path: Path, structures: Structures) -> None:
    """A row a structure, and a column for each field. A field with the name of another column gets a suffix."""

    def by_structure(of_atoms: pa.Array) -> pa.Array:
        return pa.ListArray.from_arrays(as_arrow(structures.offsets.astype(np.int32)), of_atoms)

    columns = {
        "structure": as_arrow(structures.ids),
        "name": as_arrow(structures.names),
        "atoms": as_arrow(structures.sizes),
        "numbers": by_structure(as_arrow(structures.numbers)),
        "positions": by_structure(as_arrow(structures.positions)),
        "charge": as_arrow(structures.charges),
        "multiplicity": as_arrow(structures.multiplicities),
        "cell": as_arrow(structures.cells),
        "pbc": as_arrow(structures.pbc),
        "bonds": _bonds_column(structures),
        "formal_charges": by_structure(as_arrow(structures.formal_charges)),
    }
    about: dict[str, Any] = {kind: {} for kind in _KINDS[:3]}
    for kind in _KINDS:
        for name, values in sorted(getattr(structures, kind).items()):
            column = name
            while column in columns:
                column += "_"
            about.setdefault(kind, {})[name] = column
            rows = _values_column(values)
            columns[column] = by_structure(rows) if kind in ATOM_VALUES else rows
    about |= {"units": structures.units, "vectors": sorted(structures.vectors)}
    table = pa.Table.from_arrays(list(columns.values()), list(columns), metadata=metadata(about))
    pq.write_table(table, path, use_dictionary=False, write_page_checksum=True)


def _values_column(values: np.ndarray) -> pa.Array:
    """Turn (rows,) texts, (rows,) numbers or (rows, components) vectors into a column with nulls for missing numbers.

    A vector is a list of its own length, so that shards with vectors of other lengths still open as one table.
    """
    if values.dtype == object:
        return as_arrow(values)
    missing = np.isnan(values)
    if values.ndim == 1:
        return as_arrow(values, nulls=missing)
    is_padding = np.logical_and.accumulate(missing[:, ::-1], axis=1)[:, ::-1]
    lengths = np.count_nonzero(~is_padding, axis=1)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pa.ListArray.from_arrays(as_arrow(offsets), as_arrow(values[~is_padding]), mask=as_arrow(lengths == 0))


def _named_values(table: pa.Table, kind: str, column: str) -> np.ndarray:
    """Read the column of one field or tag, which undoes `_values_column`."""
    if "vector" not in kind:
        return as_numpy(table[column])
    rows = table[column].combine_chunks()
    if kind in ATOM_VALUES:
        rows = rows.values
    lengths = np.diff(as_numpy(rows.offsets))
    vectors = np.full((len(rows), lengths.max(initial=0)), np.nan)
    vectors[np.arange(vectors.shape[1]) < lengths[:, None]] = as_numpy(rows.values)
    return vectors


def _bonds_column(structures: Structures) -> pa.Array:
    """Each structure's bonds as one flat list of atom, atom, order; null where the input had none of its own."""
    stated = [np.empty(0, np.int32) if bonds is None else bonds.ravel() for bonds in structures.bonds]
    offsets = as_arrow(np.cumsum([0, *map(len, stated)], dtype=np.int32))
    unstated = as_arrow(np.array([bonds is None for bonds in structures.bonds], bool))
    values = as_arrow(np.concatenate([np.empty(0, np.int32), *stated], dtype=np.int32))
    return pa.ListArray.from_arrays(offsets, values, mask=unstated)


def read_structures(content: bytes) -> Structures:
    """Read the bytes of a file that `write_structures` wrote."""
    return structures_of(pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False))


def structures_of(table: pa.Table) -> Structures:
    """Turn the table of a file that `write_structures` wrote into a batch."""
    about = json.loads(table.schema.metadata[b"molmill"])
    names = {"ids": "structure", "names": "name", "charges": "charge", "cells": "cell", "pbc": "pbc"}
    names |= {"multiplicities": "multiplicity", "formal_charges": "formal_charges"}
    bonds = table["bonds"].combine_chunks()
    ends, flat = as_numpy(bonds.offsets).tolist(), as_numpy(bonds.values)
    stated = [row.is_valid for row in bonds] if bonds.null_count < len(bonds) else [False] * len(bonds)
    named = {
        kind: {name: _named_values(table, kind, column) for name, column in about.get(kind, {}).items()}
        for kind in _KINDS
    }
    return Structures.from_arrays(
        sizes=as_numpy(table["atoms"]),
        **{name: as_numpy(table[name]).copy() for name in ("numbers", "positions")},  # numba wants them writable
        **{name: as_numpy(table[column]) for name, column in names.items()},
        **named,
        bonds=[flat[ends[row] : ends[row + 1]].reshape(-1, 3) if has else None for row, has in enumerate(stated)],
        units=about["units"],
    )


def metadata(about: dict[str, Any]) -> dict[str, str]:
    """Return the Parquet metadata that holds the format's number and these notes."""
    return {"molmill": json.dumps({"format": FORMAT, **about}, sort_keys=True)}
