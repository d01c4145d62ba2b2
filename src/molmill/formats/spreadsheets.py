"""Tables as rows of text under a header, whether they are CSV, workbooks or Parquet. CSV is also written."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from molmill.errors import MolmillError
from molmill.formats import delimited, workbooks
from molmill.formats.cell_numbers import NumberStyle, text_columns
from molmill.formats.headers import SAMPLED_ROWS, Row, header_place
from molmill.formats.options import ReadOptions
from molmill.formats.streams import DAMAGE, members, on_disk, suffixes
from molmill.record import RecordError


class Table(NamedTuple):
    """A table that is being read."""

    header: list[str]
    rows: Iterator[Row]  # those that are not empty, with a cell for each column and with decimal points
    text_columns: frozenset[int]  # in these, a cell that looks like a number is text too
    assumed_encoding: str  # empty unless its bytes could be meant in another


def read_table(stream: IO[bytes], source: str, options: ReadOptions) -> Table:
    """Find a table's header, and return it with the rows below it."""
    suffix, separator, encoding = suffixes(source)[0], "", ""
    if suffix == ".parquet" or options.format == "parquet":
        rows = _parquet_rows(stream)
    else:
        if suffix in workbooks.SUFFIXES or options.format == "excel":
            rows = workbooks.rows_of(stream, source, options)
        else:
            text, encoding = delimited.decode(stream, options)
            separator = delimited.find_separator(text, options)
            rows = delimited.rows_of(text, separator)
        rows = _from_header(rows, options)

    header = next(rows).cells
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise RecordError(f'two columns are called "{twice[0]}"')
    body = (_fitted(row, len(header), separator) for row in rows)
    first = list(islice(body, SAMPLED_ROWS))
    style = NumberStyle.of(first, separator)
    first = [style.with_points(row) for row in first]
    assumed = encoding if encoding == delimited.ENCODINGS[-1] and not options.encoding else ""
    return Table(header, chain(first, map(style.with_points, body)), text_columns(first), assumed)


@contextmanager
def label_table(file: str, options: ReadOptions) -> Iterator[Table]:
    """Open a table by its path, which may be compressed. Any fault in it is a `MolmillError` that names the file."""
    if not Path(file).is_file():
        raise MolmillError(f"data.labels: {file}: no such file")
    try:
        with Path(file).open("rb") as raw:
            for stream, source in members(raw, Path(file).name, bool):
                # data.format is that of the structures.
                table = read_table(stream, source, replace(options, format=None))
                yield table._replace(rows=map(_without_fault, table.rows))
                return
        raise RecordError("the archive is empty")
    except (RecordError, *DAMAGE) as error:
        raise MolmillError(f"{file}: {error}") from None


def _without_fault(row: Row) -> Row:
    if row.fault:
        raise RecordError(row.fault)
    return row


def _from_header(rows: Iterator[Row], options: ReadOptions) -> Iterator[Row]:
    """Pass over the titles above the header."""
    stated = options.header_row or 0
    rows = dropwhile(lambda row: row.line < stated, rows)
    first = list(islice(rows, SAMPLED_ROWS))
    if stated and (not first or first[0].line != stated):
        raise RecordError(f"data.header_row is {stated}, and that row is empty")
    if not first:
        raise RecordError("the table is empty")
    place = 0 if stated else header_place(first)
    if place is None:
        raise RecordError("it has no header; add a first row that names its columns, or set data.header_row")
    return chain(first[place:], rows)


def _fitted(row: Row, width: int, separator: str) -> Row:
    """Give a row as many cells as the header. One that has text beyond the header's last column is at fault."""
    if len(row.cells) == width:
        return row
    fault = ""
    if any(row.cells[width:]):
        mark = {",": "comma", ";": "semicolon", "\t": "tab"}.get(separator, repr(separator))
        cure = f"quote the cell with the extra {mark}"
        fault = f"line {row.line} has {len(row.cells)} cells, and the header has {width}; {cure}"
    return Row(row.line, (row.cells + [""] * width)[:width], fault)


def _parquet_rows(stream: IO[bytes]) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with on_disk(stream) as path:
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                yield Row(0, ["" if name.startswith("__index_level") else name for name in file.schema_arrow.names])
                batches = file.iter_batches(4096, use_threads=False)
                columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
                rows = chain.from_iterable(zip(*of_batch, strict=True) for of_batch in columns)
                for line, row in enumerate(rows, 1):
                    yield Row(line, list(map(workbooks.cell_text, row)))
        except (pa.ArrowException, OSError) as error:
            raise RecordError(f"it cannot be read as Parquet: {error}") from error


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write rows to a CSV file in UTF-8, below the header unless that is empty.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        if header:
            writer.writerow(map(_escape_formula, header))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula. A negative number is none."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if is_formula and not re.fullmatch(r"-\d+\.?\d*(?:[eE][-+]?\d+)?", cell) else cell
