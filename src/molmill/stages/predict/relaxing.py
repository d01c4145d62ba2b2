"""`predict --relax`: each structure is brought to a minimum of a potential's energy, by ASE's optimiser."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixCartesian
from ase.filters import FrechetCellFilter
from ase.optimize import LBFGS

from molmill.calculator import Calculator
from molmill.errors import MolmillError
from molmill.models.model import Model
from molmill.quantities import volumes
from molmill.record import MOVE_MASK
from molmill.runtime.settings import Relaxation
from molmill.structures import Structures

MAX_STEPS = 500


def relaxed(model: Model, structures: Structures, wanted: Relaxation) -> tuple[Structures, dict[int, str]]:
    """Return the structures at their minima, and why any of them did not reach one, by its index in the batch."""
    positions, cells, unfinished = structures.positions.copy(), structures.cells.copy(), {}
    for index, structure in enumerate(structures):
        [atoms] = structure.without_values().to_ase()
        atoms.set_constraint(_constraints(structure))
        atoms.calc = Calculator(model)
        try:
            is_done = _minimise(atoms, wanted, has_volume=bool(np.isfinite(volumes(structure)[0])))
        except MolmillError as error:  # as when a cell collapses
            unfinished[index] = f"it is as it was given, as its relaxation failed: {str(error).partition(': ')[2]}"
            continue
        if not is_done:
            unfinished[index] = f"its forces are still above {wanted.fmax:g} eV/Å after {MAX_STEPS} steps of relaxation"
        positions[structures.offsets[index] : structures.offsets[index + 1]] = atoms.positions
        cells[index] = atoms.cell.array
    return replace(structures, positions=positions, cells=cells), unfinished


def _minimise(atoms: Atoms, wanted: Relaxation, has_volume: bool) -> bool:
    """Only the periodic directions of a cell are relaxed, so a slab keeps its vacuum."""
    moving: Any = atoms
    if wanted.cell and has_volume:
        moving = FrechetCellFilter(atoms, mask=np.outer(atoms.pbc, atoms.pbc))
    with warnings.catch_warnings(action="ignore"):  # the last structure gets its flag in the output
        return bool(LBFGS(moving, logfile=None).run(fmax=wanted.fmax, steps=MAX_STEPS))


def _constraints(structure: Structures) -> list[FixCartesian]:
    """Hold what the input fixes: whole atoms, or each atom's x, y and z."""
    masks = structure.atom_tags.get(MOVE_MASK, np.array([], object))
    return [
        FixCartesian(np.flatnonzero(masks == mask), np.broadcast_to(np.array(mask.split()) == "F", 3))
        for mask in sorted(set(masks))
        if "F" in mask.split()
    ]
