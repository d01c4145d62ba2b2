"""What a reader yields: frames cut from a file, which become records or rejections."""

from collections.abc import Sequence
from typing import NamedTuple

from molmill.record import READ_FROM, Record, RecordError
from molmill.structures import Structures

MAX_ATOMS = 5_000_000  # in one structure


class Frame(NamedTuple):
    """One record as it stands in its file. Cutting frames is cheap, so one rank cuts and all ranks parse."""

    source: str
    record: int  # 1-based, within the source
    layout: str  # the key of its parser
    atoms: int  # as declared, or estimated: it decides only where batches are cut
    text: str
    known: Record | None = None  # the record itself, where splitting has decoded it from a binary format
    tested: bool = False  # its file is one of data.test

    @property
    def where(self) -> str:
        return f"{self.source}, record {self.record}".encode(errors="replace").decode()


Numbered = tuple[int, Frame]  # with its 0-based position in the input


class Rejection(NamedTuple):
    position: int  # 0-based, within the whole input
    source: str
    cause: str
    wanted: bool = False  # the study asked for it to be left out
    name: str = ""
    qm9_index: int | None = None

    @property
    def number(self) -> int:
        """How users count it, in rejected.csv and in data.exclude alike."""
        return self.qm9_index or self.position + 1


def check_count(atoms: int) -> None:
    if not 0 < atoms <= MAX_ATOMS:
        raise RecordError(f"it declares {atoms:,} atoms; a structure has from 1 to {MAX_ATOMS:,}")


def placeholders(rejections: Sequence[Rejection]) -> Structures:
    """Structures without atoms that keep the place of rejected records, with the tags `read_from` and `rejected`."""
    records = [
        Record(name=rejection.name, tags={READ_FROM: rejection.source, "rejected": rejection.cause})
        for rejection in rejections
    ]
    return Structures.from_records(records, [rejection.position for rejection in rejections])
