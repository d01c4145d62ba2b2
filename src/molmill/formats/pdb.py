"""Protein Data Bank files.

They have a reader of their own because ASE would keep every alternate location, and would take a crystal's cell for the
molecule's own.
"""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.elements import NUMBERS
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import as_number, elements, marker, numbers, pieces
from molmill.record import Record, RecordError

_END = marker(r"END(?:MDL)?\b|MODEL\b")
_HEADER = re.compile(r"^(CRYST1|HEADER|COMPND|TITLE ).*\n", re.MULTILINE)
_ATOM = ("ATOM ", "HETATM")
_COLUMNS = {"occupancy": slice(54, 60), "bfactor": slice(60, 66)}


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each model, with the cell and the name that were last stated before it."""
    record = 0
    header: dict[str, str] = {}
    for piece in pieces(stream, _END):
        header |= {found[1]: found[0] for found in reversed(list(_HEADER.finditer(piece)))}
        if atoms := sum(piece.count(f"\n{word}") + piece.startswith(word) for word in _ATOM):
            record += 1
            yield Frame(source, record, "pdb", atoms, "".join(header.values()) + piece)


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a model's atoms in Å and their formal charges.

    Occupancies and B-factors become atom fields.
    """
    header = {found[1]: found[0].rstrip() for found in reversed(list(_HEADER.finditer(frame.text)))}
    names = header.get("HEADER", "")[62:66], header.get("COMPND", "")[10:], header.get("TITLE ", "")[10:]
    record.name = next((name.strip() for name in names if name.strip() not in ("", "UNNAMED")), "")
    check_count(frame.atoms)
    lines = _first_locations([line for line in frame.text.split("\n") if line.startswith(_ATOM)])
    if short := next((place for place, line in enumerate(lines, 1) if len(line) < 54), None):
        raise RecordError(f"truncated: atom {short} has no coordinates in columns 31 to 54")
    record.numbers = elements([line[76:78].strip() or _symbol(line) for line in lines])
    record.positions = np.array([numbers((line[30:38], line[38:46], line[46:54])) for line in lines])
    record.formal_charges = np.array([_charge(line[78:80]) for line in lines], np.int8)
    record.charge = float(record.formal_charges.sum())
    for name, place in _COLUMNS.items():
        values = np.array([as_number(line[place]) for line in lines], float)
        if not np.isnan(values).all():
            record.atom_fields[name] = values
    _read_cell(header.get("CRYST1", ""), record)


def _first_locations(lines: list[str]) -> list[str]:
    """Keep the atom lines of each residue's first alternate location, and those that have no alternates."""
    first: dict[str, str] = {}
    return [line for line in lines if line[16:17] in " " or first.setdefault(line[21:27], line[16]) == line[16]]


def _symbol(line: str) -> str:
    """Tell the element from an atom's name: " CA " is a carbon, and "CA  " is calcium."""
    name = line[12:16]
    letters = re.sub(r"[^A-Za-z]", "", name)
    standard_residue = line.startswith("ATOM") and letters != re.sub(r"[^A-Za-z]", "", line[17:20])
    long_hydrogen = name[0] == "H" and name[3] != " "
    one_letter = (standard_residue and letters[:2].isupper()) or long_hydrogen or name[:2] not in NUMBERS
    return letters[:1] if one_letter else name[:2]


def _charge(text: str) -> int:
    return int(text[::-1]) if re.fullmatch(r"[0-9][-+]", text) else 0


def _read_cell(line: str, record: Record) -> None:
    """Make the record periodic if its CRYST1 line gives a cell in space group P 1.

    In any other group the listed atoms are only a part of the cell. Lengths of 1 Å stand for no cell.
    """
    if not line or line[55:66].replace(" ", "") not in ("", "P1"):
        return
    cell = np.array(numbers([line[6:15], line[15:24], line[24:33], line[33:40], line[40:47], line[47:54]]))
    if (cell[:3] <= 1).all():
        return
    from ase.geometry import cellpar_to_cell

    try:
        with np.errstate(all="raise"):
            record.cell, record.pbc = cellpar_to_cell(cell).ravel(), (True,) * 3
    except (AssertionError, ArithmeticError, ValueError):
        raise RecordError(f"no cell has the lengths and angles of its CRYST1 line: {line[6:54].strip()}") from None
