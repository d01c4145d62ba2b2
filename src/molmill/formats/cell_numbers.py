"""Which cells of a table are numbers, and how its author wrote decimals and thousands."""

import re
from collections import Counter
from typing import NamedTuple

from molmill.formats.headers import Row
from molmill.formats.properties import is_identifier
from molmill.formats.text import MISSING, as_number

_WITH_COMMA = re.compile(r"[-+−]?\d+,\d+(?:[eE][-+]?\d+)?")
_WITH_POINT = re.compile(r"[-+−]?\d*\.\d+(?:[eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
# Thousands that cannot be mistaken, because a decimal mark or a second separator follows: 1,234.5 or 1.234.567.
_GROUPED = re.compile(r"([-+−]?[1-9]\d{0,2})([.,'’\s])(\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d+))?")
# A measurement that is only a bound, or a formula that failed. Its column is still one of numbers.
_IN_PLACE_OF_A_NUMBER = re.compile(r"[<>≤≥~(]=?\s*[-+−]?[\d.].*|#[A-Z/0]+[!?]")


class NumberStyle(NamedTuple):
    """How a table writes its numbers, as its first rows show."""

    has_decimal_commas: bool
    decimal_columns: frozenset[int]  # those that have a number with the table's own decimal mark
    word_columns: frozenset[int]  # those in which most cells are words

    @classmethod
    def of(cls, rows: list[Row], separator: str) -> "NumberStyle":
        """Find the style of these rows. Commas are decimal marks if no column of numbers has a point."""
        cells = [(column, cell) for row in rows for column, cell in enumerate(row.cells) if cell.lower() not in MISSING]
        balance = Counter[int]()  # by column, its words less its numbers
        for column, cell in cells:
            balance[column] += 1 if re.search(r"[^\W\deE]", cell) else -1
        words = frozenset(column for column, excess in balance.items() if excess > 0)
        commas = [(column, cell) for column, cell in cells if column not in words and _WITH_COMMA.fullmatch(cell)]
        points = [(column, cell) for column, cell in cells if column not in words and _WITH_POINT.fullmatch(cell)]
        is_certain = separator == ";" or not all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in commas)
        if separator == ";" and commas and all(_MAYBE_THOUSANDS.fullmatch(cell) for _, cell in points):
            points = []  # beside decimal commas, 1.234 does not prove a decimal point
        has_decimal_commas = bool(commas) and not points and is_certain
        return cls(has_decimal_commas, frozenset(column for column, _ in (points or commas * is_certain)), words)

    def with_points(self, row: Row) -> Row:
        """Write a row's numbers with decimal points and without thousands. One that is ambiguous is the row's fault."""
        cells, fault = list(row.cells), row.fault
        own, other = (_WITH_COMMA, _WITH_POINT) if self.has_decimal_commas else (_WITH_POINT, _WITH_COMMA)
        for column, cell in enumerate(cells):
            if column in self.word_columns:
                continue
            if own.fullmatch(cell):
                cells[column] = cell.replace(",", ".")
            elif other.fullmatch(cell):
                # Elsewhere, a cell such as 2,4 is text: the locants of a name, for example.
                if column in self.decimal_columns or _MAYBE_THOUSANDS.fullmatch(cell):
                    fault = fault or (
                        f'line {row.line}: "{cell}" could have a decimal mark or a thousands separator; '
                        "write all numbers with a decimal point and no separators"
                    )
            elif grouped := _GROUPED.fullmatch(cell):
                first, mark, groups, _, decimals = grouped.groups()
                if decimals or mark != " ":  # "100 200" may be two numbers
                    cells[column] = first + groups.replace(mark, "") + (f".{decimals}" if decimals else "")
        return Row(row.line, cells, fault)


def text_columns(rows: list[Row]) -> frozenset[int]:
    """Return the columns that hold an identifier such as 007 and no fractions, or more words than numbers."""
    balance = Counter[int]()  # by column, its words less its numbers
    identifiers, fractions = set(), set()
    for row in rows:
        for column, cell in enumerate(row.cells):
            if is_identifier(cell):
                identifiers.add(column)
            elif as_number(cell) is not None or _IN_PLACE_OF_A_NUMBER.fullmatch(cell):
                balance[column] -= cell.lower() not in MISSING
                fractions.update([column] if "." in cell else [])
            elif cell.lower() not in MISSING:
                balance[column] += 1
    return frozenset((identifiers - fractions) | {column for column, excess in balance.items() if excess > 0})
