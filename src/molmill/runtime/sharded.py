"""What the stages that go shard by shard share. Shard k of every stage holds the structures of ingest's shard k."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from molmill.chemistry.building import REMOVED
from molmill.errors import MolmillError
from molmill.formats.records import Rejection
from molmill.record import READ_FROM
from molmill.runtime.context import Context, Facts
from molmill.storage.receipts import Receipt
from molmill.storage.shards import part, read_columns, read_structures
from molmill.structures import Structures

WATER = Structures.from_arrays([3], [8, 1, 1], [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]])  # to compile kernels on


def shards(context: Context, role: str = "structures") -> list[Receipt]:
    return context.inputs[role].receipts["shards"]


def shard_inputs(context: Context, index: int, fields: Sequence[str] = ()) -> list[Any]:
    """What `load_shard` gives, as a key. An edited label or a renamed file leaves the work on geometries alone."""
    facts = shards(context)[index].facts
    others = [shards(context, role)[index].checksum for role in ("geometry", "labels") if role in context.inputs]
    return [facts["geometry"], [facts["values"].get(name) for name in fields], others]


def load_shard(context: Context, index: int, *, both: bool = False) -> Structures:
    """A shard in the job's geometry and with its computed labels, less the structures that did not relax.

    With `both`, each structure comes twice in a row: as it was read, and relaxed.
    """
    structures = read_structures(shards(context)[index].read())
    if "labels" in context.inputs:
        charges = read_columns(shards(context, "labels")[index].read(), ["gasteiger"])
        units = {**structures.units, "gasteiger": "e"}
        structures = replace(structures, atom_fields={**structures.atom_fields, **charges}, units=units)
    if "geometry" in context.inputs:
        relaxed = read_structures(shards(context, "geometry")[index].read())
        read = structures[np.isin(structures.ids, relaxed.ids)]
        structures = _in_geometry(read, relaxed)
        if both:
            return Structures.concatenate([read, structures])[np.arange(2 * len(read)).reshape(2, -1).T.ravel()]
    return structures


def _in_geometry(read: Structures, relaxed: Structures) -> Structures:
    """The relaxed structures with the labels that were read. A salt's parent has other atoms, which have no labels."""
    is_whole = relaxed.tags.get(REMOVED, np.full(len(relaxed), "")) == ""
    atom_fields = {name: np.full(len(relaxed.numbers), np.nan) for name in read.atom_fields}
    for name, values in atom_fields.items():
        values[is_whole[relaxed.owners]] = read.atom_fields[name][is_whole[read.owners]]
    labels: Any = {name: getattr(read, name) for name in ("names", "fields", "tags", "units", "vectors")}
    return replace(relaxed, atom_fields=atom_fields, **labels)


def each_shard(
    context: Context,
    folder: str,
    inputs: Callable[[int], Any],
    work: Callable[[int, Path], Facts],
    suffix: str = "parquet",
) -> list[Receipt]:
    """Make a part in `folder` for each shard, the largest first, and leave no other parts there."""
    order = np.argsort([-shard.facts["atoms"] for shard in shards(context)], kind="stable").tolist()
    context.clear(folder, f"part-*.{suffix}", [part(folder, index, suffix) for index in order])
    tasks = [
        context.task(part(folder, k, suffix), inputs(k), payload=k) for k in (order if context.ranks.leads else ())
    ]
    receipts = context.spread("shards", tasks, work, "shards")
    context.receipts["shards"] = receipts = [receipts[place] for place in np.argsort(order)]
    note_failures(context, [(index, receipt.facts.get("failures", [])) for index, receipt in enumerate(receipts)])
    return receipts


def failures(structures: Structures, causes: dict[int, str]) -> Facts:
    """Causes by index in the batch, as a task's facts."""
    return {"failures": [[int(structures.ids[index]), cause] for index, cause in sorted(causes.items())]}


def note_failures(context: Context, failed: list[tuple[int, list[Any]]], prefix: str = "") -> list[Rejection]:
    """Reject structures, from shards' indices with lists of a position and a cause. Rank 0 gets their rejections."""

    def locate(item: tuple[int, list[Any]]) -> list[Rejection]:
        shard = shards(context)[item[0]]
        structures, indices = read_structures(shard.read()), shard.facts["qm9_indices"]
        rows = np.searchsorted(structures.ids, [position for position, _ in item[1]])
        sources, names = structures.tags[READ_FROM][rows], structures.names[rows]
        return [
            Rejection(position, source, prefix + cause, name=name, qm9_index=indices.get(str(position)))
            for (position, cause), source, name in zip(item[1], sources, names, strict=True)
        ]

    found = [row for rows in context.ranks.deal([item for item in failed if item[1]], locate) for row in rows]
    context.rejected += found
    return found


def check_rejections(context: Context) -> None:
    """Stop before training if so much was left out that the model would not be the one that the user expects."""
    rejections = [Rejection(*row) for manifest in context.inputs.values() for row in manifest.rejected]
    bad = {rejection.position: rejection for rejection in rejections if not rejection.wanted}
    records, limit = context.inputs["structures"].facts["records"], context.settings["max_rejected"]
    if len(bad) > limit * records:
        worst = max(context.inputs.values(), key=lambda job: sum(row[0] in bad for row in job.rejected))
        first = next(rejection for row in worst.rejected if not (rejection := Rejection(*row)).wanted)
        raise MolmillError(
            f"{len(bad):,} of {records:,} records were rejected, which is more than {limit:.0%}. "
            f"One is {first.source}: {first.cause}. See rejected.csv; mend them, or raise data.max_rejected"
        )
