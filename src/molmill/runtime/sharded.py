"""What the stages that go shard by shard share. Shard k of every stage holds the structures of ingest's shard k."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from molmill.chemistry.building import REMOVED
from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.errors import MolmillError
from molmill.record import READ_FROM
from molmill.rejections import Rejection
from molmill.runtime.context import Context
from molmill.runtime.facts import ShardFacts, StructureShardFacts
from molmill.runtime.settings import LabelSettings
from molmill.storage.receipts import Receipt
from molmill.storage.shards import part, read_columns, read_structures
from molmill.structures import Structures

Failures = list[tuple[int, str]]  # each a structure's position in the input, and the cause


class Shards:
    """A job's view of the input: the shards that were read, with the geometry and the computed labels that it needs."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._read = context.input("structures").receipts["shards"]
        self.facts = [receipt.read_facts(StructureShardFacts) for receipt in self._read]
        self._relaxed = [manifest.receipts["shards"] for manifest in context.inputs("geometry")]  # of one job, or none
        self._labels = {
            context.plan.jobs[job].read_settings(LabelSettings).label: context.manifests[job].receipts["shards"]
            for job in context.job.needed("labels")
        }

    def __len__(self) -> int:
        return len(self._read)

    @property
    def filled(self) -> list[int]:
        """The numbers of the shards that hold any structure."""
        return [index for index, facts in enumerate(self.facts) if facts.structures]

    @property
    def offsets(self) -> np.ndarray:
        """The (shards + 1,) counts of the structures before each shard, and in all."""
        return np.cumsum([0, *(facts.structures for facts in self.facts)])

    def as_read(self, index: int) -> Structures:
        """Read a shard as ingest wrote it."""
        return read_structures(self._read[index].read())

    def load(self, index: int, both_geometries: bool = False) -> Structures:
        """Read a shard in the job's geometry and with its computed labels, less the structures that did not relax.

        With `both_geometries`, each structure comes twice in a row: as it was read, and relaxed.
        """
        structures = self.as_read(index)
        for name, receipts in self._labels.items():
            values = read_columns(receipts[index].read(), [name])
            units = structures.units | {name: COMPUTED_LABELS[name].unit}
            structures = replace(structures, atom_fields=structures.atom_fields | values, units=units)
        if not self._relaxed:
            return structures

        relaxed = read_structures(self._relaxed[0][index].read())
        read = structures[np.isin(structures.ids, relaxed.ids)]
        relaxed = _with_labels_of(read, relaxed)
        if not both_geometries:
            return relaxed
        in_pairs = np.arange(2 * len(read)).reshape(2, -1).T.ravel()
        return Structures.concatenate([read, relaxed])[in_pairs]

    def key(self, index: int, fields: Sequence[str] = ()) -> list[Any]:
        """Stand for what `load` gives, with these of its fields, in a task's key.

        An edit to another field, or a renamed file, then leaves the task's result valid.
        """
        facts = self.facts[index]
        others = [receipts[index].checksum for receipts in (*self._relaxed, *self._labels.values())]
        return [facts.geometry_digest, [facts.value_digests.get(name) for name in fields], others]

    def map(
        self, folder: str, key: Callable[[int], Any], work: Callable[[int, Path], object], suffix: str = "parquet"
    ) -> list[Receipt]:
        """Make a part in `folder` for each shard, the largest first, and leave no other parts there.

        `key` and `work` take a shard's number. The failures in the `ShardFacts` that `work` returns are rejected.
        """
        context = self._context
        paths = [part(folder, index, suffix) for index in range(len(self))]
        context.remove_others(folder, f"part-*.{suffix}", keep=paths)
        order = np.argsort([-facts.atoms for facts in self.facts], kind="stable").tolist()
        tasks = [context.task(paths[index], key(index), payload=index) for index in order if context.ranks.is_root]
        by_size = context.run_tasks("shards", tasks, work, unit="shards")
        receipts = [by_size[place] for place in np.argsort(order)]
        context.receipts["shards"] = receipts
        self.reject([(index, receipt.read_facts(ShardFacts).failures) for index, receipt in enumerate(receipts)])
        return receipts

    def reject(self, failures: Sequence[tuple[int, Failures]], prefix: str = "") -> list[Rejection]:
        """Record the failures of each shard, given with its number, as rejections. Only the root gets them back."""

        def name_them(shard: tuple[int, Failures]) -> list[Rejection]:
            index, failed = shard
            structures = self.as_read(index)
            rows = np.searchsorted(structures.ids, [position for position, _ in failed])
            return [
                Rejection(
                    position=position,
                    source=structures.tags[READ_FROM][row],
                    cause=prefix + cause,
                    name=structures.names[row],
                    qm9_index=self.facts[index].qm9_indices.get(position),
                )
                for (position, cause), row in zip(failed, rows, strict=True)
            ]

        named = self._context.ranks.map(name_them, [(index, failed) for index, failed in failures if failed])
        rejections = [rejection for own in named for rejection in own]
        self._context.rejected += rejections
        return rejections


def failures_of(structures: Structures, causes: dict[int, str]) -> Failures:
    """Turn causes by the index in a batch into failures by the position in the input."""
    return [(int(structures.ids[index]), cause) for index, cause in sorted(causes.items())]


def check_rejections(context: Context, limit: float) -> None:
    """Stop if the needed jobs left out more than this share, as the model would not be the one that is expected."""
    by_job = [[row for row in manifest.rejected if not row.wanted] for manifest in context.manifests.values()]
    count = len({rejection.position for rejections in by_job for rejection in rejections})
    records = context.data.records
    if count > limit * records:
        first = max(by_job, key=len)[0]
        raise MolmillError(
            f"{count:,} of {records:,} records were rejected, which is more than {limit:.0%}. "
            f"One is {first.source}: {first.cause}. See rejected.csv; mend them, or raise data.max_rejected"
        )


def _with_labels_of(read: Structures, relaxed: Structures) -> Structures:
    """A salt's parent has other atoms than were read, and those have no labels."""
    is_whole = relaxed.tags.get(REMOVED, np.full(len(relaxed), "")) == ""
    atom_fields = {name: np.full(len(relaxed.numbers), np.nan) for name in read.atom_fields}
    for name, values in atom_fields.items():
        values[is_whole[relaxed.owners]] = read.atom_fields[name][is_whole[read.owners]]
    return replace(
        relaxed,
        names=read.names,
        fields=read.fields,
        atom_fields=atom_fields,
        tags=read.tags,
        units=read.units,
        vector_fields=read.vector_fields,
    )
