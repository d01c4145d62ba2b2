"""A record of an input before it is parsed: the `Frame`.

A reader cuts a file into frames, each the unparsed text of one structure. A frame then becomes either a
`molmill.record.Record`, which is the parsed structure, or a rejection. `molmill.inputs.frames` streams the frames of a
whole input.
"""

from collections.abc import Sequence
from typing import NamedTuple

from molmill.record import READ_FROM, Record, RecordError
from molmill.rejections import Rejection
from molmill.structures import Structures

MAX_ATOMS = 5_000_000  # in one structure


class Frame(NamedTuple):
    """One record as it stands in its file, not yet parsed.

    Cutting a file into frames is cheap, so one MPI rank cuts and all ranks parse.
    """

    source: str
    record: int  # 1-based, within the source
    layout: str  # the key of its parser
    atoms: int  # as declared, or estimated: it decides only where batches are cut
    text: str
    known: Record | None = None  # the record itself, where splitting has decoded it from a binary format
    tested: bool = False  # its file is one of data.test

    @property
    def where(self) -> str:
        """The file and the record's number in it, as messages give them: "mols.sdf, record 992"."""
        return f"{self.source}, record {self.record}".encode(errors="replace").decode()


Numbered = tuple[int, Frame]  # with its 0-based position in the input


def check_count(atoms: int) -> None:
    """Raise `RecordError` unless a structure can have this number of atoms."""
    if not 0 < atoms <= MAX_ATOMS:
        raise RecordError(f"it declares {atoms:,} atoms; a structure has from 1 to {MAX_ATOMS:,}")


def placeholders(rejections: Sequence[Rejection]) -> Structures:
    """Return a structure without atoms for each rejected record, so that an output stays in step with its input.

    Each has the tags `read_from` and `rejected`, which holds the cause.
    """
    records = [
        Record(name=rejection.name, tags={READ_FROM: rejection.source, "rejected": rejection.cause})
        for rejection in rejections
    ]
    return Structures.from_records(records, [rejection.position for rejection in rejections])
