"""New structures in the geometry that a model learned from."""

from dataclasses import replace

import numpy as np

from molmill.chemistry.building import FORCE_FIELD
from molmill.chemistry.calculations import gaff_distortions, gaff_geometries, mmff_geometries
from molmill.structures import Structures

DISTORTION = "distortion"  # the tag that says what GAFF did to a structure that is predicted nevertheless


def in_geometry(structures: Structures, geometry: str, keep_distorted: bool) -> tuple[Structures, dict[int, str]]:
    """The structures that have this geometry, and the cause for each other one, by its index in the batch."""
    if geometry == "input":
        return structures, {}
    if geometry == "mmff":
        return mmff_geometries(structures)
    relaxed, causes = gaff_geometries(structures)
    distorted = gaff_distortions(structures.without(causes), relaxed)
    tags = {
        FORCE_FIELD: np.full(len(relaxed), "GAFF", object),
        DISTORTION: np.array([distorted.get(row, "") for row in range(len(relaxed))], object),
    }
    relaxed = replace(relaxed, tags=relaxed.tags | tags)
    if keep_distorted:
        return relaxed, causes
    return relaxed.without(distorted), with_later_causes(causes, distorted, len(structures))


def with_later_causes(causes: dict[int, str], later: dict[int, str], count: int) -> dict[int, str]:
    """Join the causes for a batch of `count` with those that were found among the structures which they left."""
    places = np.setdiff1d(np.arange(count), list(causes))
    return dict(sorted((causes | {int(places[row]): cause for row, cause in later.items()}).items()))
