"""Split: the fold in which each structure is tested."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from molmill.decisions import Decision
from molmill.descriptors.bonds import bond_keys
from molmill.errors import MolmillError, suggestion
from molmill.runtime.context import Context, Facts
from molmill.runtime.sharded import WATER, shards
from molmill.storage.receipts import STATE
from molmill.storage.shards import read_structures, write_columns
from molmill.study.schema import Split
from molmill.study.splitting import Division, divide
from molmill.training.groups import Traits
from molmill.training.split_fields import as_texts
from molmill.training.splits import UNUSED


@dataclass(frozen=True)
class Compared:
    """All the structures, as far as a split must know them."""

    ids: np.ndarray
    traits: Traits
    fields: dict[str, np.ndarray]  # the values of those that the split names, as texts


def run(context: Context) -> Facts:
    split, seed, name = Split(**context.settings["split"]), context.settings["seed"], context.job.name
    inputs = context.settings, comparison_inputs(context, split)
    folds_task = context.task(f"splits/{name}.parquet", inputs)
    near_task = context.task(f"{STATE}/splits/{name}-near.parquet", inputs)
    compared = compare(context, split, skip=context.has(folds_task) and context.has(near_task))
    division = compared and divide(split, compared.traits, compared.fields, seed)

    def write_folds(path: Path) -> Facts:
        assert compared and division
        columns = {"structure": compared.ids, "fold": division.folds, "group": division.order.ranks}
        write_columns(path, columns, {"split": context.settings["split"]})
        counts = np.bincount(division.folds - UNUSED).tolist()
        return {"unused": counts[0], "trained": counts[1], "tested": counts[2:], "decisions": _named(division, name)}

    def write_near(path: Path) -> None:
        """Pairs of rows of the split: a fit that tests or calibrates on one of a pair does not train on the other."""
        assert division
        write_columns(path, dict(zip(["first", "second"], division.order.near, strict=True)), {})

    context.single("near", near_task, write_near)
    return context.single("folds", folds_task, write_folds).facts


def _named(division: Division, name: str) -> list[Decision]:
    """A split that is not the study's own is called after its first model."""
    return [d if name == "study" else d._replace(topic=f"{d.topic} for {name}") for d in division.decisions]


def comparison_inputs(context: Context, split: Split) -> Any:
    """What `compare` gives, as a key."""
    return [
        (shard.facts["geometry"], [shard.facts["values"].get(name) for name in split.fields.values()])
        for shard in shards(context)
    ]


def compare(context: Context, split: Split, skip: bool) -> Compared | None:
    """All ranks look at the shards, and rank 0 gets the result, unless it has said to `skip` this."""
    data = context.inputs["structures"].facts
    for key, name in split.fields.items():
        if name not in (known := data["fields"] + data["tags"]):
            raise MolmillError(f'split.{key}: the data has no field "{name}"{suggestion(name, known)}')
    context.warm(lambda: bond_keys(WATER))

    def look(index: int) -> Compared:
        s = read_structures(shards(context)[index].read())
        fields = {}
        for name in split.fields.values():  # a column of words and numbers is read partly as a tag, partly as a field
            numbers, words = (as_texts(part.get(name, [""] * len(s))) for part in (s.fields, s.tags))
            fields[name] = np.where(numbers == "", words, numbers)
        return Compared(s.ids, Traits.of(s), fields)

    filled = [index for index, shard in enumerate(shards(context)) if shard.facts["structures"]]
    if not (parts := context.ranks.deal(() if skip else filled, look)):
        return None
    return Compared(
        np.concatenate([part.ids for part in parts]),
        Traits.concatenate([part.traits for part in parts]),
        {name: np.concatenate([part.fields[name] for part in parts]) for name in parts[0].fields},
    )
