"""Tripos mol2 files, which hold atom types, bonds and partial charges."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.chemistry.calculations import sybyl_types
from molmill.formats.options import ReadOptions
from molmill.formats.output import complete_charges, element_symbols, one_line, property_texts, stated_bonds
from molmill.formats.records import Frame, check_count
from molmill.formats.text import bond_table, elements, integer, marker, numbers, pieces, state_text
from molmill.record import AROMATIC, Record, RecordError
from molmill.structures import Structures

CHARGES = "partial_charge"  # the field that the charge column becomes
PROPERTY = "##########"  # starts a comment "NAME: VALUE", as DOCK and Open Babel write them before a molecule
_START = marker("@<TRIPOS>MOLECULE")
_COUNTS = re.compile(r".*\n.*\n\s*([0-9]{1,9})")
_ORDERS = {"1": 1, "2": 2, "3": 3, "am": 1, "ar": AROMATIC}
_MAX_CHARACTERS = 100_000_000  # characters in a record
# GAFF's atom types, which antechamber writes in place of SYBYL's: "ca" is a carbon, and "os" an oxygen.
_GAFF_TYPE = re.compile(r"(cl|br|[chnospfi])[a-z0-9+]?")


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each molecule, together with the property comments that stand before it."""
    comments = ""
    for record, piece in enumerate(pieces(stream, _START, lambda _: _MAX_CHARACTERS)):
        if record:
            counts = _COUNTS.match(piece)
            atoms = int(counts[1]) if counts else 1
            yield Frame(source, record, "mol2", atoms, comments + piece)
        comments = "".join(re.findall(rf"(?m)^{PROPERTY}.*\n", piece)) if PROPERTY in piece else ""


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a molecule's atoms in Å, its bonds, its charges in e and the properties in its comments."""
    comments, *parts = frame.text.split("@<TRIPOS>")
    sections = {lines[0].strip(): lines[1:] for lines in (part.split("\n") for part in parts)}
    title, *header = sections.get("MOLECULE") or [""]
    record.name = title.strip().strip("*")  # asterisks stand for no name
    counts = [integer(word, "a count") for word in "".join(header[:1]).split()[:2]]
    atoms, bonds = _rows(sections, "ATOM", 6), _rows(sections, "BOND", 4)
    check_count(counts[0] if counts else 0)
    if counts != [len(atoms), len(bonds)][: len(counts)]:
        raise RecordError(f"truncated: it declares {counts} atoms and bonds, and has {len(atoms)} and {len(bonds)}")
    record.numbers = elements([_symbol(row[5]) for row in atoms])
    record.positions = np.array([numbers(row[2:5]) for row in atoms])
    places = {row[0]: place for place, row in enumerate(atoms)}
    orders = [_ORDERS.get(row[3].lower()) for row in bonds]
    if bonds and None not in orders:  # with a bond of unknown order, all are perceived
        rows = [(places.get(row[1], -1), places.get(row[2], -1), _ORDERS[row[3].lower()]) for row in bonds]
        record.bonds = bond_table(rows, len(atoms))
    record.formal_charges = _formal_charges(sections.get("UNITY_ATOM_ATTR", []), places, len(atoms))
    record.charge = float(record.formal_charges.sum())
    if "NO_CHARGES" not in "".join(header[1:3]).upper() and all(len(row) > 8 for row in atoms):
        record.atom_fields[CHARGES], record.units[CHARGES] = np.array(numbers([row[8] for row in atoms])), "e"
        if not record.formal_charges.any():
            record.charge_from(record.atom_fields[CHARGES])
    for line in comments.splitlines():
        key, colon, value = line.removeprefix(PROPERTY).partition(":")
        if colon and key.strip():
            state_text(record, key.strip(), value.strip())


def _rows(sections: dict[str, list[str]], name: str, width: int) -> list[list[str]]:
    rows = [words for line in sections.get(name, []) if (words := line.split()) and not words[0].startswith("#")]
    for place, row in enumerate(rows, 1):
        if len(row) < width:
            raise RecordError(f"truncated: {name.lower()} {place} has {len(row)} columns where {width} are expected")
    return rows


def _symbol(kind: str) -> str:
    gaff = _GAFF_TYPE.fullmatch(kind)
    return gaff[1] if gaff else kind.partition(".")[0]


def _formal_charges(attributes: list[str], places: dict[str, int], atoms: int) -> np.ndarray:
    """Return the (atoms,) formal charges from the lines of the section UNITY_ATOM_ATTR.

    There, an atom's id and its number of attributes are followed by a line for each, such as "charge -1".
    """
    charges, atom = np.zeros(atoms, np.int8), None
    for words in filter(None, map(str.split, attributes)):
        if words[0] in places:
            atom = places[words[0]]
        elif words[0] == "charge" and atom is not None:
            charges[atom] = np.clip(integer(words[-1], "a formal charge"), -15, 15)
    return charges


def to_text(structures: Structures, charges: str | None = None) -> str:
    """Return the structures as the text of a mol2 file, with the atom field `charges` as its charge column.

    Other atom fields have no place in the format. The properties of a whole structure become comments before it.
    """
    records = dict(enumerate(structures.records()))
    perceived = sybyl_types({index: record for index, record in records.items() if len(record.numbers)})
    texts = []
    for index, record in records.items():
        types, bonds = perceived.get(index) or (element_symbols(record), _stated_typed_bonds(record))
        texts.append(_molecule_text(record, types, bonds, complete_charges(record, charges)))
    return "".join(texts)


def _stated_typed_bonds(record: Record) -> list[tuple[int, int, str]]:
    return [(first, second, "ar" if order == AROMATIC else str(order)) for first, second, order in stated_bonds(record)]


def _molecule_text(
    record: Record, types: list[str], bonds: list[tuple[int, int, str]], charges: np.ndarray | None
) -> str:
    symbols = element_symbols(record)
    lines = [
        _without_markers(f"{PROPERTY} {one_line(key).replace(':', '_')}: {text}")
        for key, text in property_texts(record, "total_charge").items()
    ]
    title = _without_markers(one_line(record.name).lstrip("#") or "*****")
    charge_type = "NO_CHARGES" if charges is None else "USER_CHARGES"
    lines += ["@<TRIPOS>MOLECULE", title, f"{len(symbols)} {len(bonds)} 1 0 0", "SMALL", charge_type, ""]

    lines.append("@<TRIPOS>ATOM")
    charge_column = np.zeros(len(symbols)) if charges is None else charges
    atoms = zip(symbols, record.positions, types, charge_column, strict=True)
    for atom, (symbol, (x, y, z), kind, charge) in enumerate(atoms, 1):
        lines.append(f"{atom:7} {symbol + str(atom):<8} {x:10.4f} {y:10.4f} {z:10.4f} {kind:<6} 1 UNL1 {charge:10.6f}")

    lines.append("@<TRIPOS>BOND")
    for bond, (first, second, kind) in enumerate(bonds, 1):
        lines.append(f"{bond:6} {first + 1:5} {second + 1:5} {kind}")
    lines += ["@<TRIPOS>SUBSTRUCTURE", "     1 UNL1 1", "", ""]
    return "\n".join(lines)


def _without_markers(text: str) -> str:
    """Keep a name or a property from being read as the start of a section."""
    return text.replace("@<TRIPOS>", "@ <TRIPOS>")
