"""NumPy archives as MD17 and revised MD17 have them: one molecule, and arrays with a row for each frame."""

import math
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from molmill.formats.options import ReadOptions
from molmill.formats.records import DECODED, NOT_READ, Frame, check_count, library_errors
from molmill.formats.streams import check_expansion, on_disk
from molmill.formats.text import stem
from molmill.record import Record, RecordError
from molmill.units import give_units, standard

# What each array is called in MD17, and in its revision.
_KEYS = {
    "positions": ("R", "coords"),
    "numbers": ("z", "nuclear_charges"),
    "energy": ("E", "energies"),
    "forces": ("F", "forces"),
}
_CHUNK_BYTES = 1 << 18  # of an array that are read at a time


class _Molecule(NamedTuple):
    """What all the frames share."""

    numbers: np.ndarray
    cell: np.ndarray | None  # (3, 3), in the file's unit of length
    units: dict[str, str]  # by field, as the file has them
    angstroms: float  # in the file's unit of length
    unread: str  # the arrays that are not understood


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each row of the positions, with the same row of every other array that has as many."""
    with on_disk(stream) as path, library_errors("a NumPy archive"), zipfile.ZipFile(path) as archive:
        check_expansion(archive, source)
        shapes = {name.removesuffix(".npy"): _header(archive.open(name))[0] for name in archive.namelist()}
        keys = {name: next((key for key in choices if key in shapes), "") for name, choices in _KEYS.items()}
        if len(shapes.get(keys["positions"], ())) != 3 or len(shapes.get(keys["numbers"], ())) != 1:
            raise RecordError(
                "it lacks MD17's arrays R (frames, atoms, 3) and z (atoms,), or coords and nuclear_charges; "
                f"it has {', '.join(shapes)[:200]}"
            )
        count, atoms, axes = shapes[keys["positions"]]
        check_count(atoms)
        if shapes[keys["numbers"]] != (atoms,) or axes != 3:
            raise RecordError(f"its {keys['positions']} does not have x, y and z for each atom of {keys['numbers']}")
        for key in keys["energy"], keys["forces"]:
            if key and shapes[key][:1] != (count,):
                raise RecordError(f"its {key} does not have a row for each of its {count:,} frames")

        names = {key: name for name, key in keys.items()}
        by_frame = [
            key for key, shape in shapes.items() if shape[:1] == (count,) and key not in (keys["numbers"], "lattice")
        ]
        unread = [key for key, shape in shapes.items() if shape and key not in (*by_frame, keys["numbers"], "lattice")]
        with np.load(path) as arrays:
            molecule = _molecule(arrays, keys["numbers"], stem(source), ", ".join(unread))
        rows = zip(*(_rows(archive.open(f"{key}.npy")) for key in by_frame), strict=True)
        by_name = [names.get(key, key) for key in by_frame]
        for record, row in enumerate(rows, 1):
            yield Frame(source, record, DECODED, atoms, "", decode=partial(_record, molecule, by_name, row))


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read an array's shape, whether it is in Fortran's order, and its type. The member is left at its first number."""
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _rows(member: IO[bytes]) -> Iterator[np.ndarray]:
    """Yield an array's rows while holding only a chunk of them. NumPy itself would load a member whole."""
    shape, is_transposed, dtype = _header(member)
    if is_transposed or dtype.hasobject:
        member.seek(0)
        yield from np.lib.format.read_array(member)
        return
    row_bytes = dtype.itemsize * math.prod(shape[1:])
    at_once = max(1, _CHUNK_BYTES // max(1, row_bytes))
    for start in range(0, shape[0], at_once):
        count = min(at_once, shape[0] - start)
        yield from np.frombuffer(member.read(count * row_bytes), dtype).reshape(count, *shape[1:])


def _molecule(arrays: np.lib.npyio.NpzFile, numbers_key: str, name: str, unread: str) -> _Molecule:
    """Read what the frames share. The published sets are in kcal/mol, but a user's own file may be in any unit."""

    def text(key: str, default: str) -> str:
        return str(arrays[key].astype(str)) if key in arrays else default

    is_published = "theory" in arrays or "old_indices" in arrays or "md17" in name.lower()
    length, energy = text("r_unit", "angstrom"), text("e_unit", "kcal/mol" if is_published else "")
    if standard(length)[0] != "Å":
        raise RecordError(f"its r_unit is {length[:20]!r}, which is no unit of length that molmill knows")
    units = {"energy": energy, "forces": f"{energy}/{length}"} if energy else {}
    units |= {f"old_{key}": units[field] for key, field in (("energies", "energy"), ("forces", "forces")) if units}
    numbers = arrays[numbers_key]
    return _Molecule(
        numbers=np.where((numbers > 0) & (numbers <= 118), numbers, 0).astype(np.uint8),
        cell=arrays["lattice"].reshape(3, 3).T if "lattice" in arrays else None,  # whose columns are the vectors
        units=units,
        angstroms=standard(length)[1],
        unread=unread,
    )


def _record(molecule: _Molecule, names: list[str], rows: tuple[np.ndarray, ...]) -> Record:
    record = Record(numbers=molecule.numbers)
    for name, row in zip(names, rows, strict=True):
        if name == "positions":
            record.positions = np.multiply(row, molecule.angstroms, dtype=np.float64)
        elif row.dtype.kind not in "fiub":
            record.state(name, " ".join(np.ravel(row).astype(str)))
        elif name in ("cell", "cells") and row.shape == (3, 3):
            record.cell, record.pbc = row.ravel() * molecule.angstroms, row.any(axis=1)
        elif row.shape[:1] == molecule.numbers.shape and name != "energy" and (row.ndim > 1 or len(row) not in (1, 3)):
            record.state_atom_array(name, row)
        else:
            record.state_array(name, row)
    if molecule.cell is not None:
        record.cell, record.pbc = molecule.cell.ravel() * molecule.angstroms, (True,) * 3
    if molecule.unread:
        record.tags[NOT_READ] = f"{molecule.unread}, for lack of a row for each frame"
    give_units(record, molecule.units)
    return record
