"""What the writers of extended XYZ, SDF and mol2 share: a record's values in the form in which they are written."""

import re

import numpy as np

from molmill.elements import SYMBOLS
from molmill.record import Record

_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")


def property_texts(record: Record, charge_key: str) -> dict[str, str]:
    """Return a structure's tags, fields, total charge and multiplicity by name, each as one line of text.

    `charge_key` is the name under which the format stores the total charge.
    """
    tags = {key: one_line(text).strip() for key, text in record.tags.items() if key.lower() != "name"}
    texts = {key: text for key, text in tags.items() if text}
    texts |= {key: repr(value) for key, value in record.fields.items()}
    texts[charge_key] = f"{record.charge:g}"
    if record.multiplicity:
        texts["multiplicity"] = str(record.multiplicity)
    return texts


def complete_charges(record: Record, name: str | None) -> np.ndarray | None:
    """Return the (atoms,) partial charges in the atom field `name`, or None unless every atom has one.

    Charges are written for all atoms or for none, so that no program takes a missing charge for zero.
    """
    values = record.atom_fields.get(name or "")
    return None if values is None or not len(values) or np.isnan(values).any() else values


def stated_bonds(record: Record) -> list[list[int]]:
    """Return the bonds that the input stated, each as two 0-based atoms and an order. The list may be empty."""
    return [] if record.bonds is None else record.bonds.tolist()


def element_symbols(record: Record) -> list[str]:
    """Return the chemical symbol of each atom, such as "Cl", in the order of the atoms."""
    return [SYMBOLS[number] for number in record.numbers.tolist()]


def one_line(text: str) -> str:
    """Replace line breaks and other control characters with spaces, so that a text cannot break a file's layout."""
    return _CONTROL.sub(" ", text)
