"""Geometries from SMILES and from bonds, and missing hydrogens. Records are changed in place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from molmill.chemistry.molecules import MAX_LABEL_ATOMS, MAX_RELAX_ATOMS, Built, Molecule, molecule_of
from molmill.chemistry.worker import Failure, each, isolated
from molmill.record import Record
from molmill.structures import Structures

Compute = Callable[[str, Sequence[Any]], list[Any]]  # as `worker.isolated`
BUILT = "smiles"  # the tag "geometry" of a structure whose positions were built from its bonds
FORCE_FIELD = "force_field"  # the tag that says which of the FORCE_FIELDS relaxed a built geometry
FORCE_FIELDS = ("MMFF94", "UFF")
REMOVED = "removed_parts"  # the tag with the SMILES of a salt's or solvate's other parts
_EMBED = "molmill.chemistry.embedding:embed"


def are_built(structures: Structures) -> np.ndarray:
    """Return a (structures,) mask of those whose geometry molmill built from their bonds.

    Both tags must say so, because a user's own data may have a tag called force_field too.
    """
    untagged = np.full(len(structures), "")
    is_relaxed = np.isin(structures.tags.get(FORCE_FIELD, untagged), FORCE_FIELDS)
    return is_relaxed & (structures.tags.get("geometry", untagged) == BUILT)


def build_geometries(records: Mapping[int, Record], compute: Compute) -> dict[int, str]:
    """Give each record a 3D geometry from its SMILES or molfile, or else from its bonds.

    `compute` runs the worker function, as `worker.isolated` does. The causes of failures are returned by the records'
    keys.
    """
    requests = {key: record.notation or _with_bonds(record) for key, record in records.items()}
    results, causes = each(_EMBED, requests, compute)
    for key, result in results.items():
        _take_geometry(records[key], Built(*result))
    return causes


def replace_geometries(records: Mapping[int, Record]) -> dict[int, str]:
    """Give each 3D record the geometry that its SMILES would get. Returns the causes of failures, by the same keys."""
    requests = {key: molecule_of(record, MAX_RELAX_ATOMS) for key, record in records.items()}
    results, causes = each("molmill.chemistry.embedding:embed_structure", requests)
    for key, built in results.items():
        _take_geometry(records[key], built)
    return causes


def add_hydrogens(records: Mapping[int, Record], compute: Compute) -> dict[int, str]:
    """Add hydrogens to each record whose bonds or geometry prove where they belong. Returns the others' causes."""
    requests = {key: molecule_of(record, MAX_LABEL_ATOMS) for key, record in records.items()}
    results, causes = each("molmill.chemistry.hydrogens:add_hydrogens", requests, compute)
    for key, result in results.items():
        _take_atoms(records[key], Built(*result))
        records[key].tags["hydrogens"] = "added"
    return {key: f"its hydrogens cannot be added: {cause}" for key, cause in causes.items()}


def without_embedding(function: str, requests: Sequence[Any]) -> list[Any]:
    """Stand in as the `Compute` of a quick look at the data, which needs the atoms but not their positions."""
    return isolated("molmill.chemistry.embedding:outline" if function == _EMBED else function, requests)


def _with_bonds(record: Record) -> Molecule | Failure:
    if record.bonds is None:
        return Failure("data.rebuild needs bonds, and it has none of its own; give it as SDF, mol2 or SMILES")
    return molecule_of(record, MAX_RELAX_ATOMS)


def _take_geometry(record: Record, built: Built) -> None:
    _take_atoms(record, built)
    record.drawn = False
    record.tags["geometry"] = BUILT
    record.tags[FORCE_FIELD] = built.force_field
    if built.removed:
        record.tags[REMOVED] = built.removed
        record.multiplicity = 0  # the stated one was that of all the parts together


def _take_atoms(record: Record, built: Built) -> None:
    """Replace a record's atoms and bonds. Its fields follow their atoms, and a new hydrogen has no values."""
    molecule = Molecule(*built.molecule)  # a result that was kept as JSON comes back as a list
    record.take_atoms(np.array(built.origins))
    record.numbers = np.array(molecule.numbers, np.uint8)
    record.positions = np.array(molecule.positions)
    record.bonds = np.array(molecule.bonds, np.int32).reshape(-1, 3)
    record.formal_charges = np.array(molecule.formal_charges, np.int8)
    record.charge = molecule.charge
