"""Tables as text, such as CSV and TSV, in the encodings and with the separators that spreadsheets save them with."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO

from molmill.formats.headers import SAMPLED_ROWS, Row, commonest_width, header_place
from molmill.formats.options import ReadOptions
from molmill.formats.text import MAX_LINE
from molmill.record import RecordError

MAX_BYTES = 2_000_000_000
# What Excel saves as "CSV UTF-8", as "Unicode Text" and, on a Western Windows, as "CSV". Bytes that are valid in the
# first are hardly ever meant otherwise, and the second announces itself. Any other bytes are valid in the third.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_END_OF_TABLE = "\uffff"  # which is no character


def decode(stream: IO[bytes], options: ReadOptions) -> tuple[str, str]:
    """Return a table's whole text, and the encoding that it is in."""
    from charset_normalizer import from_bytes

    content = b"".join(islice(iter(lambda: stream.read(1_000_000), b""), MAX_BYTES // 1_000_000 + 1))
    if len(content) > MAX_BYTES:
        raise RecordError(f"the table is larger than {MAX_BYTES // 10**9} GB; divide it, or save it as Parquet")
    encodings = [options.encoding] if options.encoding else ENCODINGS
    # No threshold is set on how like a language the text is, as SMILES are not.
    matches = from_bytes(content, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False)
    match = min(matches, key=lambda match: match.encoding == ENCODINGS[-1], default=None)
    if match is None or "\0" in str(match)[:16]:
        raise RecordError(f"it is not text in {' or '.join(encodings)}; name its encoding in data.encoding")
    return str(match).removeprefix("\ufeff"), match.encoding


def find_separator(text: str, options: ReadOptions) -> str:
    """Return the separator that is stated, or else the one that cuts the most rows to one width below a header."""
    if options.separator:
        return "\t" if options.separator == "tab" else options.separator
    start = text[: 1000 * SAMPLED_ROWS]

    def score(separator: str) -> int:
        rows: list[Row] = []
        with suppress(RecordError):  # the start may end within a quoted cell
            rows.extend(islice(rows_of(start, separator), SAMPLED_ROWS))
        if options.header_row:
            rows = [row for row in rows if row.line >= options.header_row]
        width = commonest_width(rows)
        if width <= 1 or (not options.header_row and header_place(rows) is None):
            return 0
        return sum(len(row.cells) == width for row in rows)

    return max("\t;,|", key=score)  # a tab if there is one column, whose commas can then only be decimal


def rows_of(text: str, separator: str) -> Iterator[Row]:
    """Yield each row that is not empty. Raise `RecordError` for a quote that would swallow the rows below it."""
    csv.field_size_limit(MAX_LINE)
    lines_of_row: list[str] = []

    def lines() -> Iterator[str]:
        # A last line is added, so that a quote which is still open at the end spans several lines too.
        for line in chain((match[0] for match in _LINE.finditer(text)), [_END_OF_TABLE]):
            lines_of_row.append(line)
            yield line

    reader = csv.reader(lines(), delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            if row == [_END_OF_TABLE]:
                return
            is_runaway = reader.line_num > start and not _has_sound_quotes(lines_of_row, separator)
            lines_of_row.clear()
            if is_runaway:
                raise RecordError(f"line {start} opens a quote that is never closed")
            if any(cells := [cell.strip() for cell in row]):
                yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise RecordError(f"line {start}: {error}") from None


def _has_sound_quotes(lines: list[str], separator: str) -> bool:
    """Tell whether each quote in a row's lines ends with its cell. A stray one ends at the start of a later cell."""
    try:
        list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True
