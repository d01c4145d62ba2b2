"""A record of an input before it is parsed: the `Frame`.

A reader cuts a file into frames, each the unparsed text of one structure. A frame then becomes either a
`molmill.record.Record`, which is the parsed structure, or a rejection. `molmill.inputs.frames` streams the frames of a
whole input.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from molmill.errors import MolmillError
from molmill.record import READ_FROM, Record, RecordError
from molmill.rejections import Rejection
from molmill.structures import Structures

MAX_ATOMS = 5_000_000  # in one structure
# The layouts of frames that have no text to parse.
DECODED = "decoded"  # it comes with its record
COORDINATES = "coordinates"  # so does this one, but the record's elements are those of data.topology
UNREADABLE = "unreadable"  # it stands for a part of a file that cannot be used, and its text is the cause
# Tags in which a reader notes what it did to a record. `inputs.findings` sums them up as decisions.
MASSLESS_SITES = "massless_sites"  # how many sites were left out, and their names
ELEMENTS_FROM = "elements_from"  # what told the elements, if the file does not state them
NOT_READ = "not_read"  # something that the file has and the record does not, with the reason
DECODED_AS = "decoded_as"  # the encoding of its table, if the bytes do not prove one
NOTES = (MASSLESS_SITES, ELEMENTS_FROM, NOT_READ, DECODED_AS)


class Frame(NamedTuple):
    """One record as it stands in its file, not yet parsed.

    Cutting a file into frames is cheap, so one MPI rank can cut while all ranks parse. A frame of a binary file or of a
    calculation's long output has no text. It has `decode` instead, which is called only if the stride takes the frame,
    and before the next frame is cut.
    """

    source: str
    record: int  # 1-based, within the source
    layout: str  # the key of its parser
    atoms: int  # as declared, or estimated: it decides only where batches are cut
    text: str
    known: Record | None = None  # the record itself, once it is decoded
    tested: bool = False  # its file is one of data.test
    decode: Callable[[], Record] | None = None

    @property
    def where(self) -> str:
        """The file and the record's number in it, as messages give them: "mols.sdf, record 992"."""
        return f"{self.source}, record {self.record}".encode(errors="replace").decode()


Numbered = tuple[int, Frame]  # with its 0-based position in the input


def check_count(atoms: int) -> None:
    """Raise `RecordError` unless a structure can have this number of atoms."""
    if not 0 < atoms <= MAX_ATOMS:
        raise RecordError(f"it declares {atoms:,} atoms; a structure has from 1 to {MAX_ATOMS:,}")


def note_unread(record: Record, what: str) -> None:
    """Add to the tag that says what a record's file has and the record does not."""
    record.tags[NOT_READ] = "; ".join(filter(None, (record.tags.get(NOT_READ), what)))


@contextmanager
def library_errors(what: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a `RecordError`. `what` is the format, as in "a CIF"."""
    try:
        yield
    except MolmillError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())[:200] or type(error).__name__
        raise RecordError(f"it cannot be read as {what}: {reason}") from error


def placeholders(rejections: Sequence[Rejection]) -> Structures:
    """Return a structure without atoms for each rejected record, so that an output stays in step with its input.

    Each has the tags `read_from` and `rejected`, which holds the cause.
    """
    records = [
        Record(name=rejection.name, tags={READ_FROM: rejection.source, "rejected": rejection.cause})
        for rejection in rejections
    ]
    return Structures.from_records(records, [rejection.position for rejection in rejections])
