"""The decisions of reading: each field's unit, where the geometries come from, and what is left out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from molmill.chemistry.building import FORCE_FIELD, REMOVED, are_built
from molmill.decisions import Decision
from molmill.formats.options import ReadOptions
from molmill.formats.records import Rejection
from molmill.structures import Structures
from molmill.units import MIXED


def preparations(structures: Structures) -> Counter[str]:
    """How many structures were built by each force field, lost a counter-ion or solvent, or were given hydrogens."""
    built = are_built(structures)
    counts = Counter(structures.tags[FORCE_FIELD][built] if built.any() else ())
    for key, tag in ("parents", REMOVED), ("hydrogens", "hydrogens"):
        counts[key] = int(np.count_nonzero(structures.tags.get(tag, np.array("")) != ""))
    return +counts


def geometry_decisions(counts: Mapping[str, int], structures: int, options: ReadOptions) -> list[Decision]:
    """From the `preparations` of so many structures."""
    built = counts.get("MMFF94", 0) + counts.get("UFF", 0)
    if built:
        reason = "data.rebuild asks for it" if options.rebuild else "a SMILES has no coordinates"
        choice = f"{built:,} of {structures:,} are built from their canonical form, and predictions will do the same"
        reason += f"; {force_fields_in_words(counts)}"
        decisions = [Decision("geometry", choice, reason, "data.path, with 3D structures")]
    else:
        unit = options.length_unit or "angstrom"
        reason = "data.length_unit says so" if options.length_unit else "the format or the atoms' distances say so"
        decisions = [Decision("geometry", f"the input's own coordinates, in {unit}", reason, "data.length_unit")]
    decisions += salt_decisions(counts.get("parents", 0))
    if added := counts.get("hydrogens"):
        choice = f"added to {added:,} structures"
        decisions.append(Decision("hydrogens", choice, "their bonds leave one answer", "data.add_hydrogens"))
    return decisions


def force_fields_in_words(counts: Mapping[str, int]) -> str:
    words = f"MMFF94 relaxes {counts.get('MMFF94', 0):,}"
    return words + (f", and UFF the {counts['UFF']:,} for which it lacks a parameter" if counts.get("UFF") else "")


def salt_decisions(parents: int) -> list[Decision]:
    if not parents:
        return []
    choice = f"{parents:,} give their parent molecule; the tag {REMOVED} has the rest"
    evidence = "no bond tells where a counter-ion or a solvent molecule lies"
    return [Decision("salts and solvates", choice, evidence, "data.path, with 3D structures")]


def unit_decisions(names: Iterable[str], units: Mapping[str, str], stated: Mapping[str, str]) -> list[Decision]:
    """`units` are those of the values as they were read, and `stated` those of data.units."""
    alike: dict[tuple[str, str], list[str]] = {}
    for name in names:
        if units.get(name) == MIXED:
            finding = "unknown, so it cannot be a target", "only some of the files state one"
        elif name in stated:
            finding = units.get(name, stated[name]), f"data.units gives {stated[name]} to the values that have none"
        elif name in units:
            finding = units[name], "molmill computes it" if name == "gasteiger" else "the format states it"
        else:
            finding = "unknown, so the values are used as they are", "the input states none"
        alike.setdefault(finding, []).append(name)
    return [
        Decision(topic=f"unit of {', '.join(fields)}", choice=unit, evidence=evidence, key="data.units")
        for (unit, evidence), fields in alike.items()
    ]


def left_out_decision(rejections: Sequence[Rejection]) -> list[Decision]:
    """One for the records that the study excludes, and one for the others."""
    decisions = []
    for wanted, key in (True, "data.exclude"), (False, "data.max_rejected, and the key that each cause names"):
        if own := [rejection for rejection in rejections if rejection.wanted == wanted]:
            count = len({rejection.position for rejection in own})
            evidence = "the study lists them" if wanted else f"the first is {own[0].source}: {own[0].cause}"
            noun = "records" if count > 1 else "record"
            decisions.append(Decision("left out", f"{count:,} {noun}", evidence, key))
    return decisions
