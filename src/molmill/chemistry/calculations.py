"""Charges, geometries and bonds for a batch of structures. Each comes with the causes of its failures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from molmill.chemistry.building import are_built, replace_geometries
from molmill.chemistry.molecules import MAX_LABEL_ATOMS, MAX_RELAX_ATOMS, molecule_of
from molmill.chemistry.worker import Failure, each
from molmill.record import Record
from molmill.structures import Structures
from molmill.units import KJ_PER_MOL


def gasteiger_charges(structures: Structures) -> tuple[np.ndarray, dict[int, str]]:
    """Return (atoms,) Gasteiger charges in e, and the causes of failures by index in the batch.

    The atoms of a structure that failed have NaN.
    """
    results, causes = each("molmill.chemistry.charges:gasteiger", _requests(_records(structures), MAX_LABEL_ATOMS))
    charges = np.full(len(structures.numbers), np.nan)
    for index, values in results.items():
        charges[structures.offsets[index] : structures.offsets[index + 1]] = values
    return charges, _with_method_name("gasteiger", causes)


def mmff_geometries(structures: Structures) -> tuple[Structures, dict[int, str]]:
    """Give each structure the force-field geometry that its SMILES would get, in its own atom order.

    It returns the structures that could be built, and the others' causes by index in the batch. A salt or solvate gives
    its parent. A structure that was built with MMFF94 or UFF already is left as it is.
    """
    records = _records(structures)
    unbuilt = {index: records[index] for index in np.flatnonzero(~are_built(structures)).tolist()}
    if not unbuilt:
        return structures, {}
    causes = replace_geometries(unbuilt)
    kept = structures.without(causes)
    built = Structures.from_records([record for index, record in records.items() if index not in causes])
    # A record leaves out what it has no value for, so the batch's own columns are kept.
    carried = replace(
        built,
        ids=kept.ids,
        fields=kept.fields,
        atom_fields=kept.atom_fields | built.atom_fields,
        tags=kept.tags | built.tags,
        units=kept.units,
        vector_fields=kept.vector_fields,
    )
    return carried, _with_method_name("mmff", causes)


def gaff_geometries(structures: Structures) -> tuple[Structures, dict[int, str]]:
    """Relax each structure with GAFF. Return those that relaxed, and the others' causes by index in the batch.

    The structures gain the fields gaff_energy, in eV, and gaff_converged and gaff_default_parameters, which are 0 or 1.
    """
    results, causes = each("molmill.chemistry.babel:gaff", _requests(_records(structures), MAX_RELAX_ATOMS))
    kept = structures.without(causes)
    positions = np.array([position for result in results.values() for position in result[0]]).reshape(-1, 3)
    energy, converged, defaults = np.array([result[1:] for result in results.values()], float).reshape(-1, 3).T
    fields = {"gaff_energy": energy * KJ_PER_MOL, "gaff_converged": converged, "gaff_default_parameters": defaults}
    units = {**kept.units, "gaff_energy": "eV"}
    return replace(kept, positions=positions, fields={**kept.fields, **fields}, units=units), _with_method_name(
        "gaff", causes
    )


def gaff_distortions(before: Structures, after: Structures) -> dict[int, str]:
    """Say how GAFF distorted a structure, by its index. Both batches must hold the same structures."""
    if not np.array_equal(before.offsets, after.offsets):
        raise ValueError("the structures before and after GAFF are not the same ones")
    molecules = _requests(_records(before), MAX_RELAX_ATOMS)
    requests = {}
    for index, relaxed in enumerate(after.records()):
        molecule = molecules[index]
        requests[index] = molecule if isinstance(molecule, Failure) else (molecule, relaxed.positions.tolist())
    results, causes = each("molmill.chemistry.distortions:distortion", requests)
    causes |= {index: f"{found}; use geometry: mmff" for index, found in results.items() if found}
    return _with_method_name("gaff", dict(sorted(causes.items())))


def lewis_structures(records: Mapping[int, Record]) -> dict[int, tuple[list[list[int]], list[int]]]:
    """Find bonds of order 1 to 3 and formal charges that give every atom a valid valence.

    They are returned by the records' keys, and a record that has no such structure is left out.
    """
    results, _ = each("molmill.chemistry.perception:lewis_structure", _requests(records, MAX_LABEL_ATOMS))
    return {key: (molecule.bonds, molecule.formal_charges) for key, molecule in results.items()}


def sybyl_types(records: Mapping[int, Record]) -> dict[int, tuple[list[str], list[tuple[int, int, str]]]]:
    """Return the atom types and typed bonds of a mol2 file, by key, for each record that Open Babel can treat."""
    results, _ = each("molmill.chemistry.perception:sybyl_types", _requests(records, MAX_LABEL_ATOMS))
    return results


def _records(structures: Structures) -> dict[int, Record]:
    return dict(enumerate(structures.records()))


def _requests(records: Mapping[int, Record], limit: int) -> dict[int, Any]:
    return {key: molecule_of(record, limit) for key, record in records.items()}


def _with_method_name(method: str, causes: dict[int, str]) -> dict[int, str]:
    return {index: f"{method}: {cause}" for index, cause in causes.items()}
