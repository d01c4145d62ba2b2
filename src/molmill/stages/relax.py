"""Relax: each structure in the geometry of a force field, MMFF94 or GAFF."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from molmill.chemistry.building import FORCE_FIELD
from molmill.chemistry.calculations import gaff_distortions, gaff_geometries, mmff_geometries
from molmill.decisions import Decision
from molmill.descriptors.bonds import bond_graph_keys
from molmill.inputs.findings import force_fields_in_words, preparations, salt_decisions
from molmill.models.preparing import with_later_causes
from molmill.runtime.context import Context, Facts
from molmill.runtime.sharded import WATER, each_shard, failures, load_shard, shard_inputs
from molmill.storage.shards import write_structures
from molmill.structures import Structures

_BUILDING_TAGS = ("geometry", FORCE_FIELD)  # which tell that a structure was built when it was read
_GAFF_COUNTS = ("relaxed", "unconverged", "default_parameters", "bonds_changed")


def run(context: Context) -> Facts:
    return _with_mmff(context) if context.settings["force_field"] == "mmff" else _with_gaff(context)


def _with_mmff(context: Context) -> Facts:
    def work(index: int, path: Path) -> Facts:
        structures = load_shard(context, index)
        relaxed, causes = mmff_geometries(_bare(structures, kept_tags=_BUILDING_TAGS))
        write_structures(path, relaxed)
        return failures(structures, causes) | {"preparations": dict(preparations(relaxed))}

    receipts = each_shard(context, "geometries/mmff", lambda index: shard_inputs(context, index, _BUILDING_TAGS), work)
    counts = sum((Counter(receipt.facts["preparations"]) for receipt in receipts), Counter[str]())
    choice = "each molecule is built anew from its canonical form, here and in predictions"
    decision = Decision("mmff geometry", choice, force_fields_in_words(counts), "models.NAME.geometry")
    return {"decisions": [decision, *salt_decisions(counts["parents"])]}


def _with_gaff(context: Context) -> Facts:
    keep_distorted = context.settings["keep_distorted"]

    def work(index: int, path: Path) -> Facts:
        structures = _bare(load_shard(context, index))
        relaxed, causes = gaff_geometries(structures)
        if not keep_distorted:
            distorted = gaff_distortions(structures.without(causes), relaxed)
            relaxed, causes = relaxed.without(distorted), with_later_causes(causes, distorted, len(structures))
        before, after = (bond_graph_keys(batch, own_bonds=False) for batch in (structures.without(causes), relaxed))
        changed = before != after
        write_structures(path, replace(relaxed, fields={**relaxed.fields, "gaff_bonds_changed": changed.astype(float)}))
        return failures(structures, causes) | {
            "relaxed": len(relaxed),
            "unconverged": int((relaxed.fields["gaff_converged"] == 0).sum()),
            "default_parameters": int(relaxed.fields["gaff_default_parameters"].sum()),
            "bonds_changed": int(changed.sum()),
        }

    context.warm(lambda: bond_graph_keys(WATER))
    checks = [] if keep_distorted else ["without distortions"]
    receipts = each_shard(context, "geometries/gaff", lambda index: shard_inputs(context, index) + checks, work)
    counts = {name: sum(receipt.facts[name] for receipt in receipts) for name in _GAFF_COUNTS}
    choice = "a geometry that GAFF distorts is " + ("kept, as in Doi et al. 2022" if keep_distorted else "rejected")
    evidence = (
        f"of the {counts['relaxed']:,} that are kept, {counts['default_parameters']:,} lack a bond or angle parameter, "
        f"{counts['unconverged']:,} did not converge, and {counts['bonds_changed']:,} have other bonds than before"
    )
    return {"decisions": [Decision("gaff geometry", choice, evidence, "gaff.keep_distorted")]}


def _bare(structures: Structures, kept_tags: tuple[str, ...] = ()) -> Structures:
    """Without names and labels, so that editing one of those leaves the geometries' files as they are."""
    unnamed = np.full(len(structures), "", object)
    tags = {name: values for name, values in structures.tags.items() if name in kept_tags}
    return replace(structures, names=unnamed, fields={}, atom_fields={}, tags=tags, units={}, vectors=frozenset())
