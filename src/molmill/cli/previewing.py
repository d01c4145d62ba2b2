"""The decisions that a run would take, as far as the start of its input shows them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from molmill.chemistry.computed_labels import computed_units
from molmill.chemistry.geometries import GEOMETRIES
from molmill.decisions import Decision, distinct
from molmill.errors import MolmillError
from molmill.formats.components import possible_components
from molmill.formats.options import ReadOptions
from molmill.inputs.findings import component_decisions, geometry_decisions, unit_decisions
from molmill.inputs.survey import Survey
from molmill.quantities import ENERGY, FORCES, STRESS, is_energy, is_virial, potential_fields, quantity_of
from molmill.study import Study
from molmill.training import similarity
from molmill.training.deciding import TrainingLabels, target_decisions
from molmill.training.label_table import LabelTable, with_lengths
from molmill.training.split_words import grouping_in_words
from molmill.training.splitting import split_decision
from molmill.units import MIXED

# Numbers that say which record this is or how it was measured, and are not properties to learn.
_BOOKKEEPING = re.compile(
    r"(?i)(.*[_ ])?(index|idx|id|cid|step|timestep|time|frame|fold|split|occupancy|bfactor|masses|tags|move_mask)"
    r"|(journal|cell|diffrn|exptl|refine|reflns|space_group|symmetry|cod|initial)_.*"
    r"|num|no\.?|nr\.?|number|year|date|is_(test|train)|column_\d+|unnamed: \d+|gnorm"
)


def learnable_fields(found: Survey) -> list[str]:
    """The numeric fields that vary and look like properties."""
    varying = [name for name, about in found.properties.items() if about.minimum < about.maximum]

    def is_text(name: str) -> bool:
        return name in found.tags and name not in found.words  # it has numbers only here and there, as an ID does

    return [
        name for name in varying if name not in found.vectors and not is_text(name) and not _BOOKKEEPING.fullmatch(name)
    ]


def potential_targets(found: Survey) -> list[str]:
    """The fields of the energy, the forces and the stress, or nothing if the data has no forces.

    It raises if the names leave a choice, as with a reference's forces beside those of an older potential.
    """
    energies = [name for name, about in found.properties.items() if about.per == "structure" and is_energy(name)]
    energies = [name for name in energies if not re.search(r"(?i)kinetic|per[_ -]?atom", name)]
    forces = [name for name in found.vectors if name in found.atom_vectors and quantity_of(name) == FORCES]
    tensors = [name for name in found.vectors if name not in found.atom_vectors and quantity_of(name) == STRESS]
    if not forces:
        return []
    stresses = [name for name in tensors if not is_virial(name)] or tensors  # a virial says the same again

    # The names that go together differ only in the quantity, as REF_energy and REF_forces do.
    def affixes(name: str) -> str:
        return re.sub(r"(?i)energy|forces?|stress|virials?", "", name)

    chosen = []
    for quantity, names in (ENERGY, energies), (FORCES, forces), (STRESS, stresses if found.periodic else []):
        matching = [name for name in names if affixes(name) == affixes(forces[0])] if len(forces) == 1 else []
        candidates = matching or names
        if len(candidates) > 1:
            raise MolmillError(
                f"{' and '.join(candidates)} could each be the {quantity} to learn; name the fields with --targets"
            )
        chosen += candidates
    return chosen


def reading_decisions(found: Survey, options: ReadOptions, fields: Sequence[str]) -> list[Decision]:
    """The join, the geometry, the units of these fields, and what would be left out."""
    decisions = [found.join] if found.join else []
    decisions += found.files + geometry_decisions(found.preparations, found.structures, options)
    decisions += component_decisions(options, found.vectors)
    decisions += unit_decisions(fields, computed_units() | found.units, options.units)
    if problems := found.commonest_problems:
        choice = f"{found.records - found.usable:,} of {'' if found.whole else 'the first '}{found.records:,} records"
        evidence = f"the commonest cause is that of {problems[0].source}: {problems[0].cause}"
        decisions.append(Decision("left out", choice, evidence, "the one that the cause names"))
    return decisions


def grouping_decision(found: Survey, rule: str | None = None) -> Decision:
    """Runs of frames are looked for here. Copies and tautomers need every structure's bonds, so the run counts them."""
    sample, evidence = found.sample, "the run counts the groups"
    if len(sample) and not found.from_smiles:
        orders, distances = similarity.atom_order_keys(sample), similarity.pair_distances(sample)
        in_runs = len(np.unique(similarity.steps_of_runs(orders, distances, similarity.are_condensed(sample))))
        evidence = f"{in_runs:,} of {_looked_at(found)} are nearly identical to a neighbouring frame, and {evidence}"
        if in_runs > len(sample) / 5 and rule in (None, "skeleton", "bonds"):
            return Decision("groups of the split", grouping_in_words(rule, blocks=True), evidence, "split.group")
    return Decision("groups of the split", grouping_in_words(rule), evidence, "split.group")


def label_decisions(
    found: Survey, targets: Sequence[str], model: str, pooling: dict[str, str] | None, keep_outliers: bool = False
) -> list[Decision]:
    """The pooling of these targets, and the labels that look like failed calculations."""
    sample = found.sample
    targets = [name for name in targets if name in sample.valued_fields and found.units.get(name) != MIXED]
    if not targets:
        return []
    atom_targets = [name for name in targets if name not in sample.fields | sample.vector_fields]
    quantities = potential_fields(targets, sample.vectors, atom_targets)
    summarised = with_lengths(sample, sample.vectors & set(targets))
    table = LabelTable.of(summarised, targets, atom_targets, np.unique(sample.numbers).tolist())
    labels = TrainingLabels(table, targets, atom_targets, found.units, pooling, quantities)
    training = np.ones(len(sample), bool)
    failed = labels.failed(training, keep_outliers)
    training[list(failed)] = False
    decisions = []
    if (~np.isnan(table.lowest[training])).any(axis=0).all():
        decisions = target_decisions(labels.decide(training, np.unique(sample[training].numbers).tolist()), model)
    if failed:
        evidence = f"the first is {sample.describe(min(failed))}: {failed[min(failed)]}"
        choice = f"{len(failed):,} would be left out"
        decisions.append(Decision("failed calculations", choice, evidence, f"models.{model}.keep_outliers"))
    return [d._replace(evidence=f"{d.evidence} (judged here on {_looked_at(found)})") for d in decisions]


def _looked_at(found: Survey) -> str:
    is_all = found.whole and len(found.sample) == found.usable
    return f"the {'' if is_all else 'first '}{len(found.sample):,} structures"


def study_decisions(study: Study, models: Sequence[str], found: Survey) -> list[Decision]:
    """All that these models of a study would decide. A word among a target's numbers is an error."""
    targets = dict.fromkeys(target for name in models for target in study.models[name].targets)
    for target in targets.keys() & found.words.keys():
        raise MolmillError(f"{found.words[target]}; write one, or nothing if it is not known")
    reading = replace(study.data.reading, components=possible_components([*study.data.reading.components, *targets]))
    decisions = reading_decisions(found, reading, list(targets))
    for name in models:
        model, split = study.models[name], study.split_of(study.models[name])
        for geometry in sorted({*model.trained_on, model.tested_on} & set(GEOMETRIES)):
            choice = f"each molecule is relaxed with {GEOMETRIES[geometry].title}"
            decisions.append(Decision(f"{geometry} geometry", choice, "the study says so", "models.NAME.geometry"))
        is_default = not (model.split or study.split).is_stated and not study.data.reading.test
        decisions.append(split_decision(split, "it is the default" if is_default else "the study says so"))
        decisions += [] if split.field else [grouping_decision(found, split.group)]
        decisions += label_decisions(found, model.targets, name, model.stated_pooling, model.keep_outliers)
    return distinct(decisions)
