"""Crystallographic information files. ASE parses a block, and fills the cell by its symmetry."""

import io
import warnings
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame, check_count
from molmill.formats.text import marker, pieces
from molmill.record import Record, RecordError

MAX_SITES = 20_000  # ASE compares every site with every other
_BLOCK = marker(r"[ \t]*(?i:data_)")
_MAX_CHARACTERS = 100_000_000  # characters in a block


def split(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each data block that lists atoms. Other blocks, such as a paper's details, are skipped."""
    blocks = (piece.lstrip() for piece in pieces(stream, _BLOCK, lambda _: _MAX_CHARACTERS))
    structures = (text for text in blocks if text[:5].lower() == "data_" and "_atom_site" in text.lower())
    for record, text in enumerate(structures, 1):
        yield Frame(source, record, "cif", text.count("\n"), text)


def parse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Fill the record with a block's whole unit cell, in Å. The block's numeric items become fields.

    Disordered crystals and macromolecular CIFs are rejected.
    """
    from ase.io.cif import parse_cif

    record.name = frame.text.partition("\n")[0][5:].strip()
    if "_atom_site.Cartn_x" in frame.text:
        raise RecordError("it is a macromolecular CIF; save it as a PDB file")
    try:
        with warnings.catch_warnings(action="ignore"):  # of settings, which listed symmetry operations make moot
            block = next(parse_cif(io.StringIO(frame.text)))
            _check_sites(block)
            atoms = block.get_atoms()
    except RecordError:
        raise
    except Exception as error:  # ASE raises whatever a malformed file trips over
        raise RecordError(f"ASE cannot read it as a CIF: {type(error).__name__}: {str(error)[:200]}") from error
    check_count(len(atoms))
    found = Record.from_ase(atoms)
    record.numbers, record.positions, record.cell, record.pbc = found.numbers, found.positions, found.cell, found.pbc
    record.fields = {key[1:]: float(value) for key, value in block.items() if isinstance(value, int | float)}
    charges = block.get("_atom_site_charge")
    if isinstance(charges, list) and all(isinstance(charge, int | float) for charge in charges):
        sites = atoms.arrays.get("spacegroup_kinds", slice(None))
        record.atom_fields["partial_charge"], record.units["partial_charge"] = np.array(charges, float)[sites], "e"


def _check_sites(block: Any) -> None:
    if not block.has_structure():
        raise RecordError("it lists no atoms with coordinates")
    if (sites := len(block.get_symbols())) > MAX_SITES:
        raise RecordError(f"it has {sites:,} sites, and the limit for a CIF is {MAX_SITES:,}; save it as extended XYZ")
    for site, share in enumerate(block.get("_atom_site_occupancy", ()), 1):
        if isinstance(share, int | float) and share < 0.99:
            raise RecordError(f"it is disordered: site {site} has an occupancy of {share:g}; give an ordered model")
