"""GROMACS's gro files, of one frame or many.

They have a reader of their own because ASE and MDAnalysis both stop after the first frame, and guess the elements.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np

from molmill.formats.atom_names import elements_from_names
from molmill.formats.atom_types import leave_out_massless
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import fixed_columns, integer, lines, numbers
from molmill.record import Record, RecordError
from molmill.units import NANOMETRE

_NUMBERS_START = 20  # characters before an atom's x: its residue's number and name, and its own name and number
_STAMP = re.compile(r"\b(t|step)= *([-+]?[\d.]+(?:[eE][-+]?\d+)?)")  # as trjconv adds them to the title
_BOX_PLACES = [0, 4, 8, 1, 2, 3, 5, 6, 7]  # where each number of the last line stands in the cell
_MAX_ATOM_LINE = 200  # characters of an atom's line that are kept


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each title, count of atoms, list of atoms and box."""
    text = lines(stream)
    title, record = "", 0
    for line in text:
        # A title may be blank or a number, so the count is the number that an atom's line follows.
        if not line.strip().isdecimal():
            if title and line.strip():
                raise RecordError(f"{line.strip()[:40]!r} stands where a count of atoms is expected")
            title = line.strip() or title
            continue
        first = next(text, "")
        if first.strip().isdecimal():
            title, line, first = line.strip(), first, next(text, "")
        atoms = integer(line, "the count of atoms")
        check_count(atoms)
        record += 1
        rows = [row[:_MAX_ATOM_LINE] for row in chain([first], islice(text, atoms))]
        yield Frame(source, record, "gro", atoms, "\n".join([title, *rows]))
        title = ""
    if title:
        raise RecordError("truncated: it ends after a title")


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a frame's atoms and box in Å, and its velocities in Å/ps if it has any."""
    title, *rows = frame.text.split("\n")
    record.name = _STAMP.sub("", title).strip(" ,")
    for key, value in _STAMP.findall(title):
        record.fields["time" if key == "t" else key] = numbers([value])[0]
    if "time" in record.fields:
        record.units["time"] = "ps"
    if len(rows) <= frame.atoms or len(rows[-1].split()) not in (3, 9):
        raise RecordError(f"truncated: it declares {frame.atoms} atoms, and no box follows so many")
    box = numbers(rows.pop().split())
    record.cell = np.zeros(9)
    record.cell[_BOX_PLACES[: len(box)]] = np.multiply(box, NANOMETRE)
    record.pbc = record.cell[::4] > 0
    record.length_unit = "certain"

    # The precision is free, and the distance between two decimal points gives the columns' width.
    point = rows[0].find(".", _NUMBERS_START)
    width = rows[0].find(".", point + 1) - point
    if point < 0 or width < 4:
        raise RecordError("its first atom has no coordinates after column 20")
    record.positions = fixed_columns(rows, _NUMBERS_START, width, 3) * NANOMETRE
    if rows[0].count(".", _NUMBERS_START) == 6:
        velocities = fixed_columns(rows, _NUMBERS_START + 3 * width, width, 3) * NANOMETRE
        record.atom_vector_fields["velocities"], record.units["velocities"] = velocities, "Å/ps"
    names = [row[10:15].strip() for row in rows]
    elements_from_names(record, names, options, [row[5:10].strip() for row in rows], [row[:10] for row in rows])
    leave_out_massless(record, names)
