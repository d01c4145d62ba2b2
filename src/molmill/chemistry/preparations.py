"""Counting what was done to molecules on their way in, and saying it in the words of a decision."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from molmill.chemistry.building import FORCE_FIELD, REMOVED, are_built
from molmill.decisions import Decision
from molmill.structures import Structures


def preparations(structures: Structures) -> Counter[str]:
    """Count the structures that molmill built or changed while it read them.

    The keys are each force field's name for built geometries, "parents" for structures that lost a counter-ion or
    solvent, and "hydrogens" for those that were given hydrogens. Counts of zero are left out.
    """
    built = are_built(structures)
    counts = Counter(structures.tags[FORCE_FIELD][built] if built.any() else ())
    for key, tag in ("parents", REMOVED), ("hydrogens", "hydrogens"):
        counts[key] = int(np.count_nonzero(structures.tags.get(tag, np.array("")) != ""))
    return +counts


def force_fields_in_words(counts: Mapping[str, int]) -> str:
    """Say how many geometries MMFF94 and UFF each relaxed, from the counts that `preparations` gives."""
    words = f"MMFF94 relaxes {counts.get('MMFF94', 0):,}"
    return words + (f", and UFF the {counts['UFF']:,} for which it lacks a parameter" if counts.get("UFF") else "")


def salt_decisions(parents: int) -> list[Decision]:
    """Return the decision that so many salts and solvates gave their parent molecules, unless none did."""
    if not parents:
        return []
    choice = f"{parents:,} give their parent molecule; the tag {REMOVED} has the rest"
    evidence = "no bond tells where a counter-ion or a solvent molecule lies"
    return [Decision("salts and solvates", choice, evidence, "data.path, with 3D structures")]
