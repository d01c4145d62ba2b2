"""The three quantities of an interatomic potential, and which of the data's fields hold them.

A model is a potential if forces, a stress or a virial are among its targets. It then calls its targets energy, forces
and stress, as ASE does, whatever names the data has for them.
"""

import re
from collections.abc import Collection, Sequence

import numpy as np

from molmill.errors import MolmillError
from molmill.record import TENSOR_PLACES, VOIGT_PLACES
from molmill.structures import Structures

ENERGY, FORCES, STRESS = "energy", "forces", "stress"
ENERGY_PER_ATOM = "energy_per_atom"  # the errors of energies are also given in this form
COMPONENTS = {FORCES: ("x", "y", "z"), STRESS: ("xx", "yy", "zz", "yz", "xz", "xy")}

# A name may have a prefix or a suffix, as REF_forces and energy_dft do.
_AFFIXED = r"(?i)(?:.*[_ .-])?(?:{})(?:[_ .-].*)?"
_FORCES = re.compile(_AFFIXED.format("forces?"))
_STRESS = re.compile(_AFFIXED.format("stress"))
_VIRIAL = re.compile(_AFFIXED.format("virials?"))
_ENERGY = re.compile(_AFFIXED.format("energy|totenergy"))


def quantity_of(vector: str) -> str | None:
    """Tell from a vector field's name whether it holds FORCES or, as a stress or a virial, STRESS."""
    if _FORCES.fullmatch(vector):
        return FORCES
    return STRESS if _STRESS.fullmatch(vector) or is_virial(vector) else None


def is_virial(vector: str) -> bool:
    """Tell whether a vector field is a virial, which is minus the stress times the volume."""
    return bool(_VIRIAL.fullmatch(vector))


def predicted_unit(field: str, unit: str | None, vectors: Collection[str]) -> str | None:
    """Return the unit in which a field is predicted. It differs from the field's own only for a virial."""
    return f"{unit}/Å³" if unit and field in vectors and is_virial(field) else unit


def is_energy(name: str) -> bool:
    """Tell whether a field has one of the usual names of a total energy."""
    return bool(_ENERGY.fullmatch(name))


def potential_fields(targets: Sequence[str], vectors: Collection[str], of_atoms: Collection[str]) -> dict[str, str]:
    """Return the quantity that each target holds, or nothing if the targets are not those of a potential.

    `vectors` are the data's vector fields, and `of_atoms` the fields of any kind that have a row for each atom.
    """
    if not any(name in vectors for name in targets):
        return {}
    quantities = {name: (quantity_of(name) or "") if name in vectors else ENERGY for name in targets}
    for name, quantity in quantities.items():
        if quantity == FORCES and name not in of_atoms:
            raise MolmillError(f"{name} is a vector of the whole structure, and forces need a row for each atom")
        if not quantity or (name in of_atoms and quantity != FORCES):
            raise MolmillError(
                f'"{name}" cannot be learned beside forces or a stress. A potential learns one energy, the forces on '
                "the atoms and the stress of the cell; give any other target a model of its own"
            )
        if twins := [other for other, own in quantities.items() if own == quantity and other != name]:
            raise MolmillError(
                f'a potential learns one field as its {quantity}, and its targets have both "{name}" and "{twins[0]}"; '
                "keep one, and give the other a model of its own"
            )
    return quantities


def vector_labels(structures: Structures, field: str) -> np.ndarray:
    """Return a field as (atoms, 3) forces or (structures, 6) stresses in ASE's convention, with NaN for missing rows.

    A structure that has no volume has no stress.
    """
    is_forces = quantity_of(field) == FORCES
    values = (structures.atom_vector_fields if is_forces else structures.vector_fields)[field]
    lengths = np.count_nonzero(~np.isnan(values), axis=1)
    is_wrong = ~np.isin(lengths, (0, 3) if is_forces else (0, 6, 9))
    if is_wrong.any():
        row = int(is_wrong.argmax())
        where = structures.describe(structures.owners[row] if is_forces else row)
        raise MolmillError(f'{where}: "{field}" has {lengths[row]} numbers, and needs {"3" if is_forces else "6 or 9"}')

    padded = np.full((len(values), 3 if is_forces else 9), np.nan)
    padded[:, : values.shape[1]] = values[:, : padded.shape[1]]
    if is_forces:
        return padded
    tensors = np.where(lengths[:, None] == 9, voigt(padded.reshape(-1, 3, 3)), padded[:, :6])
    sizes = volumes(structures)[:, None]
    return -tensors / sizes if is_virial(field) else np.where(np.isnan(sizes), np.nan, tensors)


def voigt(tensors: np.ndarray) -> np.ndarray:
    """Return the symmetric parts of (structures, 3, 3) tensors as (structures, 6), in ASE's order."""
    return (tensors + tensors.transpose(0, 2, 1)).reshape(-1, 9)[:, VOIGT_PLACES] / 2


def as_tensors(components: np.ndarray) -> np.ndarray:
    """Return (structures, 6) components in ASE's order as symmetric (structures, 3, 3) tensors."""
    return components[:, TENSOR_PLACES].reshape(-1, 3, 3)


def volumes(structures: Structures) -> np.ndarray:
    """Return the (structures,) volumes in Å³, with NaN for one that is not periodic or has no whole cell."""
    sizes = np.abs(np.linalg.det(structures.cells))
    return np.where(structures.periodic & (sizes > 0), sizes, np.nan)
