"""Label: Gasteiger charges from the bonds of the input geometry. They serve every geometry."""

from pathlib import Path

from molmill.chemistry.calculations import gasteiger_charges
from molmill.runtime.context import Context, Facts
from molmill.runtime.sharded import each_shard, failures, load_shard, shard_inputs
from molmill.storage.shards import row_keys, write_columns


def run(context: Context) -> Facts:
    def work(index: int, path: Path) -> Facts:
        structures = load_shard(context, index)
        charges, causes = gasteiger_charges(structures)
        write_columns(
            path, {**row_keys(structures, per_atom=True), "gasteiger": charges}, {"units": {"gasteiger": "e"}}
        )
        return failures(structures, causes)

    each_shard(context, "labels/gasteiger", lambda index: shard_inputs(context, index), work)
    return {}
