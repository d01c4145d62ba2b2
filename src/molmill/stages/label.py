"""Label: compute a label, such as Gasteiger charges, from the input geometry. It then serves every geometry."""

from pathlib import Path

from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.runtime.context import Context
from molmill.runtime.facts import JobFacts, ShardFacts
from molmill.runtime.settings import LabelSettings
from molmill.runtime.sharded import Shards, failures_of
from molmill.storage.shards import row_keys, write_columns


def run(context: Context) -> JobFacts:
    """Write labels/NAME, with a row for each atom."""
    name = context.settings(LabelSettings).label
    label, shards = COMPUTED_LABELS[name], Shards(context)

    def work(index: int, path: Path) -> ShardFacts:
        structures = shards.load(index)
        values, causes = label.compute(structures)
        write_columns(path, row_keys(structures, per_atom=True) | {name: values}, {"units": {name: label.unit}})
        return ShardFacts(failures=failures_of(structures, causes))

    shards.map(f"labels/{name}", shards.key, work)
    return JobFacts()
