"""SMILES, from a .smi file or from a table's column. Their geometries are built in `chemistry.building`."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import IO

from molmill.errors import suggestion
from molmill.formats import binary
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame
from molmill.formats.spreadsheets import NAME_COLUMNS, SMILES_COLUMNS, find_column, read_table
from molmill.formats.streams import on_disk
from molmill.formats.text import lines, state_text
from molmill.record import Record, RecordError


def split_list(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each line of a .smi file, which holds a SMILES and then a name.

    A first line that starts with the word SMILES is a header, and can name further columns.
    """
    rows = (text for line in lines(stream) if (text := line.strip()) and not text.startswith("#"))
    if not (first := next(rows, "")):
        return
    if first.split()[0].lower() in SMILES_COLUMNS:
        separator = "\t" if "\t" in first else None
        header = first.split(separator)
        yield from _frames(header, (row.split(separator, len(header) - 1) for row in rows), 0, source)
    else:
        yield from _frames(["smiles", "name"], (_smiles_and_name(row) for row in chain([first], rows)), 0, source)


def _smiles_and_name(row: str) -> list[str]:
    smiles, *rest = row.split(None, 1)
    if rest and rest[0].startswith("|"):  # the extensions of CXSMILES, which can hold stereochemistry
        extension, _, name = rest[0][1:].partition("|")
        return [f"{smiles} |{extension}|", name]
    return [smiles, *rest]


def split_table(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each row of a table that has a column of SMILES."""
    rows = read_table(stream, source)
    _, header = next(rows)
    if (column := find_column(header, [options.smiles] if options.smiles else SMILES_COLUMNS)) is None:
        raise RecordError(
            f'the table has no column "{options.smiles or "smiles"}"{suggestion(options.smiles or "smiles", header)} '
            "(data.smiles names the column; a table of labels alone belongs in data.labels)"
        )
    yield from _frames(header, (cells for _, cells in rows), column, source)


def split_parquet(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield the frames of a Parquet file, which is a table of SMILES or a renamed shard of molmill's."""
    with on_disk(stream) as path, path.open("rb") as file:
        if binary.is_shard(path):
            yield from binary.split_shard(file, source, options)
        else:
            yield from split_table(file, source, options)


def _frames(header: list[str], rows: Iterator[list[str]], column: int, source: str) -> Iterator[Frame]:
    header = list(header)
    if (name := find_column(header, NAME_COLUMNS)) is not None:
        header[name] = "name"
    header[column] = "smiles"
    for record, cells in enumerate(rows, 1):
        named = {key: cell.strip() for key, cell in zip(header, cells, strict=False) if key}
        # The atoms are estimated from the SMILES alone, so that an edited label moves no shard's boundary.
        atoms = 2 * sum(map(str.isalpha, named.get("smiles", "")))
        yield Frame(source, record, "smiles", atoms, json.dumps(named))


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a row's SMILES, name and other cells. It has no atoms until its geometry is built."""
    cells = json.loads(frame.text)
    record.notation = cells.pop("smiles", "")
    record.tags["smiles"] = record.notation
    record.name = cells.pop("name", "") or record.notation
    if not record.notation:
        raise RecordError("it has no SMILES")
    for key, cell in cells.items():
        state_text(record, key, cell)
