"""What a reader yields: frames cut from a file, then records parsed from frames."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from molmill.structures import Structures, stack_columns, stack_values

MAX_ATOMS = 5_000_000  # in one structure


class RecordError(ValueError):
    """One record is unusable. The others are kept."""


class Frame(NamedTuple):
    """One record as it stands in its file. Cutting frames is cheap, so one rank cuts and all ranks parse."""

    source: str
    record: int  # 1-based, within the source
    layout: str  # the key of its parser
    atoms: int
    text: str


class Rejection(NamedTuple):
    position: int  # 0-based, within the whole input
    source: str
    cause: str
    wanted: bool = False  # the study asked for it to be left out


@dataclass
class Record:
    numbers: Any
    positions: np.ndarray  # (atoms, 3), Å
    name: str = ""
    charge: float = 0.0
    cell: Any = (0.0,) * 9
    pbc: Any = (False,) * 3
    fields: dict[str, float] = field(default_factory=dict)
    atom_fields: dict[str, np.ndarray] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)


def assemble(records: list[Record], ids: list[int]) -> Structures:
    sizes = [len(record.numbers) for record in records]
    return Structures.from_arrays(
        sizes,
        [number for record in records for number in record.numbers],
        np.concatenate([np.empty((0, 3)), *(record.positions for record in records)]),
        ids=ids,
        names=[record.name for record in records],
        charges=[record.charge for record in records],
        cells=[record.cell for record in records],
        pbc=[record.pbc for record in records],
        fields=stack_values([record.fields for record in records], np.nan),
        atom_fields=stack_columns([record.atom_fields for record in records], sizes, np.nan),
        tags=stack_values([record.tags for record in records], ""),
        units={name: unit for record in records for name, unit in record.units.items()},
    )
