"""Ingest: rank 0 cuts the input into frames, and every rank parses its share into a shard of structures."""

import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from molmill.errors import MolmillError
from molmill.formats.checks import faults
from molmill.formats.reading import Numbered, frames, in_batches, parse_frames, shard_atoms, where
from molmill.formats.records import Rejection
from molmill.formats.xyz import qm9_index
from molmill.stages.context import Context, Facts, Task
from molmill.stages.sharded import WATER
from molmill.storage.receipts import SCRATCH, Receipt, digest
from molmill.storage.shards import KINDS, part, read_structures, write_structures
from molmill.structures import Structures
from molmill.units import with_units

FOLDER = "structures"


def run(context: Context) -> Facts:
    settings = context.settings

    def tasks() -> Iterator[Task]:
        numbered = _without_excluded(frames(Path(settings["path"])), set(settings["exclude"]), context.rejected)
        if settings["limit"]:
            numbered = _sample(numbered, settings["limit"], settings["seed"])
        batches = in_batches(numbered, lambda k: shard_atoms(k, settings["shard_atoms"]))
        for index, batch in enumerate(batches):
            heads = [(position, *frame[:-1]) for position, frame in batch]
            text = xxhash.xxh3_128_hexdigest("\0".join(frame.text for _, frame in batch).encode(errors="replace"))
            yield context.task(part(FOLDER, index), heads, text, settings["units"], payload=batch)

    def work(batch: list[Numbered], path: Path) -> Facts:
        structures, rejected = parse_frames(batch)
        structures = with_units(structures, settings["units"])
        write_structures(path, structures)
        return {**_describe(structures), "rejected": rejected}

    context.warm(lambda: faults(WATER))
    receipts = context.spread("shards", tasks(), work, "shards")
    context.clear(FOLDER, "part-*.parquet", [receipt.path for receipt in receipts])
    shards = [receipt.facts for receipt in receipts]
    rejected = [Rejection(*row) for shard in shards for row in shard["rejected"]]
    context.rejected += rejected if context.ranks.leads else []
    count = sum(shard["structures"] for shard in shards)
    if not count:
        cause = f"{rejected[0].source}: {rejected[0].cause}" if rejected else "no XYZ records were found in it"
        raise MolmillError(f"{settings['path']} holds no usable structure. {cause}")
    columns = {kind: sorted({name for shard in shards for name in shard["own"][kind]}) for kind in KINDS}
    _give_all_columns(context, receipts, columns)
    return {
        "records": count + len(rejected),
        "structures": count,
        "atoms": sum(shard["atoms"] for shard in shards),
        "largest": max(shard["largest"] for shard in shards),
        "elements": dict(sum((Counter(shard["elements"]) for shard in shards), Counter())),
        "units": _units(shards),
        **columns,
    }


def _without_excluded(numbered: Iterator[Numbered], indices: set[int], rejected: list[Any]) -> Iterator[Numbered]:
    for position, frame in numbered:
        if indices and (qm9_index(frame) or position + 1) in indices:
            rejected.append(Rejection(position, where(frame), "listed in data.exclude", wanted=True))
        else:
            yield position, frame


def _sample(numbered: Iterator[Numbered], limit: int, seed: int) -> Iterator[Numbered]:
    """A seeded sample, in order. The frames wait on disk until their number is known."""
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=SCRATCH) as spool:
        total = batches = 0
        for batch in in_batches(numbered, lambda _: 32768):
            pickle.dump(batch, spool)
            total, batches = total + len(batch), batches + 1
        chosen = iter(np.random.default_rng(seed).permutation(np.arange(total) < limit))
        spool.seek(0)
        for _ in range(batches):
            yield from (item for item in pickle.load(spool) if next(chosen))


def _describe(structures: Structures) -> Facts:
    def fingerprint(*arrays: np.ndarray) -> str:
        return digest([a.tolist() if a.dtype == object else xxhash.xxh3_128_hexdigest(a.tobytes()) for a in arrays])

    s = structures
    own = {kind: sorted(getattr(s, kind)) for kind in KINDS}
    return {
        "structures": len(s),
        "atoms": len(s.numbers),
        "largest": int(s.sizes.max(initial=0)),
        "elements": {str(number): int(count) for number, count in enumerate(np.bincount(s.numbers)) if count},
        "geometry": fingerprint(s.ids, s.offsets, s.numbers, s.positions, s.charges, s.multiplicities, s.cells, s.pbc),
        "values": {
            name: fingerprint(*(getattr(s, kind)[name] for kind in KINDS if name in own[kind]))
            for kind in KINDS
            for name in own[kind]
        },
        "units": s.units,
        "own": own,
        "columns": own,
    }


def _units(shards: list[Facts]) -> dict[str, str]:
    return {name: unit for shard in shards for name, unit in shard["units"].items()}


def _give_all_columns(context: Context, receipts: list[Receipt], columns: dict[str, list[str]]) -> None:
    """A field that only some records have must be a column of every shard, for the folder to open as one table."""

    def rewrite(receipt: Receipt, path: Path) -> Facts:
        s = read_structures(receipt.read())
        blank = {"fields": np.full(len(s), np.nan), "atom_fields": np.full(len(s.numbers), np.nan)}
        blank["tags"] = np.full(len(s), "", object)
        filled: Any = {
            kind: {name: getattr(s, kind).get(name, blank[kind]) for name in columns[kind]} for kind in KINDS
        }
        write_structures(path, replace(s, **filled))
        return {**receipt.facts, "columns": columns}

    lacking = [Task(receipt.path, receipt.key, receipt) for receipt in receipts if receipt.facts["columns"] != columns]
    redone = context.ranks.deal(lacking, lambda task: context.perform(task, rewrite))
    by_path = {receipt.path: receipt for receipt in [*receipts, *redone]}
    context.receipts["shards"] = list(by_path.values())
