"""NumPy archives as MD17 and revised MD17 have them: one molecule, and arrays with a row for each frame."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from molmill.formats.options import ReadOptions
from molmill.formats.records import DECODED, NOT_READ, Frame, check_count, library_errors
from molmill.formats.streams import check_expansion, on_disk
from molmill.formats.text import stem
from molmill.record import Record, RecordError
from molmill.units import standard

# What each array is called in MD17, and in its revision.
_KEYS = {
    "positions": ("R", "coords"),
    "numbers": ("z", "nuclear_charges"),
    "energy": ("E", "energies"),
    "forces": ("F", "forces"),
}
_CHUNK_BYTES = 1 << 18  # of an array that are read at a time


class _Array(NamedTuple):
    """An array with a row for each frame."""

    key: str  # in the archive
    name: str  # in a record
    kind: str  # positions, cell, text, or the attribute of a record that takes it
    factor: float  # which leads to molmill's unit


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each row of the positions, with the same row of every other array that has as many."""
    with on_disk(stream) as path, library_errors("a NumPy archive"), zipfile.ZipFile(path) as archive:
        check_expansion(archive, source)
        headers = {name.removesuffix(".npy"): _header(archive.open(name)) for name in archive.namelist()}
        shapes = {key: shape for key, (shape, _, _) in headers.items()}
        keys = _checked_keys(shapes)
        count, atoms, _ = shapes[keys["positions"]]
        others = [key for key, shape in shapes.items() if shape and key not in (keys["numbers"], "lattice")]
        with np.load(path) as whole:
            length, units = _stated_units(whole, stem(source))
            molecule = _molecule(whole, keys["numbers"], length)
        if unread := [key for key in others if shapes[key][0] != count]:
            molecule.tags[NOT_READ] = f"{', '.join(unread)}, for lack of a row for each frame"

        names = {key: name for name, key in keys.items()}
        arrays = []
        for key in (key for key in others if key not in unread):
            name = names.get(key, key)
            kind = _kind(name, shapes[key][1:], headers[key][2], atoms)
            factor = length if kind in ("positions", "cell") else 1.0
            if name in units:
                molecule.units[name], factor = standard(units[name])
            arrays.append(_Array(key, name, kind, factor))
        rows = zip(*(_rows(archive.open(f"{array.key}.npy"), array) for array in arrays), strict=True)
        for record, row in enumerate(rows, 1):
            yield Frame(source, record, DECODED, atoms, "", decode=partial(_record, molecule, arrays, row))


def _checked_keys(shapes: dict[str, tuple[int, ...]]) -> dict[str, str]:
    """Return the archive's key for each of MD17's arrays, which is empty for one that it lacks."""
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
    return keys


def _kind(name: str, shape: tuple[int, ...], dtype: np.dtype, atoms: int) -> str:
    """Tell what an array is from the shape of one row. Three numbers of a triatomic molecule are taken for a vector."""
    if name == "positions" or (name == "cell" and shape == (3, 3)):
        return name
    if dtype.kind not in "fiub":
        return "text"
    if math.prod(shape) == 1:
        return "fields"
    if shape[0] == atoms and (len(shape) > 1 or atoms != 3):
        return "atom_fields" if math.prod(shape) == atoms else "atom_vector_fields"
    return "vector_fields"


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read an array's shape, whether it is in Fortran's order, and its type. The member is left at its first number."""
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _rows(member: IO[bytes], array: _Array) -> Iterator[Any]:
    """Yield an array's rows in molmill's units, each in the shape that a record has it in."""
    for chunk in _chunks(member):
        if array.kind == "text":
            yield from (" ".join(np.ravel(row).astype(str)) for row in chunk)
            continue
        values = np.multiply(chunk, array.factor, dtype=np.float64)
        if array.kind == "fields":
            yield from values.ravel().tolist()
        elif array.kind in ("positions", "atom_vector_fields"):
            yield from values.reshape(*values.shape[:2], -1)
        else:
            yield from values.reshape(len(values), -1)


def _chunks(member: IO[bytes]) -> Iterator[np.ndarray]:
    """Yield an array in parts of a few rows. NumPy itself would load it whole."""
    shape, is_transposed, dtype = _header(member)
    if is_transposed or dtype.hasobject:
        member.seek(0)
        yield np.lib.format.read_array(member)
        return
    row_bytes = dtype.itemsize * math.prod(shape[1:])
    at_once = max(1, _CHUNK_BYTES // max(1, row_bytes))
    for start in range(0, shape[0], at_once):
        count = min(at_once, shape[0] - start)
        yield np.frombuffer(member.read(count * row_bytes), dtype).reshape(count, *shape[1:])


def _stated_units(whole: Mapping[str, np.ndarray], name: str) -> tuple[float, dict[str, str]]:
    """Return the file's unit of length in Å, and the units of its fields.

    The published sets are in kcal/mol, but a user's own file with the same keys may be in any unit.
    """

    def text(key: str, default: str) -> str:
        return str(whole[key].astype(str)) if key in whole else default

    is_published = "theory" in whole or "old_indices" in whole or "md17" in name.lower()
    length, energy = text("r_unit", "angstrom"), text("e_unit", "kcal/mol" if is_published else "")
    if standard(length)[0] != "Å":
        raise RecordError(f"its r_unit is {length[:20]!r}, which is no unit of length that molmill knows")
    force = f"{energy}/{length}"
    units = {"energy": energy, "old_energies": energy, "forces": force, "old_forces": force}
    return standard(length)[1], units if energy else {}


def _molecule(whole: Mapping[str, np.ndarray], numbers_key: str, length: float) -> Record:
    """Return a record of what all the frames share: the elements, and a cell if there is one."""
    numbers = whole[numbers_key]
    molecule = Record(np.where((numbers > 0) & (numbers <= 118), numbers, 0).astype(np.uint8))
    if "lattice" in whole:  # whose columns are the cell's vectors
        molecule.cell, molecule.pbc = whole["lattice"].reshape(3, 3).T.ravel() * length, (True,) * 3
    return molecule


def _record(molecule: Record, arrays: list[_Array], rows: tuple[Any, ...]) -> Record:
    record = molecule.copy()
    for (_, name, kind, _), row in zip(arrays, rows, strict=True):
        if kind == "positions":
            record.positions = row
        elif kind == "cell":
            record.cell, record.pbc = row, row.reshape(3, 3).any(axis=1)
        elif kind in ("fields", "text"):
            record.state(name, row)
        elif kind == "vector_fields":
            record.state_array(name, row)
        else:
            getattr(record, kind)[name] = row
    return record
