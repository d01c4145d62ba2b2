"""Geometries from SMILES and from bonds, and missing hydrogens. Records are changed in place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from molmill.chemistry.molecules import MAX_LABEL_ATOMS, MAX_RELAX_ATOMS, Molecule, molecule_of
from molmill.chemistry.worker import Failure, each, isolated
from molmill.record import Record

Compute = Callable[[str, Sequence[Any]], list[Any]]  # as `worker.isolated`
BUILT = "smiles"  # the tag "geometry" of a structure whose positions were embedded and then relaxed with GAFF
_EMBED = "molmill.chemistry.embedding:embed"


def build_geometries(records: Mapping[int, Record], compute: Compute) -> dict[int, str]:
    """Embed and relax each record's notation, or else its bonds. Returns the causes of failures, by the same keys."""
    requests = {key: record.notation or _with_bonds(record) for key, record in records.items()}
    results, causes = each(_EMBED, requests, compute)
    for key, result in results.items():
        _take(records[key], Molecule(*result))
        records[key].tags["geometry"], records[key].drawn = BUILT, False
    return causes


def add_hydrogens(records: Mapping[int, Record], compute: Compute) -> dict[int, str]:
    requests = {key: molecule_of(record, MAX_LABEL_ATOMS) for key, record in records.items()}
    results, causes = each("molmill.chemistry.embedding:add_hydrogens", requests, compute)
    for key, result in results.items():
        _take(records[key], Molecule(*result))
        records[key].tags["hydrogens"] = "added"
    return {key: f"its hydrogens cannot be added: {cause}" for key, cause in causes.items()}


def without_embedding(function: str, requests: Sequence[Any]) -> list[Any]:
    """A `Compute` for a survey, which needs each molecule's atoms but not their positions."""
    return isolated("molmill.chemistry.embedding:outline" if function == _EMBED else function, requests)


def _with_bonds(record: Record) -> Molecule | Failure:
    if record.bonds is None:
        return Failure("data.rebuild needs bonds, and it has none of its own; give it as SDF, mol2 or SMILES")
    return molecule_of(record, MAX_RELAX_ATOMS)


def _take(record: Record, molecule: Molecule) -> None:
    """New hydrogens come after the record's own atoms, and have no values of its fields."""
    added = np.full(len(molecule.numbers) - len(record.numbers), np.nan)
    record.atom_fields = {name: np.concatenate([values, added]) for name, values in record.atom_fields.items()}
    record.numbers, record.positions = np.array(molecule.numbers, np.uint8), np.array(molecule.positions)
    record.bonds = np.array(molecule.bonds, np.int32).reshape(-1, 3)
    record.formal_charges, record.charge = np.array(molecule.formal_charges, np.int8), molecule.charge
