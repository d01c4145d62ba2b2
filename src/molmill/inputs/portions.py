"""Dividing an input into portions that ranks can read side by side: some files, or a range of one file."""

import mmap
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame
from molmill.formats.streams import part_of, suffixes
from molmill.formats.table import FORMATS, format_of
from molmill.inputs.frames import InputFile, frames_of_files, listed_files, open_file

FEWEST_BYTES, MOST_BYTES = 1 << 18, 1 << 23  # of a portion
PORTIONS_PER_READER = 4  # so that they finish at about the same time


class Portion(NamedTuple):
    """Whole files, or those records of one file that begin at about a range of its bytes."""

    files: list[InputFile]
    byte_range: range | None = None

    @property
    def continues_a_file(self) -> bool:
        """Whether the portion before it holds this file's earlier records."""
        return self.byte_range is not None and self.byte_range.start > 0


def divide(path: Path, options: ReadOptions, readers: int) -> list[Portion]:
    """Divide an input into portions, in its own order. An archive or a compressed file is never divided."""
    files = listed_files(path, options)
    sizes = [Path(file.path).stat().st_size for file in files]
    wanted = min(MOST_BYTES, max(FEWEST_BYTES, sum(sizes) // (PORTIONS_PER_READER * readers)))

    portions: list[Portion] = []
    room = 0
    for file, size in zip(files, sizes, strict=True):
        if size > 2 * wanted and (first := _first_frame_if_divisible(file, options)):
            step = max(wanted, 2 * len(first.text))  # or most ranges would hold no record's start
            portions += [Portion([file], range(start, start + step)) for start in range(0, size, step)]
            room = 0
        elif size < room:
            portions[-1].files.append(file)
            room -= size
        else:
            portions.append(Portion([file]))
            room = wanted - size
    return portions


def _first_frame_if_divisible(file: InputFile, options: ReadOptions) -> Frame | None:
    """A file is not divided if its first frame decides how the rest is read, as QM7b's or an unreadable one does."""
    entry = format_of(file.name, options)
    if entry is None or entry.boundary is None or suffixes(file.name)[1]:
        return None
    _, first = next(frames_of_files([file], options))
    return first if FORMATS.get(first.layout) is entry else None


def frames_of_portion(portion: Portion, options: ReadOptions) -> Iterator[Frame]:
    """Yield a portion's frames. In a range of a file, the records are counted from the start of that range."""
    if portion.byte_range is None:
        yield from (frame for _, frame in frames_of_files(portion.files, options))
        return

    [file] = portion.files
    entry = format_of(file.name, options)
    assert entry and entry.boundary
    start, stop = _whole_records(file.path, entry.boundary, portion.byte_range)
    if start < stop:
        checked = file._replace(may_be_predictions=False)  # its first frame showed that it is not
        with open_file(file.path) as whole:
            numbered = frames_of_files([checked], options, lambda _: part_of(whole, start, stop))
            yield from (frame for _, frame in numbered)


def _whole_records(path: str, boundary: re.Pattern[bytes], bytes_range: range) -> tuple[int, int]:
    """Move each end of a range to the next boundary between records. Neighbouring ranges find the same one."""
    with open_file(path) as file, closing(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) as content:

        def next_boundary(position: int) -> int:
            match = boundary.search(content, position)
            return match.end() if match else len(content)

        return next_boundary(bytes_range.start) if bytes_range.start else 0, next_boundary(bytes_range.stop)
