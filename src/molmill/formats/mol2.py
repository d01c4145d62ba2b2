"""Tripos mol2 files, which hold atom types, bonds and partial charges."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.chemistry.calculations import sybyl_types
from molmill.formats import sybyl
from molmill.formats.atom_types import leave_out_massless
from molmill.formats.cells import in_standard_orientation, set_molecular_cell
from molmill.formats.options import ReadOptions
from molmill.formats.output import (
    Original,
    Originals,
    changes,
    complete_charges,
    element_symbols,
    one_line,
    property_texts,
    stated_bonds,
)
from molmill.formats.properties import state_text
from molmill.formats.records import Frame, check_count
from molmill.formats.text import bond_table, integer, marker, numbers, pieces
from molmill.record import AROMATIC, Record, RecordError
from molmill.structures import Structures

CHARGES = "partial_charge"  # the field that the charge column becomes
PROPERTY = "##########"  # starts a comment "NAME: VALUE", as DOCK and Open Babel write them before a molecule
_START = marker("@<TRIPOS>MOLECULE")
_SECTION = re.compile(r"^[ \t]*@<TRIPOS>", re.MULTILINE)
_COUNTS = re.compile(r".*\n.*\n\s*([0-9]{1,9})")
_ORDERS = {"1": 1, "2": 2, "3": 3, "am": 1, "ar": AROMATIC}
_MAX_CHARACTERS = 100_000_000  # characters in a record
_NOT_CONNECTED = "nc"
_ATOM_LINE = re.compile(r"(?P<start>(?:\s*\S+){6})(?P<residue>(?:\s+\S+){0,2})(?P<charge>\s+\S+)?(?P<end>.*)")
_NO_METHOD = ("USER_CHARGES", "No Charge or Current Charge")  # charge types that are true of any charges


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each molecule, together with the property comments that stand before it."""
    comments = ""
    for record, piece in enumerate(pieces(stream, _START, lambda _: _MAX_CHARACTERS)):
        if record:
            counts = _COUNTS.match(piece)
            atoms = int(counts[1]) if counts else 1
            yield Frame(source, record, "mol2", atoms, comments + piece)
        # Other comments stay with the molecule before them, and those that open the file go with the first.
        start = PROPERTY if record else "#"
        comments = "".join(re.findall(rf"(?m)^{start}.*\n", piece)) if start in piece else ""


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a molecule's atoms in Å, its bonds, its charges in e and the properties in its comments."""
    comments, *parts = _SECTION.split(frame.text)
    sections = {lines[0].strip(): lines[1:] for lines in (part.split("\n") for part in parts)}
    title, *header = sections.get("MOLECULE") or [""]
    record.name = title.strip().strip("*")  # asterisks stand for no name
    if sum(part.startswith("ATOM") for part in parts) > 1:
        raise RecordError('it holds more than one molecule; a line "@<TRIPOS>MOLECULE" is missing between them')
    counts = [integer(word, "a count") for word in "".join(header[:1]).split()[:2]]
    atoms, bonds = _rows(sections, "ATOM", 6), _rows(sections, "BOND", 4)
    check_count(counts[0] if counts else 0)
    if counts != [len(atoms), len(bonds)][: len(counts)]:
        raise RecordError(f"truncated: it declares {counts} atoms and bonds, and has {len(atoms)} and {len(bonds)}")
    record.positions = np.array([numbers(row[2:5]) for row in atoms])
    for row in _rows(sections, "CRYSIN", 6)[:1]:  # a cell, and then the number of its space group
        set_molecular_cell(record, numbers(row[:6]), "".join(row[6:7]))
    types = [row[5] for row in atoms]
    sybyl.set_elements(record, types, [row[1] for row in atoms], options)

    places = {row[0]: place for place, row in enumerate(atoms)}
    bonds = [row for row in bonds if row[3].lower() != _NOT_CONNECTED]
    # A bond to a lone pair may have any type. With another bond of unknown order, all are perceived.
    massless = {atoms[place][0] for place in np.flatnonzero(record.numbers == 0)}
    bonds = [row for row in bonds if massless.isdisjoint(row[1:3])]
    if bonds and all(row[3].lower() in _ORDERS for row in bonds):
        rows = [(places.get(row[1], -1), places.get(row[2], -1), _ORDERS[row[3].lower()]) for row in bonds]
        record.bonds = bond_table(rows, len(atoms))

    record.formal_charges = _formal_charges(sections.get("UNITY_ATOM_ATTR", []), places, len(atoms))
    if "NO_CHARGES" not in "".join(header[1:3]).upper() and all(len(row) > 8 for row in atoms):
        record.atom_fields[CHARGES], record.units[CHARGES] = np.array(numbers([row[8] for row in atoms])), "e"
    if record.formal_charges.any():
        record.charge = float(record.formal_charges.sum())
    elif CHARGES in record.atom_fields and record.atom_fields[CHARGES].any():
        record.charge_from(record.atom_fields[CHARGES])
    else:
        record.charge = float(sybyl.total_charge(record, types))
    for line in comments.splitlines():
        if key := _comment_key(line):
            state_text(record, key, line.partition(":")[2].strip())
    leave_out_massless(record, types)


def _comment_key(line: str) -> str:
    """Return the name of the property in a comment "NAME: VALUE", or an empty string for another comment."""
    key, colon, _ = line.removeprefix(PROPERTY).partition(":")
    return key.strip() if colon and line.startswith(PROPERTY) else ""


def _rows(sections: dict[str, list[str]], name: str, width: int) -> list[list[str]]:
    rows = [words for line in sections.get(name, []) if (words := line.split()) and not words[0].startswith("#")]
    for place, row in enumerate(rows, 1):
        if len(row) < width:
            raise RecordError(f"truncated: {name.lower()} {place} has {len(row)} columns where {width} are expected")
    return rows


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


def to_text(structures: Structures, charges: str | None = None, originals: Originals | None = None) -> str:
    """Return the structures as the text of a mol2 file, with the atom field `charges` as its charge column.

    Other atom fields have no place in the format. The properties of a whole structure become comments before it. A
    structure that came from a mol2 file keeps its own text, and Open Babel gives any other its atom types.
    """
    originals = originals or {}
    records = list(zip(structures.ids.tolist(), structures.records(), strict=True))
    others = {index: record for index, (key, record) in enumerate(records) if key not in originals}
    perceived = sybyl_types({index: record for index, record in others.items() if len(record.numbers)})
    texts = []
    for index, (key, record) in enumerate(records):
        if key in originals:
            texts.append(_original_text(originals[key], record, complete_charges(record, charges)))
        else:
            types, bonds = perceived.get(index) or (element_symbols(record), _stated_typed_bonds(record))
            texts.append(_molecule_text(record, types, bonds, complete_charges(record, charges)))
    return "".join(texts)


def _original_text(original: Original, record: Record, charges: np.ndarray | None) -> str:
    """Return a molecule's text as it came in, with new comments before it and with these (atoms,) charges, if any."""
    comments, start, molecule = original.text.partition("@<TRIPOS>MOLECULE")
    void, new = changes(property_texts(original.record, "total_charge"), property_texts(record, "total_charge"))
    lines = [line for line in comments.splitlines() if _comment_key(line) not in void] + _comments(new)
    # The comments at its end are those of the next molecule.
    own = [line for line in (start + molecule).removesuffix("\n").split("\n") if not line.startswith(PROPERTY)]
    if charges is not None:
        sites = original.record.kept_sites
        of_sites = np.zeros(len(charges if sites is None else sites))
        of_sites[slice(None) if sites is None else sites] = charges
        own = _with_charges(own, of_sites)
    return "\n".join([*lines, *own, ""])


def _with_charges(lines: list[str], charges: np.ndarray) -> list[str]:
    """Put the (sites,) charges into a molecule's lines, in the width of those that they replace."""
    lines = list(lines)
    first = next(place for place, line in enumerate(lines) if line.replace(" ", "").strip() == "@<TRIPOS>ATOM") + 1
    places = (place for place in range(first, len(lines)) if lines[place].strip()[:1] not in ("", "#"))
    for charge, place in zip(charges.tolist(), places, strict=False):
        parts = _ATOM_LINE.fullmatch(lines[place])
        assert parts
        # The charge is the ninth column, so an atom without a residue is given one.
        residue = parts["residue"] + "".join([" 1", " UNL1"][len(parts["residue"].split()) :])
        lines[place] = f"{parts['start']}{residue}{f' {charge:.6f}':>{len(parts['charge'] or '')}}{parts['end']}"
    return _with_charge_type(lines)


def _with_charge_type(lines: list[str]) -> list[str]:
    """Make a molecule's fifth line true of charges that the user supplied. A short header is completed first."""
    end = next(place for place, line in enumerate(lines) if place and _SECTION.match(line))
    header = lines[:end] + [""] * (5 - end)
    if header[3].strip().upper() in ("", "NO_CHARGES"):  # where the kind of molecule belongs
        header[3] = "SMALL"
    if header[4].strip() not in _NO_METHOD:
        header[4] = "USER_CHARGES"
    return header + lines[end:]


def _comments(properties: dict[str, str]) -> list[str]:
    return [
        _without_markers(f"{PROPERTY} {one_line(key).replace(':', '_')}: {text}") for key, text in properties.items()
    ]


def _stated_typed_bonds(record: Record) -> list[tuple[int, int, str]]:
    return [(first, second, "ar" if order == AROMATIC else str(order)) for first, second, order in stated_bonds(record)]


def _molecule_text(
    record: Record, types: list[str], bonds: list[tuple[int, int, str]], charges: np.ndarray | None
) -> str:
    symbols = element_symbols(record)
    lines = _comments(property_texts(record, "total_charge"))
    title = _without_markers(one_line(record.name).lstrip("#") or "*****")
    charge_type = "NO_CHARGES" if charges is None else "USER_CHARGES"
    lines += ["@<TRIPOS>MOLECULE", title, f"{len(symbols)} {len(bonds)} 1 0 0", "SMALL", charge_type, ""]

    parameters, positions = None, record.positions
    if all(record.pbc):
        parameters, positions = in_standard_orientation(np.reshape(record.cell, (3, 3)), positions)
    lines.append("@<TRIPOS>ATOM")
    charge_column = np.zeros(len(symbols)) if charges is None else charges
    atoms = zip(symbols, positions, types, charge_column, strict=True)
    for atom, (symbol, (x, y, z), kind, charge) in enumerate(atoms, 1):
        lines.append(f"{atom:7} {symbol + str(atom):<8} {x:10.4f} {y:10.4f} {z:10.4f} {kind:<6} 1 UNL1 {charge:10.6f}")

    lines.append("@<TRIPOS>BOND")
    for bond, (first, second, kind) in enumerate(bonds, 1):
        lines.append(f"{bond:6} {first + 1:5} {second + 1:5} {kind}")
    lines += ["@<TRIPOS>SUBSTRUCTURE", "     1 UNL1 1"]
    if parameters is not None:
        lines += ["@<TRIPOS>CRYSIN", "".join(f"{value:12.6f}" for value in parameters) + " 1 1"]
    return "\n".join([*lines, "", ""])


def _without_markers(text: str) -> str:
    """Keep a name or a property from being read as the start of a section."""
    return text.replace("@<TRIPOS>", "@ <TRIPOS>")
