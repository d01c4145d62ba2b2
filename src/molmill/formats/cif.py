"""Crystallographic information files, of small crystals and of macromolecules. gemmi parses them."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import IO, Any

import numpy as np

from molmill.elements import NUMBERS, SYMBOLS
from molmill.formats.atom_names import possible_elements
from molmill.formats.atom_types import keep_atoms, leave_out_massless
from molmill.formats.cells import cell_vectors
from molmill.formats.macromolecules import fill_record, first_locations, keep_sites
from molmill.formats.options import ReadOptions
from molmill.formats.properties import is_identifier
from molmill.formats.records import DECODED, ELEMENTS_FROM, UNREADABLE, Frame, check_count, library_errors
from molmill.formats.symmetry import FilledCell, fill_cell, rounded_places
from molmill.formats.text import marker, pieces
from molmill.record import Record, RecordError

MIN_OCCUPANCY = 0.99  # of a site that counts as filled
_BLOCK = marker(r"[ \t]*(?i:data_)")
_MAX_CHARACTERS = 500_000_000  # characters in a block
_SITES = re.compile(r"_atom_site[_.]", re.IGNORECASE)
_MACROMOLECULAR = re.compile(r"_atom_site\.(?:label_asym_id|auth_asym_id|group_PDB)")
_DOTTED_TAG = re.compile(r"(?m)^([ \t]*_\w+)\.(?=\w)")  # newer dictionaries write _cell.length_a for _cell_length_a
_TYPE_SYMBOL = re.compile(r"([A-Za-z]{1,2})(?:[\d.]*[-+]?|[-+][\d.]+)")  # with its oxidation state, as in Fe3+
_CELL = [f"_cell_length_{axis}" for axis in "abc"] + [f"_cell_angle_{name}" for name in ("alpha", "beta", "gamma")]


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each data block that lists atoms, or for each model of a macromolecular one.

    Other blocks, such as a paper's details, are skipped. One that has a cell and no atoms is a frame, to be rejected.
    """
    records = count(1)
    for text in _blocks(stream):
        if _MACROMOLECULAR.search(text):
            yield from _models(text, source, records)
        elif _SITES.search(text) or _CELL[0] in text:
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
    import gemmi

    record.name = frame.text.split(None, 1)[0][5:]
    text = _DOTTED_TAG.sub(r"\1_", frame.text) if "_atom_site." in frame.text else frame.text
    with library_errors("a CIF"):
        block = gemmi.cif.read_string(text, 0)[0]
        _read_numbers(block, record)
        site_numbers = _site_elements(block, record, options)
        filled = _place_atoms(block, site_numbers, record, options)
    check_count(len(filled.sites))
    record.numbers = site_numbers[filled.sites]
    charges = _numbers(block, "charge")
    if len(charges) == len(site_numbers) and not np.isnan(charges).any():
        record.atom_fields["partial_charge"], record.units["partial_charge"] = charges[filled.sites], "e"
    if all(record.pbc):
        _merge_repeated_atoms(filled, block, record)
    if not record.numbers.all():
        leave_out_massless(record, ["dummy"] * len(record.numbers))


def _texts(block: Any, column: str) -> list[str]:
    """Return a column of the sites' table without its quotes. A missing value is empty, and so is a missing column."""
    values = block.find_values(f"_atom_site_{column}")
    return [values.str(site) for site in range(len(values))]


def _numbers(block: Any, column: str) -> np.ndarray:
    """Return a column of the sites' table without the standard uncertainties, and with NaN for a missing value."""
    from gemmi.cif import as_number

    return np.array([as_number(text) for text in block.find_values(f"_atom_site_{column}")], np.float64)


def _site_name(block: Any, site: int) -> str:
    return f"site {site + 1}" + "".join(f" ({label[:20]})" for label in _texts(block, "label")[site : site + 1])


def _read_numbers(block: Any, record: Record) -> None:
    from gemmi.cif import as_number

    for item in block:
        if pair := item.pair:
            tag, text = pair
            if is_identifier(text):
                record.tags[tag[1:].lower()] = text
            elif math.isfinite(value := as_number(text)):
                record.fields[tag[1:].lower()] = value


def _site_elements(block: Any, record: Record, options: ReadOptions) -> np.ndarray:
    """Return the (sites,) atomic numbers, with 0 for a dummy. Raise `RecordError` for a site that is not one atom."""
    symbols, labels = _texts(block, "type_symbol"), _texts(block, "label")
    if not symbols and not labels:
        raise RecordError("it lists no atoms with coordinates")
    is_dummy = [flag == "dum" for flag in _texts(block, "calc_flag")] or [False] * len(symbols or labels)
    for site, share in enumerate(_numbers(block, "occupancy").tolist()):
        if share < MIN_OCCUPANCY and not is_dummy[site]:
            name = _site_name(block, site)
            raise RecordError(f"it is disordered: {name} has an occupancy of {share:g}; give an ordered model")
    for site, hydrogens in enumerate(_numbers(block, "attached_hydrogens").tolist()):
        if hydrogens > 0 and not {"H", "D"} & {text.rstrip("0123456789+") for text in symbols or labels}:
            name = _site_name(block, site)
            raise RecordError(f"its hydrogens are implicit: {name} has {hydrogens:g} attached, and none has a position")

    stated = options.type_numbers
    numbers = []
    for site, dummy in enumerate(is_dummy):
        symbol = symbols[site] if symbols else ""
        label = labels[site] if labels else ""
        number = 0 if dummy else stated.get(symbol, stated.get(label))
        if number is None:
            number = _of_symbol(symbol) if symbol else _of_label(label, block, record)
        if number is None:
            raise RecordError(_no_element(symbol or label, _site_name(block, site)))
        numbers.append(number)
    return np.array(numbers, np.uint8)


def _of_symbol(symbol: str) -> int | None:
    match = _TYPE_SYMBOL.fullmatch(symbol)
    return NUMBERS.get(match[1].title()) if match else None


def _of_label(label: str, block: Any, record: Record) -> int | None:
    """Tell a site's element from a label such as Na1. The formula must settle one such as NA1, if it can."""
    if _is_mixture(label):
        return None
    record.tags[ELEMENTS_FROM] = "the sites' labels"
    reading = possible_elements(label)
    formula = _formula(block)
    candidates = [number for number in reading.candidates if not formula or number in formula]
    if len(candidates) == 1:
        return candidates[0]
    return reading.by_spelling


def _is_mixture(text: str) -> bool:
    """Tell whether a symbol or label names several elements, as Nb,Zr and 0.8Nb + 0.2Zr do."""
    return re.search(r"[A-Za-z][\d.]*\s*[,+/]\s*[\d.]*\s*[A-Z]|[A-Za-z]0?\.\d+[A-Z]", text) is not None


def _no_element(text: str, site: str) -> str:
    if _is_mixture(text):
        return f"it is disordered: {site} is a mixture, {text[:30]!r}; give an ordered model"
    return f"unknown element {text[:20]!r} at {site}. Say which, as in data.types={{{text[:20]}: O}}"


def _formula(block: Any) -> dict[int, float]:
    """Return the atoms in a formula unit by atomic number, which is empty if the block states no formula."""
    terms = re.findall(r"([A-Z][a-z]?)(\d+\.?\d*)?", block.find_value("_chemical_formula_sum") or "")
    return {NUMBERS[symbol]: float(amount or 1) for symbol, amount in terms if symbol in NUMBERS}


def _place_atoms(block: Any, site_numbers: np.ndarray, record: Record, options: ReadOptions) -> FilledCell:
    """Give the record its cell and the positions of all its atoms. A block without a cell is a molecule."""
    import gemmi

    parameters = [record.fields.get(tag[1:], math.nan) for tag in _CELL]
    has_cell = not all(map(math.isnan, parameters))
    is_fractional = bool(block.find_values("_atom_site_fract_x"))
    axes = [_numbers(block, f"{'fract' if is_fractional else 'Cartn'}_{axis}") for axis in "xyz"]
    if any(len(axis) != len(site_numbers) for axis in axes):
        raise RecordError("it lists no atoms with coordinates")
    coordinates = np.column_stack(axes)
    coordinates[site_numbers == 0] = 0  # a dummy need have none
    if not (np.abs(coordinates) < 1e6).all():
        site = int(np.flatnonzero(~(np.abs(coordinates) < 1e6).all(axis=1))[0])
        raise RecordError(f"{_site_name(block, site)} lacks a coordinate")
    if not has_cell and not is_fractional:
        record.positions = coordinates
        return FilledCell(np.arange(len(coordinates)), coordinates)

    cell = cell_vectors(parameters)
    fractions = coordinates if is_fractional else coordinates @ np.linalg.inv(cell)
    crystal = gemmi.make_small_structure_from_block(block)
    crystal.sites.clear()
    for place, fraction in enumerate(fractions.tolist()):
        listed = gemmi.SmallStructure.Site()
        listed.label, listed.fract = str(place), gemmi.Fractional(*fraction)
        crystal.add_site(listed)
    origin = (block.find_value("_space_group_IT_coordinate_system_code") or "").strip("'\"")[:1]
    origin = origin if origin in ("1", "2") else str(options.origin_choice or "")
    filled = fill_cell(crystal, origin, partial(_has_stated_counts, block, site_numbers, record))
    record.positions, record.cell, record.pbc = filled.fractions @ cell, cell.ravel(), (True,) * 3
    return filled


def _has_stated_counts(block: Any, site_numbers: np.ndarray, record: Record, atoms: Counter[int]) -> bool | None:
    """Tell whether so many atoms of each site agree with the block's multiplicities or formula, if it has either."""
    multiplicities = _numbers(block, "symmetry_multiplicity")
    if len(multiplicities) and not np.isnan(multiplicities).any():
        return multiplicities.tolist() == [atoms[site] for site in range(len(site_numbers))]
    formula = _formula(block)
    if not formula:
        return None
    found = np.bincount(site_numbers, [atoms[site] for site in range(len(site_numbers))], len(SYMBOLS))
    units = [found[number] / amount for number, amount in formula.items() if amount and found[number]]
    return bool(units) and np.allclose(units, record.fields.get("cell_formula_units_z", units[0]), rtol=0.01)


def _merge_repeated_atoms(filled: FilledCell, block: Any, record: Record) -> None:
    """Keep one of the atoms that a file lists twice at one place. Two elements at one place are a mixed site."""
    places = rounded_places(filled)
    if len(set(places)) == len(places):
        return
    first: dict[tuple[int, ...], int] = {}
    for atom in np.flatnonzero(record.numbers).tolist():
        other = first.setdefault(places[atom], atom)
        if record.numbers[other] != record.numbers[atom]:
            names = " and ".join(_site_name(block, int(filled.sites[one])) for one in (other, atom))
            raise RecordError(f"it is disordered: {names} share one place; give an ordered model")
    keep_atoms(record, np.array(sorted([*first.values(), *np.flatnonzero(record.numbers == 0)])))
