"""How a table of labels knows the structures: by which of its columns, or by order."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path, PurePath

from molmill.errors import MolmillError, suggestion
from molmill.formats.frames import first_records
from molmill.formats.options import ReadOptions
from molmill.formats.spreadsheets import NAME_COLUMNS, find_column, table_rows
from molmill.formats.text import stem
from molmill.record import READ_FROM, Record

PEEK = 200  # records
_FIELD = "field "
_KEY_COLUMNS = (*NAME_COLUMNS, "index", "smiles", "inchikey")


def identifier(record: Record, against: str) -> str:
    """A structure's "name", its "file", that file's "stem", or its "field NAME" in any case, as `plain` text."""
    if against == "name":
        return plain(record.name)
    if against in ("file", "stem"):
        file = PurePath(record.tags[READ_FROM].rpartition(", record ")[0]).name
        return plain(file if against == "file" else stem(file))
    wanted = against.removeprefix(_FIELD).lower()
    value = next((value for name, value in (record.fields | record.tags).items() if name.lower() == wanted), "")
    return plain(value if isinstance(value, str) else f"{value:.15g}")


def plain(name: str) -> str:
    """Spreadsheets turn the name 007 into 7, and data frames turn 7 into 7.0."""
    digits = name.removesuffix(".0")
    return (digits.lstrip("0") or "0") if digits.isdecimal() else name


def choose_key(path: Path, options: ReadOptions) -> tuple[int | None, str]:
    """The column in which most of the first structures are found, and what of them it holds. None joins by order."""
    file = options.labels or ""
    rows = table_rows(file)
    _, header = next(rows)
    stated = find_column(header, [options.join] if options.join else ())
    if options.join and stated is None:
        raise MolmillError(f'data.join: {file} has no column "{options.join}"{suggestion(options.join, header)}')
    records = list(islice(first_records(path, options), PEEK))
    sought = {}
    for column, against in _candidates(header, stated):
        names = {identifier(record, against) for record in records} - {""}
        if len(names) > 1 or len(records) == 1 or (names and stated is not None):  # or it tells none apart
            sought[column, against] = names
    found: dict[tuple[int, str], set[str]] = {choice: set() for choice in sought}
    if (first := next(rows, None)) is None:
        raise MolmillError(f"{file}: the table has a header and no rows")
    for _, cells in chain([first], rows):
        for (column, against), names in sought.items():
            if (name := plain(cells[column])) in names and (not name.isdecimal() or _may_count(header, column, stated)):
                found[column, against].add(name)
    if any(found.values()):
        return max(found, key=lambda choice: len(found[choice]))
    if (naming := find_column(header, NAME_COLUMNS) if stated is None else stated) is None or not records:
        return None, ""
    raise MolmillError(
        f'{file}: its column "{header[naming]}" does not tell the structures apart by name (the first is called '
        f'"{records[0].name}"); if its rows are in the order of the structures, set data.join=order'
    )


def _candidates(header: list[str], stated: int | None) -> Iterator[tuple[int, str]]:
    for column in range(len(header)) if stated is None else [stated]:
        yield from ((column, against) for against in ("name", "file", "stem"))
        if stated is not None or header[column].lower() in _KEY_COLUMNS:  # any other field is a label, given twice
            yield column, _FIELD + header[column]


def _may_count(header: list[str], column: int, stated: int | None) -> bool:
    """A label or a row number can equal a name that is a number by chance, so the column must be called a name."""
    return stated is not None or header[column].lower() in _KEY_COLUMNS
