"""Structures that parse but cannot be right."""

import numpy as np

from molmill.descriptors.bonds import longest_bond
from molmill.descriptors.neighbours import crowding, find_neighbours, needs_cell_list
from molmill.structures import Structures

CLOSEST = 0.3  # Å; H2, the shortest bond there is, has 0.74
FURTHEST = 1e6  # Å from the origin


def faults(structures: Structures) -> dict[int, str]:
    """The cause for each unusable structure, by its index in the batch."""
    causes: dict[int, str] = {}
    owners, atoms = structures.owners, structures.atom_indices + 1
    for atom in np.flatnonzero(~(np.abs(structures.positions) < FURTHEST).all(axis=1)):
        coordinates = " ".join(f"{value:g}" for value in structures.positions[atom])
        fault = "is NaN" if np.isnan(structures.positions[atom]).any() else f"lies beyond {FURTHEST:g} Å"
        causes.setdefault(int(owners[atom]), f"a coordinate of atom {atoms[atom]} {fault}: {coordinates}")
    for index in np.flatnonzero(~np.isfinite(structures.charges)):
        causes.setdefault(int(index), "its total charge is not a finite number")
    for columns, rows in (structures.fields, np.arange(len(structures))), (structures.atom_fields, owners):
        for name, values in columns.items():
            for index in rows[np.isinf(values)]:
                causes.setdefault(int(index), f'its field "{name}" is infinite')
    for large in np.flatnonzero(needs_cell_list(structures)).tolist():
        if large not in causes and (cause := crowding(structures, large, longest_bond(structures[large]))):
            causes[large] = cause

    sound = np.setdiff1d(np.arange(len(structures)), list(causes))
    rest = structures.without(causes)
    near = find_neighbours(rest, CLOSEST)
    owners, atoms = sound[rest.owners], rest.atom_indices + 1
    for centre, other, distance in zip(near.centres, near.atoms, near.distances, strict=True):
        cause = f"coincident atoms: {atoms[centre]} and {atoms[other]} are {distance:.2g} Å apart"
        causes.setdefault(int(owners[centre]), cause)
    return causes
