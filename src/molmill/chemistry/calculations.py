"""Open Babel's charges and geometries for a batch of structures. Each comes with the causes of its failures."""

from dataclasses import replace
from typing import Any

import numpy as np

from molmill.chemistry.worker import Failure, isolated
from molmill.structures import Structures
from molmill.units import KJ_PER_MOL

MAX_LABEL_ATOMS = 20_000
MAX_RELAX_ATOMS = 1000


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


def _each(function: str, structures: Structures, limit: int) -> tuple[dict[int, Any], dict[int, str]]:
    outcomes: dict[int, Any] = {}
    molecules = {}
    for index, (first, last) in enumerate(zip(structures.offsets, structures.offsets[1:], strict=False)):
        if structures.pbc[index].any():
            outcomes[index] = Failure("it is periodic, and Open Babel treats only molecules")
        elif last - first > limit:
            outcomes[index] = Failure(f"it has {last - first:,} atoms, and the limit is {limit:,}")
        else:
            numbers, positions = structures.numbers[first:last], structures.positions[first:last]
            molecules[index] = (numbers.tolist(), positions.tolist(), float(structures.charges[index]))
    outcomes |= zip(molecules, isolated(f"molmill.chemistry.babel:{function}", list(molecules.values())), strict=True)
    causes = {i: f"{function}: {outcome.cause}" for i, outcome in outcomes.items() if isinstance(outcome, Failure)}
    return {index: outcome for index, outcome in outcomes.items() if index not in causes}, causes
