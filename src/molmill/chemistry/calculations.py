"""Open Babel's charges and geometries for a batch of structures. Each comes with the causes of its failures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from molmill.chemistry.molecules import MAX_LABEL_ATOMS, MAX_RELAX_ATOMS, molecule_of
from molmill.chemistry.worker import each
from molmill.record import Record
from molmill.structures import Structures
from molmill.units import KJ_PER_MOL


def gasteiger_charges(structures: Structures) -> tuple[np.ndarray, dict[int, str]]:
    """(atoms,) charges in e, which are NaN in a structure that failed."""
    results, causes = _each("gasteiger", structures, MAX_LABEL_ATOMS)
    charges = np.full(len(structures.numbers), np.nan)
    for index, values in results.items():
        charges[structures.offsets[index] : structures.offsets[index + 1]] = values
    return charges, causes


def gaff_geometries(structures: Structures) -> tuple[Structures, dict[int, str]]:
    """The structures that relaxed, with the fields gaff_energy, gaff_converged and gaff_default_parameters."""
    results, causes = _each("gaff", structures, MAX_RELAX_ATOMS)
    kept = structures.without(causes)
    positions = np.array([position for result in results.values() for position in result[0]]).reshape(-1, 3)
    energy, converged, defaults = np.array([result[1:] for result in results.values()], float).reshape(-1, 3).T
    fields = {"gaff_energy": energy * KJ_PER_MOL, "gaff_converged": converged, "gaff_default_parameters": defaults}
    units = {**kept.units, "gaff_energy": "eV"}
    return replace(kept, positions=positions, fields={**kept.fields, **fields}, units=units), causes


def lewis_structures(records: Mapping[int, Record]) -> dict[int, tuple[list[list[int]], list[int]]]:
    """Bonds of order 1 to 3 and formal charges, for each record that Open Babel can treat."""
    return each("molmill.chemistry.babel:lewis_structure", _requests(records, MAX_LABEL_ATOMS))[0]


def sybyl_types(records: Mapping[int, Record]) -> dict[int, tuple[list[str], list[tuple[int, int, str]]]]:
    """Atom types and typed bonds as in a mol2 file, for each record that Open Babel can treat."""
    return each("molmill.chemistry.babel:sybyl_types", _requests(records, MAX_LABEL_ATOMS))[0]


def _requests(records: Mapping[int, Record], limit: int) -> dict[int, Any]:
    return {key: molecule_of(record, limit) for key, record in records.items()}


def _each(function: str, structures: Structures, limit: int) -> tuple[dict[int, Any], dict[int, str]]:
    results, causes = each(
        f"molmill.chemistry.babel:{function}", _requests(dict(enumerate(structures.records())), limit)
    )
    return results, {index: f"{function}: {cause}" for index, cause in causes.items()}
