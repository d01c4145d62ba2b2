"""Split: choose the fold in which each structure is tested."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from molmill.decisions import Decision
from molmill.descriptors.bonds import bond_keys
from molmill.errors import MolmillError, suggestion
from molmill.runtime.context import Context
from molmill.runtime.facts import SplitFacts
from molmill.runtime.settings import SplitSettings
from molmill.runtime.sharded import Shards
from molmill.storage.receipts import STATE
from molmill.storage.shards import write_columns
from molmill.storage.typed_json import as_json
from molmill.structures import WATER, Structures
from molmill.training.groups import Traits
from molmill.training.split_fields import as_texts
from molmill.training.split_settings import Split
from molmill.training.splits import UNUSED
from molmill.training.splitting import divide


@dataclass(frozen=True)
class Compared:
    """All the structures, as far as a split must know them."""

    ids: np.ndarray
    traits: Traits
    fields: dict[str, np.ndarray]  # the values of those that the split names, as texts


def run(context: Context) -> SplitFacts:
    """Write splits/NAME.parquet, and the pairs of structures that are too alike to lie on different sides."""
    settings, shards, name = context.settings(SplitSettings), Shards(context), context.job.name
    split = settings.split
    inputs = as_json(settings), comparison_key(shards, split)
    folds_task = context.task(f"splits/{name}.parquet", inputs)
    near_task = context.task(f"{STATE}/splits/{name}-near.parquet", inputs)
    is_done = context.root_finds(folds_task) and context.root_finds(near_task)
    compared = compare_structures(context, shards, split, skip=is_done)
    division = divide(split, compared.traits, compared.fields, settings.seed) if compared else None

    def write_folds(path: Path) -> SplitFacts:
        assert compared and division
        columns = {"structure": compared.ids, "fold": division.folds, "group": division.order.ranks}
        write_columns(path, columns, {"split": split.model_dump(exclude_none=True)})
        unused, trained, *tested = np.bincount(division.folds - UNUSED).tolist()
        return SplitFacts(unused, trained, tested, decisions=_named(division.decisions, name))

    def write_near(path: Path) -> None:
        """Pairs of rows of the split: a fit that tests or calibrates on one of a pair does not train on the other."""
        assert division
        first, second = division.order.near
        write_columns(path, {"first": first, "second": second}, {})

    context.run_on_root("near", near_task, write_near)
    return context.run_on_root("folds", folds_task, write_folds).read_facts(SplitFacts)


def comparison_key(shards: Shards, split: Split) -> list[Any]:
    """Stand for what `compare_structures` gives, in a task's key."""
    names = split.fields.values()
    return [(facts.geometry_digest, [facts.value_digests.get(name) for name in names]) for facts in shards.facts]


def compare_structures(context: Context, shards: Shards, split: Split, skip: bool) -> Compared | None:
    """Have all ranks look at the shards. The root gets the result, unless it has said to `skip` this."""
    known = context.data.names.fields + context.data.names.tags
    for key, name in split.fields.items():
        if name not in known:
            raise MolmillError(f'split.{key}: the data has no field "{name}"{suggestion(name, known)}')
    context.compile_kernels(lambda: bond_keys(WATER))

    def look(index: int) -> Compared:
        structures = shards.as_read(index)
        fields = {name: _field_as_texts(structures, name) for name in split.fields.values()}
        return Compared(structures.ids, Traits.of(structures), fields)

    parts = context.ranks.map(look, [] if skip else shards.filled)
    if not parts:
        return None
    return Compared(
        ids=np.concatenate([part.ids for part in parts]),
        traits=Traits.concatenate([part.traits for part in parts]),
        fields={name: np.concatenate([part.fields[name] for part in parts]) for name in parts[0].fields},
    )


def _field_as_texts(structures: Structures, name: str) -> np.ndarray:
    """A column of both words and numbers is read partly as a tag and partly as a field."""
    blank = [""] * len(structures)
    numbers = as_texts(structures.fields.get(name, blank))
    words = as_texts(structures.tags.get(name, blank))
    return np.where(numbers == "", words, numbers)


def _named(decisions: list[Decision], name: str) -> list[Decision]:
    """A split that is not the study's own is called after its first model."""
    if name == "study":
        return decisions
    return [decision._replace(topic=f"{decision.topic} for {name}") for decision in decisions]
