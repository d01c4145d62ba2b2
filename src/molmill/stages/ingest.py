"""Ingest: rank 0 cuts the input into frames, and every rank parses its share into a shard of structures."""

import json
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from molmill.chemistry.building import are_built
from molmill.chemistry.worker import Failure, isolated
from molmill.errors import MolmillError
from molmill.formats.options import ReadOptions
from molmill.formats.records import Numbered, Rejection
from molmill.formats.spreadsheets import write_csv
from molmill.formats.table import KNOWN
from molmill.formats.xyz import qm9_index
from molmill.inputs.findings import geometry_decisions, preparations
from molmill.inputs.frames import frames, in_batches, parse_frame, shard_atoms
from molmill.inputs.labels import Labels, leftover_notes, lines_used
from molmill.inputs.reading import parse_frames
from molmill.runtime.context import Context, Facts, Task
from molmill.storage.receipts import SCRATCH, STATE, Receipt, checksum, digest, discard
from molmill.storage.shards import KINDS, part, read_structures, write_structures
from molmill.structures import Structures
from molmill.units import common_units

FOLDER = "structures"
LABEL_FAULTS = "label_faults.csv"


def run(context: Context) -> Facts:
    settings = context.settings
    source, options = Path(settings["path"]), ReadOptions(**settings["reading"])
    labels = context.ranks.once(lambda: Labels.load(source, options))

    def tasks() -> Iterator[Task]:
        table = labels and (checksum(Path(options.labels or "")), labels.file, labels.key)
        reading = settings["reading"] | {"labels": table, "test": None}
        numbered = _without_excluded(frames(source, options), set(settings["exclude"]), options, context.rejected)
        if settings["limit"]:
            numbered = _sample(numbered, settings["limit"], settings["seed"])
        for index, batch in enumerate(in_batches(numbered, lambda k: shard_atoms(k, settings["shard_atoms"]))):
            yield context.task(part(FOLDER, index), content_key(batch), reading, payload=(index, batch))

    def work(payload: tuple[int, list[Numbered]], path: Path) -> Facts:
        structures, rejected = parse_frames(payload[1], options, labels, partial(_kept, context, payload[0]))
        write_structures(path, structures)
        indices = {str(at): index for at, frame in payload[1] if (index := qm9_index(frame)) not in (None, at + 1)}
        return {**_describe(structures), "rejected": rejected, "qm9_indices": indices}

    receipts = context.spread("shards", tasks(), work, "shards")
    context.clear(FOLDER, "part-*.parquet", [receipt.path for receipt in receipts])
    shards = [receipt.facts for receipt in receipts]
    rejected = [Rejection(*row) for shard in shards for row in shard["rejected"]]
    context.rejected += rejected if context.ranks.leads else []
    count = sum(shard["structures"] for shard in shards)
    if not count:
        cause = f"{rejected[0].source}: {rejected[0].cause}" if rejected else KNOWN
        raise MolmillError(f"{settings['path']} holds no usable structure. {cause}")
    columns = {kind: sorted({name for shard in shards for name in shard["own"][kind]}) for kind in KINDS}
    notes = _report_labels(context, labels, receipts, whole=options.stride == 1 and not settings["limit"])
    _give_all_columns(context, receipts, columns)
    prepared = sum((Counter(shard["preparations"]) for shard in shards), Counter[str]())
    return {
        "records": count + len(rejected),
        "structures": count,
        "atoms": sum(shard["atoms"] for shard in shards),
        "largest": max(shard["largest"] for shard in shards),
        "elements": dict(sum((Counter(shard["elements"]) for shard in shards), Counter())),
        "units": common_units((shard["units"], shard["valued"]) for shard in shards),
        "stated_units": options.units,
        "vectors": sorted({name for shard in shards for name in shard["vectors"]}),
        "from_smiles": sum(shard["from_smiles"] for shard in shards),
        "notes": notes,
        "decisions": [*([labels.decision] if labels else []), *geometry_decisions(prepared, count, options)],
        **columns,
    }


def content_key(batch: list[Numbered]) -> Any:
    texts = (pickle.dumps(frame.known) if frame.known else frame.text.encode(errors="replace") for _, frame in batch)
    heads = [
        (position, frame.source, frame.record, frame.layout, frame.atoms, frame.tested) for position, frame in batch
    ]
    return heads, xxhash.xxh3_128_hexdigest(b"\0".join(texts))


def _kept(context: Context, shard: int, function: str, requests: Sequence[Any]) -> list[Any]:
    """Run the chemistry as a task of its own, so that an edited label does not have geometries built anew."""
    task = context.task(part(f"{STATE}/built/{function.partition(':')[2]}", shard, "json"), requests)

    def work(_: None, path: Path) -> None:
        results = isolated(function, requests)
        path.write_text(json.dumps([found.cause if isinstance(found, Failure) else found for found in results]))

    receipt = Receipt.find(task.path, task.key, verify=True) or context.perform(task, work)
    return [Failure(found) if isinstance(found, str) else found for found in json.loads(receipt.read())]


def _report_labels(context: Context, labels: Labels | None, receipts: list[Receipt], whole: bool) -> list[str]:
    """List the table's unmatched and duplicate rows in a file, and return a sentence about each kind."""
    leftovers = []
    if labels and labels.key is not None:
        used = context.ranks.deal(receipts, lambda receipt: lines_used(read_structures(receipt.read())))
        leftovers = context.ranks.once(lambda: labels.leftovers(chain.from_iterable(used), whole))
    if not labels or not leftovers:
        context.ranks.once(lambda: discard(LABEL_FAULTS))
        return []
    task = context.task(LABEL_FAULTS, leftovers)
    context.single("labels", task, lambda path: write_csv(path, ["line", "name", "fault"], leftovers))
    return [f"{note}; see {LABEL_FAULTS}" for note in leftover_notes(labels.file, leftovers)]


def _without_excluded(
    numbered: Iterator[Numbered], numbers: set[int], options: ReadOptions, rejected: list[Any]
) -> Iterator[Numbered]:
    for position, frame in numbered:
        exclusion = numbers and Rejection(position, frame.where, "listed in data.exclude", True, "", qm9_index(frame))
        if exclusion and exclusion.number in numbers:
            rejected.append(exclusion._replace(name=parse_frame(frame, options)[0].name))
        else:
            yield position, frame


def _sample(numbered: Iterator[Numbered], limit: int, seed: int) -> Iterator[Numbered]:
    """A seeded sample, in order, and all of data.test. The frames wait on disk until their number is known."""
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=SCRATCH) as spool:
        total = batches = 0
        for batch in in_batches(numbered, lambda _: 32768):
            pickle.dump(batch, spool)
            total, batches = total + sum(not frame.tested for _, frame in batch), batches + 1
        chosen = iter(np.random.default_rng(seed).permutation(np.arange(total) < limit))
        spool.seek(0)
        for _ in range(batches):
            yield from (item for item in pickle.load(spool) if item[1].tested or next(chosen))


def _describe(structures: Structures) -> Facts:
    def fingerprint(*arrays: np.ndarray) -> str:
        return digest([a.tolist() if a.dtype == object else xxhash.xxh3_128_hexdigest(a.tobytes()) for a in arrays])

    s = structures
    bonds = [
        np.array([-1 if table is None else len(table) for table in s.bonds]),
        *(b for b in s.bonds if b is not None),
    ]
    chemistry = s.charges, s.multiplicities, s.formal_charges, np.concatenate([table.ravel() for table in bonds])
    own = {kind: sorted(getattr(s, kind)) for kind in KINDS}
    return {
        "structures": len(s),
        "atoms": len(s.numbers),
        "largest": int(s.sizes.max(initial=0)),
        "elements": {str(number): int(count) for number, count in enumerate(np.bincount(s.numbers)) if count},
        "geometry": fingerprint(s.ids, s.offsets, s.numbers, s.positions, s.cells, s.pbc, *chemistry),
        "values": {
            name: fingerprint(*(getattr(s, kind)[name] for kind in KINDS if name in own[kind]))
            for kind in KINDS
            for name in own[kind]
        },
        "units": s.units,
        "valued": s.valued_fields,
        "preparations": dict(preparations(s)),
        "vectors": sorted(s.vectors),
        "from_smiles": int(are_built(s).sum()),
        "own": own,
        "columns": own,
    }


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
