"""A table of labels, loaded so that each structure can be given the values in its row.

`joining.py` decides which column names the structures.
"""

import math
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

from molmill.decisions import Decision
from molmill.formats.options import ReadOptions
from molmill.formats.properties import state_text
from molmill.formats.records import DECODED_AS
from molmill.formats.spreadsheets import label_table
from molmill.formats.text import MISSING, as_number
from molmill.inputs.identifiers import Key
from molmill.inputs.joining import choose_join
from molmill.record import READ_AS, READ_FROM, Record, RecordError
from molmill.structures import Structures

LINE = "label_line"  # the tag that says where in the table a structure's labels stand
FAULTS = {
    "unmatched": "no structure that was read has the name",
    "duplicate": "an earlier row has the name",
    "shared": "several structures have the name",
}


@dataclass
class Labels:
    """The table of data.labels in memory, with the index that finds a structure's row.

    A numeric cell is kept as one float, so the table takes about as much memory as the structures' own fields.
    """

    file: str
    header: list[str]
    key: Key | None  # the column that names the structures; without one, row i belongs to record i
    decision: Decision  # why the table is joined in that way
    text_columns: frozenset[int]  # in which a cell that looks like a number is text too
    assumed_encoding: str  # empty unless the table's bytes could be meant in another
    lines: array = field(default_factory=lambda: array("q"))
    numbers: dict[int, array] = field(default_factory=dict)  # by column; NaN where a cell has no number
    words: dict[int, dict[int, str]] = field(default_factory=dict)  # by column and row: the cells with other text
    counts: Counter[int] = field(default_factory=Counter)  # by column: the cells with a number
    rows: dict[str, int] = field(default_factory=dict)  # the first row with each name
    repeats: list[tuple[str, int]] = field(default_factory=list)  # the name and row of each later one
    conflicts: dict[str, int] = field(default_factory=dict)  # by name, a later row with other values

    @classmethod
    def load(cls, path: Path, options: ReadOptions) -> "Labels | None":
        """Read the table that the options name, and join it to the input at `path`. Without one, return None."""
        if not options.labels:
            return None
        join = choose_join(path, replace(options, stride=1))
        with label_table(options.labels, options) as table:
            labels = cls(
                file=PurePath(options.labels).name,
                header=table.header,
                key=join.key,
                decision=join.decision,
                text_columns=table.text_columns,
                assumed_encoding=table.assumed_encoding,
            )
            for row in table.rows:
                labels._add(row.line, row.cells)
        return labels

    def _add(self, line: int, cells: list[str]) -> None:
        row = len(self.lines)
        self.lines.append(line)
        for column, cell in enumerate(cells):
            if self.header[column] and not (self.key and column == self.key.column):
                value = None if column in self.text_columns else as_number(cell)
                self.numbers.setdefault(column, array("d")).append(math.nan if value is None else value)
                self.counts[column] += value is not None
                if value is None and cell.lower() not in MISSING:
                    self.words.setdefault(column, {})[row] = cell
        if self.key is None:
            return
        name = self.key.of_cell(cells[self.key.column])
        first = self.rows.setdefault(name, row)
        if first != row:
            self.repeats.append((name, row))
            if self._cells(first) != self._cells(row):
                self.conflicts[name] = row

    def _cells(self, row: int) -> list[str]:
        return [self.words.get(column, {}).get(row) or repr(values[row]) for column, values in self.numbers.items()]

    def attach(self, record: Record, position: int) -> None:
        """Give a record its row's values, which replace fields of the same name, and the row's line as a tag.

        `position` is the record's 0-based place in the input. Raises `RecordError` if the record has no row, has rows
        that disagree, or has text where the column holds numbers.
        """
        name = "" if self.key is None else self.key.of_record(record)
        if self.key and not (name and name in self.rows):
            raise RecordError(f'{self.file} has no row whose {self.join} is "{name}"')
        row = self.rows[name] if self.key else position
        if name in self.conflicts:
            first, second = self.lines[row], self.lines[self.conflicts[name]]
            raise RecordError(f'{self.file} has duplicate rows for "{name}" that differ, in lines {first} and {second}')
        record.tags[LINE] = str(self.lines[row])
        if self.assumed_encoding:
            record.tags[DECODED_AS] = self.assumed_encoding
        for column, values in self.numbers.items():
            key, words = self.header[column], self.words.get(column, {})
            if key.lower() in ("name", READ_FROM, READ_AS, LINE):  # a structure keeps its own
                continue
            for own in record.units, record.fields, record.tags, record.vector_fields:
                own.pop(key, None)
            if row in words and column not in self.text_columns and self.counts[column] >= len(words):
                raise RecordError(f'{self.file}, line {self.lines[row]}: its {key} is "{words[row]}", not a number')
            if row in words:
                state_text(record, key, words[row], in_text_column=True)
            elif not math.isnan(value := values[row]):
                record.state(key, value)

    def leftovers(self, taken: Iterable[int], whole: bool) -> list[tuple[int, str, str]]:
        """Return the line, name and fault of each row that is not the row of exactly one structure.

        `taken` are the lines that structures took their labels from, and the faults are the keys of `FAULTS`. Unless
        the `whole` input was read, a row without a structure is no fault.
        """
        used = Counter(taken)
        lines = {name: self.lines[row] for name, row in self.rows.items()}
        found = [(self.lines[row], name, "duplicate") for name, row in self.repeats]
        found += [(line, name, "unmatched") for name, line in lines.items() if whole and not used[line]]
        return sorted(found + [(line, name, "shared") for name, line in lines.items() if used[line] > 1])

    @property
    def join(self) -> str:
        """The join as a value of data.join: the header of the key column, or "order"."""
        return "order" if self.key is None else self.header[self.key.column]


def lines_used(structures: Structures) -> list[int]:
    """Return the line of the table from which each structure took its labels. It is empty without a table."""
    return [int(line) for line in structures.tags.get(LINE, ())]


def leftover_notes(file: str, leftovers: list[tuple[int, str, str]]) -> list[str]:
    """Sum up `Labels.leftovers` for the user, in one sentence for each kind of fault."""
    notes = []
    for fault, count in Counter(fault for _, _, fault in leftovers).items():
        line, name, _ = next(row for row in leftovers if row[2] == fault)
        rows = "rows" if count > 1 else "row"
        notes.append(f'{file}: {count:,} {fault} {rows} ({FAULTS[fault]}), first "{name}" in line {line}')
    return notes
