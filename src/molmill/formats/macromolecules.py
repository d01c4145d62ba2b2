"""From a model that gemmi has read, of a PDB or an mmCIF file, to a record."""

from typing import Any

import numpy as np

from molmill.formats.atom_types import keep_atoms
from molmill.formats.cells import set_molecular_cell
from molmill.formats.records import note_unread
from molmill.record import Record


def fill_record(record: Record, structure: Any) -> Any:
    """Fill the record with all sites of a `gemmi.Structure` of one model, and return gemmi's table of them.

    Occupancies and B-factors become atom fields. A site whose element gemmi does not know has the atomic number 0.
    """
    import gemmi

    sites = gemmi.FlatStructure(structure)
    record.numbers = np.where(sites.elements > 118, 1, sites.elements).astype(np.uint8)  # 119 is gemmi's deuterium
    record.positions = np.array(sites.pos)
    record.formal_charges = np.array(sites.charge)
    # gemmi holds them in single precision, and no file has more than four decimals.
    record.atom_fields["occupancy"] = sites.occ.astype(np.float64).round(4)
    record.atom_fields["bfactor"] = sites.b_iso.astype(np.float64).round(4)
    set_molecular_cell(record, structure.cell.parameters, structure.spacegroup_hm)
    return sites


def first_locations(sites: Any) -> np.ndarray:
    """Return a (sites,) mask of those in each residue's first alternate location, and those that have no others."""
    locations = np.array(sites.altlocs)
    is_kept = locations == 0
    if not is_kept.all():
        chains, numbers, insertions = sites.chain_ids, sites.resnums, sites.icodes
        first: dict[tuple[bytes, int, int], int] = {}
        for site in np.flatnonzero(locations):
            residue = (chains[site].tobytes(), numbers[site], insertions[site])
            is_kept[site] = first.setdefault(residue, locations[site]) == locations[site]
    return is_kept


def keep_sites(record: Record, places: np.ndarray) -> None:
    """Keep the sites at these 0-based places, and note the others as alternate locations. Sets the total charge."""
    if len(places) < len(record.numbers):
        note_unread(record, "alternate locations, but for each residue's first")
    if not np.array_equal(places, np.arange(len(record.numbers))):
        keep_atoms(record, places)
    assert record.formal_charges is not None
    record.charge = float(record.formal_charges.sum())
