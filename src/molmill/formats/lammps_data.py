"""LAMMPS data files. ASE reads the box and the atoms, but would take the nearest element for any mass."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import IO

import numpy as np

from molmill.elements import SYMBOLS
from molmill.formats.atom_types import element_of_mass, elements_of_types, leave_out_massless
from molmill.formats.lammps import check_unit_style
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count, library_errors
from molmill.formats.text import number, whole_text
from molmill.record import Record, RecordError

_COUNT = re.compile(r"(?m)^[ \t]*(\d{1,15})[ \t]+atoms\b")
_SECTION = re.compile(r"\n[ \t]*([A-Z][A-Za-z]+(?: [A-Z][A-Za-z]+)*|\w+ Coeffs)[ \t]*(?:#(.*))?(?=\n)")
_STYLES = ("atomic", "charge", "full", "molecular", "bond", "angle")


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield the file's one frame."""
    text = whole_text(stream)
    if count := _COUNT.search(text):
        yield Frame(source, 1, "lammps-data", int(count[1]), text)


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with the atoms, sorted by id, and their charges. The force field and its bonds are not read.

    The file does not say which axes are periodic, so all are, as LAMMPS assumes.
    """
    from ase.io.lammpsdata import read_lammps_data

    check_count(frame.atoms)
    header, *parts = _SECTION.split(frame.text)
    sections = {name: (hint or "", body) for name, hint, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)}
    title = header.partition("\n")[0]
    units = "".join(re.findall(r"units = (\w+)", title)[:1])
    check_unit_style(units, options)
    record.length_unit = "customary" if units else "unknown"

    hint, body = sections.get("Atoms", ("", ""))
    rows = [row for line in body.split("\n") if (row := line.partition("#")[0].strip())]
    if len(rows) != frame.atoms:
        raise RecordError(f"truncated: it declares {frame.atoms} atoms and has {len(rows)}")
    style = _atom_style(hint, title, rows[0])
    # Each atom's type is replaced by a number here, because it may be a label.
    place = 1 if style in ("atomic", "charge") else 2
    words = [row.split(None, place + 1) for row in rows]
    if any(len(row) <= place + 1 for row in words):
        raise RecordError("truncated: an atom has no coordinates")
    with library_errors("a LAMMPS data file"):
        text = "\n".join([header, "Atoms", "", *(" ".join([*row[:place], "1", row[-1]]) for row in words), ""])
        atoms = read_lammps_data(io.StringIO(text), defaultdict(int, {1: 1}), sort_by_id=False, atom_style=style)
    order = np.argsort(atoms.arrays["id"], kind="stable")
    types = np.array([row[place] for row in words])[order]

    record.positions, record.cell, record.pbc = atoms.positions[order], atoms.cell.array.ravel(), (True,) * 3
    if "initial_charges" in atoms.arrays:
        record.atom_fields["partial_charge"] = atoms.arrays["initial_charges"][order]
        record.units["partial_charge"] = "e"
        record.charge_from(record.atom_fields["partial_charge"])
    record.numbers = _elements(record, types, sections, options)
    leave_out_massless(record, types)


def _atom_style(hint: str, title: str, row: str) -> str:
    """Return the style that the file names, or the only usual one with as many columns as this atom's row."""
    named = [*hint.strip().removesuffix("/kk").split()[:1], *re.findall(r"atom_style (\w+)", title)]
    by_width = {5: "atomic", 8: "atomic", 7: "full", 10: "full"}.get(len(row.split()))
    style = named[0] if named else by_width
    if style not in _STYLES:
        raise RecordError(
            f"its atom style is {style or 'not stated'}; molmill reads {', '.join(_STYLES)}, "
            'which a comment names, as in "Atoms # charge"'
        )
    return style


def _elements(
    record: Record, types: np.ndarray, sections: dict[str, tuple[str, str]], options: ReadOptions
) -> np.ndarray:
    """Return the (sites,) atomic numbers from data.types, or else from the masses or from labels that are symbols."""

    def rows(name: str) -> list[list[str]]:
        lines = sections.get(name, ("", ""))[1].split("\n")
        return [line.replace("#", " ").split() for line in lines if len(line.partition("#")[0].split()) > 1]

    labels = {row[0]: row[1] for row in rows("Atom Type Labels")}
    numbered = {label: kind for kind, label in labels.items()}
    masses = {numbered.get(row[0], row[0]): number(row[1]) for row in rows("Masses")}
    if set(masses.values()) == {1}:  # placeholders, as for a relaxation, in which masses play no part
        masses = {}
    comments = {numbered.get(row[0], row[0]): row[2] for row in rows("Masses") if len(row) > 2}
    stated = {numbered.get(kind, kind): number for kind, number in options.type_numbers.items()}
    for kind, name in (comments | labels).items():
        if kind in stated or name not in SYMBOLS[1:]:
            continue
        by_mass = element_of_mass(masses[kind]) if kind in masses else SYMBOLS.index(name)
        if by_mass is not None and by_mass != SYMBOLS.index(name):
            raise RecordError(
                f"its type {kind} is called {name} and has the mass {masses[kind]:g}, which is another element's; "
                "list the elements by type, as in data.types=[O,H]"
            )
        if kind not in masses:
            stated[kind] = SYMBOLS.index(name)
    by_number = np.array([numbered.get(kind, kind) for kind in types.tolist()])
    return elements_of_types(record, by_number, stated, masses)
