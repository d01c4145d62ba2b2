"""The atoms of a binary trajectory, which the file of data.topology supplies."""

import warnings
from pathlib import Path

import numpy as np

from molmill.formats.atom_names import elements_from_names
from molmill.formats.atom_types import element_of_mass, keep_atoms, leave_out_massless
from molmill.formats.options import ReadOptions
from molmill.formats.records import ELEMENTS_FROM, MASSLESS_SITES, library_errors
from molmill.formats.trajectories import optional_library
from molmill.record import Record, RecordError

FORCE_FIELD_SUFFIXES = (".psf", ".tpr", ".prmtop", ".parm7")  # these have masses, and no structure of their own


def read_force_field_topology(path: Path, options: ReadOptions) -> Record:
    """Return the atoms of a CHARMM, GROMACS or AMBER topology, without positions.

    An atom's mass gives its element. Where it does not, as for heavy hydrogens and united atoms, its name must.
    """
    analysis = optional_library("MDAnalysis")
    with library_errors("a topology"), warnings.catch_warnings(action="ignore"):
        sites = analysis.Universe(str(path), to_guess=()).atoms
    names, masses = sites.names.tolist(), sites.masses.round(4).tolist()
    by_mass = {mass: element_of_mass(mass) for mass in set(masses)}
    # With masses moved onto the hydrogens, a carbon can have the mass of another element, so then no mass counts.
    is_repartitioned = any(
        2.9 < mass < 4.1 and name.startswith("H") and name != "HE" for name, mass in zip(names, masses, strict=True)
    )
    stated = options.type_numbers
    numbers = [
        0 if is_repartitioned or name in stated else by_mass[mass] or 0
        for name, mass in zip(names, masses, strict=True)
    ]
    record = Record(np.array(numbers, np.uint8), np.zeros((len(names), 3)))
    record.tags[ELEMENTS_FROM] = "the masses in data.topology"
    elements_from_names(record, names, options, sites.resnames.tolist(), sites.resindices.tolist())
    leave_out_massless(record, names)
    return record


def with_atoms(record: Record, topology: Record) -> Record:
    """Give a frame's record, which has only positions, the elements, bonds and charges of its topology.

    The sites that the topology leaves out as massless are left out here too.
    """
    sites = topology.kept_sites
    count = len(topology.numbers if sites is None else sites)
    if len(record.positions) != count:
        raise RecordError(
            f"it has {len(record.positions):,} atoms, and data.topology has {count:,}; "
            "give a topology of just the atoms that the trajectory holds"
        )
    if sites is not None:
        record.numbers = np.zeros(count, np.uint8)
        keep_atoms(record, np.flatnonzero(sites))
    record.numbers, record.bonds, record.formal_charges = topology.numbers, topology.bonds, topology.formal_charges
    record.charge, record.multiplicity = topology.charge, topology.multiplicity
    for tag in ELEMENTS_FROM, MASSLESS_SITES:
        if tag in topology.tags:
            record.tags[tag] = topology.tags[tag]
    return record
