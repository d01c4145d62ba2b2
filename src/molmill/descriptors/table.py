"""The table of descriptors that the workflow can shard. A module is imported only when it is used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from molmill.descriptors.fingerprints import Fingerprint
from molmill.structures import Structures

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Descriptor:
    version: int  # raise it when the values change, and stored shards are made again
    per_atom: bool  # whether a row is an atom or a structure
    columns: Callable[[Structures, Settings], dict[str, np.ndarray]]  # each (rows,) or (rows, width)
    refusals: Callable[[Structures, Settings], dict[int, str]]  # the cause, by index in the batch
    compiled: bool = False  # whether it has numba kernels


def _fingerprints(structures: Structures, settings: Settings) -> dict[str, np.ndarray]:
    from molmill.descriptors.steinhardt import steinhardt

    values = steinhardt(structures, columns=settings["columns"])
    return {"Z": structures.numbers.astype(np.int16), **dict(zip(settings["columns"], values.T, strict=True))}


def _too_crowded(structures: Structures, settings: Settings) -> dict[int, str]:
    from molmill.descriptors.neighbours import crowding, needs_cell_list

    large = np.flatnonzero(needs_cell_list(structures)).tolist()
    cutoff = max(Fingerprint.parse(name).cutoff for name in settings["columns"]) if len(large) else 0
    return {index: cause for index in large if (cause := crowding(structures, index, cutoff))}


def _matrices(structures: Structures, settings: Settings) -> dict[str, np.ndarray]:
    from molmill.descriptors.coulomb import coulomb_matrix

    values = coulomb_matrix(structures, settings["form"], settings["size"], settings.get("seed", 0))
    return {"eigenvalues" if values.ndim == 2 else "matrix": values.astype(np.float32)}


def _no_matrix(structures: Structures, settings: Settings) -> dict[int, str]:
    from molmill.descriptors.coulomb import refusals

    return refusals(structures, settings["size"])


DESCRIPTORS = {
    "steinhardt": Descriptor(1, True, _fingerprints, _too_crowded, compiled=True),
    "coulomb": Descriptor(1, False, _matrices, _no_matrix),
}
