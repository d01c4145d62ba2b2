"""LAMMPS text dumps. They have a reader of their own because ASE would take atom types for atomic numbers."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.elements import NUMBERS
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import columns, elements, integer, marker, number, numbers, pieces
from molmill.record import Record, RecordError

UNITLESS = "lammps without units"  # the layout of a frame whose file does not state them
_START = marker("ITEM: TIMESTEP")
_COUNT = re.compile(r"ITEM: NUMBER OF ATOMS\s+([0-9]{1,15})")
_POSITIONS = [[f"{axis}{form}" for axis in "xyz"] for form in ("", "u", "s", "su")]
_VECTORS = {  # the columns of each
    "forces": ("fx", "fy", "fz"),
    "velocities": ("vx", "vy", "vz"),
    "dipoles": ("mux", "muy", "muz"),
    "images": ("ix", "iy", "iz"),
}


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each time step of a dump.

    A dump states its units only with `dump_modify units yes`, and then only before its first frame.
    """
    stated = ""
    for record, piece in enumerate(pieces(stream, _START)):
        if units := re.search(r"ITEM: UNITS\s+(\w+)", piece[:200]):
            stated = units[1]
        if stated not in ("", "real", "metal") and not options.length_unit:
            raise RecordError(f"its lengths are in LAMMPS's {stated} units, not in Å; set data.length_unit")
        if record:
            count = _COUNT.search(piece)
            layout = "lammps" if stated else UNITLESS
            atoms = int(count[1]) if count else 0
            yield Frame(source, record, layout, atoms, piece)


def parse_unitless(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Parse a time step of a dump that states no units, and mark the record so that its lengths are checked."""
    parse(frame, record, options)
    record.unitless = not options.length_unit


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record from one time step, with the atoms sorted by id and scaled coordinates made Cartesian.

    Scalar columns become atom fields. Of vectors such as forces, only the names are kept.
    """
    items = {}
    for item in frame.text.split("ITEM: ")[1:]:
        head, _, body = item.partition("\n")
        first, *rest = head.split() or [""]
        items[first] = rest, body
    if missing := [name for name in ("TIMESTEP", "NUMBER", "BOX", "ATOMS") if name not in items]:
        raise RecordError(f"truncated: it has no ITEM: {missing[0]}")
    check_count(frame.atoms)
    record.fields["timestep"] = number(items["TIMESTEP"][1])
    box_head, box_body = items["BOX"]
    cell, origin, record.pbc = _box(box_head, box_body)
    record.cell = cell.ravel()
    names, body = items["ATOMS"]
    _read_atoms(names, body, frame.atoms, record, options, cell=cell, origin=origin)


def _read_atoms(
    names: list[str], body: str, atoms: int, record: Record, options: ReadOptions, cell: np.ndarray, origin: np.ndarray
) -> None:
    """Fill in the elements, positions and atom fields from the item ATOMS, whose columns are called `names`."""
    axes = next((axes for axes in _POSITIONS if set(axes) <= set(names)), None)
    label = next((name for name in ("element", "type") if name in names), None)
    if not axes or not label:
        raise RecordError(f"it needs x, y, z and element or type among its columns: {' '.join(names)[:80]}")
    if options.types and "type" in names:
        label = "type"
    vectors = {name: parts for name, parts in _VECTORS.items() if set(parts) <= set(names)}
    skipped = {"element", "type", "typelabel", *(name for parts in (*_POSITIONS, *vectors.values()) for name in parts)}
    fields = [name for name in dict.fromkeys(names) if name not in skipped]
    wanted = [names.index(name) for name in (*axes, *fields)]
    values, labels = columns(body, atoms, len(names), wanted, names.index(label))
    record.atom_fields = dict(zip(fields, values[3:], strict=True))
    # Each processor writes its own atoms, so their order changes from frame to frame.
    order = np.argsort(record.atom_fields.pop("id", np.arange(atoms)), kind="stable")
    record.atom_fields = {name: column[order] for name, column in record.atom_fields.items()}
    record.numbers = (elements(labels) if label == "element" else _by_type(np.asarray(labels), options))[order]
    positions = values[:3].T[order]
    with np.errstate(all="ignore"):  # what is not finite is refused with the other impossible geometries
        record.positions = positions @ cell + origin if "s" in axes[0] else positions
    record.vectors = tuple(vectors)


def _by_type(types: np.ndarray, options: ReadOptions) -> np.ndarray:
    distinct, places = np.unique(types, return_inverse=True)
    kinds = [integer(word.decode("latin-1") if isinstance(word, bytes) else str(word), "a type") for word in distinct]
    symbols = options.type_symbols
    if unknown := sorted(set(kinds) - set(symbols)):
        raise RecordError(
            f"it does not say which element type {unknown[0]} is; list them by type, as in data.types=[O,H]"
        )
    return np.array([NUMBERS[symbols[kind]] for kind in kinds], np.uint8)[places]


def _box(head: list[str], body: str) -> tuple[np.ndarray, np.ndarray, list[bool]]:
    """Return the (3, 3) cell, its (3,) origin and which axes are periodic, from the item BOX BOUNDS.

    LAMMPS gives a tilted box by its tilts and the bounds of the upright box around it.
    """
    rows = [numbers(words) for line in body.split("\n") if (words := line.split())]
    if "abc" in head:  # each line has a cell vector and a coordinate of the origin
        width = 4
    elif "xy" in head:  # each line has two bounds and a tilt
        width = 3
    else:
        width = 2
    if [len(row) for row in rows] != [width] * 3 or not (np.abs(rows) < 1e12).all():
        raise RecordError(f"its BOX BOUNDS are not three lines of {width} numbers")
    flags = [word for word in head if re.fullmatch("[pfsm]{2}", word)]
    if len(flags) != 3:
        raise RecordError('its BOX BOUNDS do not say which axes are periodic; add "pp pp pp" if all are')
    pbc = [flag == "pp" for flag in flags]
    box = np.array(rows)
    if width == 4:
        return box[:, :3], box[:, 3], pbc
    xy, xz, yz = box[:, 2] if width == 3 else (0, 0, 0)
    low = box[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    x, y, z = box[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0] - low
    return np.array([[x, 0, 0], [xy, y, 0], [xz, yz, z]]), low, pbc
