"""Decide how the rows of a table of labels are matched with the structures: by one of its columns, or by order.

A column's values decide whether it is the key. Text that equals the structures' names proves it. Whole numbers can
equal them by chance, as a row counter does, so they must prove more. If nothing is proved, reading stops.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from molmill.decisions import Decision
from molmill.errors import MolmillError, suggestion
from molmill.formats.headers import NAME_COLUMNS, SMILES_COLUMNS, find_column
from molmill.formats.options import ReadOptions
from molmill.formats.records import NOTES
from molmill.formats.spreadsheets import label_table
from molmill.formats.text import as_number
from molmill.inputs.frames import first_records, frames, parse_frame
from molmill.inputs.identifiers import COMPARISONS, FIELD, Key
from molmill.record import READ_FROM, Record

SAMPLE = 200  # the first records, which are looked for in the table
RIVAL_SHARE = 0.9  # a column that finds this share of the structures that the best one finds must agree with it
DISTINCT_SHARE = 0.7  # of its cells must differ for a column to be a possible key
_KEY_HEADERS = (*NAME_COLUMNS, *SMILES_COLUMNS, "inchi", "inchikey")
_COUNTER_HEADERS = ("", "index", "idx", "level_0", "unnamed: 0", "row", "#", "x")  # as pandas and R write them


class Join(NamedTuple):
    """How a table's rows are matched with the structures, and the decision that explains it to the user."""

    key: Key | None  # None joins row i to record i
    decision: Decision


@dataclass(frozen=True)
class _Match:
    """A candidate key, with the rows that it finds for the sampled structures."""

    key: Key
    header: str
    rows: dict[str, int]  # the first row with each of the column's values
    names: list[str]  # each sampled structure's identifier

    @property
    def found(self) -> set[str]:
        """The identifiers of the sampled structures that have a row."""
        return {name for name in self.names if name in self.rows}

    @property
    def is_numbering(self) -> bool:
        """Whether all that it finds are whole numbers, which may match by chance."""
        return all(name.isdecimal() for name in self.found)

    def contradicts(self, rows: list[int | None]) -> bool:
        """Tell whether it gives some sampled structure another row than `rows`, which has one for each."""
        pairs = zip(self.names, rows, strict=True)
        return any(row is not None and self.rows.get(name, row) != row for name, row in pairs)


def choose_join(path: Path, options: ReadOptions) -> Join:
    """Return the join that the options state or the data proves, and raise `MolmillError` if there is none.

    `options` must have a stride of 1, so that every record is seen.
    """
    table = _Table.read(options)
    sample = dict(islice(first_records(path, options), SAMPLE))
    matches = _matches(table, list(sample.values()), any_case=False)
    matches = matches or _matches(table, list(sample.values()), any_case=True)
    if table.stated is not None:
        return _by_stated_column(table, matches, sample)

    proved = [match for match in matches if not match.is_numbering or _gaps_agree(match)]
    if options.join == "order":
        for match in proved:
            if len(match.found) == len(sample) and match.contradicts(list(sample)):
                raise MolmillError(
                    f'data.join is order, but the column "{match.header}" of {table.name} holds '
                    f"{match.key.compared_with} in another order; set data.join to that column"
                )
        return _by_order(table, path, options)

    proved = proved or [match for match in matches if _numbering_agrees(match, table, path, options)]
    if proved:
        return _by_best_column(table, proved, len(sample))
    for match in matches:
        if not match.key.is_field and match.contradicts(list(sample)):
            raise MolmillError(
                f'{table.name}: the numbering is ambiguous. Its column "{match.header}" starts at '
                f"{next(iter(match.rows))} and may only count the rows, and {match.key.compared_with} start at "
                f"{match.names[0]}. Set data.join to that column if its numbers are theirs, or data.join=order if the "
                "rows are in the order of the structures"
            )
    return _by_order(table, path, options)


@dataclass(frozen=True)
class _Table:
    """The columns of a table of labels that could name the structures."""

    name: str
    header: list[str]
    length: int  # rows
    columns: dict[int, list[str]]  # the cells of each column that could name something
    stated: int | None  # the column that data.join names

    @classmethod
    def read(cls, options: ReadOptions) -> "_Table":
        """Read the table of data.labels. Keep the column that data.join names, or else all but measurements."""
        file = options.labels or ""
        with label_table(file, options) as table:
            return cls._of(file, table.header, (row.cells for row in table.rows), options)

    @classmethod
    def _of(cls, file: str, header: list[str], rows: Iterator[list[str]], options: ReadOptions) -> "_Table":
        first = list(islice(rows, SAMPLE))
        if not first:
            raise MolmillError(f"{file}: the table has a header and no rows")
        stated = None
        if options.join not in (None, "order"):
            stated = find_column(header, [str(options.join)])
            if stated is None:
                hint = suggestion(str(options.join), header)
                raise MolmillError(f'data.join: {file} has no column "{options.join}"{hint}')
        columns = {column: [cells[column] for cells in first] for column in range(len(header))}
        if stated is None:
            columns = {column: cells for column, cells in columns.items() if not _are_measurements(cells)}
        else:
            columns = {stated: columns[stated]}
        length = len(first)
        for cells in rows:
            length += 1
            for column, kept in columns.items():
                kept.append(cells[column])
        return cls(name=Path(file).name, header=header, length=length, columns=columns, stated=stated)

    def counts_its_rows(self, column: int) -> bool:
        """Whether the column reads 0, 1, 2 or 1, 2, 3 from top to bottom."""
        values = [as_number(cell) for cell in self.columns[column]]
        return values in (list(range(self.length)), list(range(1, self.length + 1)))

    def possible_keys(self) -> list[str]:
        """The headers of the columns that could name the structures, in some way that molmill does not see."""
        return [
            self.header[column]
            for column, cells in self.columns.items()
            if not self.counts_its_rows(column)
            and (self.header[column].lower() in _KEY_HEADERS or len(set(cells) - {""}) > DISTINCT_SHARE * self.length)
        ]


def _are_measurements(cells: list[str]) -> bool:
    """Tell whether most cells are numbers and some are negative or fractional, which names never are."""
    values = [value for cell in cells if (value := as_number(cell)) is not None]
    return 2 * len(values) > sum(map(bool, cells)) and any(value < 0 or not value.is_integer() for value in values)


def _matches(table: _Table, records: list[Record], any_case: bool) -> list[_Match]:
    """Return each way of reading each column that finds some of the records, the plainest way first."""
    matches = []
    for column, cells in table.columns.items():
        header = table.header[column]
        has_paths = any(mark in cell for cell in cells[:SAMPLE] for mark in "./\\")
        for form, identifiers in COMPARISONS.items():
            if form != "whole" and not has_paths:
                continue
            if form == "whole" and not any_case:  # the case of a field such as a SMILES has a meaning
                identifiers += tuple(_field_identifiers(records, header, column == table.stated))
            keys = [Key(column, form, identifier, any_case) for identifier in identifiers]
            rows = _first_rows(keys[0], cells)
            for key in keys:
                match = _Match(key, header, rows, [key.of_record(record) for record in records])
                tells_apart = len(set(match.names) - {""}) > 1 or len(records) == 1
                is_category = match.is_numbering and 2 * len(rows) < table.length
                if match.found and (column == table.stated or (tells_apart and not is_category)):
                    matches.append(match)
    return matches


def _first_rows(key: Key, cells: list[str]) -> dict[str, int]:
    """Return the first row that has each name. Empty cells name nothing."""
    from_the_end = {key.of_cell(cell): row for row, cell in reversed(list(enumerate(cells)))}
    return {name: row for name, row in reversed(from_the_end.items()) if name}


def _field_identifiers(records: list[Record], header: str, stated: bool) -> Iterator[str]:
    """Yield the records' fields that could be keys: those that differ in every record or share the column's name."""
    for name in dict.fromkeys(name for record in records for name in (*record.fields, *record.tags)):
        values = [record.fields.get(name, record.tags.get(name)) for record in records]
        is_namesake = name.lower() == header.lower() and (stated or header.lower() in _KEY_HEADERS)
        if name not in (READ_FROM, *NOTES) and (is_namesake or len(set(values)) == len(records) > 1):
            yield FIELD + name


def _gaps_agree(match: _Match) -> bool:
    """Tell whether scattered numbers such as 3409 and 15400 prove a key: shifted by one, they find far fewer rows."""
    numbers = [int(name) for name in set(match.names) if name.isdecimal()]
    by_chance = max(sum(str(number + shift) in match.rows for number in numbers) for shift in (-1, 1))
    return len(match.found) - by_chance >= max(2, 3 * by_chance**0.5)


def _numbering_agrees(match: _Match, table: _Table, path: Path, options: ReadOptions) -> bool:
    """Tell whether a column of nearly consecutive numbers is the structures' own numbering.

    This reads the whole input, because a sample cannot tell such a column from a counter of rows.
    """
    header = match.header.lower()
    if match.key.is_field and match.key.identifier.lower() != FIELD + header:
        return False
    may_only_count = header in _COUNTER_HEADERS or (header not in _KEY_HEADERS and table.possible_keys())
    if table.counts_its_rows(match.key.column) and may_only_count and not match.key.is_field:
        return False
    theirs = {match.key.of_record(parse_frame(frame, options)[0]) for _, frame in frames(path, options)}
    ours = set(match.rows)
    if "0" in ours - theirs or "0" in theirs - ours:  # one of the two counts from 0, and the other from 1
        return False
    if theirs <= ours:
        return True
    numbers = [int(name) for name in ours if name.isdecimal()]
    has_gaps = max(numbers) - min(numbers) >= len(numbers)  # without any, it may be a counter of the rows that are left
    return ours < theirs and has_gaps and header in _KEY_HEADERS


def _by_best_column(table: _Table, proved: list[_Match], sampled: int) -> Join:
    """Join by the column that finds the most structures, unless one that is nearly as good contradicts it."""
    best = max(proved, key=lambda match: len(match.found))
    rows = [best.rows.get(name) for name in best.names]
    for rival in proved:
        if len(rival.found) >= RIVAL_SHARE * len(best.found) and rival.contradicts(rows):
            raise MolmillError(
                f'{table.name}: its column "{best.header}" holds {best.key.compared_with} and "{rival.header}" holds '
                f"{rival.key.compared_with}, but they give a structure different rows; set data.join to the right one"
            )
    return _by_column(table, best, sampled, "")


def _by_stated_column(table: _Table, matches: list[_Match], sample: dict[int, Record]) -> Join:
    assert table.stated is not None
    if matches:
        return _by_column(table, max(matches, key=lambda match: len(match.found)), len(sample), "data.join names it; ")
    first = f' (the first is called "{next(iter(sample.values())).name}")' if sample else ""
    raise MolmillError(
        f'{table.name}: its column "{table.header[table.stated]}" holds the name, file or folder of no structure'
        f"{first}; if its rows are in the order of the structures, set data.join=order"
    )


def _by_column(table: _Table, match: _Match, sampled: int, reason: str) -> Join:
    found = sum(name in match.rows for name in match.names)
    evidence = f"{reason}it holds {match.key.compared_with} for {found} of the first {sampled}"
    choice = f'from {table.name}, joined by its column "{match.header}"'
    return Join(match.key, Decision("labels", choice, evidence, "data.join"))


def _by_order(table: _Table, path: Path, options: ReadOptions) -> Join:
    """Join row i to record i, if the counts agree and the study asks for it or no other join is conceivable."""
    cure = "if its rows are in the order of the structures, set data.join=order"
    if options.join != "order" and (possible := table.possible_keys()):
        raise MolmillError(
            f'{table.name}: its column "{possible[0]}" could name the structures, but holds the name, file or folder '
            f"of none; mend it or, {cure}"
        )
    records, first_source = 0, None
    for _, frame in frames(path, options):
        records += 1
        first_source = first_source or frame.source
        if frame.source != first_source and options.join != "order":
            raise MolmillError(
                f"{table.name}: no column names the structures, and programs list files such as {first_source} and "
                f"{frame.source} in different orders; add a column with the files' names or, {cure}"
            )
    if records != table.length:
        raise MolmillError(
            f"{table.name} has {table.length:,} rows for {records:,} structures, so they cannot be joined "
            "by order; mend the table, or give it a column with the structures' names"
        )
    reason = "data.join says so" if options.join else "the input is one file and no column could be a key"
    evidence = f"{reason}, and there are {records:,} rows for as many structures"
    return Join(None, Decision("labels", f"from {table.name}, joined by order", evidence, "data.join"))
