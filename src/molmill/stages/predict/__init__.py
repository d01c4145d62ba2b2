"""Predict: the input is cut into batches of frames, and some rank parses and predicts each into one part."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from molmill.errors import MolmillError
from molmill.formats.records import Numbered
from molmill.formats.table import KNOWN
from molmill.inputs.frames import shard_atoms
from molmill.models.description import Description
from molmill.models.kinds import can_use_gpu
from molmill.models.model import compile_kernels, load_model
from molmill.parallel.wishes import Wishes
from molmill.runtime.context import Context, Task
from molmill.runtime.facts import PredictFacts
from molmill.runtime.settings import PredictSettings
from molmill.runtime.spooling import Batch, batches_of, fetched
from molmill.stages.ingest import frames_key
from molmill.stages.predict.identifiers import identifier_columns
from molmill.stages.predict.output import check_predicted, write_batch
from molmill.storage.receipts import Receipt, checksum
from molmill.storage.shards import join_tables, part
from molmill.storage.typed_json import as_json

if TYPE_CHECKING:
    from molmill.parallel.placement import Placement

FOLDER, JOINED = "predictions", "joined"


def run(context: Context) -> PredictFacts:
    """Write a part for each shard of the input into predictions/ and, if one file is wanted, join them."""
    settings = context.settings(PredictSettings)
    source, options, suffix = Path(settings.path), settings.reading, settings.suffix or ".parquet"
    model = load_model(settings.model, device="cpu")
    if checksum(Path(settings.model)) != settings.model_checksum:
        raise MolmillError(f"{settings.model} changed just now; run the same command again")
    placement = prepare_ranks(context, model.description)
    if placement:
        model.move_to(placement.device)
    repeated = context.ranks.from_root(lambda: identifier_columns(source, options, suffix))
    relaxing = [as_json(settings.relaxation)] if settings.relaxation else []

    def task_of(item: tuple[int, Batch]) -> Task:
        index, batch = item[0], fetched(item[1])
        key = frames_key(batch), as_json(options), settings.model_checksum, repeated, *relaxing
        return context.task(part(FOLDER, index, suffix[1:]), key, payload=(index, batch))

    def work(payload: tuple[int, list[Numbered]], path: Path) -> PredictFacts:
        index, batch = payload
        return write_batch(model, batch, options, suffix, path, repeated, settings.relaxation, header=index == 0)

    with batches_of(context.ranks, source, options, partial(shard_atoms, most=settings.shard_atoms)) as batches:
        parts = context.run_tasks("shards", enumerate(batches), work, unit="shards", task_of=task_of)
    if not parts:
        raise MolmillError(f"{source}: no structures there; {KNOWN}")
    context.remove_others(FOLDER, "part-*", keep=[receipt.path for receipt in parts])
    facts = _total([receipt.read_facts(PredictFacts) for receipt in parts])
    check_predicted(facts, source)
    if settings.suffix:
        task = context.task(JOINED, [receipt.checksum for receipt in parts])
        context.run_on_root("joined", task, lambda path: _join(parts, suffix, path))
    return replace(facts, decisions=placement.decisions if placement else [])


def prepare_ranks(context: Context, description: Description) -> "Placement | None":
    """Compile the kernels that a model predicts with and, if it can use GPUs, give those out.

    The ranks that get none predict on their own cores, as reading and checking the structures takes longer than a
    GPU takes to predict them.
    """
    context.compile_kernels(lambda: compile_kernels(description))
    if not can_use_gpu(description):
        return None
    from molmill.parallel.placement import place_ranks  # which imports torch

    return place_ranks(context.ranks, Wishes.from_environment().device)


def _total(parts: Sequence[PredictFacts]) -> PredictFacts:
    return PredictFacts(
        predicted=sum(own.predicted for own in parts),
        flagged=sum(own.flagged for own in parts),
        rejected=sum(own.rejected for own in parts),
        first_cause=next((own.first_cause for own in parts if own.first_cause), None),
        without_intervals=sorted({name for own in parts for name in own.without_intervals}),
    )


def _join(parts: Sequence[Receipt], suffix: str, path: Path) -> None:
    if suffix == ".parquet":
        join_tables(path, (receipt.read() for receipt in parts))
        return
    with path.open("wb") as file:
        file.writelines(receipt.read() for receipt in parts)
