"""From the ionic steps of a calculation's output to frames, unless the calculation did not finish."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from molmill.formats.options import ReadOptions
from molmill.formats.records import DECODED, Frame, library_errors, note_unread
from molmill.formats.streams import on_disk, whole_lines
from molmill.formats.text import blocks, numbers
from molmill.record import Record, RecordError

CUT_OFF = "the calculation was cut off, as its output has no normal end"
ELECTRONS_UNCONVERGED = "the calculation did not converge: its self-consistent field was not reached"
GEOMETRY_UNCONVERGED = "the calculation did not converge: its geometry optimisation stopped short of a stationary point"


class Step(NamedTuple):
    """One geometry with its results, not yet parsed."""

    atoms: int
    decode: Callable[[], Record]  # raises `RecordError` if this step's electrons did not converge


class Phrases(NamedTuple):
    """Where some phrases stand in a whole output."""

    start: str  # the output's first lines, which have its settings
    counts: Counter[str]
    last: dict[str, int]  # the place of each one's last occurrence, or -1


@dataclass(frozen=True)
class Code:
    """How to read one program's output."""

    title: str  # as in "cannot be read as a Gaussian output"
    phrases: tuple[str, ...]  # those that tell how a calculation ended
    failure: Callable[[Phrases], str | None]  # gives the cause if it did not end well
    steps: Callable[[IO[bytes]], Iterator[Step]]  # yields those that have an energy

    def split(self, stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
        """Yield a frame for each step of an output, or for its last step if data.steps says so.

        The file is read twice, because its end decides whether any step is to be trusted.
        """
        with on_disk(stream) as path, path.open("rb") as file, library_errors(self.title):
            cause = self.failure(_find_phrases(file, self.phrases))
            if cause and "unfinished" not in options.accept:
                raise RecordError(f"{cause}; to read the steps that it completed, set data.accept=[unfinished]")
            file.seek(0)
            # A file that was cut off may end within a number.
            steps = enumerate(self.steps(whole_lines(file) if cause else file), 1)
            record = 0
            for record, (number, step) in enumerate(deque(steps, 1) if options.steps == "last" else steps, 1):
                yield Frame(source, record, DECODED, step.atoms, "", decode=partial(self._decode, step, number, cause))
            if not record:
                raise RecordError(cause or "it has no geometry with a total energy")

    def _decode(self, step: Step, number: int, cause: str | None) -> Record:
        with library_errors(self.title):
            record = step.decode()
        if "forces" in record.vector_fields:  # as they have no row for each atom
            raise RecordError("truncated: some of its atoms have no force")
        record.fields["step"] = number
        record.length_unit = "certain"
        if cause:
            note_unread(record, f"the end of the output, as {cause}")
        return record


def _find_phrases(stream: IO[bytes], phrases: Sequence[str]) -> Phrases:
    start: list[str] = []
    counts, last = Counter[str](), dict.fromkeys(phrases, -1)
    offset = 0
    for block in blocks(stream):
        if len(start) < 64:
            start.append(block)
        for phrase in phrases:
            if (place := block.rfind(phrase)) >= 0:
                counts[phrase] += block.count(phrase)
                last[phrase] = offset + place
        offset += len(block)
    return Phrases("".join(start), counts, last)


def last_number(text: str, phrase: str) -> float | None:
    """Return the number that follows the last occurrence of a phrase and any = or :, or None if there is none."""
    place = text.rfind(phrase)
    match = re.compile(r"[\s=:]*([-+]?[\d.]+(?:[EeDd][-+]?\d+)?)").match(text, place + len(phrase))
    return numbers([match[1]])[0] if place >= 0 and match else None


def last_table(text: str, heading: str, row: str) -> np.ndarray | None:
    """Read the table under the last occurrence of a heading, or return None if there is none.

    `row` is a regular expression for the start of each of its lines, whose groups are the numbers to return. The result
    is (rows, groups).
    """
    place = text.rfind(heading)
    table = re.compile(rf"(?:.*\n){{1,5}}?((?:{row}.*\n)+)").match(text, max(0, place))
    if place < 0 or not table:
        return None
    return np.array([numbers(line.groups()) for line in re.finditer(rf"(?m)^{row}", table[1])])


def set_mulliken(record: Record, table: np.ndarray | None) -> None:
    """Give a record the first column of a table as its Mulliken charges, if that has a row for each atom."""
    if table is not None and len(table) == len(record.numbers):
        record.atom_fields["mulliken"], record.units["mulliken"] = table[:, 0], "e"
