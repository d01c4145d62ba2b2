"""What reading found out about an input, worded as the `Decision`s that the commands and the report show.

They state each field's unit, where the geometries come from, and which records are left out.
"""

from collections.abc import Iterable, Mapping, Sequence

from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.chemistry.preparations import force_fields_in_words, salt_decisions
from molmill.decisions import Decision
from molmill.formats.options import ReadOptions
from molmill.rejections import Rejection
from molmill.units import MIXED


def geometry_decisions(counts: Mapping[str, int], structures: int, options: ReadOptions) -> list[Decision]:
    """Say where the geometries come from, and whether salts were stripped or hydrogens added.

    `counts` are the `preparations` of the input, and `structures` is the number of its structures.
    """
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


def unit_decisions(names: Iterable[str], units: Mapping[str, str], stated: Mapping[str, str]) -> list[Decision]:
    """Say which unit each named field has and why, with one decision for all fields that share an answer.

    `units` are those of the values as they were read, and `stated` are those of data.units.
    """
    alike: dict[tuple[str, str], list[str]] = {}
    for name in names:
        if units.get(name) == MIXED:
            finding = "unknown, so it cannot be a target", "only some of the files state one"
        elif name in stated:
            finding = units.get(name, stated[name]), f"data.units gives {stated[name]} to the values that have none"
        elif name in units:
            finding = units[name], "molmill computes it" if name in COMPUTED_LABELS else "the format states it"
        else:
            finding = "unknown, so the values are used as they are", "the input states none"
        alike.setdefault(finding, []).append(name)
    return [
        Decision(topic=f"unit of {', '.join(fields)}", choice=unit, evidence=evidence, key="data.units")
        for (unit, evidence), fields in alike.items()
    ]


def left_out_decision(rejections: Sequence[Rejection]) -> list[Decision]:
    """Say how many records are left out: one decision for those that the study excludes, one for the rest."""
    decisions = []
    for wanted, key in (True, "data.exclude"), (False, "data.max_rejected, and the key that each cause names"):
        if own := [rejection for rejection in rejections if rejection.wanted == wanted]:
            count = len({rejection.position for rejection in own})
            evidence = "the study lists them" if wanted else f"the first is {own[0].source}: {own[0].cause}"
            noun = "records" if count > 1 else "record"
            decisions.append(Decision("left out", f"{count:,} {noun}", evidence, key))
    return decisions
