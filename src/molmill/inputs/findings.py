"""What reading found out about an input, worded as the `Decision`s that the commands and the report show.

They state each field's unit, where the geometries and the elements come from, and what is left out.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.chemistry.preparations import force_fields_in_words, preparations, salt_decisions
from molmill.decisions import Decision
from molmill.display import counted
from molmill.formats.options import ReadOptions
from molmill.formats.records import DECODED_AS, ELEMENTS_FROM, MASSLESS_SITES, NOT_READ, NOTES
from molmill.record import READ_FROM
from molmill.rejections import Rejection
from molmill.structures import Structures
from molmill.units import MIXED

# For each tag in which a reader notes what it did: a decision's topic, choice, evidence and key.
_NOTE_DECISIONS = {
    ELEMENTS_FROM: ("elements", "taken from {} in {}", "the file does not state them", "data.types"),
    MASSLESS_SITES: (
        "massless sites",
        "{}left out of {}",
        f"the tag {MASSLESS_SITES} counts and names them",
        "data.types",
    ),
    NOT_READ: ("not read", "{}, in {}", f"the tag {NOT_READ} marks each", "data.path"),
    DECODED_AS: ("encoding", "{}, for the table of {}", "it is not UTF-8, and Excel saves CSV so", "data.encoding"),
}


def reading_counts(structures: Structures) -> Counter[str]:
    """Count what was done to structures on their way in: their `preparations`, and each note as "TAG:TEXT"."""
    counts = preparations(structures)
    for tag in NOTES:
        for text, count in Counter(structures.tags.get(tag, ())).items():
            if text:
                counts[f"{tag}:{'' if tag == MASSLESS_SITES else text}"] += count
    return counts


def words_among_numbers(structures: Structures) -> dict[str, str]:
    """Name the first text that stands in place of a number, for each field that has more numbers than such texts."""
    found = {}
    for name in sorted(structures.fields.keys() & structures.tags.keys()):
        is_missing = np.isnan(structures.fields[name])
        words = np.flatnonzero(is_missing & (structures.tags[name] != ""))
        if 0 < len(words) <= np.count_nonzero(~is_missing):
            source, word = structures.tags[READ_FROM][words[0]], structures.tags[name][words[0]]
            found[name] = f'{source}: its {name} is "{word[:40]}", not a number'
    return found


def geometry_decisions(counts: Mapping[str, int], structures: int, options: ReadOptions) -> list[Decision]:
    """Say where the geometries come from, whether salts were stripped or hydrogens added, and what readers noted.

    `counts` are the `reading_counts` of the input, and `structures` is the number of its structures.
    """
    built = counts.get("MMFF94", 0) + counts.get("UFF", 0)
    if built:
        reason = "data.rebuild asks for it" if options.rebuild else "a SMILES has no coordinates"
        choice = f"{built:,} of {structures:,} are built from their canonical form, and predictions will do the same"
        reason += f"; {force_fields_in_words(counts)}"
        decisions = [Decision("geometry", choice, reason, "data.path, with 3D structures")]
    else:
        unit = options.length_unit or "angstrom"
        reason = (
            "data.length_unit says so, where the format leaves it open"
            if options.length_unit
            else "the format or the atoms' distances say so"
        )
        decisions = [Decision("geometry", f"the input's own coordinates, in {unit}", reason, "data.length_unit")]
    decisions += salt_decisions(counts.get("parents", 0))
    if added := counts.get("hydrogens"):
        choice = f"added to {added:,} structures"
        decisions.append(Decision("hydrogens", choice, "their bonds leave one answer", "data.add_hydrogens"))
    for note, count in counts.items():
        tag, _, text = note.partition(":")
        if tag in _NOTE_DECISIONS:
            topic, choice, evidence, key = _NOTE_DECISIONS[tag]
            decisions.append(Decision(topic, choice.format(text, counted(count, "structure")), evidence, key))
    return decisions


def component_decisions(options: ReadOptions, vectors: Collection[str]) -> list[Decision]:
    """Say which fields are components of the input's `vectors`, and what a model can make of them."""
    names = [name for name in options.components if name.rpartition("_")[0] in vectors]
    if not names:
        return []
    evidence = (
        "the study names them; the models do not see orientation, so they cannot learn what turns with a structure"
    )
    return [Decision("components", f"{', '.join(names)}, each as a field of its own", evidence, "data.components")]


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
