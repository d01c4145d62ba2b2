"""Featurize: one descriptor of one geometry, with only the columns that the study uses."""

from pathlib import Path

from molmill.descriptors.fingerprints import in_order
from molmill.descriptors.table import DESCRIPTORS, Descriptor, Settings
from molmill.runtime.context import Context, Facts
from molmill.runtime.sharded import WATER, each_shard, failures, load_shard, shard_inputs, shards
from molmill.startup import import_vesin_without_torch
from molmill.storage.shards import row_keys, write_columns

MAX_MATRIX = 128  # atoms, by default: the network's limit, and one large structure must not inflate every matrix


def run(context: Context) -> Facts:
    import_vesin_without_torch()
    descriptor = DESCRIPTORS[context.settings["descriptor"]]
    settings = {key: value for key, value in context.settings.items() if key != "select"}
    if "columns" in settings:
        settings["columns"] = chosen_fingerprints(context)
    if settings.get("size", 0) is None:
        settings["size"] = min(context.inputs["structures"].facts["largest"], MAX_MATRIX)
    if descriptor.compiled:
        context.warm(lambda: descriptor.columns(WATER.without(descriptor.refusals(WATER, settings)), settings))

    review(context, descriptor, settings)

    def work(index: int, path: Path) -> Facts:
        structures = load_shard(context, index)
        causes = descriptor.refusals(structures, settings)
        kept = structures.without(causes)
        columns = descriptor.columns(kept, settings)
        about = {key: value for key, value in settings.items() if key != "columns"}
        write_columns(path, row_keys(kept, descriptor.per_atom) | columns, about)
        return failures(structures, causes)

    each_shard(context, f"descriptors/{context.job.name}", lambda index: [shard_inputs(context, index), settings], work)
    return settings


def review(context: Context, descriptor: Descriptor, settings: Settings) -> None:
    """Try the settings on the first structures, before everything is computed with them."""
    if context.ranks.leads:
        first = load_shard(context, next(k for k, shard in enumerate(shards(context)) if shard.facts["structures"]))
        descriptor.review(first.without(descriptor.refusals(first, settings)), settings)


def chosen_fingerprints(context: Context) -> list[str]:
    """The fingerprints that the job's settings name, and the best of each screen that they take from."""
    named, screens = context.settings["columns"], context.settings["select"]
    best = [name for screen, count in screens.items() for name in context.inputs[screen].facts["ranking"][:count]]
    return list(in_order([*named, *best])) if best else named
