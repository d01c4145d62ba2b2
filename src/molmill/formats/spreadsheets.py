"""Tables as rows of text. CSV and TSV as spreadsheets save them, and Parquet, are read; CSV is written."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from molmill.errors import MolmillError
from molmill.formats.streams import DAMAGE, members, on_disk, suffixes
from molmill.formats.text import MAX_LINE, MISSING, as_number, lines
from molmill.record import RecordError

Row = tuple[int, list[str]]  # its 1-based line, and a cell for each column

SMILES_COLUMNS = ("smiles", "isomeric_smiles", "canonical_smiles", "isomericsmiles", "canonicalsmiles", "smi")
NAME_COLUMNS = (
    *("name", "mol_id", "id", "molecule", "molecule_id", "mol_name", "compound", "compound_id", "compound id"),
    *("title", "identifier", "cid", "file", "filename"),
)
_SNIFFED_LINES = 1000  # lines, from which the delimiter, the header and the decimal mark are told
_WITH_COMMA = re.compile(r"[-+−]?\d+,\d+(?:[eE][-+]?\d+)?")
_WITH_POINT = re.compile(r"[-+−]?\d*\.\d+(?:[eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


def read_table(stream: IO[bytes], source: str) -> Iterator[Row]:
    """Yield a table's header and then each row that is not empty, padded to the header's width.

    The delimiter and the header's line are detected, and decimal commas become points.
    """
    rows = _parquet_rows(stream) if suffixes(source)[0] == ".parquet" else _text_rows(stream)
    line, header = next(rows, (0, []))
    if not header:
        raise RecordError("the table is empty")
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise RecordError(f'two columns are called "{twice[0]}"')
    yield line, header
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise RecordError(f"line {line} has {len(cells)} cells, and the header has {len(header)}; quote its commas")
        yield line, (cells + [""] * len(header))[: len(header)]


def table_rows(file: str) -> Iterator[Row]:
    """Open the file of data.labels, which may be compressed, and yield its header and rows as `read_table` does."""
    if not Path(file).is_file():
        raise MolmillError(f"data.labels: {file}: no such file")
    try:
        with Path(file).open("rb") as raw:
            for stream, source in members(raw, Path(file).name, bool):
                yield from read_table(stream, source)
                return
        raise RecordError("the archive is empty")
    except (RecordError, *DAMAGE) as error:
        raise MolmillError(f"{file}: {error}") from None


def find_column(header: list[str], names: Iterable[str]) -> int | None:
    """Return the column of the first of `names` that the header has, in that spelling or else in another case."""
    lower = [column.lower() for column in header]
    for name in names:
        if name in header or name.lower() in lower:
            return header.index(name) if name in header else lower.index(name.lower())
    return None


def respellings(header: list[str], names: Collection[str]) -> dict[str, str]:
    """Map each column that is one of `names` in another case to that name.

    Only a single match counts: if a table has both Homo and HOMO, neither is taken for homo.
    """
    matches = {name: [column for column in header if column.lower() == name.lower()] for name in names}
    return {found[0]: name for name, found in matches.items() if len(found) == 1 and found[0] not in names}


def _parquet_rows(stream: IO[bytes]) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with on_disk(stream) as path:
        try:
            with pq.ParquetFile(path, page_checksum_verification=True) as file:
                yield 0, ["" if name.startswith("__index_level") else name for name in file.schema_arrow.names]
                batches = file.iter_batches(4096, use_threads=False)
                columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
                rows = chain.from_iterable(zip(*of_batch, strict=True) for of_batch in columns)
                for line, row in enumerate(rows, 1):
                    yield (
                        line,
                        ["" if cell is None else str(int(cell) if isinstance(cell, bool) else cell) for cell in row],
                    )
        except (pa.ArrowException, OSError) as error:
            raise RecordError(f"it cannot be read as Parquet: {error}") from error


def _text_rows(stream: IO[bytes]) -> Iterator[Row]:
    csv.field_size_limit(MAX_LINE)
    text = (f"{line}\n" for line in lines(stream))
    start = list(islice(text, _SNIFFED_LINES))
    delimiter = max("\t;,|", key=lambda delimiter: _delimiter_score(list(_cells(start, delimiter))))
    first = list(_cells(start, delimiter))
    if not _delimiter_score(first):  # one column, whose commas can only be decimal
        delimiter = "\t"
        first = list(_cells(start, delimiter))
    if not first:
        return
    if (place := _header_place(first)) is None:
        raise RecordError("it has no header; add a first row that names its columns")
    commas = _has_decimal_commas([cell for _, cells in first[place + 1 :] for cell in cells], delimiter)
    rows = islice(_cells(chain(start, text), delimiter), place, None)
    yield next(rows)
    for line, cells in rows:
        yield line, [_with_point(cell, line, commas) if commas or "," in cell else cell for cell in cells]


def _cells(text: Iterable[str], delimiter: str) -> Iterator[Row]:
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise RecordError(f"line {reader.line_num}: {error}") from None


def _width(rows: list[Row]) -> int:
    """Return the commonest number of cells in a row, and the larger one of a tie."""
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _delimiter_score(rows: list[Row]) -> int:
    """Count the rows of the commonest width. The score is 0 unless there are several columns and a header."""
    width = _width(rows)
    if width <= 1 or _header_place(rows) is None:
        return 0
    return sum(len(cells) == width for _, cells in rows)


def _header_place(rows: list[Row]) -> int | None:
    """Return the index of the header: the fullest of the rows above the first row with a number.

    Titles are short, and lie above the header. A first row of data may have a word for its number, so of two full rows,
    one with a usual column name wins.
    """
    width = _width(rows)
    above: list[int] = []  # for each row above the first with a number, its distinct cells; 0 if the row is short
    for _, cells in rows[:20]:
        numeric = [as_number(cell.replace(",", ".")) is not None or cell.lower() in MISSING for cell in cells if cell]
        if len(cells) >= width and any(numeric) and (above or all(numeric)) and len(numeric) >= min(2, width):
            break
        above.append(len(set(filter(None, cells))) if len(cells) >= width else 0)
    else:  # text throughout, as in a list of SMILES
        return above.index(max(above))
    usual = [find_column(cells, NAME_COLUMNS + SMILES_COLUMNS) is not None for _, cells in rows[: len(above)]]
    if not any(above):
        return None
    return max(range(len(above)), key=lambda place: (above[place], usual[place], place))


def _has_decimal_commas(cells: list[str], delimiter: str) -> bool:
    commas = [cell for cell in cells if _WITH_COMMA.fullmatch(cell)]
    points = [cell for cell in cells if _WITH_POINT.fullmatch(cell)]
    certain = not all(map(_MAYBE_THOUSANDS.fullmatch, commas))
    return bool(commas) and not points and (certain or delimiter == ";")


def _with_point(cell: str, line: int, commas: bool) -> str:
    """Give a number a decimal point if the table has decimal `commas`. Refuse a number with the other mark."""
    if (_WITH_POINT if commas else _WITH_COMMA).fullmatch(cell):
        raise RecordError(
            f'line {line}: "{cell}" could have a decimal mark or a thousands separator; '
            "write all numbers with a decimal point and no separators"
        )
    return cell.replace(",", ".") if commas and _WITH_COMMA.fullmatch(cell) else cell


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
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else cell
