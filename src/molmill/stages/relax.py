"""Relax: GAFF geometries, from the input geometry."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from molmill.chemistry.calculations import gaff_geometries
from molmill.descriptors.bonds import bond_graph_keys
from molmill.stages.context import Context, Facts
from molmill.stages.sharded import WATER, each_shard, failures, load_shard, shard_inputs
from molmill.storage.shards import write_structures


def run(context: Context) -> Facts:
    def work(index: int, path: Path) -> Facts:
        structures = load_shard(context, index)
        unnamed = np.full(len(structures), "", object)
        bare = replace(structures, names=unnamed, fields={}, atom_fields={}, tags={}, units={}, vectors=frozenset())
        relaxed, causes = gaff_geometries(bare)
        before, after = (bond_graph_keys(batch, own_bonds=False) for batch in (bare.without(causes), relaxed))
        changed = before != after
        write_structures(path, replace(relaxed, fields={**relaxed.fields, "gaff_bonds_changed": changed.astype(float)}))
        return failures(structures, causes) | {
            "relaxed": len(relaxed),
            "unconverged": int((relaxed.fields["gaff_converged"] == 0).sum()),
            "default_parameters": int(relaxed.fields["gaff_default_parameters"].sum()),
            "bonds_changed": int(changed.sum()),
        }

    context.warm(lambda: bond_graph_keys(WATER))
    receipts = each_shard(context, "geometries/gaff", lambda index: shard_inputs(context, index), work)
    counted = ("relaxed", "unconverged", "default_parameters", "bonds_changed")
    return {name: sum(receipt.facts[name] for receipt in receipts) for name in counted}
