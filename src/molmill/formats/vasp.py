"""VASP's XDATCAR, POSCAR and CONTCAR files.

They have a reader of their own because ASE reads an XDATCAR only whole, which would not bound the memory.
"""

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import numpy as np

from molmill.formats.atom_types import elements_of_types
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import as_number, columns, elements, integer, lines, numbers
from molmill.record import MOVE_MASK, Record, RecordError

_CELL_LINES = 5  # a title, a scale and three cell vectors
_HEADER = 7  # lines, with those of the elements and of their counts
_MODE = re.compile(r"\s*(?:(?:direct|cartesian)(?:\s+configuration.*)?|konfig.*)\s*", re.IGNORECASE)
_COMMENT = re.compile(r"[!#].*")
_SELECTIVE = "(selective dynamics)"  # is added to a frame's line that says Direct or Cartesian
_FLAG = re.compile(r"(?<!\S)\.?([TF])(?:RUE|ALSE)?\.?(?!\S)")  # whether a coordinate may move
_TOUCHING = re.compile(r"(?<=\d)-")  # a minus sign that follows a number which has filled its column
_MAX_ATOM_LINE = 200  # characters of an atom's line that are kept


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each configuration, as the text of a whole POSCAR.

    An XDATCAR repeats its header only if the cell changes, so each frame is given the latest header.
    """
    text = lines(stream)
    cell_lines = list(islice(text, _CELL_LINES))
    name = source.rpartition("/")[2].upper()
    is_poscar = "POSCAR" in name or "CONTCAR" in name
    record = 0
    while cell_lines:
        header, mode = _header(cell_lines, text)
        atoms = sum(_counts(header[-1]))
        check_count(atoms)
        # What follows the atoms of a POSCAR is their velocities, and not another configuration.
        is_trajectory = "onfig" in mode or "XDATCAR" in name or not (mode.strip() or is_poscar)
        first_rows: list[str] = []
        while True:
            record += 1
            rows = [line[:_MAX_ATOM_LINE] for line in islice(chain(first_rows, text), atoms)]
            yield Frame(source, record, "vasp", atoms, "\n".join([*header, mode, *rows, ""]))
            following = _up_to_text(text)
            # Velocities follow a blank line or the word Cartesian.
            is_trajectory |= not is_poscar and "".join(following).strip().lower() == "direct"
            if not following or not is_trajectory:
                break
            if _MODE.fullmatch(following[-1]):
                mode, first_rows = following[-1], []
            elif len(following) > 1 and _count_numbers(following[-1]) == 3:  # a blank line stands for Direct
                mode, first_rows = "", following[-1:]
            else:
                break
        cell_lines = _next_cell(chain(following, text), is_trajectory)


def _up_to_text(text: Iterator[str]) -> list[str]:
    """Return the next line that is not blank, after one blank line if any precede it. At the end, return none."""
    blank: list[str] = []
    for line in text:
        if line.strip():
            return [*blank, line]
        blank = [""]
    return []


def _next_cell(text: Iterator[str], is_trajectory: bool) -> list[str]:
    """Find the title, scale and cell of the next header, if there is one. Only a POSCAR may have other lines first."""
    window = deque[str](maxlen=_CELL_LINES)
    for skipped, line in enumerate(text, 1 - _CELL_LINES):
        window.append(line)
        if skipped >= 0 and [_count_numbers(row) for row in window][1:] == [1, 3, 3, 3]:
            if not window[0].lstrip().lower().startswith("lattice velocities"):
                return list(window)
            window.clear()
        if is_trajectory and skipped > 0:
            break
    if is_trajectory and window:
        raise RecordError("truncated or damaged: what follows its last configuration is neither another nor a header")
    return []


def _count_numbers(line: str) -> int:
    """Count the words of a line that has only numbers. Any other line gives 0."""
    words = _TOUCHING.sub(" -", line).split()
    return len(words) if all(as_number(word) is not None for word in words) else 0


def _header(cell_lines: list[str], text: Iterator[str]) -> tuple[list[str], str]:
    """Read the rest of a header. Return its seven lines, and the line that says what kind the coordinates are.

    VASP wraps the elements and their counts after twenty, and VASP 4 has no line of elements.
    """
    symbols: list[str] = []
    counts: list[str] = []
    for line in text:
        words = _COMMENT.sub("", line).split()
        if not counts and words and not words[0].lstrip("-").isdigit():
            symbols += words
        else:
            counts += words
            if len(counts) >= len(symbols) or len(words) < 20:
                break
    mode = next(text, None)
    if mode is not None and mode.strip()[:1] in ("s", "S"):  # selective dynamics
        mode = next(text, None)
        mode = mode and f"{mode.strip()} {_SELECTIVE}"
    if mode is None:
        raise RecordError("truncated: it ends within its header")
    return [*cell_lines, " ".join(symbols), " ".join(counts)], mode


def _counts(line: str) -> list[int]:
    counts = [integer(word, "a count of atoms") for word in line.split()]
    if min(counts, default=0) < 0:
        raise RecordError("a count of atoms is negative")
    return counts


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a POSCAR's periodic cell and its Cartesian positions, both scaled to Å."""
    *header, mode, body = frame.text.split("\n", _HEADER + 1)
    record.name = header[0].strip()
    rows = [_TOUCHING.sub(" -", _COMMENT.sub("", line)).split() for line in header[1:5]]
    scale, *vectors = (numbers(words[:3]) for words in rows)
    if len(scale) not in (1, 3) or any(len(row) != 3 for row in vectors) or not (np.abs(vectors) < 1e12).all():
        raise RecordError("its header does not hold a scale and three cell vectors")
    try:
        values, _ = columns(body, frame.atoms, 3, range(3), exact=False)
    except RecordError:
        values, _ = columns(_TOUCHING.sub(" -", body), frame.atoms, 3, range(3), exact=False)
    with np.errstate(all="ignore"):  # what is not finite is refused with the other impossible geometries
        is_volume = scale[0] < 0  # VASP takes a negative scale for the cell's volume
        factor = np.cbrt(-scale[0] / abs(np.linalg.det(vectors))) if is_volume else np.array(scale)
        cell = np.array(vectors) * factor
        is_cartesian = mode.strip()[:1] in ("c", "C", "k", "K") and not mode.strip().lower().startswith("konfig")
        record.positions = values.T * factor if is_cartesian else values.T @ cell
    counts = _counts(header[6])
    record.numbers = np.repeat(_species(header[5], len(counts), record, options), counts)
    record.cell = cell.ravel()
    record.pbc = (True,) * 3
    if mode.endswith(_SELECTIVE):
        flags = [
            " ".join(_FLAG.findall(_COMMENT.sub("", line).upper())[:3]) for line in body.split("\n")[: frame.atoms]
        ]
        record.atom_tags[MOVE_MASK] = np.array([own if len(own) == len("T T T") else "T T T" for own in flags], object)


def _species(line: str, count: int, record: Record, options: ReadOptions) -> np.ndarray:
    """Return the atomic numbers of a header's `count` species, from its line of elements or else from data.types."""
    # A potential's name can follow its element, as in Na_pv/6a2f546d.
    symbols = [re.split("[_/]", word)[0] for word in line.split()]
    if not symbols and not options.types:
        raise RecordError("it names no elements, as in VASP 4; list them in their order, as in data.types=[Na,Cl]")
    species = elements(symbols) if symbols else elements_of_types(record, range(1, count + 1), options.type_numbers)
    if len(species) != count or not species.all():
        raise RecordError(f"it names {np.count_nonzero(species)} elements and gives {count} counts")
    return species
