"""Split: the fold in which each structure is tested."""

from pathlib import Path
from typing import Any

import numpy as np

from molmill.descriptors.bonds import atom_order_keys, bond_graph_keys
from molmill.errors import MolmillError, suggestion
from molmill.stages.context import Context, Facts
from molmill.stages.sharded import WATER, shards
from molmill.storage.shards import read_structures, write_columns
from molmill.training.splits import UNUSED, Order, assign


def run(context: Context) -> Facts:
    split, seed = context.settings["split"], context.settings["seed"]
    task = context.task(f"splits/{context.job.name}.parquet", split, seed, survey_inputs(context, split.get("field")))
    found = survey(context, split.get("field"), seed, skip=context.has(task))

    def write(path: Path) -> Facts:
        ids, order, field = found
        labels = assign(order, split, field)
        write_columns(path, {"structure": ids, "fold": labels, "group": order.ranks}, {"split": split})
        counts = np.bincount(labels - UNUSED).tolist()
        return {"unused": counts[0], "trained": counts[1], "tested": counts[2:], "trajectory": order.trajectory}

    return context.single("folds", task, write).facts


def survey_inputs(context: Context, field: str | None) -> Any:
    return [(shard.facts["geometry"], shard.facts["values"].get(field)) for shard in shards(context)]


def survey(context: Context, field: str | None, seed: int, skip: bool) -> Any:
    """On rank 0: all structures' ids, their seeded order by bond graph, and their values of `field`."""
    data = context.inputs["structures"].facts
    if field and field not in (known := data["fields"] + data["tags"]):
        raise MolmillError(f'split.field: the data has no field "{field}"{suggestion(field, known)}')

    context.warm(lambda: bond_graph_keys(WATER))

    def look(index: int) -> list[Any]:
        s = read_structures(shards(context)[index].read())
        values = {**s.fields, **s.tags}[field] if field else s.ids
        return [s.ids, values, bond_graph_keys(s), atom_order_keys(s), s.periodic]

    if not (seen := context.ranks.deal(() if skip else range(len(shards(context))), look)):
        return None
    ids, values, graphs, atom_orders, periodic = map(np.concatenate, zip(*seen, strict=True))
    return ids, Order.of(graphs, atom_orders, periodic, seed), values if field else None
