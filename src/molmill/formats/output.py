"""What the writers share."""

import re

import numpy as np

from molmill.elements import SYMBOLS
from molmill.record import Record

_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")


def property_texts(record: Record, charge_key: str) -> dict[str, str]:
    """What is known of the whole structure, each on one line."""
    tags = {key: one_line(text).strip() for key, text in record.tags.items() if key.lower() != "name"}
    texts = {key: text for key, text in tags.items() if text}
    texts |= {key: repr(value) for key, value in record.fields.items()}
    texts[charge_key] = f"{record.charge:g}"
    if record.multiplicity:
        texts["multiplicity"] = str(record.multiplicity)
    return texts


def complete_charges(record: Record, name: str | None) -> np.ndarray | None:
    """A structure that lacks any of them has none, so that no program takes a missing charge for zero."""
    values = record.atom_fields.get(name or "")
    return None if values is None or not len(values) or np.isnan(values).any() else values


def stated_bonds(record: Record) -> list[list[int]]:
    return [] if record.bonds is None else record.bonds.tolist()


def element_symbols(record: Record) -> list[str]:
    return [SYMBOLS[number] for number in record.numbers.tolist()]


def one_line(text: str) -> str:
    return _CONTROL.sub(" ", text)
