"""The table of force fields whose geometries a model can be trained on, in place of the input's own."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from molmill.chemistry.building import FORCE_FIELD
from molmill.chemistry.calculations import gaff_distortions, gaff_geometries, mmff_geometries
from molmill.chemistry.preparations import force_fields_in_words, preparations, salt_decisions
from molmill.decisions import Decision
from molmill.structures import Structures

INPUT = "input"  # the geometry that was read, which is not in the table
BUILT = "mmff"  # the geometry that a SMILES gets when it is read
DISTORTION = "distortion"  # the tag that says what a force field did to a structure that is predicted nevertheless

Causes = dict[int, str]  # why a structure failed, by its index in the batch


@dataclass(frozen=True)
class Geometry:
    """An entry of the table. `before` and `after` hold the same structures, as they were given and as they relaxed."""

    title: str
    relax: Callable[[Structures], tuple[Structures, Causes]]  # gives those that relaxed, and the causes of the others
    tally: Callable[[Structures, Structures], tuple[Structures, Counter[str]]]  # gives `after` to store, and counts
    decisions: Callable[[Counter[str], bool], list[Decision]]  # from all counts, and whether distorted ones are kept
    distortions: Callable[[Structures, Structures], Causes] | None = None  # for a force field that can spoil a molecule
    reads_tags: tuple[str, ...] = ()  # the tags that `relax` looks at


def _tally_mmff(before: Structures, after: Structures) -> tuple[Structures, Counter[str]]:
    return after, preparations(after)


def _mmff_decisions(counts: Counter[str], keep_distorted: bool) -> list[Decision]:
    choice = "each molecule is built anew from its canonical form, here and in predictions"
    decision = Decision("mmff geometry", choice, force_fields_in_words(counts), "models.NAME.geometry")
    return [decision, *salt_decisions(counts["parents"])]


def _tally_gaff(before: Structures, after: Structures) -> tuple[Structures, Counter[str]]:
    from molmill.descriptors.bonds import bond_graph_keys

    changed = bond_graph_keys(before, own_bonds=False) != bond_graph_keys(after, own_bonds=False)
    counts = Counter(
        relaxed=len(after),
        unconverged=int((after.fields["gaff_converged"] == 0).sum()),
        default_parameters=int(after.fields["gaff_default_parameters"].sum()),
        bonds_changed=int(changed.sum()),
    )
    return replace(after, fields={**after.fields, "gaff_bonds_changed": changed.astype(float)}), counts


def _gaff_decisions(counts: Counter[str], keep_distorted: bool) -> list[Decision]:
    choice = "a geometry that GAFF distorts is " + ("kept, as in Doi et al. 2022" if keep_distorted else "rejected")
    evidence = (
        f"of the {counts['relaxed']:,} that are kept, {counts['default_parameters']:,} lack a bond or angle parameter, "
        f"{counts['unconverged']:,} did not converge, and {counts['bonds_changed']:,} have other bonds than before"
    )
    return [Decision("gaff geometry", choice, evidence, "gaff.keep_distorted")]


GEOMETRIES = {
    "mmff": Geometry("MMFF94", mmff_geometries, _tally_mmff, _mmff_decisions, reads_tags=("geometry", FORCE_FIELD)),
    "gaff": Geometry("GAFF", gaff_geometries, _tally_gaff, _gaff_decisions, distortions=gaff_distortions),
}


def geometry_in_words(name: str) -> str:
    """Name a geometry for a sentence, as in "trained on MMFF94 geometries"."""
    return "the input geometries" if name == INPUT else f"{GEOMETRIES[name].title} geometries"


def in_geometry(structures: Structures, name: str, keep_distorted: bool) -> tuple[Structures, Causes]:
    """Bring new structures into a model's geometry. Returns those that have it, and the cause for each other one."""
    if name == INPUT:
        return structures, {}
    geometry = GEOMETRIES[name]
    relaxed, causes = geometry.relax(structures)
    if not geometry.distortions:
        return relaxed, causes
    distorted = geometry.distortions(structures.without(causes), relaxed)
    tags = {
        FORCE_FIELD: np.full(len(relaxed), geometry.title, object),
        DISTORTION: np.array([distorted.get(row, "") for row in range(len(relaxed))], object),
    }
    relaxed = replace(relaxed, tags=relaxed.tags | tags)
    if keep_distorted:
        return relaxed, causes
    return relaxed.without(distorted), with_later_causes(causes, distorted, len(structures))


def with_later_causes(causes: Causes, later: Causes, count: int) -> Causes:
    """Join the causes for a batch of `count` with those that were found among the structures which they left."""
    places = np.setdiff1d(np.arange(count), list(causes))
    return dict(sorted((causes | {int(places[row]): cause for row, cause in later.items()}).items()))
