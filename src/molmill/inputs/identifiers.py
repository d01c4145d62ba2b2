"""The ways in which a cell of a table can name a structure: by its name, its file, its folder or one of its fields."""

import unicodedata
from typing import NamedTuple

from molmill.formats.text import stem
from molmill.record import READ_FROM, Record

FIELD = "field "  # starts the identifier that is one of a structure's own fields or tags
# Each form of a cell, with the identifiers of a structure that it is compared with. A cell may be the path of a
# calculation's output, such as runs/water.log or water/OUTCAR.
COMPARISONS = {
    "whole": ("name", "file", "stem", "folder"),
    "stem": ("stem", "name"),
    "folder": ("folder", "stem", "name"),
    "folder and stem": ("folder and stem",),
}
_IN_WORDS = {"name": "names", "file": "files", "stem": "files", "folder": "folders", "folder and stem": "files"}


class Key(NamedTuple):
    """A column of a table, and how its cells are compared with the structures."""

    column: int
    form: str  # of the cell: one of COMPARISONS
    identifier: str  # of the structure: one that COMPARISONS lists, or FIELD and a field's name
    any_case: bool = False

    def of_cell(self, cell: str) -> str:
        """Return the text by which a cell of the column is matched with a structure."""
        text = _plain(cell if self.form == "whole" else _part_of_path(cell, self.form))
        return text.lower() if self.any_case else text

    def of_record(self, record: Record) -> str:
        """Return the text by which a structure is matched with a cell.

        It is empty if the structure has no such identifier.
        """
        text = _plain(_identifier(record, self.identifier))
        return text.lower() if self.any_case else text

    @property
    def is_field(self) -> bool:
        """Whether cells are compared with a field or tag of the structures, as opposed to a name or a path."""
        return self.identifier.startswith(FIELD)

    @property
    def compared_with(self) -> str:
        """What the cells are compared with, in words for a message, such as "the structures' files"."""
        return f"the structures' {_IN_WORDS.get(self.identifier, self.identifier)}"


def source_file(record: Record) -> str:
    """Return the file that a record was read from, with its folders inside the input."""
    return record.tags[READ_FROM].rpartition(", record ")[0]


def _identifier(record: Record, identifier: str) -> str:
    if identifier == "name":
        return record.name
    if not identifier.startswith(FIELD):
        return _part_of_path(source_file(record), identifier)
    name = identifier.removeprefix(FIELD)
    return f"{record.fields[name]:.15g}" if name in record.fields else record.tags.get(name, "")


def _part_of_path(path: str, part: str) -> str:
    *folders, file = path.replace("\\", "/").rstrip("/").split("/")
    folder = folders[-1] if folders else ""
    if part == "file":
        return file
    if part == "folder":
        return folder
    return stem(file) if part == "stem" else f"{folder}/{stem(file)}"


def _plain(name: str) -> str:
    """Write a whole number or an accent in one way.

    Spreadsheets turn 007 into 7, data frames turn 7 into 7.0, and macOS parts an accent from its letter in file names.
    """
    digits = name.removesuffix(".0")
    return (digits.lstrip("0") or "0") if digits.isdecimal() else unicodedata.normalize("NFC", name)
