"""Ingest: the input is cut into batches of frames, and some rank parses each into a shard of structures."""

import io
import json
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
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
from molmill.formats.options import PATH_OPTIONS, ReadOptions
from molmill.formats.records import Numbered
from molmill.formats.spreadsheets import write_csv
from molmill.formats.table import KNOWN
from molmill.formats.xyz import qm9_index
from molmill.inputs.files import passed_over
from molmill.inputs.findings import component_decisions, geometry_decisions, reading_counts
from molmill.inputs.frames import frames, in_batches, parse_frame, shard_atoms
from molmill.inputs.labels import Labels, leftover_notes, lines_used
from molmill.inputs.reading import parse_frames
from molmill.record import ATOM_VALUES, Record
from molmill.rejections import Rejection
from molmill.runtime.context import Context, Task
from molmill.runtime.facts import FieldNames, IngestFacts, StructureShardFacts
from molmill.runtime.settings import IngestSettings
from molmill.runtime.spooling import Batch, batches_of, fetched
from molmill.storage.receipts import SCRATCH, STATE, Receipt, checksum, digest, discard
from molmill.storage.shards import part, read_structures, write_structures
from molmill.storage.typed_json import as_json
from molmill.structures import NAMED_VALUES, Structures, missing_value
from molmill.units import common_units

FOLDER = "structures"
LABEL_FAULTS = "label_faults.csv"


def run(context: Context) -> IngestFacts:
    """Write structures/, and label_faults.csv if a table of labels has rows that match no structure."""
    settings = context.settings(IngestSettings)
    options = settings.reading
    labels = context.ranks.from_root(lambda: Labels.load(Path(settings.path), options))

    def work(payload: tuple[int, list[Numbered]], path: Path) -> StructureShardFacts:
        index, batch = payload
        structures, rejected = parse_frames(batch, options, labels, partial(_chemistry_as_task, context, index))
        write_structures(path, structures)
        return _shard_facts(structures, batch, rejected)

    table = context.ranks.from_root(lambda: labels and (checksum(Path(options.labels or "")), labels.file, labels.key))
    reading = as_json(options) | dict.fromkeys(PATH_OPTIONS) | {"labels": table}  # files count by their content

    def task_of(item: tuple[int, Batch]) -> Task:
        index, batch = item[0], fetched(item[1])
        return context.task(part(FOLDER, index), frames_key(batch), reading, payload=(index, batch))

    with _batches(context, settings) as batches:
        receipts = context.run_tasks("shards", enumerate(batches), work, unit="shards", task_of=task_of)
    context.remove_others(FOLDER, "part-*.parquet", keep=[receipt.path for receipt in receipts])

    shards = [receipt.read_facts(StructureShardFacts) for receipt in receipts]
    rejected = [rejection for shard in shards for rejection in shard.rejected]
    if context.ranks.is_root:
        context.rejected += rejected
    count = sum(shard.structures for shard in shards)
    if not count:
        cause = f"{rejected[0].source}: {rejected[0].cause}" if rejected else KNOWN
        raise MolmillError(f"{settings.path} holds no usable structure. {cause}")

    notes = _report_labels(context, labels, receipts, whole=options.stride == 1 and not settings.limit)
    names = _field_names([shard.own_names for shard in shards])
    _give_all_columns(context, receipts, names)
    prepared = sum((Counter(shard.preparations) for shard in shards), Counter[str]())
    vectors = sorted({name for shard in shards for name in shard.vectors})
    decisions = [labels.decision] if labels else []
    decisions += context.ranks.from_root(lambda: passed_over(Path(settings.path), options))
    decisions += geometry_decisions(prepared, count, options) + component_decisions(options, vectors)
    return IngestFacts(
        records=count + len(rejected),
        structures=count,
        atoms=sum(shard.atoms for shard in shards),
        largest=max(shard.largest for shard in shards),
        elements=sorted({number for shard in shards for number in shard.elements}),
        names=names,
        vectors=vectors,
        units=common_units((shard.units, shard.valued_fields) for shard in shards),
        stated_units=options.units,
        from_smiles=sum(shard.from_smiles for shard in shards),
        notes=notes,
        decisions=decisions,
    )


def frames_key(batch: list[Numbered]) -> Any:
    """Stand for a batch of frames in a task's key."""
    heads, texts = [], []
    for position, frame in batch:
        heads.append((position, frame.source, frame.record, frame.layout, frame.atoms, frame.tested))
        texts.append(_as_bytes(frame.known) if frame.known else frame.text.encode(errors="replace"))
    return heads, xxhash.xxh3_128_hexdigest(b"\0".join(texts))


def _as_bytes(record: Record) -> bytes:
    """Equal records give equal bytes, also if one has travelled between ranks and so shares no parts any more."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.fast = True  # which writes a shared part each time, and not a reference to it
    pickler.dump(record)
    return buffer.getvalue()


def _batches(context: Context, settings: IngestSettings) -> AbstractContextManager[Iterable[Batch]]:
    """Give the root a batch of frames for each shard. To exclude or to sample some, it reads them all itself."""
    path, options = Path(settings.path), settings.reading
    atoms = partial(shard_atoms, most=settings.shard_atoms)
    if not settings.exclude and not settings.limit:
        return batches_of(context.ranks, path, options, atoms)

    numbered = frames(path, options)
    if settings.exclude:
        numbered = _without_excluded(numbered, set(settings.exclude), options, context.rejected)
    if settings.limit:
        numbered = _sample(numbered, settings.limit, settings.seed)
    return nullcontext(in_batches(numbered, atoms))


def _without_excluded(
    numbered: Iterator[Numbered], numbers: set[int], options: ReadOptions, rejected: list[Rejection]
) -> Iterator[Numbered]:
    for position, frame in numbered:
        exclusion = Rejection(position, frame.where, "listed in data.exclude", wanted=True, qm9_index=qm9_index(frame))
        if exclusion.number in numbers:
            record, _ = parse_frame(frame, options)
            rejected.append(exclusion._replace(name=record.name))
        else:
            yield position, frame


def _sample(numbered: Iterator[Numbered], limit: int, seed: int | None) -> Iterator[Numbered]:
    """A seeded sample, in order, and all of data.test. The frames wait on disk until their number is known."""
    SCRATCH.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=SCRATCH) as spool:
        total, batches = 0, 0
        for batch in in_batches(numbered, lambda _: 32768):
            pickle.dump(batch, spool)
            total += sum(not frame.tested for _, frame in batch)
            batches += 1
        is_chosen = iter(np.random.default_rng(seed).permutation(np.arange(total) < limit))
        spool.seek(0)
        for _ in range(batches):
            for position, frame in pickle.load(spool):
                if frame.tested or next(is_chosen):
                    yield position, frame


def _chemistry_as_task(context: Context, shard: int, function: str, requests: Sequence[Any]) -> list[Any]:
    """Run the chemistry as a task of its own, so that an edited label does not have geometries built anew."""
    task = context.task(part(f"{STATE}/built/{function.partition(':')[2]}", shard, "json"), requests)

    def work(_: None, path: Path) -> None:
        results = isolated(function, requests)
        path.write_text(json.dumps([found.cause if isinstance(found, Failure) else found for found in results]))

    receipt = context.find(task, verify=True) or context.perform(task, work)
    return [Failure(found) if isinstance(found, str) else found for found in json.loads(receipt.read())]


def _field_names(holders: Sequence[Structures | FieldNames]) -> FieldNames:
    """Return the names of each kind of values that any of these has."""
    return FieldNames(
        **{kind: sorted({name for own in holders for name in getattr(own, kind)}) for kind in NAMED_VALUES}
    )


def _shard_facts(structures: Structures, batch: list[Numbered], rejected: list[Rejection]) -> StructureShardFacts:
    names = _field_names([structures])
    tables = [getattr(structures, kind) for kind in NAMED_VALUES]
    indices = {position: qm9_index(frame) for position, frame in batch}
    return StructureShardFacts(
        structures=len(structures),
        atoms=len(structures.numbers),
        largest=int(structures.sizes.max(initial=0)),
        elements=np.unique(structures.numbers).tolist(),
        geometry_digest=_geometry_digest(structures),
        value_digests={
            name: _digest([own[name] for own in tables if name in own]) for table in tables for name in table
        },
        units=structures.units,
        valued_fields=structures.valued_fields,
        vectors=sorted(structures.vectors),
        preparations=dict(reading_counts(structures)),
        from_smiles=int(are_built(structures).sum()),
        own_names=names,
        stored_names=names,
        rejected=rejected,
        qm9_indices={position: index for position, index in indices.items() if index and index != position + 1},
    )


def _geometry_digest(structures: Structures) -> str:
    bond_counts = np.array([-1 if bonds is None else len(bonds) for bonds in structures.bonds])
    stated_bonds = [bonds.ravel() for bonds in structures.bonds if bonds is not None]
    geometry = [structures.offsets, structures.numbers, structures.positions, structures.cells, structures.pbc]
    electrons = [structures.charges, structures.multiplicities, structures.formal_charges]
    return _digest([structures.ids, *geometry, *electrons, np.concatenate([bond_counts, *stated_bonds])])


def _digest(arrays: Sequence[np.ndarray]) -> str:
    return digest([own.tolist() if own.dtype == object else xxhash.xxh3_128_hexdigest(own.tobytes()) for own in arrays])


def _report_labels(context: Context, labels: Labels | None, receipts: list[Receipt], whole: bool) -> list[str]:
    """List the table's unmatched and duplicate rows in a file, and return a sentence about each kind."""
    leftovers = []
    if labels and labels.key is not None:
        used = context.ranks.map(lambda receipt: lines_used(read_structures(receipt.read())), receipts)
        leftovers = context.ranks.from_root(lambda: labels.leftovers(chain.from_iterable(used), whole))
    if not labels or not leftovers:
        context.ranks.from_root(lambda: discard(LABEL_FAULTS))
        return []
    task = context.task(LABEL_FAULTS, leftovers)
    context.run_on_root("labels", task, lambda path: write_csv(path, ["line", "name", "fault"], leftovers))
    return [f"{note}; see {LABEL_FAULTS}" for note in leftover_notes(labels.file, leftovers)]


def _give_all_columns(context: Context, receipts: list[Receipt], names: FieldNames) -> None:
    """A field that only some records have must be a column of every shard, for the folder to open as one table."""

    def rewrite(receipt: Receipt, path: Path) -> StructureShardFacts:
        structures = read_structures(receipt.read())
        filled: dict[str, Any] = {}
        for kind in NAMED_VALUES:
            rows = len(structures.numbers) if kind in ATOM_VALUES else len(structures)
            missing = missing_value(kind)
            blank = np.full((rows, 0) if "vector" in kind else rows, missing, object if missing == "" else float)
            filled[kind] = {name: getattr(structures, kind).get(name, blank) for name in getattr(names, kind)}
        write_structures(path, replace(structures, **filled))
        return replace(receipt.read_facts(StructureShardFacts), stored_names=names)

    lacking = [receipt for receipt in receipts if receipt.read_facts(StructureShardFacts).stored_names != names]
    redone = context.ranks.map(lambda old: context.perform(Task(old.path, old.key, payload=old), rewrite), lacking)
    by_path = {receipt.path: receipt for receipt in [*receipts, *redone]}
    context.receipts["shards"] = list(by_path.values())
