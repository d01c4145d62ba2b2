"""How an input is read. A study's `data` section, `molmill.read` and the commands all give this one object."""

import codecs
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from molmill.elements import NUMBERS
from molmill.errors import MolmillError, suggestion
from molmill.units import standard

# The checks that `accept` can turn off. The first three are made in `inputs.plausibility`, the fourth in
# `inputs.frames`, and the last in `formats.calculations`.
PLAUSIBILITY_CHECKS = ("flat", "no_hydrogens", "bond_lengths", "predictions", "unfinished")
PATH_OPTIONS = ("labels", "test", "topology")  # those that name files, which a key knows by their content
MASSLESS = "none"  # in `types`, it stands for a site that is no atom


@dataclass(frozen=True)
class ReadOptions:
    """The settings that say how to read an input. Each is a key of a study's `data` section.

    They are checked when the object is made, and a wrong one raises `MolmillError`.
    """

    format: str | None = None  # for files whose names do not tell
    stride: int = 1  # take the first record and every so many after it
    steps: str = "all"  # of a calculation's output: "all" or "last"
    types: list[str] | dict[int | str, str] = field(default_factory=dict)  # elements, by type from 1 or by atom name
    topology: str | None = None  # the path of a file that has the atoms of a binary trajectory
    origin_choice: int | None = None  # 1 or 2, for a CIF whose space group has two origins and that names neither
    length_unit: str | None = None  # of coordinates and cells; the default is the format's
    test: str | list[str] | None = None  # further inputs, which follow the first and are only tested
    smiles: str | None = None  # a table's column; the default is the one called smiles
    labels: str | None = None  # the path of a table
    join: str | None = None  # "order", or the column of `labels` that names the structures
    header_row: int | None = None  # the line or row of a table's header, from 1
    separator: str | None = None  # between a table's cells: one character, or "tab"
    encoding: str | None = None  # of a table's text; the default is UTF-8 or one of those that Excel saves
    sheet: str | None = None  # of a workbook that has several
    components: list[str] = field(default_factory=list)  # of vector fields, such as forces_x, to be fields of their own
    rename: dict[str, str] = field(default_factory=dict)  # fields, from the input's name to the one to use
    units: dict[str, str] = field(default_factory=dict)  # by field, after renaming
    add_hydrogens: bool = False  # where they are missing, leaving the other atoms in place
    rebuild: bool = False  # make every geometry anew from its bonds, as for SMILES
    accept: list[str] = field(default_factory=list)  # the PLAUSIBILITY_CHECKS that are not to reject a structure

    def __post_init__(self) -> None:
        if type(self.stride) is not int or self.stride < 1:
            raise MolmillError(f"stride is a whole number from 1, not {self.stride!r}")
        if self.length_unit and standard(self.length_unit)[0] != "Å":
            raise MolmillError(f'length_unit is angstrom, bohr or nm, not "{self.length_unit}"')
        if self.steps not in ("all", "last"):
            raise MolmillError(f'steps is all or last, not "{self.steps}"')
        if self.origin_choice not in (None, 1, 2):
            raise MolmillError(f"origin_choice is 1 or 2, not {self.origin_choice!r}")
        if any(isinstance(listed, str) for listed in (self.accept, self.types, self.components)):
            raise MolmillError("accept, types and components are lists, as in accept=['flat'] and types=['O', 'H']")
        if unknown_checks := set(self.accept) - set(PLAUSIBILITY_CHECKS):
            check = unknown_checks.pop()
            raise MolmillError(f'accept: there is no check "{check}"{suggestion(check, PLAUSIBILITY_CHECKS)}')
        if unknown_symbols := set(self._type_symbols.values()) - {*NUMBERS, MASSLESS}:
            raise MolmillError(
                f'types: "{unknown_symbols.pop()}" is not an element, nor {MASSLESS} for a massless site'
            )
        if self.join and not self.labels:
            raise MolmillError("join needs labels, the table to join")
        self._check_table_keys()

    def _check_table_keys(self) -> None:
        if self.header_row is not None and (type(self.header_row) is not int or self.header_row < 1):
            raise MolmillError(f"header_row is a whole number from 1, not {self.header_row!r}")
        if self.separator not in (None, "tab") and (
            len(str(self.separator)) != 1 or self.separator in ('"', "\n", "\r")
        ):
            raise MolmillError(f"separator is one character such as ';', or the word tab, not {self.separator!r}")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise MolmillError(f'encoding: there is no "{self.encoding}"; examples are cp1250 and shift_jis') from None

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """Make the options from a caller's keyword arguments, and suggest the right name for a misspelt one."""
        known = [option.name for option in fields(cls)]
        if unknown := set(given) - set(known):
            key = unknown.pop()
            raise MolmillError(f'unknown reading option "{key}"{suggestion(key, known)}')
        for key in "labels", "topology":
            if given.get(key):
                given[key] = os.fspath(given[key])
        return cls(**given)

    @property
    def test_paths(self) -> list[Path]:
        """The inputs that `test` names, as a list that may be empty."""
        paths = self.test if isinstance(self.test, list) else [self.test]
        return [Path(path) for path in paths if path]

    @property
    def _type_symbols(self) -> dict[str, str]:
        pairs = self.types.items() if isinstance(self.types, dict) else enumerate(self.types, 1)
        return {str(kind): str(symbol) for kind, symbol in pairs}

    @property
    def type_numbers(self) -> dict[str, int]:
        """The atomic number that `types` gives to each type or atom name, which is 0 for a massless site."""
        return {kind: NUMBERS.get(symbol, 0) for kind, symbol in self._type_symbols.items()}


DEFAULTS = ReadOptions()
