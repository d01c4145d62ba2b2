"""What the writers of extended XYZ, SDF and mol2 share: a record's values in the form in which they are written."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from molmill.elements import SYMBOLS
from molmill.record import STATE_KEYS, Record

_CONTROL = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]")


class Original(NamedTuple):
    """A record as it stood in an input of the format that is being written.

    A writer changes that text only where the record has changed, so all that molmill does not interpret comes back.
    """

    text: str
    record: Record  # what the text was parsed to


Originals = Mapping[int, Original]  # by the structures' ids


def property_texts(record: Record, charge_key: str) -> dict[str, str]:
    """Return a structure's tags, fields, vectors, total charge and multiplicity by name, each as one line of text.

    `charge_key` is the name under which the format stores the total charge.
    """
    texts = {}
    for key, tag in record.tags.items():
        text = one_line(tag).strip()
        if text and key.lower() != "name":
            # Under the key of the charge or the multiplicity, a word would keep the file from being read again.
            texts[f"{key}_input" if key.lower() in STATE_KEYS else key] = text
    # A whole number may be an identifier, which would no longer match its source with ".0" after it.
    texts |= {key: repr(value).removesuffix(".0") for key, value in record.fields.items()}
    texts |= {key: " ".join(map(repr, values.tolist())) for key, values in record.vector_fields.items()}
    texts[charge_key] = f"{record.charge:g}"
    if record.multiplicity:
        texts["multiplicity"] = str(record.multiplicity)
    return texts


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[set[str], dict[str, str]]:
    """Compare a record's property texts. Return the keys whose old values are void, and the texts that are new."""
    new = {key: text for key, text in after.items() if before.get(key) != text}
    return new.keys() | (before.keys() - after.keys()), new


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
