"""Featurize: compute one descriptor of one geometry, with only the columns that the study uses."""

from pathlib import Path

from molmill.descriptors.featurizer import Featurizer
from molmill.runtime.context import Context
from molmill.runtime.facts import FeaturizeFacts, ScreenFacts, ShardFacts
from molmill.runtime.settings import DescriptorRequest
from molmill.runtime.sharded import Shards, failures_of
from molmill.storage.shards import row_keys, write_columns


def run(context: Context) -> FeaturizeFacts:
    """Write descriptors/NAME, with a row for each atom or each structure."""
    featurizer = featurizer_for(context, context.settings(DescriptorRequest))
    shards = Shards(context)
    try_settings(context, shards, featurizer)
    stored = featurizer.stored
    notes = {key: value for key, value in stored.items() if key != "columns"}  # the file's own columns tell those

    def work(index: int, path: Path) -> ShardFacts:
        structures = shards.load(index)
        causes = featurizer.refusals(structures)
        kept = structures.without(causes)
        write_columns(path, row_keys(kept, featurizer.descriptor.per_atom) | featurizer.columns(kept), notes)
        return ShardFacts(failures=failures_of(structures, causes))

    shards.map(f"descriptors/{context.job.name}", lambda index: [shards.key(index), stored], work)
    return FeaturizeFacts(stored)


def featurizer_for(context: Context, request: DescriptorRequest) -> Featurizer:
    """Complete a request with what earlier jobs found: the size of the structures, and the screens' best columns."""
    screened = []
    for screen, count in request.screened.items():
        screened += context.manifests[screen].read_facts(ScreenFacts).ranking[:count]
    requested = Featurizer.restore(request.stored)
    return Featurizer(requested.name, requested.settings.completed(context.data.largest, screened))


def try_settings(context: Context, shards: Shards, featurizer: Featurizer) -> None:
    """Compile a descriptor's kernels, and stop now if its settings do not suit the first structures."""
    context.compile_kernels(featurizer.compile_kernels)
    if context.ranks.is_root:
        featurizer.review(shards.load(shards.filled[0]))
