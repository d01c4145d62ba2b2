"""SDF and MOL files, in both the V2000 and the V3000 layout.

They have a reader of their own because ASE reads only the first record, and none of its bonds, charges or fields.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.chemistry.calculations import lewis_structures
from molmill.formats.atom_types import leave_out_massless
from molmill.formats.components import component_names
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
from molmill.formats.text import MISSING, bond_table, elements, integer, marker, number, numbers, pieces
from molmill.record import AROMATIC, Record, RecordError
from molmill.structures import Structures

ATOM_FIELD = "atom.dprop."  # RDKit's convention for a list with a number for each atom
ATOM_TAG = "atom.prop."  # and for one with a word
BOUNDARY = re.compile(rb"\n\$\$\$\$[^\r\n]*+\r?\n")
_TERMINATOR = marker(r"\$\$\$\$")
_COUNTS = re.compile(r"V30[ \t]+COUNTS[ \t]+(\d{1,9})|\A(?:.*\n){3}([ \d]{2}\d)", re.ASCII)
# A data item's header has its name in angle brackets, or only a field number. A value such as >100 has neither.
_ITEM_HEADER = re.compile(r"^>(?:[^<\n]*<(.*)>|[ \t]+(DT\d+)).*\n", re.MULTILINE)
_OLD_CHARGES = {"1": 3, "2": 2, "3": 1, "5": -1, "6": -2, "7": -3}  # the atom block's codes; 4 is a radical
_UNPAIRED = {2: 1, 3: 2}  # by a radical's code; 1 is a singlet
_VALENCES = {1: 1, 5: 3, 6: 4, 7: 3, 8: 2, 9: 1, 14: 4, 15: 3, 16: 2, 17: 1, 35: 1, 53: 1}  # by atomic number
_MAX_CHARACTERS = 100_000_000  # characters in a record
_V2000_MAX_COUNT = 999  # atoms or bonds

AtomValues = dict[int, int]  # by 0-based atom


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each molecule. A line "$$$$" ends one."""
    record = 0
    for place, piece in enumerate(pieces(stream, _TERMINATOR, lambda _: _MAX_CHARACTERS)):
        text = piece.partition("\n")[2] if place else piece
        if text and not text.isspace():
            record += 1
            counts = [int(found[1] or found[2].split()[-1]) for found in _COUNTS.finditer(text, 0, 1000)]
            yield Frame(source, record, "sdf", max(counts, default=1), text)


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a molecule's atoms in Å, its bonds, formal charges and multiplicity, and its data items."""
    molfile, end, items = frame.text.partition("\nM  END")
    lines = _from_title(molfile)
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
    for key, _, value in _items(items):
        _read_item(record, key, value.strip())
    leave_out_massless(record, ["LP"] * len(record.numbers))


def _from_title(molfile: str) -> list[str]:
    """Return a molfile's lines, so that the title is the first and the counts are the fourth.

    Blank lines between records, and a blank title lost to trimming, both move the counts line.
    """
    lines = molfile.split("\n")
    counts = next((i for i, line in enumerate(lines[:20]) if line.rstrip().upper().endswith(("V2000", "V3000"))), 3)
    return ["", "", "", *lines][counts:]


def _items(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield each data item's key, header line and value. A value runs up to the next header, blank lines or not.

    A name that is repeated gets a number in its key, as in note_2.
    """
    headers = list(_ITEM_HEADER.finditer(text))
    ends = [header.start() for header in headers[1:]] + [len(text)]
    seen = Counter[str]()
    for header, end in zip(headers, ends, strict=False):
        name = header[1] or header[2] or "item"
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}_{seen[name]}", header[0], text[header.end() : end]


def _read_item(record: Record, key: str, value: str) -> None:
    if key.startswith((ATOM_FIELD, "atom.iprop.")):
        words = _atom_words_of_item(record, key, value)
        record.atom_fields[key[len(ATOM_FIELD) :]] = np.array(
            [np.nan if word.lower() in MISSING else number(word) for word in words]
        )
    elif key.startswith(ATOM_TAG) and len(value.split()) == len(record.numbers):
        words = ["" if word == "n/a" else word for word in value.split()]
        record.atom_tags[key.removeprefix(ATOM_TAG)] = np.array(words, object)
    elif key.lower() == "name" and record.name:  # the title is the name
        record.tags[key] = value
    else:
        state_text(record, key, value)


def _atom_words_of_item(record: Record, key: str, value: str) -> list[str]:
    """Return a word for each atom, which is empty for a missing value. A first word in brackets is their marker."""
    words = value.split()
    if words and words[0].startswith("[") and words[0].endswith("]"):
        missing = words.pop(0)[1:-1]
        words = ["" if word == missing else word for word in words]
    if len(words) != len(record.numbers):
        raise RecordError(f"its {key} has {len(words)} values for {len(record.numbers)} atoms")
    return words


def _site_numbers(symbols: list[str]) -> np.ndarray:
    """Return the (sites,) atomic numbers, with 0 for a lone pair."""
    if "LP" not in symbols:
        return elements(symbols)
    is_lone_pair = np.array(symbols) == "LP"
    return np.where(is_lone_pair, 0, elements(["H" if symbol == "LP" else symbol for symbol in symbols]))


def _read_v2000(lines: list[str], record: Record) -> tuple[AtomValues, AtomValues]:
    """Fill in the atoms and bonds of a V2000 table. Return the formal charges and the radical codes, by atom."""
    atoms, bonds = integer(lines[0][:3], "the count of atoms"), integer(lines[0][3:6], "the count of bonds")
    check_count(atoms)
    if not 0 <= bonds <= len(lines) - 1 - atoms:
        raise RecordError(f"truncated: it declares {atoms} atoms and {bonds} bonds, and has {len(lines) - 1} lines")
    rows = [_atom_words(line) for line in lines[1 : 1 + atoms]]
    record.numbers = _site_numbers([row[3] for row in rows])
    record.positions = np.array(numbers([word for row in rows for word in row[:3]])).reshape(-1, 3)
    found = [_bond(line) for line in lines[1 + atoms : 1 + atoms + bonds]]
    _set_bonds(record, [(first - 1, second - 1, order) for first, second, order in found])
    stated: dict[str, AtomValues] = {"M  CHG": {}, "M  RAD": {}}
    for line in lines[1 + atoms + bonds :]:
        if line[:6] in stated:
            values = [integer(word, f"a value of {line[:6]}") for word in line[9:].split()]
            stated[line[:6]] |= {atom - 1: value for atom, value in zip(values[::2], values[1::2], strict=False)}
    if any(stated.values()):  # these lines replace all of the atom block's codes
        return stated["M  CHG"], stated["M  RAD"]
    codes = {atom: row[5] for atom, row in enumerate(rows) if len(row) > 5 and row[5] != "0"}
    charges = {atom: _OLD_CHARGES[code] for atom, code in codes.items() if code in _OLD_CHARGES}
    return charges, {atom: 2 for atom, code in codes.items() if code == "4"}


def _atom_words(line: str) -> list[str]:
    """Split an atom's line by the format's fixed columns, which can touch, or else by spaces, as scripts write it."""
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


def _read_v3000(lines: list[str], record: Record) -> tuple[AtomValues, AtomValues]:
    """Fill in the atoms and bonds of a V3000 table. Return the formal charges and the radical codes, by atom."""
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
    record.numbers = _site_numbers([row[1] for row in atoms])
    record.positions = np.array([numbers(row[2:5]) for row in atoms])
    places = {row[0]: place for place, row in enumerate(atoms)}
    rows = [(places.get(bond[2], -1), places.get(bond[3], -1), integer(bond[1], "a bond's order")) for bond in bonds]
    _set_bonds(record, rows)
    return _v3000_values(atoms, "CHG"), _v3000_values(atoms, "RAD")


def _v3000_values(atoms: list[list[str]], key: str) -> AtomValues:
    """Collect the values of a three-letter keyword, as in CHG=-1, from the words of the atoms' lines."""
    prefix = f"{key}="
    return {atom: integer(word[4:], key) for atom, row in enumerate(atoms) for word in row[5:] if word[:4] == prefix}


def _set_bonds(record: Record, rows: list[tuple[int, int, int]]) -> None:
    """Give the record its covalent bonds, leaving out dative and hydrogen bonds.

    A query bond has no known order, and an empty list states nothing. In both cases the bonds stay unset.
    """
    table = bond_table([row for row in rows if 1 <= row[2] <= AROMATIC], len(record.numbers))
    if not any(AROMATIC < row[2] < 9 for row in rows) and (rows or len(record.numbers) == 1):
        record.bonds = table


def to_text(structures: Structures, charges: str | None = None, originals: Originals | None = None) -> str:
    """Return the structures as the text of an SDF, with their fields as data items.

    The atom field `charges` is also written as `atom.dprop.PartialCharge`. A structure that came from an SDF keeps its
    own text, with new items after it. For another, bonds are perceived if it has no Lewis structure of its own, and
    V3000 is used only for what V2000 cannot hold.
    """
    originals = originals or {}
    records = list(zip(structures.ids.tolist(), structures.records(), strict=True))
    others = {index: record for index, (key, record) in enumerate(records) if key not in originals}
    perceived = lewis_structures(
        {index: record for index, record in others.items() if len(record.numbers) and not _has_lewis_structure(record)}
    )
    texts = []
    for index, (key, record) in enumerate(records):
        assert record.formal_charges is not None
        if key in originals:
            lines = _original_lines(originals[key], record, charges)
        else:
            bonds, formal = perceived.get(index) or (stated_bonds(record), record.formal_charges.tolist())
            lines = _molfile_lines(record, bonds, formal) + _data_items(_item_texts(record, charges))
        texts.append("\n".join([*lines, "$$$$\n"]))
    return "".join(texts)


def _original_lines(original: Original, record: Record, charges: str | None) -> list[str]:
    """Return the molfile and the data items as they came in, and then the items that are new."""
    molfile, _, items = original.text.partition("\nM  END")
    sites = original.record.kept_sites
    void, new = changes(_item_texts(original.record, None, sites), _item_texts(record, charges, sites))
    kept = [f"{header}{value.rstrip()}".rstrip("\n") + "\n" for key, header, value in _items(items) if key not in void]
    return [*_from_title(molfile), "M  END", *kept, *_data_items(new)]


def _molfile_lines(record: Record, bonds: list[list[int]], formal: list[int]) -> list[str]:
    title = re.sub(r"^(\$\$\$\$|M  END)", r"_\1", one_line(record.name))
    fits_v2000 = max(len(formal), len(bonds)) <= _V2000_MAX_COUNT and np.abs(record.positions).max(initial=0) < 9999
    write_table = _v2000 if fits_v2000 else _v3000
    table = write_table(record, bonds, formal, _radical_codes(record, bonds, formal))
    return [title, "  molmill           3D", "", *table, "M  END"]


def _radical_codes(record: Record, bonds: list[list[int]], formal: list[int]) -> AtomValues:
    """Mark the atoms that lack bonds as radicals, if their unpaired electrons are just those of the multiplicity."""
    if record.multiplicity < 2:
        return {}
    valences = Counter[int]()
    for first, second, order in bonds:
        valences.update({first: order, second: order})
    unpaired = {}
    for atom, (element, charge) in enumerate(zip(record.numbers.tolist(), formal, strict=True)):
        # An ion has the valence of the neutral atom with as many electrons.
        lacking = _VALENCES.get(element - charge, 0) - valences[atom]
        if lacking in _UNPAIRED.values():
            unpaired[atom] = lacking
    is_proved = sum(unpaired.values()) == record.multiplicity - 1
    return {atom: count + 1 for atom, count in unpaired.items()} if is_proved else {}


def _item_texts(record: Record, charges: str | None, sites: np.ndarray | None = None) -> dict[str, str]:
    """Return the value of each data item by its name: the structure's properties, and then those of its atoms.

    `sites` is the mask of the atoms in a molfile that also has lone pairs.
    """
    properties = property_texts(record, "total_charge")
    items = {key: re.sub(r"^(\$\$\$\$|M  END|>(?=.*<|\s+DT))", r"_\1", text) for key, text in properties.items()}
    columns = dict(record.atom_fields)
    for name, vectors in record.atom_vector_fields.items():
        columns |= dict(zip(component_names(name, vectors.shape[1]), vectors.T, strict=True))
    if (values := complete_charges(record, charges)) is not None:
        columns["PartialCharge"] = values
    lists = {
        ATOM_FIELD + name: ["n/a" if math.isnan(value) else f"{value:.12g}" for value in values.tolist()]
        for name, values in columns.items()
        if not np.isnan(values).all()
    }
    for name, texts in record.atom_tags.items():
        lists[ATOM_TAG + name] = [re.sub(r"\s|^[$>]", "_", text) or "n/a" for text in texts]
    for key, words in lists.items():
        if sites is not None:
            of_atoms = iter(words)
            words = [next(of_atoms) if is_atom else "n/a" for is_atom in sites]
        items[key] = "\n".join(" ".join(words[i : i + 10]) for i in range(0, len(words), 10))
    return items


def _data_items(items: dict[str, str]) -> list[str]:
    return [f"> <{re.sub('[<>]', '_', one_line(key))}>\n{text}\n" for key, text in items.items()]


def _has_lewis_structure(record: Record) -> bool:
    """Tell whether the record's own bonds and formal charges can be written as they are.

    Those from a mol2 file often cannot: an SDF's reader makes no sense of aromatic bonds without formal charges.
    """
    if record.bonds is None or record.formal_charges is None:
        return False
    return AROMATIC not in record.bonds[:, 2] and record.formal_charges.sum() == record.charge


def _v2000(record: Record, bonds: list[list[int]], formal: list[int], radicals: AtomValues) -> list[str]:
    lines = [f"{len(formal):3}{len(bonds):3}  0  0  0  0  0  0  0  0999 V2000"]
    for symbol, (x, y, z) in zip(element_symbols(record), record.positions.tolist(), strict=True):
        lines.append(f"{x:10.4f}{y:10.4f}{z:10.4f} {symbol:<3} 0  0  0  0  0  0  0  0  0  0  0  0")
    lines += [f"{first + 1:3}{second + 1:3}{order:3}  0" for first, second, order in bonds]
    lines += [f"M  CHG  1{atom:4}{charge:4}" for atom, charge in enumerate(formal, 1) if charge]
    return lines + [f"M  RAD  1{atom + 1:4}{code:4}" for atom, code in radicals.items()]


def _v3000(record: Record, bonds: list[list[int]], formal: list[int], radicals: AtomValues) -> list[str]:
    lines = ["BEGIN CTAB", f"COUNTS {len(formal)} {len(bonds)} 0 0 0", "BEGIN ATOM"]
    atoms = zip(element_symbols(record), record.positions.tolist(), formal, strict=True)
    for atom, (symbol, (x, y, z), charge) in enumerate(atoms, 1):
        keywords = f" CHG={charge}" if charge else ""
        keywords += f" RAD={radicals[atom - 1]}" if atom - 1 in radicals else ""
        lines.append(f"{atom} {symbol} {x:.6f} {y:.6f} {z:.6f} 0{keywords}")
    lines.append("END ATOM")
    if bonds:
        lines.append("BEGIN BOND")
        lines += [f"{bond} {order} {first + 1} {second + 1}" for bond, (first, second, order) in enumerate(bonds, 1)]
        lines.append("END BOND")
    lines.append("END CTAB")
    return ["  0  0  0     0  0            999 V3000", *(f"M  V30 {line}" for line in lines)]
