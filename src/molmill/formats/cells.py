"""Unit cells that files give as three lengths and three angles."""

import math
from collections.abc import Sequence

import numpy as np

from molmill.formats.records import NOT_READ
from molmill.record import Record, RecordError


def cell_vectors(parameters: Sequence[float]) -> np.ndarray:
    """Return the (3, 3) cell for a, b and c in Å and α, β and γ in degrees, with a along x and b in the xy plane."""
    a, b, c, *angles = parameters
    if all(0 < length < math.inf for length in (a, b, c)) and all(0.01 < angle < 179.99 for angle in angles):
        cos_alpha, cos_beta, cos_gamma = (0.0 if angle == 90 else math.cos(math.radians(angle)) for angle in angles)
        sin_gamma = math.sqrt(1 - cos_gamma**2)
        c_y = (cos_alpha - cos_beta * cos_gamma) / sin_gamma
        c_z_squared = 1 - cos_beta**2 - c_y**2
        if c_z_squared > 0:
            return np.array(
                [[a, 0, 0], [b * cos_gamma, b * sin_gamma, 0], [c * cos_beta, c * c_y, c * math.sqrt(c_z_squared)]]
            )
    raise RecordError(f"no cell has its lengths and angles: {' '.join(f'{value:g}' for value in parameters)}")


def in_standard_orientation(cell: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a (3, 3) cell's six parameters, and the (atoms, 3) positions turned so that `cell_vectors` fits them."""
    from ase.geometry import cell_to_cellpar

    right_handed = cell * np.sign(np.linalg.det(cell))  # the same lattice, and the atoms are not mirrored
    parameters = cell_to_cellpar(right_handed)
    return parameters, positions @ np.linalg.solve(right_handed, cell_vectors(parameters.tolist()))


def set_molecular_cell(record: Record, parameters: Sequence[float], space_group: str) -> None:
    """Apply the cell of a PDB, mmCIF or mol2 file, which makes the record periodic only in the space group P 1.

    In any other group the listed molecules are only a part of the cell, so they are read alone. Lengths of 1 Å or less
    stand for no cell.
    """
    if all(length <= 1 for length in parameters[:3]):
        return
    if space_group.replace(" ", "") in ("", "P1", "1"):
        record.cell = cell_vectors(parameters).ravel()
        record.pbc = (True,) * 3
    else:
        record.tags[NOT_READ] = "the cell, as the listed atoms fill it only in the space group P 1"
