"""XYZ and extended XYZ, and the layouts in which QM9 and QM7b are distributed."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np

from molmill.elements import SYMBOLS
from molmill.formats.atom_names import elements_from_names, metals_that_are_names
from molmill.formats.atom_types import elements_of_types, leave_out_massless
from molmill.formats.options import ReadOptions
from molmill.formats.output import Originals, complete_charges, element_symbols, one_line, property_texts
from molmill.formats.properties import as_quantity, state_text
from molmill.formats.records import Frame, check_count
from molmill.formats.text import MAX_LINE, as_number, as_words, columns, elements, marker, numbers, pieces
from molmill.record import CHARGE_KEYS, TENSOR_PLACES, VOIGT_PLACES, Record, RecordError
from molmill.structures import Structures
from molmill.units import BOHR, HARTREE, KCAL_PER_MOL, give_units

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
# A line with a bare number is surely a count of atoms, and not a comment, if the line before it has something else.
BOUNDARY = re.compile(rb"\n(?![ \t]*+[0-9]{1,15}+[ \t]*+\r?\n)[^\r\n]*+\r?\n(?=[ \t]*+[0-9]{1,15}+[ \t]*+\r?\n)")
_PAIR = re.compile(
    r"""(?<!\S)("[^"]*+"|[^\s="]++)\s*+=\s*+"""
    r"""("(?:[^"\\]++|\\.)*+"|'[^']*+'|\{[^{}]*+\}|\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]|\S++)"""
)
_PLAIN = "species:S:1:pos:R:3"
_LAYOUT_KEYS = frozenset(("properties", "lattice", "pbc"))
_ORCA_ENERGY = re.compile(r"Coordinates from ORCA-job \S+ E\s+(-\d+\.\d+)\s*")
_COLON_PAIR = re.compile(r"(?<!\S)([A-Za-z][\w.-]*+):\s++(\S++)")  # as in "energy: -5.07"
_XTB_COMMENT = re.compile(r"\s*energy:\s+\S+\s+gnorm:\s+\S+\s+xtb:.*")
_LAMMPS_COMMENT = re.compile(r"\s*Atoms\. Timestep:")
_ATOM_LINE = re.compile(r"(?m)^[ \t]*+\S++(?:[ \t]++[-+]?[\d.]\S*+){3}")
_MAX_ATOM_LINE = 2000  # characters for each atom that a frame declares


class _Columns(NamedTuple):
    """The layout of the atoms' lines. Columns are counted from 0."""

    species: int  # the column of the element
    species_key: str  # what the file calls that column
    numeric: list[int]  # the columns of x, y and z, and then of the other numbers
    arrays: dict[str, slice]  # for each property that is numbers, its place among the numeric columns
    texts: dict[str, slice]  # for each other property, its columns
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
    if "lattice" in layout:
        record.cell, record.pbc = numbers(_items(layout["lattice"])), (True,) * 3
        if len(record.cell) != 9:
            raise RecordError(f"its Lattice has {len(record.cell)} numbers, not 9")
    if "pbc" in layout:
        record.pbc = _flags(layout["pbc"])
    properties = layout.get("properties", _PLAIN)
    body = _without_trailing_text(body, frame.atoms, record)
    species = _read_atoms(body, frame.atoms, properties, record, exact="properties" in layout)
    if "initial_charges" in record.atom_fields and "charge" not in layout:
        record.charge_from(record.atom_fields["initial_charges"])
    _set_elements(record, species, _columns(properties).species_key, comment, options)


def _without_trailing_text(body: str, atoms: int, record: Record) -> str:
    """Move remarks that follow the atoms into the tag trailing_text. Lines that could be more atoms are left."""
    if body.count("\n") <= atoms:
        return body
    rows = [line for line in body.split("\n") if line and not line.isspace()]
    rest = "\n".join(rows[atoms:])
    if _ATOM_LINE.search(rest):
        return body
    if rest:
        record.tags["trailing_text"] = rest.strip()
    return "".join(f"{row}\n" for row in rows[:atoms])


def _set_elements(
    record: Record, species: Sequence[str] | np.ndarray, key: str, comment: str, options: ReadOptions
) -> None:
    """Give the record its elements from a column of symbols, atomic numbers, numbered types or atoms' names."""
    if species[0].isdigit() and key != "Z" and all(word.isdigit() for word in species):
        distinct = sorted({int(word) for word in set(species)})
        # No real structure is made of the first few elements and no others, but types are numbered that way.
        count_from_one = distinct == list(range(1, len(distinct) + 1)) and (len(distinct) > 1 or len(species) > 2)
        if options.types or key == "type" or count_from_one or _LAMMPS_COMMENT.match(comment):
            record.numbers = elements_of_types(record, species, options.type_numbers)
            leave_out_massless(record, species)
            return
    if not options.types or options.type_numbers.keys().isdisjoint(as_words(species)):
        with suppress(RecordError):
            record.numbers = elements(species)
            if options.length_unit or not metals_that_are_names(record, species):
                return
    names = as_words(species)
    # A symbol such as Ca is one whatever the others are, but in the company of names, CA is a name too.
    is_symbol = {name: name in SYMBOLS and name not in options.type_numbers for name in set(names)}
    record.numbers = np.array([SYMBOLS.index(name) if is_symbol[name] else 0 for name in names], np.uint8)
    elements_from_names(record, names, options)
    leave_out_massless(record, names)


def parse_qm7b(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record from a frame of QM7b, whose comment line holds the 14 properties of `QM7B_FIELDS`.

    A frame with another comment line is parsed as ordinary XYZ.
    """
    comment, _, body = frame.text.partition("\n")
    if len(comment.split()) != len(QM7B_FIELDS):
        parse(frame, record, options)
        return
    record.name = f"qm7b_{frame.record}"
    record.numbers = elements(_read_atoms(body, frame.atoms, _PLAIN, record, exact=True))
    _read_properties(record, QM7B_FIELDS, comment.split())


def _parse_qm9(index: int, comment: str, body: str, atoms: int, record: Record) -> None:
    record.name = f"gdb_{index}"
    record.units["mulliken"] = "e"
    record.fields["index"] = index
    lines = [line for line in body.split("\n") if line and not line.isspace()]
    rest = lines[atoms:]
    if len(rest) not in (0, 3):
        raise RecordError(f"truncated: {len(rest)} lines follow the atoms, where QM9 has frequencies, SMILES and InChI")
    species = _read_atoms("\n".join(lines[:atoms]) + "\n", atoms, f"{_PLAIN}:mulliken:R:1", record, exact=True)
    record.numbers = elements(species)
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
    """Take a comment of numbers alone as the fields value_1, value_2 and so on, and any other as the name.

    A pair such as "energy: -5.07" is a field as well. The energies that ORCA and xtb write come with their units.
    """
    values = [value for word in comment.split() if (value := as_quantity(word)) is not None]
    if len(values) == len(comment.split()):
        record.fields = {f"value_{place}": value for place, value in enumerate(values, 1)}
        return
    record.name = comment.strip()
    for key, text in _COLON_PAIR.findall(comment) if ":" in comment else ():
        if as_number(text.rstrip(",;")) is not None:
            state_text(record, key, text)
    if orca := _ORCA_ENERGY.fullmatch(comment):
        record.fields["energy"] = float(orca[1])
        give_units(record, {"energy": "hartree"})
    elif _XTB_COMMENT.fullmatch(comment):
        record.name = ""
        give_units(record, {"energy": "hartree", "gnorm": "hartree/bohr"})


def _read_atoms(body: str, atoms: int, properties: str, record: Record, *, exact: bool) -> Sequence[str] | np.ndarray:
    """Fill in the atoms' positions, fields and tags. Return their words in the column of the species."""
    check_count(atoms)
    layout = _columns(properties)
    values, species = columns(body, atoms, layout.width, layout.numeric, layout.species, exact=exact)
    record.positions = values[:3].T
    for name, places in layout.arrays.items():
        if places.stop - places.start == 1:
            record.atom_fields[name] = values[places.start]
        else:
            record.atom_vector_fields[name] = values[places].T
    if layout.texts:
        words = np.array(body.split(), object).reshape(atoms, layout.width)
        for name, places in layout.texts.items():
            record.state_atom_array(name, words[:, places])
    return species


@lru_cache(maxsize=64)
def _columns(properties: str) -> _Columns:
    """Work out the columns of the atoms' lines from the value of Properties, such as "species:S:1:pos:R:3"."""
    if not re.fullmatch(r"(?:[^:]+:[SRIL]:[1-9]\d{0,4}:)+", properties + ":"):
        raise RecordError(f"Properties={properties[:60]} is not a list of name:type:columns")
    words = properties.split(":")
    found = {}  # each property's type and its columns
    width = 0
    for name, kind, count in zip(words[::3], words[1::3], map(int, words[2::3]), strict=True):
        found[name] = (kind, range(width, width + count))
        width += count
    species_key = next((key for key in ("species", "Z", "type") if key in found), None)
    numeric = list(found.pop("pos", ("R", ()))[1])
    if species_key is None or len(numeric) != 3:
        raise RecordError(f"Properties={properties[:60]} lacks species or pos:R:3")
    species = found.pop(species_key)[1].start
    arrays, texts = {}, {}
    for name, (kind, places) in found.items():
        if kind in "RI":
            arrays[name] = slice(len(numeric), len(numeric) + len(places))
            numeric += places
        else:
            texts[name] = slice(places.start, places.stop)
    return _Columns(species=species, species_key=species_key, numeric=numeric, arrays=arrays, texts=texts, width=width)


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


def to_text(structures: Structures, charges: str | None = None, originals: Originals | None = None) -> str:
    """Return the structures as the text of an extended XYZ file, with their fields, vectors, tags and cells.

    The atom field `charges` is also written as `initial_charges`, where ASE and the programs built on it look. A
    record holds all that the format can, so no `originals` are needed.
    """
    return "".join(_extxyz_frame(record, charges) for record in structures.records())


def _extxyz_frame(record: Record, charges: str | None) -> str:
    arrays = _atom_arrays(record, charges)
    pairs = {"Lattice": " ".join(map(repr, record.cell.tolist()))} if record.cell.any() else {}
    pairs["Properties"] = _PLAIN + "".join(f":{name}:{_type_of(rows)}:{rows.shape[1]}" for name, rows in arrays.items())
    if record.name:
        pairs["name"] = record.name
    pairs |= property_texts(record, "charge")
    for name in "stress", "virial":  # ASE reads these two only with all nine components
        if len(record.vector_fields.get(name, ())) == len(VOIGT_PLACES):
            pairs[name] = " ".join(map(repr, record.vector_fields[name][TENSOR_PLACES].tolist()))
    pairs["pbc"] = " ".join("T" if periodic else "F" for periodic in record.pbc.tolist())
    comment = " ".join(f"{_quoted(key)}={_quoted(value)}" for key, value in pairs.items())
    further = [column for rows in arrays.values() for column in rows.T]
    row = "%-2s" + " %15.8f" * 3 + "".join(" %s" if column.dtype == object else " %.12g" for column in further) + "\n"
    lists = [column.tolist() for column in (*record.positions.T, *further)]
    atoms = zip(element_symbols(record), *lists, strict=True)
    return f"{len(record.numbers)}\n{comment}\n" + "".join(row % atom for atom in atoms)


def _atom_arrays(record: Record, charges: str | None) -> dict[str, np.ndarray]:
    """Return the (atoms, columns) numbers or words of each property, under a name that the format allows."""
    arrays = {name: values[:, None] for name, values in record.atom_fields.items()} | record.atom_vector_fields
    for name, texts in record.atom_tags.items():
        words = [text.split() or ["_"] for text in texts]
        if len(set(map(len, words))) > 1:  # every atom must have as many columns
            words = [["_".join(own)] for own in words]
        arrays[name] = np.array(words, object)
    arrays = {re.sub(r"""[\s:="'\\\[\]{}]""", "_", one_line(name)): rows for name, rows in arrays.items()}
    if (values := complete_charges(record, charges)) is not None:
        arrays.pop("initial_charges", None)
        if charges not in ("charge", "charges"):  # ASE takes those names for charges too
            arrays["initial_charges"] = values[:, None]
    return arrays


def _type_of(rows: np.ndarray) -> str:
    """Return the format's letter for real numbers, logical values or strings."""
    if rows.dtype != object:
        return "R"
    return "L" if set(rows.ravel()) <= {"T", "F"} else "S"


def _quoted(text: str) -> str:
    if re.fullmatch(r"[\w.:+-]+", text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", one_line(text)) + '"'
