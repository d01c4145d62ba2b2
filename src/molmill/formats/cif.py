"""Crystallographic information files, of small crystals and of macromolecules. gemmi parses them."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import count
from typing import IO, Any

import numpy as np

from molmill.elements import NUMBERS, SYMBOLS
from molmill.formats.atom_names import possible_elements
from molmill.formats.atom_types import keep_atoms, leave_out_massless
from molmill.formats.cells import cell_vectors
from molmill.formats.cif_block import Block
from molmill.formats.macromolecules import fill_record, first_locations, keep_sites
from molmill.formats.options import ReadOptions
from molmill.formats.properties import is_identifier
from molmill.formats.records import DECODED, ELEMENTS_FROM, UNREADABLE, Frame, library_errors
from molmill.formats.symmetry import FilledCell, Symmetry, fill_cell, rounded_places
from molmill.formats.text import marker, pieces
from molmill.record import Record, RecordError

MIN_OCCUPANCY = 0.99  # of a site that counts as filled
_BLOCK = marker(r"[ \t]*(?i:data_)")
_MAX_CHARACTERS = 500_000_000  # characters in a block
_HAS_STRUCTURE = re.compile(r"_(?i:atom_site[_.]|cell[_.]length_a)")
_MACROMOLECULAR = re.compile(r"_atom_site\.(?:label_asym_id|auth_asym_id|group_PDB)")
_TYPE_SYMBOL = re.compile(r"([A-Za-z]{1,2})(?:[\d.]*[-+]?|[-+][\d.]+)")  # with its oxidation state, as in Fe3+
_GROUP_NAMES = (
    *("_space_group_name_h-m_alt", "_symmetry_space_group_name_h-m"),
    *("_space_group_name_h-m_full", "_space_group_name_h-m_ref"),
)
_OTHER_OPERATIONS = ("_space_group_symop_magn", "_space_group_symop_ssg")
_CELL = [f"_cell_length_{axis}" for axis in "abc"] + [f"_cell_angle_{name}" for name in ("alpha", "beta", "gamma")]


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each data block that lists atoms, or for each model of a macromolecular one.

    Other blocks, such as a paper's details, are skipped. One that has a cell and no atoms is a frame, to be rejected.
    """
    records = count(1)
    for text in _blocks(stream):
        if _MACROMOLECULAR.search(text):
            yield from _models(text, source, records)
        elif _HAS_STRUCTURE.search(text):
            yield Frame(source, next(records), "cif", text.count("\n"), text)


def _blocks(stream: IO[bytes]) -> Iterator[str]:
    """Yield each data block's text. A line that starts with data_ inside a text field starts no block."""
    held: list[str] = []
    semicolons = 0  # the lines that open or close a text field
    for piece in pieces(stream, _BLOCK, lambda _: _MAX_CHARACTERS):
        if held or piece.lstrip()[:5].lower() == "data_":
            held.append(piece)
            semicolons += piece.count("\n;")
        if held and semicolons % 2 == 0:
            yield "".join(held).lstrip()
            held = []
    if held:
        yield "".join(held).lstrip()


def _models(text: str, source: str, records: Iterator[int]) -> Iterator[Frame]:
    import gemmi

    try:
        with library_errors("a macromolecular CIF"):
            structure = gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
        if not len(structure):
            raise RecordError("it lists no atoms, or lacks one of the columns that the PDB's dictionary requires")
    except RecordError as error:
        yield Frame(source, next(records), UNREADABLE, 0, str(error))
        return
    for model in structure:
        yield Frame(
            source, next(records), DECODED, model.count_atom_sites(), "", decode=partial(_model, structure, model)
        )


def _model(structure: Any, model: Any) -> Record:
    import gemmi

    alone = gemmi.Structure()
    alone.cell, alone.spacegroup_hm = structure.cell, structure.spacegroup_hm
    alone.add_model(model)
    record = Record(name=structure.name)
    keep_sites(record, np.flatnonzero(first_locations(fill_record(record, alone))))
    return record


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a block's whole unit cell, in Å. The block's numeric items become fields.

    A crystal with a mixed or partly filled site is rejected, and so is one whose hydrogens are only counted.
    """
    record.name = frame.text[:200].split(None, 1)[0][5:]
    with library_errors("a CIF"):
        block = Block.parse(frame.text)
        _read_numbers(block, record)
        site_numbers = _site_elements(block, record, options)
        filled = _place_atoms(block, site_numbers, record, options)
    record.numbers = site_numbers[filled.sites]
    charges = block.numbers("_atom_site_charge")
    if len(charges) == len(site_numbers) and not np.isnan(charges).any():
        record.atom_fields["partial_charge"], record.units["partial_charge"] = np.array(charges)[filled.sites], "e"
    if all(record.pbc):
        _merge_repeated_atoms(filled, block, record)
    leave_out_massless(record, ["dummy"] * len(record.numbers))


def _read_numbers(block: Block, record: Record) -> None:
    for tag, text in block.items.items():
        value = block.syntax.as_number(text)
        if not math.isnan(value):
            if "." not in text and is_identifier(text):
                record.tags[tag[1:]] = text
            else:
                record.fields[tag[1:]] = value


def _site_elements(block: Block, record: Record, options: ReadOptions) -> np.ndarray:
    """Return the (sites,) atomic numbers, with 0 for a dummy. Raise `RecordError` for a site that is not one atom."""
    symbols, labels = block.texts("_atom_site_type_symbol"), block.texts("_atom_site_label")
    blank = [""] * len(symbols or labels)
    if not blank:
        raise RecordError("it lists no atoms with coordinates")
    flags = block.texts("_atom_site_calc_flag") or blank
    for site, share in enumerate(block.numbers("_atom_site_occupancy")):
        if share < MIN_OCCUPANCY and flags[site] != "dum":
            name = block.site_name(site)
            raise RecordError(f"it is disordered: {name} has an occupancy of {share:g}; give an ordered model")

    stated = options.type_numbers if options.types else {}
    numbers = []
    for site, (symbol, label, flag) in enumerate(zip(symbols or blank, labels or blank, flags, strict=True)):
        number = 0 if flag == "dum" else stated.get(symbol, stated.get(label))
        if number is None:
            number = _of_symbol(symbol) if symbol else _of_label(label, block, record)
        if number is None:
            raise RecordError(_no_element(symbol or label, block.site_name(site)))
        numbers.append(number)
    for site, hydrogens in enumerate(block.numbers("_atom_site_attached_hydrogens")):
        if hydrogens > 0 and 1 not in numbers:
            name = block.site_name(site)
            raise RecordError(f"its hydrogens are implicit: {name} has {hydrogens:g} attached, and none has a position")
    return np.array(numbers, np.uint8)


@lru_cache(maxsize=1024)
def _of_symbol(symbol: str) -> int | None:
    match = _TYPE_SYMBOL.fullmatch(symbol)
    return NUMBERS.get(match[1].title()) if match else None


def _of_label(label: str, block: Block, record: Record) -> int | None:
    """Tell a site's element from a label such as Na1. The formula must settle one such as NA1, if it can."""
    if _is_mixture(label):
        return None
    record.tags[ELEMENTS_FROM] = "the sites' labels"
    reading = possible_elements(label)
    formula = {} if reading.is_proved else block.formula()
    candidates = [number for number in reading.candidates if not formula or number in formula]
    return candidates[0] if len(candidates) == 1 else reading.by_spelling


def _is_mixture(text: str) -> bool:
    """Tell whether a symbol or label names several elements, as FeMg1, Nb,Zr and 0.8Nb + 0.2Zr do."""
    if len(text) >= 4 and text[:2] in SYMBOLS and text[2:4] in SYMBOLS:
        return True
    return re.search(r"[A-Za-z][\d.]*\s*[,+/]\s*[\d.]*\s*[A-Z]|[A-Za-z]0?\.\d+[A-Z]", text) is not None


def _no_element(text: str, site: str) -> str:
    if _is_mixture(text):
        return f"it is disordered: {site} is a mixture, {text[:30]!r}; give an ordered model"
    example = SYMBOLS[(possible_elements(text).candidates or (8,))[-1] or 8]
    return f"unknown element {text[:20]!r} at {site}. Say which, as in data.types={{{text[:20]}: {example}}}"


def _place_atoms(block: Block, site_numbers: np.ndarray, record: Record, options: ReadOptions) -> FilledCell:
    """Give the record its cell and the positions of all its atoms. A block without a cell is a molecule."""
    parameters = [(block.numbers(tag) or [math.nan])[0] for tag in _CELL]
    axes = [block.numbers(f"_atom_site_fract_{axis}") for axis in "xyz"]
    is_fractional = bool(axes[0])
    if not is_fractional:
        axes = [block.numbers(f"_atom_site_cartn_{axis}") for axis in "xyz"]
    if any(len(axis) != len(site_numbers) for axis in axes):
        raise RecordError("it lists no atoms with coordinates")
    coordinates = np.array(axes).T
    if not np.abs(coordinates).max() < 1e6:
        coordinates[site_numbers == 0] = 0  # a dummy need have none
        for site in np.flatnonzero(~(np.abs(coordinates) < 1e6).all(axis=1))[:1].tolist():
            raise RecordError(f"{block.site_name(site)} lacks a coordinate")
    if not is_fractional and all(map(math.isnan, parameters)):
        record.positions = coordinates
        return FilledCell(np.arange(len(coordinates)), coordinates)

    cell = cell_vectors(parameters)
    fractions = coordinates if is_fractional else coordinates @ np.linalg.inv(cell)
    agrees = partial(_has_stated_counts, block, site_numbers, record)
    symmetry = _symmetry(block, options)
    filled = fill_cell(parameters, fractions, symmetry, agrees)
    if not (symmetry.operations or symmetry.hall or symmetry.name or symmetry.number):
        _check_is_whole_cell(block, site_numbers, record)
    record.positions, record.cell, record.pbc = filled.fractions @ cell, cell.ravel(), (True,) * 3
    return filled


def _check_is_whole_cell(block: Block, site_numbers: np.ndarray, record: Record) -> None:
    """Raise `RecordError` if a block names no space group, and yet shows that its sites are only a part of the cell."""
    heavy_atoms = sum(amount for number, amount in block.formula().items() if number > 1)
    is_short = np.count_nonzero(site_numbers > 1) < 0.99 * heavy_atoms * record.fields.get("cell_formula_units_z", 0)
    if is_short or any(tag.startswith(_OTHER_OPERATIONS) for tag in block.loops):
        sign = "its formula and Z need more atoms" if is_short else "it has only magnetic or superspace operations"
        raise RecordError(f"it names no space group, and {sign}; add the group's name or its symmetry operations")


def _symmetry(block: Block, options: ReadOptions) -> Symmetry:
    origin = block.text("_space_group_it_coordinate_system_code")[:1]
    number = block.text("_space_group_it_number", "_symmetry_int_tables_number")
    return Symmetry(
        operations=block.texts("_space_group_symop_operation_xyz") or block.texts("_symmetry_equiv_pos_as_xyz"),
        hall=block.text("_space_group_name_hall", "_symmetry_space_group_name_hall"),
        name=block.text(*_GROUP_NAMES),
        number=int(number[:3]) if number[:3].isdecimal() else 0,
        origin=origin if origin in ("1", "2") else str(options.origin_choice or ""),
    )


def _has_stated_counts(block: Block, site_numbers: np.ndarray, record: Record, filled: FilledCell) -> bool:
    """Tell whether the block states multiplicities or a formula, and a filled cell has just those atoms."""
    atoms = np.bincount(filled.sites, minlength=len(site_numbers))
    multiplicities = block.numbers("_atom_site_symmetry_multiplicity")
    if multiplicities and not np.isnan(multiplicities).any():
        return multiplicities == atoms.tolist()
    found = np.bincount(site_numbers, atoms, len(SYMBOLS))
    units = [found[number] / amount for number, amount in block.formula().items() if amount and found[number]]
    return bool(units) and np.allclose(units, record.fields.get("cell_formula_units_z", units[0]), rtol=0.01)


def _merge_repeated_atoms(filled: FilledCell, block: Block, record: Record) -> None:
    """Keep one of the atoms that a file lists twice at one place. Two elements at one place are a mixed site."""
    places = rounded_places(filled)
    if len(set(places)) == len(places):
        return
    first: dict[int, int] = {}
    for atom in np.flatnonzero(record.numbers).tolist():
        other = first.setdefault(places[atom], atom)
        if record.numbers[other] != record.numbers[atom]:
            names = " and ".join(block.site_name(int(filled.sites[one])) for one in (other, atom))
            raise RecordError(f"it is disordered: {names} share one place; give an ordered model")
    keep_atoms(record, np.array(sorted([*first.values(), *np.flatnonzero(record.numbers == 0)])))
