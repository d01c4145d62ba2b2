"""What the text formats share: cutting a stream into records, and reading numbers, elements and columns."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import IO

import numpy as np

from molmill.elements import NUMBERS
from molmill.record import RecordError

MAX_LINE = 1_000_000  # characters
MAX_RECORD = 500_000_000  # characters
MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "?"))
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:\*\^|[dD])(?=[-+]?\d)")
_NOWHERE = re.compile(r"\A(?!)")
_MANY_ROWS = 64  # from here numpy's parser repays the cost of calling it


def blocks(stream: IO[bytes]) -> Iterator[str]:
    """Yield a UTF-8 stream as blocks of whole lines, each of which ends in a line feed.

    A byte that is not UTF-8 is kept as an escape such as \\xe9. Raises `RecordError` for UTF-16 or binary data, and for
    an endless line or run of blanks.
    """
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="backslashreplace")
    blank = 0  # characters in the current run of blank blocks
    try:
        while block := text.read(1 << 16):
            rest = text.readline(MAX_LINE)
            if len(rest) == MAX_LINE:
                raise RecordError(f"a line is longer than {MAX_LINE:,} characters, so the rest of the file is not read")
            if "\0" in block[:16]:
                raise RecordError("it is not text in UTF-8; save it in that encoding")
            block += rest
            blank = blank + len(block) if block.isspace() else 0
            if blank > MAX_LINE:
                raise RecordError(
                    f"over {MAX_LINE:,} characters in a row are blank, so the rest of the file is not read"
                )
            yield block if block.endswith("\n") else block + "\n"
    finally:
        if not stream.closed:
            text.detach()  # the stream is its opener's to close


def whole_text(stream: IO[bytes]) -> str:
    """Return all the text of a UTF-8 stream that holds a single record."""
    return next(pieces(stream, _NOWHERE))


def lines(stream: IO[bytes]) -> Iterator[str]:
    """Yield the lines of a UTF-8 stream, without their line ends."""
    for block in blocks(stream):
        yield from block[:-1].split("\n")


def marker(line: str) -> re.Pattern[str]:
    """Compile the pattern with which `pieces` finds each line that starts with the regular expression `line`.

    The pattern begins with a literal line feed, which makes the search much quicker than one for "^".
    """
    return re.compile(rf"\n(?={line})")


def pieces(stream: IO[bytes], start: re.Pattern[str], max_length: Callable[[str], int] | None = None) -> Iterator[str]:
    """Cut the text before each line that `start` marks. The first piece is what precedes the first such line.

    `max_length` is given the beginning of a piece, and returns the most characters that the piece may have.
    """
    held: list[str] = []
    length = 0
    for block in blocks(stream):
        first, *later = start.split("\n" + block)
        line_feed = "\n" if later and first else ""  # splitting took it from the end of the piece
        held.append(first[1:] + line_feed)
        length += len(first)
        if later:
            yield "".join(held)
            yield from (piece + "\n" for piece in later[:-1])
            held, length = [later[-1]], len(later[-1])
        else:
            limit = min(MAX_RECORD, max_length(held[0])) if max_length else MAX_RECORD
            if length > limit:
                raise RecordError(f"a record is longer than {limit:,} characters, so the rest of the file is not read")
    yield "".join(held)


def stem(source: str) -> str:
    """Return a file's name without its folders, format and compression: "a/water.xyz.gz" gives "water"."""
    name = PurePath(source).name
    return re.sub(r"(?i)(\.[a-z]\w*)?(\.gz|\.bz2|\.xz)?$", "", name, count=1).encode(errors="replace").decode()


def as_number(word: str) -> float | None:
    """Read a word as a number, or return None.

    Exponents such as 1.0D-3 and 1.0*^-3 and a Unicode minus are accepted.
    """
    if "_" in word:  # Python would read 1_2 as twelve
        return None
    try:
        return float(word)
    except ValueError:
        mended, changes = _FORTRAN_EXPONENT.subn("e", word.replace("−", "-"))
        return as_number(mended) if changes or "−" in word else None


def number(word: str) -> float:
    """Read a word as `as_number` does, but raise `RecordError` if it is not a number."""
    if (value := as_number(word)) is None:
        hint = "; write a decimal point, not a comma" if re.fullmatch(r"\s*[-+]?\d+,\d+\s*", word) else ""
        raise RecordError(f"{word.strip()[:40]!r} is not a number{hint}")
    return value


def numbers(words: Sequence[str]) -> list[float]:
    """Read each word as a number, and raise `RecordError` at the first that is none."""
    return list(map(number, words))


def integer(word: str, what: str) -> int:
    """Read a word as a whole number. `what` names it in the error, as in "the count of atoms"."""
    if not re.fullmatch(r"\s*[-+]?\d{1,9}\s*", word, re.ASCII):
        raise RecordError(f"{what} is {word.strip()[:40]!r}, which is not a whole number")
    return int(word)


def elements(symbols: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return (atoms,) uint8 atomic numbers for words that are element symbols in any case, or atomic numbers."""
    if isinstance(symbols, np.ndarray):
        distinct, places = np.unique(symbols.astype("S8").view(np.uint64), return_inverse=True)
        found = np.array([NUMBERS.get(word.decode("latin-1"), 0) for word in distinct.view("S8")], np.uint8)[places]
        return found if found.all() else elements(as_words(symbols))
    try:
        return np.frombuffer(bytes(map(NUMBERS.__getitem__, symbols)), np.uint8)
    except KeyError as error:
        word = error.args[0]
        raise RecordError(f"unknown element {word[:20]!r} at atom {symbols.index(word) + 1}") from None


def as_words(column: Sequence[str] | np.ndarray) -> Sequence[str]:
    """Return a column of words from `columns` as strings. That of a large table comes as an array of bytes."""
    return np.char.decode(column, "latin-1").tolist() if isinstance(column, np.ndarray) else column


def fixed_columns(rows: Sequence[str], start: int, width: int, count: int) -> np.ndarray:
    """Read `count` numbers of `width` characters each, which may touch, from each row. Returns (rows, count)."""
    stop = start + width * count
    text = "".join([row[start:stop].ljust(stop - start) for row in rows])
    if text.isascii() and "_" not in text:
        with suppress(ValueError):  # the plain way below finds the fault
            return np.frombuffer(text.encode(), f"S{width}").astype(np.float64).reshape(-1, count)
    return np.array(numbers([text[place : place + width] for place in range(0, len(text), width)])).reshape(-1, count)


def columns(
    text: str, rows: int, width: int, wanted: Sequence[int], label: int | None = None, *, exact: bool = True
) -> tuple[np.ndarray, Sequence[str] | np.ndarray]:
    """Read a table that has `rows` lines, one for each atom, of `width` columns.

    Returns the `wanted` columns as a (columns, rows) array of numbers, and the column `label` as words. Unless `exact`
    is set, a line may have more than `width` columns.
    """
    try:
        if rows >= _MANY_ROWS:
            return _many_rows(text, rows, width if exact else max(width, _first_width(text)), wanted, label)
        words = text.split()
        if len(words) == rows * width and text.count("\n") == rows and "_" not in text:
            values = [word for place in wanted for word in words[place::width]]
            return np.array(values, float).reshape(-1, rows), () if label is None else words[label::width]
    except ValueError:
        pass  # the plain way below reads what these cannot, or finds the fault
    table = [row for line in text.split("\n") if (row := line.split())]
    if len(table) < rows:
        raise RecordError(f"truncated: it declares {rows} atoms and has {len(table)}")
    if len(table) > rows:
        raise RecordError(f"it declares {rows} atoms, but more lines follow them: {' '.join(table[rows])[:40]!r}")
    for atom, row in enumerate(table, 1):
        if len(row) < width or (exact and len(row) > width):
            state = "truncated: " if len(row) < width else ""
            raise RecordError(f"{state}atom {atom} has {len(row)} columns where {width} are expected")
    found = np.array([[number(row[place]) for row in table] for place in wanted])
    return found, () if label is None else [row[label] for row in table]


def _first_width(text: str) -> int:
    return len(text[: text.find("\n")].split())


def _many_rows(
    text: str, rows: int, width: int, wanted: Sequence[int], label: int | None
) -> tuple[np.ndarray, Sequence[str] | np.ndarray]:
    """Do the work of `columns` with numpy's parser. Raise ValueError for any text that it cannot read."""
    if len(text) < rows * width or text.isspace():
        raise ValueError
    kinds = [(str(place), "f8" if place in wanted else "S8" if place == label else "S1") for place in range(width)]
    table = np.loadtxt(text.split("\n"), np.dtype(kinds), comments=None, ndmin=1)
    if len(table) != rows:
        raise ValueError
    return np.array([table[str(place)] for place in wanted]), () if label is None else table[str(label)]


def bond_table(rows: Sequence[Sequence[int]], atoms: int) -> np.ndarray:
    """Return the (bonds, 3) array for `Record.bonds` from rows of two 0-based atoms and an order.

    A pair of atoms that is listed twice is kept once.
    """
    for place, (first, second, _) in enumerate(rows, 1):
        if first == second or not (0 <= first < atoms and 0 <= second < atoms):
            raise RecordError(f"bond {place} does not join two of its {atoms} atoms")
    distinct = {(min(row[:2]), max(row[:2])): row for row in rows}
    return np.array(list(distinct.values()), np.int32).reshape(-1, 3)
