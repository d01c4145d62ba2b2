"""Relax: give each molecule the geometry of a force field."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from molmill.chemistry.geometries import GEOMETRIES, with_later_causes
from molmill.descriptors.bonds import bond_graph_keys
from molmill.runtime.context import Context
from molmill.runtime.facts import JobFacts, ShardFacts
from molmill.runtime.settings import RelaxSettings
from molmill.runtime.sharded import Shards, failures_of
from molmill.storage.receipts import Receipt
from molmill.storage.shards import write_structures
from molmill.structures import WATER, Structures


@dataclass(frozen=True)
class _RelaxedShard(ShardFacts):
    counts: dict[str, int] = field(default_factory=dict)  # as the geometry's `tally` gives them


def run(context: Context) -> JobFacts:
    """Write geometries/NAME, which holds the structures that relaxed."""
    settings = context.settings(RelaxSettings)
    geometry, shards = GEOMETRIES[settings.geometry], Shards(context)

    def key(index: int) -> list[Any]:
        return shards.key(index, geometry.reads_tags) + ([] if settings.keep_distorted else ["without distortions"])

    def work(index: int, path: Path) -> _RelaxedShard:
        structures = _without_labels(shards.load(index), geometry.reads_tags)
        relaxed, causes = geometry.relax(structures)
        if geometry.distortions and not settings.keep_distorted:
            distorted = geometry.distortions(structures.without(causes), relaxed)
            relaxed = relaxed.without(distorted)
            causes = with_later_causes(causes, distorted, len(structures))
        relaxed, counts = geometry.tally(structures.without(causes), relaxed)
        write_structures(path, relaxed)
        return _RelaxedShard(failures=failures_of(structures, causes), counts=dict(counts))

    context.compile_kernels(lambda: bond_graph_keys(WATER))
    counts = Counter[str]()
    for receipt in shards.map(f"geometries/{settings.geometry}", key, work):
        counts.update(_counts(receipt))
    return JobFacts(decisions=geometry.decisions(counts, settings.keep_distorted))


def _counts(receipt: Receipt) -> dict[str, int]:
    if "counts" in receipt.facts:
        return receipt.read_facts(_RelaxedShard).counts
    return {name: count for name, count in receipt.facts.items() if name != "failures"}  # as molmill 0.1 stored them


def _without_labels(structures: Structures, kept_tags: tuple[str, ...]) -> Structures:
    """Leave out names and labels, so that editing one of those leaves the geometries' files as they are."""
    unnamed = np.full(len(structures), "", object)
    tags = {name: values for name, values in structures.tags.items() if name in kept_tags}
    return replace(structures.without_values(), names=unnamed, tags=tags)
