"""The table of descriptors that the workflow can shard. A module is imported only when it is used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from molmill.descriptors.fingerprints import MAX_CUTOFF, Fingerprint
from molmill.errors import MolmillError
from molmill.structures import Structures

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Descriptor:
    version: int  # raise it when the values change, and stored shards are made again
    per_atom: bool  # whether a row is an atom or a structure
    columns: Callable[[Structures, Settings], dict[str, np.ndarray]]  # each (rows,) or (rows, width)
    refusals: Callable[[Structures, Settings], dict[int, str]]  # the cause, by index in the batch
    review: Callable[[Structures, Settings], None] = lambda structures, settings: None  # raises if they do not suit
    compiled: bool = False  # whether it has numba kernels


def _fingerprints(structures: Structures, settings: Settings) -> dict[str, np.ndarray]:
    from molmill.descriptors.steinhardt import steinhardt

    values = steinhardt(structures, columns=settings["columns"])
    return {"Z": structures.numbers.astype(np.int16), **dict(zip(settings["columns"], values.T, strict=True))}


def _too_crowded(structures: Structures, settings: Settings) -> dict[int, str]:
    from molmill.descriptors.neighbours import too_crowded

    return too_crowded(structures, lambda _: max(Fingerprint.parse(name).cutoff for name in settings["columns"]))


def _too_sparse(structures: Structures, settings: Settings) -> None:
    """Cutoffs for organic molecules find no neighbours in a metal, and every fingerprint would be zero."""
    from molmill.descriptors.neighbours import find_neighbours

    cutoff = max(Fingerprint.parse(name).cutoff for name in settings["columns"])
    structures = structures[(structures.sizes > 1) | structures.periodic]
    alone = np.diff(find_neighbours(structures, cutoff).offsets) == 0
    if 2 * alone.sum() > len(alone):
        near = find_neighbours(structures, 2 * cutoff)
        nearest = np.full(len(alone), 2 * cutoff)
        np.minimum.at(nearest, near.centres, near.distances)
        better = ", ".join(f"{min(MAX_CUTOFF, factor * np.median(nearest)):.1f}" for factor in (1.2, 1.55))
        raise MolmillError(
            f"{alone.mean():.0%} of the first structures' atoms have no neighbour within {cutoff:g} Å, the largest "
            f"cutoff. If the coordinates are in Å, set steinhardt.cutoffs (or --cutoffs) to about {better}"
        )


def _matrices(structures: Structures, settings: Settings) -> dict[str, np.ndarray]:
    from molmill.descriptors.coulomb import coulomb_matrix

    form, size, seed = settings["form"], settings["size"], settings.get("seed", 0)
    parts = [coulomb_matrix(batch, form, size, seed).astype(np.float32) for batch, _ in structures.batches(4096)]
    return {"eigenvalues" if form == "eigenvalues" else "matrix": np.concatenate(parts)}


def _no_matrix(structures: Structures, settings: Settings) -> dict[int, str]:
    from molmill.descriptors.coulomb import refusals

    return refusals(structures, settings["size"])


DESCRIPTORS = {
    "steinhardt": Descriptor(1, True, _fingerprints, _too_crowded, _too_sparse, compiled=True),
    "coulomb": Descriptor(1, False, _matrices, _no_matrix, compiled=True),
}
