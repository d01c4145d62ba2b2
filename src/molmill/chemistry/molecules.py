"""What is sent to a worker, and the limits on it. It holds only plain lists, so that results can be kept as JSON."""

from typing import NamedTuple

from molmill.chemistry.worker import Failure
from molmill.record import Record

MAX_LABEL_ATOMS = 20_000
MAX_RELAX_ATOMS = 1000


class Molecule(NamedTuple):
    numbers: list[int]
    positions: list[list[float]]  # Å
    charge: float = 0.0
    bonds: list[list[int]] | None = None  # the input's own, as `Record.bonds`
    formal_charges: list[int] | None = None


def molecule_of(record: Record, limit: int) -> Molecule | Failure:
    if any(record.pbc):
        return Failure("it is periodic, and Open Babel treats only molecules")
    if len(record.numbers) > limit:
        return Failure(f"it has {len(record.numbers):,} atoms, and the limit is {limit:,}")
    bonds, formal = (None if values is None else values.tolist() for values in (record.bonds, record.formal_charges))
    return Molecule(record.numbers.tolist(), record.positions.tolist(), record.charge, bonds, formal)
