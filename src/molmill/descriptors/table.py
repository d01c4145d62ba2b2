"""The table of descriptors that the workflow can shard. A descriptor's module is imported only when it is used."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from molmill.descriptors.fingerprints import MAX_CUTOFF
from molmill.descriptors.settings import MAX_MATRIX, DescriptorSettings, FingerprintSettings, MatrixSettings
from molmill.errors import MolmillError
from molmill.structures import Structures

S = TypeVar("S", bound=DescriptorSettings)


@dataclass(frozen=True)
class Descriptor(Generic[S]):
    """An entry of the table. Each function takes a batch of structures and the descriptor's settings."""

    version: int  # raise it when the values change, and stored shards are made again
    per_atom: bool  # whether a row is an atom or a structure
    columns: Callable[[Structures, S], dict[str, np.ndarray]]  # by name, each (rows,) or (rows, width)
    refusals: Callable[[Structures, S], dict[int, str]]  # why a structure has no value, by its index in the batch
    review: Callable[[Structures, S], None] = lambda structures, settings: None  # raises if they do not suit the data
    compiled: bool = False  # whether it has numba kernels
    settings: type[DescriptorSettings] = DescriptorSettings


def _fingerprints(structures: Structures, settings: FingerprintSettings) -> dict[str, np.ndarray]:
    from molmill.descriptors.steinhardt import steinhardt

    values = steinhardt(structures, columns=settings.columns)
    return {"Z": structures.numbers.astype(np.int16), **dict(zip(settings.columns, values.T, strict=True))}


def _too_crowded(structures: Structures, settings: FingerprintSettings) -> dict[int, str]:
    from molmill.descriptors.neighbours import too_crowded

    return too_crowded(structures, lambda _: settings.cutoff)


def _check_cutoffs(structures: Structures, settings: FingerprintSettings) -> None:
    """Cutoffs for organic molecules find no neighbours in a metal, and every fingerprint would be zero."""
    from molmill.descriptors.neighbours import find_neighbours

    cutoff = settings.cutoff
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


def _matrices(structures: Structures, settings: MatrixSettings) -> dict[str, np.ndarray]:
    from molmill.descriptors.coulomb import coulomb_matrix

    parts = [
        coulomb_matrix(batch, settings.form, settings.size, settings.seed or 0).astype(np.float32)
        for batch, _ in structures.batches(4096)
    ]
    return {"eigenvalues" if settings.form == "eigenvalues" else "matrix": np.concatenate(parts)}


def _without_matrix(structures: Structures, settings: MatrixSettings) -> dict[int, str]:
    from molmill.descriptors.coulomb import refusals

    return refusals(structures, settings.size or MAX_MATRIX)


DESCRIPTORS: dict[str, Descriptor[Any]] = {
    "steinhardt": Descriptor(
        version=1,
        per_atom=True,
        columns=_fingerprints,
        refusals=_too_crowded,
        review=_check_cutoffs,
        compiled=True,
        settings=FingerprintSettings,
    ),
    "coulomb": Descriptor(
        version=1, per_atom=False, columns=_matrices, refusals=_without_matrix, compiled=True, settings=MatrixSettings
    ),
}
