"""SDF and MOL files, V2000 and V3000. ASE reads only the first record, and none of its bonds, charges or fields."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import (
    MISSING,
    bond_table,
    elements,
    integer,
    marker,
    number,
    numbers,
    pieces,
    state_text,
)
from molmill.record import AROMATIC, Record, RecordError

ATOM_FIELD = "atom.dprop."  # RDKit's convention for a list with a number for each atom
_TERMINATOR = marker(r"\$\$\$\$")
_COUNTS = re.compile(r"V30[ \t]+COUNTS[ \t]+(\d{1,9})|\A(?:.*\n){3}([ \d]{2}\d)", re.ASCII)
_ITEM = re.compile(r"^>[^<\n]*<(.*)>.*\n((?:.*\S.*\n)*)", re.MULTILINE)
_OLD_CHARGES = {"1": 3, "2": 2, "3": 1, "5": -1, "6": -2, "7": -3}  # the atom block's codes; 4 is a radical
_UNPAIRED = {2: 1, 3: 2}  # by a radical's code; 1 is a singlet
_ROOM = 100_000_000  # characters in a record

Marks = dict[int, int]  # by 0-based atom


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    record = 0
    for place, piece in enumerate(pieces(stream, _TERMINATOR, lambda _: _ROOM)):
        text = piece.partition("\n")[2] if place else piece
        if text and not text.isspace():
            record += 1
            counts = [int(found[1] or found[2].split()[-1]) for found in _COUNTS.finditer(text, 0, 1000)]
            yield Frame(source, record, "sdf", max(counts, default=1), text)


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    molfile, end, items = frame.text.partition("\nM  END")
    lines = molfile.split("\n")
    # Blank lines between records, and a blank title lost to trimming, both move the counts line.
    counts = next((i for i, line in enumerate(lines[:20]) if line.rstrip().upper().endswith(("V2000", "V3000"))), 3)
    lines = ["", "", "", *lines][counts:]
    record.name = lines[0].strip()
    if not end or len(lines) < 4:
        raise RecordError('truncated: it has no line "M  END"')
    if "\nM  END" in items:
        raise RecordError('it holds more than one molecule; a line "$$$$" is missing between them')
    read_table = _read_v3000 if "V3000" in lines[3].upper() else _read_v2000
    charges, radicals = read_table(lines[3:], record)
    record.formal_charges = np.zeros(len(record.numbers), np.int8)
    for atom, charge in charges.items():
        if not 0 <= atom < len(record.numbers) or abs(charge) > 15:
            raise RecordError(f"it puts a charge of {charge:+} on atom {atom + 1} of {len(record.numbers)}")
        record.formal_charges[atom] = charge
    record.charge = float(sum(charges.values()))
    if any(radicals.values()):
        record.multiplicity = 1 + sum(_UNPAIRED.get(code, 0) for code in radicals.values())
    record.drawn = lines[1][20:22] == "2D"
    if options.rebuild:
        record.notation = "\n".join([*lines, "M  END", ""])
    for key, value in _ITEM.findall(items):
        _read_item(record, key, value.strip())


def _read_item(record: Record, key: str, value: str) -> None:
    if key.startswith((ATOM_FIELD, "atom.iprop.")):
        values = [np.nan if word.lower() in MISSING else number(word) for word in value.split()]
        if len(values) != len(record.numbers):
            raise RecordError(f"its {key} has {len(values)} values for {len(record.numbers)} atoms")
        record.atom_fields[key[len(ATOM_FIELD) :]] = np.array(values)
    elif key.lower() == "name" and record.name:  # the title is the name
        record.tags[key] = value
    else:
        state_text(record, key, value)


def _read_v2000(lines: list[str], record: Record) -> tuple[Marks, Marks]:
    atoms, bonds = integer(lines[0][:3], "the count of atoms"), integer(lines[0][3:6], "the count of bonds")
    check_count(atoms)
    if not 0 <= bonds <= len(lines) - 1 - atoms:
        raise RecordError(f"truncated: it declares {atoms} atoms and {bonds} bonds, and has {len(lines) - 1} lines")
    rows = [_atom_words(line) for line in lines[1 : 1 + atoms]]
    record.numbers = elements([row[3] for row in rows])
    record.positions = np.array(numbers([word for row in rows for word in row[:3]])).reshape(-1, 3)
    found = [_bond(line) for line in lines[1 + atoms : 1 + atoms + bonds]]
    _set_bonds(record, [(first - 1, second - 1, order) for first, second, order in found])
    marks: dict[str, Marks] = {"M  CHG": {}, "M  RAD": {}}
    for line in lines[1 + atoms + bonds :]:
        if line[:6] in marks:
            values = [integer(word, f"a value of {line[:6]}") for word in line[9:].split()]
            marks[line[:6]] |= {atom - 1: value for atom, value in zip(values[::2], values[1::2], strict=False)}
    if any(marks.values()):  # these lines replace all of the atom block's codes
        return marks["M  CHG"], marks["M  RAD"]
    codes = {atom: row[5] for atom, row in enumerate(rows) if len(row) > 5 and row[5] != "0"}
    charges = {atom: _OLD_CHARGES[code] for atom, code in codes.items() if code in _OLD_CHARGES}
    return charges, {atom: 2 for atom, code in codes.items() if code == "4"}


def _atom_words(line: str) -> list[str]:
    """The format has fixed columns, which can touch. Files that scripts write often have only spaces."""
    if line[5:26:10] == "..." and line[30:31] == " ":
        words = [line[:10], line[10:20], line[20:30], *line[31:39].split()]
    else:
        words = line.split()
    if len(words) < 4:
        raise RecordError(f"truncated: {line.strip()[:40]!r} is not an atom's x, y, z and element")
    return words


def _bond(line: str) -> tuple[int, int, int]:
    for words in (line[:3], line[3:6], line[6:9]), line.split()[:3]:
        try:
            first, second, order = map(int, words)
            return first, second, order
        except ValueError:
            continue
    raise RecordError(f"{line.strip()[:40]!r} is not a bond's two atoms and order")


def _read_v3000(lines: list[str], record: Record) -> tuple[Marks, Marks]:
    text = re.sub(r"-\nM  V30 ", "", "\n".join(lines))  # a line that ends in a dash goes on
    sections: dict[str, list[list[str]]] = {"ATOM": [], "BOND": [], "COUNTS": []}
    inside = ""
    for words in (line.split()[2:] for line in text.split("\n") if line.startswith("M  V30")):
        if words[:1] in (["BEGIN"], ["END"]):
            inside = words[-1] if words[0] == "BEGIN" else ""
        elif words[:1] == ["COUNTS"]:
            sections["COUNTS"].append(words[1:3])
        elif inside in ("ATOM", "BOND"):
            if len(words) < (5 if inside == "ATOM" else 4):
                raise RecordError(f"truncated: the {inside.lower()} line {' '.join(words)[:40]!r}")
            sections[inside].append(words)
    atoms, bonds = sections["ATOM"], sections["BOND"]
    if sections["COUNTS"] != [[str(len(atoms)), str(len(bonds))]]:
        raise RecordError(f"its COUNTS line does not declare the {len(atoms)} atoms and {len(bonds)} bonds that it has")
    check_count(len(atoms))
    record.numbers = elements([row[1] for row in atoms])
    record.positions = np.array([numbers(row[2:5]) for row in atoms])
    places = {row[0]: place for place, row in enumerate(atoms)}
    _set_bonds(record, [(places.get(b[2], -1), places.get(b[3], -1), integer(b[1], "a bond's order")) for b in bonds])
    charges, radicals = (
        {atom: integer(word[4:], key) for atom, row in enumerate(atoms) for word in row[5:] if word[:4] == f"{key}="}
        for key in ("CHG", "RAD")
    )
    return charges, radicals


def _set_bonds(record: Record, rows: list[tuple[int, int, int]]) -> None:
    """Query, dative and hydrogen bonds are not covalent bonds of known order. An empty list states nothing."""
    table = bond_table([row for row in rows if 1 <= row[2] <= AROMATIC], len(record.numbers))
    if not any(AROMATIC < row[2] < 9 for row in rows) and (rows or len(record.numbers) == 1):
        record.bonds = table
