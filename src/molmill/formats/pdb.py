"""Protein Data Bank files. They are cut into models here, and gemmi reads each model.

gemmi would guess a missing element from the atom's name, and would regroup the atoms of a simulation whose residue
numbers wrap around. Such a model's lines are put in order first, and its elements come from `atom_names`.
"""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.elements import NUMBERS
from molmill.formats.atom_names import Convention, elements_from_names, metals_that_are_names
from molmill.formats.atom_types import leave_out_massless
from molmill.formats.macromolecules import fill_record, first_locations, keep_sites
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count, library_errors
from molmill.formats.text import as_number, fixed_columns, marker, pieces
from molmill.record import Record, RecordError

_END = marker(r"END(?:MDL)?\b|MODEL\b")
_HEADER = re.compile(r"\n(CRYST1|HEADER|COMPND|TITLE )(.*)")
_ATOM = ("ATOM", "HETATM")
_ATOM_START = re.compile(r"\n(?:ATOM|HETATM)")
_COLUMNS = {"occupancy": slice(54, 60), "bfactor": slice(60, 66)}
_POINT_COLUMNS = [34, 42, 50, 57, 63]  # of the five numbers in a standard atom's line, counted from 0
_ELEMENT_END = 77
_MAX_DECIMAL_SERIAL = 99_999


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each model, with the cell and the name that were last stated before it.

    A last model that has no end, and fewer atoms than the one before it, was cut off.
    """
    record = previous_atoms = 0
    held: Frame | None = None  # a model that nothing has ended yet
    header: dict[str, str] = {}
    for piece in pieces(stream, _END):
        if held:
            yield held
            previous_atoms = held.atoms if piece.startswith("END") else 0
            held = None
        # A piece after the first begins with the MODEL or END at which it was cut, where gemmi would stop.
        body = piece[piece.find("\n") :] if piece.startswith(("END", "MODEL")) else "\n" + piece
        start = _first_atom(body)
        header |= dict(reversed(_HEADER.findall(body, 0, start)))
        if start < len(body):
            record += 1
            atoms = sum(body.count(f"\n{word}", start) for word in _ATOM)
            stated = "".join(f"\n{key}{rest}" for key, rest in header.items())
            held = Frame(source, record, "pdb", atoms, stated + body[start:])
    if held and held.atoms < previous_atoms:
        raise RecordError(f"truncated: it has no END, and only {held.atoms} of the last model's {previous_atoms} atoms")
    if held:
        yield held


def _first_atom(text: str) -> int:
    """Return the place of the line feed before the first atom's line, or else the text's length."""
    match = _ATOM_START.search(text)
    return match.start() if match else len(text)


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a model's atoms in Å, in the file's order, and their formal charges.

    Occupancies and B-factors become atom fields.
    """
    import gemmi

    start = _first_atom(frame.text)
    header = dict(_HEADER.findall(frame.text, 0, start))
    names = header.get("HEADER", "")[56:60], header.get("COMPND", "")[4:], header.get("TITLE ", "")[4:]
    record.name = next((name.strip() for name in names if name.strip() not in ("", "UNNAMED")), "")
    check_count(frame.atoms)
    cell = f"CRYST1{header['CRYST1']:64}" if "CRYST1" in header else ""
    if _is_standard(frame.text):
        with library_errors("a PDB file"):
            sites = fill_record(record, gemmi.read_pdb_string(cell + frame.text[start:]))
        is_in_order = len(record.numbers) == frame.atoms and (np.diff(sites.serials) > 0).all()
        if is_in_order and record.numbers.all() and not metals_that_are_names(record):
            keep_sites(record, np.flatnonzero(first_locations(sites)))
            return
    lines = [line for line in frame.text.split("\n") if line.startswith(_ATOM)]
    _parse_irregular(lines, cell, record, options)


def _is_standard(text: str) -> bool:
    """Tell whether each atom's line has five numbers in their columns, then an element, and at most a charge."""
    # This is done on the bytes at once, as a regular expression would take longer than gemmi's parsing.
    characters = np.frombuffer(text.encode() + b" " * 80, np.uint8)
    lines = np.lib.stride_tricks.sliding_window_view(characters, 80)[np.flatnonzero(characters == ord("\n")) + 1]
    kinds = np.ascontiguousarray(lines[:, :4]).view("S4").ravel()
    lines = lines[(kinds == b"ATOM") | (kinds == b"HETA")]
    has_numbers = (lines[:, _POINT_COLUMNS] == ord(".")).all() and (lines[:, 30:66] <= ord("9")).all()
    has_elements = (lines[:, _ELEMENT_END] >= ord("A")).all()
    after = lines[:, _ELEMENT_END + 1 :]
    is_uncharged_or_signed = (after[:, 0] <= ord(" ")) | (after[:, 1] == ord("+")) | (after[:, 1] == ord("-"))
    return bool(has_numbers and has_elements and is_uncharged_or_signed.all() and text.isascii())


def _parse_irregular(lines: list[str], cell: str, record: Record, options: ReadOptions) -> None:
    """Fill the record from atoms' lines that may lack elements, hold other text in their place, or repeat numbers."""
    import gemmi

    if short := next((place for place, line in enumerate(lines, 1) if len(line) < 54), None):
        raise RecordError(f"truncated: atom {short} has no coordinates in columns 31 to 54")
    fixed_columns(lines, 30, 8, 3)  # gemmi would read a word there as 0
    text = "\n".join([cell, *(_regular_line(line, serial) for serial, line in enumerate(lines, 1)), ""])
    record.tags, record.atom_fields = {}, {}
    with library_errors("a PDB file"):
        sites = fill_record(record, gemmi.read_pdb_string(text))
    order = np.argsort(sites.serials)
    is_kept = first_locations(sites)[order]
    keep_sites(record, order[is_kept])
    lines = [line for line, kept in zip(lines, is_kept, strict=True) if kept]

    for name, place in _COLUMNS.items():
        values = {text: as_number(text) for text in {line[place] for line in lines}}
        record.atom_fields[name] = np.array([values[line[place]] for line in lines], float)
        if np.isnan(record.atom_fields[name]).all():
            del record.atom_fields[name]
    symbols = [line[76:78].strip() for line in lines]
    record.numbers = np.array([NUMBERS.get(symbol, 0) if symbol.isalpha() else 0 for symbol in symbols], np.uint8)
    names = [line[12:16].strip() for line in lines]
    record.numbers[np.isin(record.numbers, metals_that_are_names(record))] = 0
    if not record.numbers.all():
        residues, ids = [line[17:21].strip() for line in lines], [line[17:27] for line in lines]
        elements_from_names(record, names, options, residues, ids, _by_alignment(lines))
    leave_out_massless(record, names)


def _regular_line(line: str, serial: int) -> str:
    """Give an atom's line this serial number, and nothing after its coordinates but a formal charge."""
    # Beyond five digits, the PDB's readers count on in base 36 from A0000.
    beyond = serial - _MAX_DECIMAL_SERIAL - 1
    number = f"{serial:5}" if beyond < 0 else np.base_repr(10 * 36**4 + beyond, 36)
    charge = line[78:80] if line[78:79].isdigit() and line[79:80] in ("+", "-") else ""
    return f"HETATM{number}{line[11:54]:67}{charge}".encode("ascii", "replace").decode()


def _by_alignment(lines: list[str]) -> Convention | None:
    """Return the standard's rule if the file keeps to it: columns 13 and 14 hold the element, so " CA " is a carbon.

    A file shows that it does by having names that start in each of the two columns, and no one-letter element in the
    first.
    """
    names = {line[12:16] for line in lines}
    short = [name for name in names if name[3] == " " and name[0].isalpha()]
    if not short or not any(name[0] == " " for name in names) or any(name[:2].upper() not in NUMBERS for name in short):
        return None

    def element(site: int) -> int | None:
        name = lines[site][12:16]
        return None if name[3] != " " and name[0] != " " else NUMBERS.get(name[:2].strip(" 0123456789").upper())

    return element
