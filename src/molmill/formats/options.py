"""How an input is read. A study's `data` section, `molmill.read` and the commands all give this one object."""

import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from molmill.elements import NUMBERS
from molmill.errors import MolmillError, suggestion
from molmill.units import standard

# The checks that `accept` can turn off. The last is made in `inputs.frames`, and the others in `inputs.plausibility`.
PLAUSIBILITY_CHECKS = ("flat", "no_hydrogens", "bond_lengths", "predictions")


@dataclass(frozen=True)
class ReadOptions:
    """The settings that say how to read an input. Each is a key of a study's `data` section.

    They are checked when the object is made, and a wrong one raises `MolmillError`.
    """

    format: str | None = None  # for files whose names do not tell
    stride: int = 1  # take the first record and every so many after it
    types: list[str] | dict[int, str] = field(default_factory=dict)  # the element of each LAMMPS type, from 1
    length_unit: str | None = None  # of coordinates and cells; the default is the format's
    test: str | list[str] | None = None  # further inputs, which follow the first and are only tested
    smiles: str | None = None  # a table's column; the default is the one called smiles
    labels: str | None = None  # the path of a table
    join: str | None = None  # "order", or the column of `labels` that names the structures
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
        if isinstance(self.accept, str) or isinstance(self.types, str):
            raise MolmillError("accept and types are lists, as in accept=['flat'] and types=['O', 'H']")
        if unknown_checks := set(self.accept) - set(PLAUSIBILITY_CHECKS):
            check = unknown_checks.pop()
            raise MolmillError(f'accept: there is no check "{check}"{suggestion(check, PLAUSIBILITY_CHECKS)}')
        if unknown_symbols := set(self.type_symbols.values()) - set(NUMBERS):
            raise MolmillError(f'types: "{unknown_symbols.pop()}" is not an element')
        if self.join and not self.labels:
            raise MolmillError("join needs labels, the table to join")

    @classmethod
    def of(cls, **given: Any) -> "ReadOptions":
        """Make the options from a caller's keyword arguments, and suggest the right name for a misspelt one."""
        known = [option.name for option in fields(cls)]
        if unknown := set(given) - set(known):
            key = unknown.pop()
            raise MolmillError(f'unknown reading option "{key}"{suggestion(key, known)}')
        if given.get("labels"):
            given["labels"] = os.fspath(given["labels"])
        return cls(**given)

    @property
    def test_paths(self) -> list[Path]:
        """The inputs that `test` names, as a list that may be empty."""
        paths = self.test if isinstance(self.test, list) else [self.test]
        return [Path(path) for path in paths if path]

    @property
    def type_symbols(self) -> dict[int, str]:
        """The element symbol of each LAMMPS atom type, whether `types` is a list or a mapping."""
        pairs = self.types.items() if isinstance(self.types, dict) else enumerate(self.types, 1)
        return {int(kind): str(symbol) for kind, symbol in pairs}


DEFAULTS = ReadOptions()
