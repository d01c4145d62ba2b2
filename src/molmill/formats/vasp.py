"""VASP's XDATCAR, POSCAR and CONTCAR files.

They have a reader of their own because ASE reads an XDATCAR only whole, which would not bound the memory.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np

from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import columns, elements, integer, lines, numbers
from molmill.record import Record, RecordError

_HEADER = 7  # lines: a title, a scale, three cell vectors, the elements and their counts
_CONFIGURATION = re.compile(r"\s*(direct|cartesian)\s+configuration", re.IGNORECASE)
_MAX_ATOM_LINE = 200  # characters of an atom's line that are kept


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each configuration, as the text of a whole POSCAR.

    An XDATCAR repeats its header only if the cell changes, so each frame is given the latest header.
    """
    text = lines(stream)
    record = 0
    header = [""]
    atoms = 0
    for first in text:
        if record and not first.strip() and header[0].strip():  # a blank line, unless the title is blank too
            continue
        if record and _CONFIGURATION.match(first):
            mode = first
        else:
            header = [first, *islice(text, _HEADER - 1)]
            atoms = sum(_counts(header))
            mode = next(text, "")
            check_count(atoms)
            if mode.strip()[:1] in ("s", "S"):  # selective dynamics
                mode = next(text, "")
        record += 1
        rows = (line[:_MAX_ATOM_LINE] for line in islice(text, atoms))
        yield Frame(source, record, "vasp", atoms, "\n".join(chain(header, [mode], rows, [""])))
        if not _CONFIGURATION.match(mode):  # a POSCAR, in which only velocities can follow
            return


def _counts(header: list[str]) -> list[int]:
    if len(header) < _HEADER:
        raise RecordError("truncated: it ends within its header")
    if header[5].strip()[:1].isdigit():
        raise RecordError("it names no elements, as in VASP 4; add a line of their symbols above their counts")
    counts = [integer(word, "a count of atoms") for word in header[6].partition("!")[0].split()]
    if min(counts, default=0) < 0:
        raise RecordError("a count of atoms is negative")
    return counts


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a POSCAR's periodic cell and its Cartesian positions, both scaled to Å."""
    *header, mode, body = frame.text.split("\n", _HEADER + 1)
    record.name = header[0].strip()
    scale, *vectors = (numbers(line.partition("!")[0].split()[:3]) for line in header[1:5])
    if len(scale) not in (1, 3) or any(len(row) != 3 for row in vectors) or not (np.abs(vectors) < 1e12).all():
        raise RecordError("its header does not hold a scale and three cell vectors")
    # A potential's name can follow its element, as in Na_pv/6a2f546d.
    symbols = [re.split("[_/]", word)[0] for word in header[5].partition("!")[0].split()]
    counts = _counts(header)
    if len(symbols) != len(counts):
        raise RecordError(f"it names {len(symbols)} elements and gives {len(counts)} counts")
    values, _ = columns(body, frame.atoms, 3, range(3), exact=False)
    with np.errstate(all="ignore"):  # what is not finite is refused with the other impossible geometries
        is_volume = scale[0] < 0  # VASP takes a negative scale for the cell's volume
        factor = np.cbrt(-scale[0] / abs(np.linalg.det(vectors))) if is_volume else np.array(scale)
        cell = np.array(vectors) * factor
        is_cartesian = mode.strip()[:1] in ("c", "C", "k", "K")
        record.positions = values.T * factor if is_cartesian else values.T @ cell
    record.numbers = np.repeat(elements(symbols), counts)
    record.cell = cell.ravel()
    record.pbc = (True,) * 3
