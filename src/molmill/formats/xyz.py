"""XYZ and extended XYZ, and the layouts in which QM9 and QM7b are distributed."""

import io
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import IO

import numpy as np

from molmill.elements import SYMBOLS
from molmill.formats.records import MAX_ATOMS, Frame, Record, RecordError
from molmill.units import BOHR, HARTREE, KCAL_PER_MOL

MAX_LINE = 1_000_000  # characters

# Each field's unit in molmill and the factor that leads there from the file's.
QM9_FIELDS = {
    **dict.fromkeys(["A", "B", "C"], ("GHz", 1.0)),
    "mu": ("D", 1.0),
    "alpha": ("Å³", BOHR**3),
    **dict.fromkeys(["homo", "lumo", "gap"], ("eV", HARTREE)),
    "r2": ("Å²", BOHR**2),
    **dict.fromkeys(["zpve", "U0", "U", "H", "G"], ("eV", HARTREE)),
    "Cv": ("cal/(mol K)", 1.0),
}
QM7B_FIELDS = {
    "ae_pbe0": ("eV", KCAL_PER_MOL),
    **dict.fromkeys(["p_pbe0", "p_scs"], ("Å³", 1.0)),
    **{f"{level}_{method}": ("eV", 1.0) for level in ("homo", "lumo") for method in ("gw", "pbe0", "zindo")},
    **dict.fromkeys(["ip_zindo", "ea_zindo", "e1_zindo", "emax_zindo"], ("eV", 1.0)),
    "imax_zindo": ("arb. units", 1.0),
}
_QM9_COMMENT = re.compile(r"\s*gdb9?\s+(\d{1,9})(?:\s+\S+){15}\s*")
_QM7B_FIRST_COMMENT = "-420.9337343048892"
_NUMBERS = {spelling: z for z, symbol in enumerate(SYMBOLS) if z for spelling in (symbol.lower(), str(z))}
_NUMBERS |= {symbol: z for z, symbol in enumerate(SYMBOLS) if z}
_PAIR = re.compile(
    r"""(?<!\S)("[^"]*"|[^\s="]+)\s*=\s*("(?:[^"\\]|\\.)*+"|'[^']*'|\{[^{}]*\}|\[(?:[^\[\]]|\[[^\[\]]*\])*+\]|\S+)"""
)
_FORTRAN_EXPONENT = re.compile(r"(?<=[\d.])(?:\*\^|[dD])(?=[-+]?\d)")


def split(stream: IO[bytes], source: str) -> Iterator[Frame]:
    """Cut at each line that holds only a count, so that a short frame costs only itself."""
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
    lines: list[str] = []
    record, count, layout = 0, -1, "qm7b" if "dsgdb7njp" in source else "xyz"
    while line := text.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            yield Frame(source, max(record, 1), "unreadable", 0, f"a line is longer than {MAX_LINE:,} characters")
            return
        word = line.strip()
        if word.isdecimal() and len(word) < 16 and (count < 0 or lines):
            if count >= 0:
                yield Frame(source, record, layout, count, "".join(lines))
            record, count, lines = record + 1, int(word), []
        elif count >= 0:
            if record == 1 and not lines and word.startswith(_QM7B_FIRST_COMMENT):
                layout = "qm7b"
            if (word or not lines) and len(lines) < count + 5 and (count <= MAX_ATOMS or not lines):
                lines.append(line)
        elif word:
            yield Frame(source, 1, "unreadable", 0, f"it starts with {word[:40]!r}, not with a count of atoms in UTF-8")
            return
    if count >= 0:
        yield Frame(source, record, layout, count, "".join(lines))
    else:
        yield Frame(source, 1, "unreadable", 0, "the file is empty")


def qm9_index(frame: Frame) -> int | None:
    match = _QM9_COMMENT.fullmatch(frame.text.partition("\n")[0])
    return int(match[1]) if match else None


def parse(frame: Frame) -> Record:
    comment, rows, rest = _lines(frame)
    if (index := qm9_index(frame)) is not None:
        return _parse_qm9(index, comment, rows, rest)
    if rest:
        raise RecordError(f"it declares {frame.atoms} atoms, but more lines follow them: {rest[0].strip()[:40]!r}")
    pairs = {_unquoted(key): _unquoted(value) for key, value in _PAIR.findall(comment)} if "=" in comment else {}
    reserved = {key.lower(): pairs.pop(key) for key in list(pairs) if key.lower() in _RESERVED}
    record = _atoms(rows, reserved.get("properties", "species:S:1:pos:R:3"), exact="properties" in reserved)
    _read_reserved(record, reserved)
    for key, value in pairs.items():
        try:
            record.fields[key] = _number(value.rstrip(",;"))
        except RecordError:
            record.tags[key] = value
    if not (pairs or reserved):
        try:
            record.fields = {f"value_{place}": _number(word) for place, word in enumerate(comment.split(), 1)}
        except RecordError:
            record.name = comment.strip()
    if not record.name and frame.record == 1:
        record.name = PurePath(frame.source).name.partition(".")[0]
    return record


def parse_qm7b(frame: Frame) -> Record:
    comment, rows, rest = _lines(frame)
    if rest or len(comment.split()) != len(QM7B_FIELDS):
        return parse(frame)
    record = _atoms(rows, "species:S:1:pos:R:3", exact=True)
    record.name = f"qm7b_{frame.record}"
    return _with_properties(record, QM7B_FIELDS, comment.split())


def _parse_qm9(index: int, comment: str, rows: list[list[str]], rest: list[str]) -> Record:
    if len(rest) not in (0, 3):
        raise RecordError(f"truncated: {len(rest)} lines follow the atoms, where QM9 has frequencies, SMILES and InChI")
    record = _atoms(rows, "species:S:1:pos:R:3:mulliken:R:1", exact=True)
    record.name, record.units["mulliken"], record.fields["index"] = f"gdb_{index}", "e", index
    if rest:
        record.tags["smiles"] = rest[1].split()[0]
    return _with_properties(record, QM9_FIELDS, comment.split()[2:])


def _with_properties(record: Record, table: dict[str, tuple[str, float]], words: list[str]) -> Record:
    for (name, (unit, factor)), value in zip(table.items(), _numbers(words), strict=True):
        record.fields[name], record.units[name] = value * factor, unit
    return record


def _lines(frame: Frame) -> tuple[str, list[list[str]], list[str]]:
    """The comment, the words of each atom's line, and the lines after those."""
    if not 0 < frame.atoms <= MAX_ATOMS:
        raise RecordError(f"it declares {frame.atoms:,} atoms; a structure has from 1 to {MAX_ATOMS:,}")
    comment, *lines = frame.text.removesuffix("\n").split("\n")
    if len(lines) < frame.atoms:
        raise RecordError(f"truncated: it declares {frame.atoms} atoms and has {len(lines)} after its comment line")
    return comment, [line.split() for line in lines[: frame.atoms]], lines[frame.atoms :]


def _atoms(rows: list[list[str]], properties: str, exact: bool) -> Record:
    species, position, scalars, width = _columns(properties)
    if min(map(len, rows)) < width or (exact and max(map(len, rows)) > width):
        atom, row = next((i, row) for i, row in enumerate(rows, 1) if len(row) < width or (exact and len(row) > width))
        state = "truncated: " if len(row) < width else ""
        raise RecordError(f"{state}atom {atom} has {len(row)} columns where {width} are expected")
    columns = list(zip(*rows, strict=False))
    numbers = [_NUMBERS.get(word) or _NUMBERS.get(word.lower()) for word in columns[species]]
    if None in numbers:
        atom = numbers.index(None)
        raise RecordError(f"unknown element {columns[species][atom][:20]!r} at atom {atom + 1}")
    wanted = [position, position + 1, position + 2, *(place for _, place in scalars)]
    values = np.array([_numbers(columns[place]) for place in wanted])
    return Record(numbers, values[:3].T, atom_fields={name: values[3 + i] for i, (name, _) in enumerate(scalars)})


@lru_cache(maxsize=64)
def _columns(properties: str) -> tuple[int, int, list[tuple[str, int]], int]:
    """From extended XYZ's Properties: the columns of the element, of x and of each number, and the column count."""
    if not re.fullmatch(r"(?:[^:]+:[SRIL]:[1-9]\d{0,5}:)+", properties + ":"):
        raise RecordError(f"Properties={properties[:60]} is not a list of name:type:columns")
    words, found, width = properties.split(":"), {}, 0
    for name, kind, count in zip(words[::3], words[1::3], map(int, words[2::3]), strict=True):
        found[name], width = (width, kind, count), width + count
    species, position = found.pop("species", None) or found.pop("Z", None), found.pop("pos", None)
    if not species or not position or position[2] != 3:
        raise RecordError(f"Properties={properties[:60]} lacks species or pos:R:3")
    scalars = [(name, place) for name, (place, kind, count) in found.items() if kind in "RI" and count == 1]
    return species[0], position[0], scalars, width


_RESERVED = ("properties", "lattice", "pbc", "name", "charge", "total_charge")


def _read_reserved(record: Record, reserved: dict[str, str]) -> None:
    record.name = reserved.get("name", "")
    record.charge = _number(reserved.get("total_charge", reserved.get("charge", "0")).rstrip(",;"))
    if "lattice" in reserved:
        record.cell, record.pbc = [_number(word) for word in _items(reserved["lattice"])], (True,) * 3
        if len(record.cell) != 9:
            raise RecordError(f"its Lattice has {len(record.cell)} numbers, not 9")
    if "pbc" in reserved:
        flags = _items(reserved["pbc"].lower())
        if len(flags) not in (1, 3) or not set(flags) <= {"t", "f", "true", "false", "1", "0"}:
            raise RecordError(f"pbc={reserved['pbc'][:40]!r} is not three of T and F")
        record.pbc = [flag[0] in "t1" for flag in flags] * (3 // len(flags))


def _items(text: str) -> list[str]:
    return re.findall(r"[^\s,\[\]{}]+", text)


def _unquoted(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if quoted else text


def _number(word: str) -> float:
    try:
        if "_" not in word:  # Python would read 1_2 as twelve
            return float(_FORTRAN_EXPONENT.sub("e", word) if "^" in word or "d" in word.lower() else word)
    except ValueError:
        pass
    hint = "; write a decimal point, not a comma" if re.fullmatch(r"[-+]?\d+,\d+", word) else ""
    raise RecordError(f"{word[:40]!r} is not a number{hint}")


def _numbers(words: Sequence[str]) -> list[float]:
    try:
        return list(map(float, words))
    except ValueError:
        return list(map(_number, words))
