"""SMILES, from a .smi file or from a table's column. Their geometries are built in `chemistry.building`."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from molmill.errors import suggestion
from molmill.formats import binary
from molmill.formats.cell_numbers import text_columns
from molmill.formats.headers import NAME_COLUMNS, SAMPLED_ROWS, SMILES_COLUMNS, Row, find_column
from molmill.formats.options import ReadOptions
from molmill.formats.properties import state_text
from molmill.formats.records import DECODED_AS, UNREADABLE, Frame
from molmill.formats.spreadsheets import Table, read_table
from molmill.formats.streams import on_disk
from molmill.formats.text import lines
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
        cells = (row.split(separator, len(header) - 1) for row in rows)
    else:
        header = ["smiles", "name"]
        cells = (_smiles_and_name(row) for row in chain([first], rows))
    body = (Row(line, [cell.strip() for cell in row]) for line, row in enumerate(cells, 1))
    sample = list(islice(body, SAMPLED_ROWS))
    yield from _frames(Table(header, chain(sample, body), text_columns(sample), ""), 0, source)


def _smiles_and_name(row: str) -> list[str]:
    smiles, *rest = row.split(None, 1)
    if rest and rest[0].startswith("|"):  # the extensions of CXSMILES, which can hold stereochemistry
        extension, _, name = rest[0][1:].partition("|")
        return [f"{smiles} |{extension}|", name]
    return [smiles, *rest]


def split_table(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each row of a table that has a column of SMILES."""
    table = read_table(stream, source, options)
    header = table.header
    if (column := find_column(header, [options.smiles] if options.smiles else SMILES_COLUMNS)) is None:
        raise RecordError(
            f'the table has no column "{options.smiles or "smiles"}"{suggestion(options.smiles or "smiles", header)} '
            "(data.smiles names the column; a table of labels alone belongs in data.labels)"
        )
    yield from _frames(table, column, source)


def split_parquet(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield the frames of a Parquet file, which is a table of SMILES or a renamed shard of molmill's."""
    with on_disk(stream) as path, path.open("rb") as file:
        if binary.is_shard(path):
            yield from binary.split_shard(file, source, options)
        else:
            yield from split_table(file, source, options)


def _frames(table: Table, column: int, source: str) -> Iterator[Frame]:
    header = list(table.header)
    if (name := find_column(header, NAME_COLUMNS)) is not None and name != column:
        header[name] = "name"
    if "smiles" in header and header[column] != "smiles":  # the study takes the SMILES of another column
        header[header.index("smiles")] = "smiles_input"
    header[column] = "smiles"
    texts = [header[place] for place in sorted(table.text_columns) if place < len(header)]
    for record, row in enumerate(table.rows, 1):
        if row.fault:
            yield Frame(source, record, UNREADABLE, 0, row.fault)
            continue
        # A column without a header, such as a data frame's index, may still be what identifies the rows.
        pairs = enumerate(zip(header, row.cells, strict=False), 1)
        cells = {key or f"column_{place}": cell for place, (key, cell) in pairs if key or cell}
        # The atoms are estimated from the SMILES alone, so that an edited label moves no shard's boundary.
        atoms = 2 * sum(map(str.isalpha, cells.get("smiles", "")))
        yield Frame(source, record, "smiles", atoms, json.dumps([cells, texts, table.assumed_encoding]))


def cells_of(frame: Frame) -> dict[str, str]:
    """Return a row's cells by their headers, of which those of the SMILES and of the name are called so."""
    return json.loads(frame.text)[0]


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a row's SMILES, name and other cells. It has no atoms until its geometry is built."""
    cells, texts, encoding = json.loads(frame.text)
    record.notation = cells.pop("smiles", "")
    record.tags["smiles"] = record.notation
    record.name = cells.pop("name", "") or record.notation
    if not record.notation:
        raise RecordError("it has no SMILES")
    if encoding:
        record.tags[DECODED_AS] = encoding
    for key, cell in cells.items():
        state_text(record, key, cell, in_text_column=key in texts)
