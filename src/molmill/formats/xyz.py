"""XYZ and extended XYZ, and the layouts in which QM9 and QM7b are distributed."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, NamedTuple

from molmill.formats.options import ReadOptions
from molmill.formats.output import complete_charges, element_symbols, one_line, property_texts
from molmill.formats.records import Frame, check_count
from molmill.formats.text import MAX_LINE, as_number, columns, elements, marker, numbers, pieces, state_text
from molmill.record import CHARGE_KEYS, Record, RecordError
from molmill.structures import Structures
from molmill.units import BOHR, HARTREE, KCAL_PER_MOL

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
_COUNT = marker(r"[ \t]*+[0-9]{1,15}+[ \t]*+\n")
_PAIR = re.compile(
    r"""(?<!\S)("[^"]*+"|[^\s="]++)\s*+=\s*+"""
    r"""("(?:[^"\\]++|\\.)*+"|'[^']*+'|\{[^{}]*+\}|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]|\S++)"""
)
_PLAIN = "species:S:1:pos:R:3"
_LAYOUT_KEYS = frozenset(("properties", "lattice", "pbc"))
_ORCA_ENERGY = re.compile(r"Coordinates from ORCA-job \S+ E\s+(-\d+\.\d+)\s*")
_MAX_ATOM_LINE = 2000  # characters for each atom that a frame declares


class _Columns(NamedTuple):
    """The layout of the atoms' lines. Columns are counted from 0."""

    species: int  # the column of the element
    numeric: list[int]  # the columns of x, y and z, and then of each scalar
    scalars: list[str]  # the names of the atom fields
    vectors: tuple[str, ...]  # the names of the properties with several columns, which are not read
    width: int  # the number of columns


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each structure.

    The text is cut at each line that holds only a count of atoms, so a truncated frame does not spoil the next one.
    """
    declared: list[str] = []  # the count of the frame whose comment, a bare whole number, was taken for a count

    def max_length(start: str) -> int:
        match = re.match(r"[ \t]*([0-9]{1,15})\s", declared[0] if declared else start)
        count = int(match[1]) if match else 1
        check_count(max(1, count))
        return 2 * MAX_LINE + _MAX_ATOM_LINE * count

    found = pieces(stream, _COUNT, max_length)
    if start := next(found).strip():
        raise RecordError(f"it starts with {start.splitlines()[0][:40]!r}, not with a count of atoms")
    layout = "qm7b" if "dsgdb7njp" in source else "xyz"
    for record, piece in enumerate(found, 1):
        count, _, text = piece.partition("\n")
        if not text:
            declared.append(piece)
            text = next(found, "")
            declared.clear()
        if record == 1 and text.lstrip().startswith(_QM7B_FIRST_COMMENT):
            layout = "qm7b"
        yield Frame(source, record, layout, int(count), text)


def qm9_index(frame: Frame) -> int | None:
    """Return the molecule's index in QM9 if the frame has QM9's comment line, and otherwise None."""
    match = _QM9_COMMENT.fullmatch(frame.text, 0, max(0, frame.text.find("\n")))
    return int(match[1]) if match else None


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record from a frame of plain XYZ, extended XYZ or QM9, which the comment line tells apart."""
    comment, _, body = frame.text.partition("\n")
    if "=" in comment:
        layout = _read_pairs(comment, record)
    elif (index := qm9_index(frame)) is not None:
        _parse_qm9(index, comment, body, frame.atoms, record)
        return
    else:
        layout = {}
        _read_free_text(comment, record)
    _read_atoms(body, frame.atoms, layout.get("properties", _PLAIN), record, exact="properties" in layout)
    if "initial_charges" in record.atom_fields and "charge" not in layout:
        record.charge_from(record.atom_fields["initial_charges"])
    if "lattice" in layout:
        record.cell, record.pbc = numbers(_items(layout["lattice"])), (True,) * 3
        if len(record.cell) != 9:
            raise RecordError(f"its Lattice has {len(record.cell)} numbers, not 9")
    if "pbc" in layout:
        record.pbc = _flags(layout["pbc"])


def parse_qm7b(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record from a frame of QM7b, whose comment line holds the 14 properties of `QM7B_FIELDS`.

    A frame with another comment line is parsed as ordinary XYZ.
    """
    comment, _, body = frame.text.partition("\n")
    if len(comment.split()) != len(QM7B_FIELDS):
        parse(frame, record, options)
        return
    record.name = f"qm7b_{frame.record}"
    _read_atoms(body, frame.atoms, _PLAIN, record, exact=True)
    _read_properties(record, QM7B_FIELDS, comment.split())


def _parse_qm9(index: int, comment: str, body: str, atoms: int, record: Record) -> None:
    record.name = f"gdb_{index}"
    record.units["mulliken"] = "e"
    record.fields["index"] = index
    lines = [line for line in body.split("\n") if line and not line.isspace()]
    rest = lines[atoms:]
    if len(rest) not in (0, 3):
        raise RecordError(f"truncated: {len(rest)} lines follow the atoms, where QM9 has frequencies, SMILES and InChI")
    _read_atoms("\n".join(lines[:atoms]) + "\n", atoms, f"{_PLAIN}:mulliken:R:1", record, exact=True)
    if rest:
        record.tags["smiles"] = rest[1].split()[0]
    _read_properties(record, QM9_FIELDS, comment.split()[2:])


def _read_properties(record: Record, table: dict[str, tuple[str, float]], words: list[str]) -> None:
    for (name, (unit, factor)), value in zip(table.items(), numbers(words), strict=True):
        record.fields[name], record.units[name] = value * factor, unit


def _read_pairs(comment: str, record: Record) -> dict[str, str]:
    """Take the comment's key=value pairs, and return those that say how to read the rest."""
    layout = {}
    if not (pairs := _PAIR.findall(comment)):
        _read_free_text(comment, record)
    for key, value in pairs:
        if key[0] == '"':
            key = _unquoted(key)
        if value[0] in "\"'":
            value = _unquoted(value)
        if (lower := key.lower()) in _LAYOUT_KEYS:
            layout[lower] = value
            continue
        if lower in CHARGE_KEYS:
            layout["charge"] = value
        state_text(record, key, value)
    return layout


def _read_free_text(comment: str, record: Record) -> None:
    """Take a comment of numbers alone as the fields value_1, value_2 and so on, and any other as the name."""
    values = [value for word in comment.split() if (value := as_number(word)) is not None]
    if len(values) == len(comment.split()):
        record.fields = {f"value_{place}": value for place, value in enumerate(values, 1)}
        return
    record.name = comment.strip()
    if orca := _ORCA_ENERGY.fullmatch(comment):
        record.fields["energy"], record.units["energy"] = float(orca[1]) * HARTREE, "eV"


def _read_atoms(body: str, atoms: int, properties: str, record: Record, *, exact: bool) -> None:
    check_count(atoms)
    layout = _columns(properties)
    values, symbols = columns(body, atoms, layout.width, layout.numeric, layout.species, exact=exact)
    record.numbers = elements(symbols)
    record.positions = values[:3].T
    record.atom_fields = {name: values[place] for place, name in enumerate(layout.scalars, 3)}
    record.vectors += layout.vectors


@lru_cache(maxsize=64)
def _columns(properties: str) -> _Columns:
    """Work out the columns of the atoms' lines from the value of Properties, such as "species:S:1:pos:R:3"."""
    if not re.fullmatch(r"(?:[^:]+:[SRIL]:[1-9]\d{0,4}:)+", properties + ":"):
        raise RecordError(f"Properties={properties[:60]} is not a list of name:type:columns")
    words = properties.split(":")
    found = {}  # each property's first column, type and number of columns
    width = 0
    for name, kind, count in zip(words[::3], words[1::3], map(int, words[2::3]), strict=True):
        found[name] = (width, kind, count)
        width += count
    species = found.pop("species", None) or found.pop("Z", None)
    position = found.pop("pos", None)
    if not species or not position or position[2] != 3:
        raise RecordError(f"Properties={properties[:60]} lacks species or pos:R:3")
    scalars = {name: place for name, (place, kind, count) in found.items() if kind in "RI" and count == 1}
    vectors = tuple(name for name, (_, kind, count) in found.items() if kind in "RI" and count > 1)
    numeric = [*range(position[0], position[0] + 3), *scalars.values()]
    return _Columns(species=species[0], numeric=numeric, scalars=list(scalars), vectors=vectors, width=width)


@lru_cache(maxsize=64)
def _flags(text: str) -> tuple[bool, ...]:
    flags = _items(text.lower())
    if len(flags) not in (1, 3) or not set(flags) <= {"t", "f", "true", "false", "1", "0"}:
        raise RecordError(f"pbc={text[:40]!r} is not three of T and F")
    return tuple(flag[0] in "t1" for flag in flags) * (3 // len(flags))


def _items(text: str) -> list[str]:
    return re.findall(r"[^\s,\[\]{}]+", text)


def _unquoted(text: str) -> str:
    if len(text) < 2 or text[0] != text[-1]:
        return text
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]


def to_text(structures: Structures, charges: str | None = None) -> str:
    """Return the structures as the text of an extended XYZ file, with their fields, tags and cells.

    The atom field `charges` is also written as `initial_charges`, where ASE and the programs built on it look.
    """
    return "".join(_extxyz_frame(record, charges) for record in structures.records())


def _extxyz_frame(record: Record, charges: str | None) -> str:
    fields = {
        re.sub(r"""[\s:="'\\\[\]{}]""", "_", one_line(name)): values for name, values in record.atom_fields.items()
    }
    if (values := complete_charges(record, charges)) is not None:
        fields.pop("initial_charges", None)
        if charges not in ("charge", "charges"):  # ASE takes those names for charges too
            fields["initial_charges"] = values
    pairs = {"Lattice": " ".join(map(repr, record.cell.tolist()))} if record.cell.any() else {}
    pairs["Properties"] = "species:S:1:pos:R:3" + "".join(f":{name}:R:1" for name in fields)
    if record.name:
        pairs["name"] = record.name
    pairs |= property_texts(record, "charge")
    pairs["pbc"] = " ".join("T" if periodic else "F" for periodic in record.pbc.tolist())
    comment = " ".join(f"{_quoted(key)}={_quoted(value)}" for key, value in pairs.items())
    row = "%-2s" + " %15.8f" * 3 + " %.9g" * len(fields) + "\n"
    field_columns = [column.tolist() for column in fields.values()]
    atoms = zip(element_symbols(record), *record.positions.T.tolist(), *field_columns, strict=True)
    return f"{len(record.numbers)}\n{comment}\n" + "".join(row % atom for atom in atoms)


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w.:+-]+", text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", one_line(text)) + '"'
