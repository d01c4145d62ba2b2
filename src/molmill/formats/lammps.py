"""LAMMPS text dumps. They have a reader of their own because ASE would take atom types for atomic numbers."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.formats.atom_types import elements_of_types, keep_atoms, leave_out_massless
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import as_words, columns, elements, marker, number, numbers, pieces
from molmill.record import Record, RecordError
from molmill.units import give_units

# The unit of forces in the two of LAMMPS's unit styles whose lengths are in Å.
_UNITS = {"metal": {"forces": "eV/Å"}, "real": {"forces": "kcal/mol/Å"}}
_TIMESTEP = "ITEM: TIMESTEP"
_START = marker(_TIMESTEP)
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
    for record, piece in enumerate(_time_steps(stream)):
        if units := re.search(r"ITEM: UNITS\s+(\w+)", piece[:200]):
            stated = units[1]
        check_unit_style(stated, options)
        if record:
            count = _COUNT.search(piece)
            atoms = int(count[1]) if count else 0
            yield Frame(source, record, "lammps", atoms, f"ITEM: UNITS\n{stated}\n{piece}")


def _time_steps(stream: IO[bytes]) -> Iterator[str]:
    """Cut a dump before each time step. A restart appends its first one to the line at which a run was killed."""
    for piece in pieces(stream, _START):
        while (glued := piece.find(_TIMESTEP, 1)) > 0:
            yield piece[:glued]
            piece = piece[glued:]
        yield piece


def check_unit_style(style: str, options: ReadOptions) -> None:
    """Raise `RecordError` if a file states one of LAMMPS's unit styles whose lengths are not in Å."""
    if style and style not in _UNITS and not options.length_unit:
        raise RecordError(f"its lengths are in LAMMPS's {style} units, not in Å; set data.length_unit")


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record from one time step, with the atoms sorted by id and scaled coordinates made Cartesian.

    Numeric columns become atom fields, and those of a force or a velocity become a vector field.
    """
    items: dict[str, tuple[list[str], str]] = {}
    for item in frame.text.split("ITEM: ")[1:]:
        head, _, body = item.partition("\n")
        first, *rest = head.split() or [""]
        items.setdefault(first, (rest, body))
    if missing := [name for name in ("TIMESTEP", "NUMBER", "BOX", "ATOMS") if name not in items]:
        raise RecordError(f"truncated: it has no ITEM: {missing[0]}")
    check_count(frame.atoms)
    record.fields["timestep"] = number(items["TIMESTEP"][1])
    box_head, box_body = items["BOX"]
    cell, origin, record.pbc = _box(box_head, box_body)
    record.cell = cell.ravel()
    names, body = items["ATOMS"]
    if not body.endswith("\n"):
        raise RecordError("truncated: its atoms stop within a line")
    _read_atoms(names, body, frame.atoms, record, options, cell=cell, origin=origin)
    style = items["UNITS"][1].strip()
    give_units(record, _UNITS.get(style, {}))
    if not style:
        record.length_unit = "unknown"


def _read_atoms(
    names: list[str], body: str, atoms: int, record: Record, options: ReadOptions, cell: np.ndarray, origin: np.ndarray
) -> None:
    """Fill in the elements, positions and atom fields from the item ATOMS, whose columns are called `names`."""
    axes = next((axes for axes in _POSITIONS if set(axes) <= set(names)), None)
    label = next((name for name in ("element", "type", "typelabel") if name in names), None)
    if not axes or not label:
        raise RecordError(f"it needs x, y, z and element or type among its columns: {' '.join(names)[:80]}")
    if "type" in names and (options.types or _has_default_elements(names, body)):
        label = "type"
    skipped = {"element", "type", "typelabel", *(name for parts in _POSITIONS for name in parts)}
    fields = [name for name in dict.fromkeys(names) if name not in skipped]
    wanted = [names.index(name) for name in (*axes, *fields)]
    values, labels = columns(body, atoms, len(names), wanted, names.index(label))
    record.atom_fields = dict(zip(fields, values[3:], strict=True))
    for name, parts in _VECTORS.items():
        if set(parts) <= set(fields):
            record.atom_vector_fields[name] = np.column_stack([record.atom_fields.pop(part) for part in parts])
    with np.errstate(all="ignore"):  # what is not finite is refused with the other impossible geometries
        record.positions = values[:3].T @ cell + origin if "s" in axes[0] else values[:3].T
    if label == "element":
        record.numbers = elements(labels)
    else:
        masses = record.atom_fields.get("mass")
        by_type = None if masses is None else dict(zip(as_words(labels), masses.tolist(), strict=True))
        record.numbers = elements_of_types(record, labels, options.type_numbers, by_type)
    # Each processor writes its own atoms, so their order changes from frame to frame.
    order = np.argsort(record.atom_fields.pop("id", np.arange(atoms)), kind="stable")
    keep_atoms(record, order)
    leave_out_massless(record, np.asarray(labels)[order])


def _has_default_elements(names: list[str], body: str) -> bool:
    """Tell whether atoms of several types are all called C, which LAMMPS writes unless it is told their elements."""
    if "element" not in names:
        return False
    element, kind = names.index("element"), names.index("type")
    if body[: body.find("\n")].split()[element : element + 1] != ["C"]:
        return False
    words = body.split()
    return set(words[element :: len(names)]) == {"C"} and len(set(words[kind :: len(names)])) > 1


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
