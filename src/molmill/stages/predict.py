"""Predict: rank 0 cuts the input into frames, and every rank parses and predicts its share into one part."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from molmill.errors import MolmillError
from molmill.formats.options import ReadOptions
from molmill.formats.records import Numbered
from molmill.formats.table import KNOWN
from molmill.inputs.frames import frames, in_batches, shard_atoms
from molmill.models.model import load_model, warm
from molmill.runtime.context import Context, Facts, Task
from molmill.runtime.sharded import WATER
from molmill.stages.ingest import content_key
from molmill.stages.predictions import check_predicted, write_batch
from molmill.storage.receipts import Receipt, checksum
from molmill.storage.shards import join_tables, part

FOLDER, JOINED = "predictions", "joined"


def run(context: Context) -> Facts:
    settings = context.settings
    options, suffix = ReadOptions(**settings["reading"]), settings["suffix"] or ".parquet"
    model = load_model(settings["model"])
    if checksum(Path(settings["model"])) != settings["checksum"]:
        raise MolmillError(f"{settings['model']} changed just now; run the same command again")
    get_ready(context, model.kind)

    def tasks() -> Iterator[Task]:
        batches = in_batches(frames(Path(settings["path"]), options), lambda k: shard_atoms(k, settings["shard_atoms"]))
        for index, batch in enumerate(batches):
            inputs = content_key(batch), settings["reading"], settings["checksum"]
            yield context.task(part(FOLDER, index, suffix[1:]), inputs, payload=(index, batch))

    def work(payload: tuple[int, list[Numbered]], path: Path) -> Facts:
        return write_batch(model, payload[1], options, suffix, path, header=payload[0] == 0)

    parts = context.spread("shards", tasks(), work, "shards")
    if not parts:
        raise MolmillError(f"{settings['path']}: no structures there; {KNOWN}")
    context.clear(FOLDER, "part-*", [receipt.path for receipt in parts])
    counts = {key: sum(receipt.facts[key] for receipt in parts) for key in ("predicted", "flagged", "rejected")}
    counts["unbounded"] = sorted({target for receipt in parts for target in receipt.facts["unbounded"]})
    counts["cause"] = [cause for receipt in parts for cause in receipt.facts["cause"]][:1]
    check_predicted(counts, Path(settings["path"]))
    if settings["suffix"]:
        task = context.task(JOINED, [receipt.checksum for receipt in parts])
        context.single("joined", task, lambda path: _join(parts, suffix, path))
    return counts


def get_ready(context: Context, kind: str) -> None:
    """Give each rank its GPU, and the kernels that a model of this kind predicts with."""
    if kind == "graph":
        from molmill.parallel.team import Team

        Team.alone(context.ranks.local_rank).claim_device()
    context.warm(lambda: warm(kind, WATER))


def _join(parts: Sequence[Receipt], suffix: str, path: Path) -> None:
    if suffix == ".parquet":
        join_tables(path, (receipt.read() for receipt in parts))
        return
    with path.open("wb") as file:
        file.writelines(receipt.read() for receipt in parts)
