"""Cutting an input into shards of frames, with all the ranks reading.

A shard's frames depend on how many atoms come before them, so this takes two passes. In the first, each rank splits a
portion of the input, puts its frames aside in a spool file, and tells the root how many atoms each has. The root then
cuts the shards exactly as `inputs.frames.in_batches` would, and whichever rank makes a shard fetches its frames.
"""

import pickle
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from molmill.formats.options import ReadOptions
from molmill.formats.records import UNREADABLE, Numbered
from molmill.inputs.frames import frames, in_batches
from molmill.inputs.portions import Portion, divide, frames_of_portion
from molmill.parallel.ranks import Ranks
from molmill.storage.receipts import SCRATCH

SPOOLS = SCRATCH / "frames"
BLOCK_ATOMS = 4096  # that are stored together, and so must be fetched together


class _Block(NamedTuple):
    """Consecutive frames in a spool file."""

    spool: Path
    offset: int  # in bytes
    atoms: np.ndarray  # (frames,) int64, which are at least 1
    is_unreadable: bool  # its last frame stands for a part of a file that cannot be read
    earlier_records: int = 0  # of the same file, in the portions before this block's


class SpooledBatch(NamedTuple):
    """Where the frames of one shard lie."""

    first_position: int  # in the whole input
    parts: list[tuple[_Block, slice]]


Batch = list[Numbered] | SpooledBatch


def fetched(batch: Batch) -> list[Numbered]:
    """Return a batch's frames with their positions, from the spool files if they lie there."""
    if not isinstance(batch, SpooledBatch):
        return batch
    found = []
    for block, part in batch.parts:
        with block.spool.open("rb") as file:
            file.seek(block.offset)
            found += [frame._replace(record=frame.record + block.earlier_records) for frame in pickle.load(file)[part]]
    return list(enumerate(found, batch.first_position))


@contextmanager
def batches_of(
    ranks: Ranks, path: Path, options: ReadOptions, atoms: Callable[[int], int]
) -> Iterator[Iterable[Batch]]:
    """Give the root the batches of an input, of which batch k holds about `atoms(k)` atoms. Every rank must call this.

    The root reads them as a stream if that is no slower: on its own, for an input that cannot be divided, and with a
    stride, which passes over most frames without decoding them.
    """
    is_shared = ranks.size > 1 and options.stride == 1
    portions = divide(path, options, ranks.size) if is_shared and ranks.is_root else []
    if not ranks.from_root(lambda: len(portions) > 1):
        yield in_batches(frames(path, options), atoms)
        return

    SPOOLS.mkdir(parents=True, exist_ok=True)
    try:
        blocks = ranks.map(lambda item: _spool(*item, options), list(enumerate(portions)))
        yield list(_cut(list(_in_file_order(portions, blocks)), atoms)) if ranks.is_root else []
    finally:
        if ranks.is_root:
            shutil.rmtree(SPOOLS, ignore_errors=True)


def _spool(number: int, portion: Portion, options: ReadOptions) -> list[_Block]:
    spool, blocks = SPOOLS / str(number), []
    with spool.open("wb") as file:
        for batch in in_batches(enumerate(frames_of_portion(portion, options)), lambda _: BLOCK_ATOMS):
            own = [frame for _, frame in batch]
            atoms = np.array([max(1, frame.atoms) for frame in own])
            blocks.append(_Block(spool, file.tell(), atoms, own[-1].layout == UNREADABLE))
            pickle.dump(own, file)
    return blocks


def _in_file_order(portions: Sequence[Portion], blocks: Sequence[list[_Block]]) -> Iterator[_Block]:
    """Count the records of a divided file through. As in a stream, nothing after an unreadable part of it is read."""
    records, has_ended = 0, False
    for portion, own in zip(portions, blocks, strict=True):
        if not portion.continues_a_file:
            records, has_ended = 0, False
        if not has_ended:
            yield from (block._replace(earlier_records=records) for block in own)
            records += sum(len(block.atoms) for block in own)
            has_ended = any(block.is_unreadable for block in own)


def _cut(blocks: Sequence[_Block], atoms: Callable[[int], int]) -> Iterator[SpooledBatch]:
    """A batch ends with the frame that fills it."""
    batch, index = SpooledBatch(first_position=0, parts=[]), 0
    room, position = atoms(0), 0
    for block in blocks:
        start = 0
        while start < len(block.atoms):
            filled = np.cumsum(block.atoms[start:])
            count = min(int(np.searchsorted(filled, room)) + 1, len(filled))
            batch.parts.append((block, slice(start, start + count)))
            start, position, room = start + count, position + count, room - int(filled[count - 1])
            if room <= 0:
                yield batch
                index += 1
                batch, room = SpooledBatch(first_position=position, parts=[]), atoms(index)
    if batch.parts:
        yield batch
