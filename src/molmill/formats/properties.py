"""What a value that a file gives as text is: a number, a vector, an identifier or a word."""

import re

import numpy as np

from molmill.formats.text import MISSING, as_number
from molmill.record import MAX_COMPONENTS, STATE_KEYS, Record

# Texts that Python would read as numbers, but that no program writes a number as. They have a leading zero, more digits
# than a float holds, or a letter among digits that makes no usual exponent. PubChem's 0000123E00000400 is one.
_IDENTIFIER = re.compile(r"0\d[\dEeDd]*|\d{16,}|\d+[Ee]\d{3,}|\d+[Dd]\d+", re.ASCII)
_LIST = re.compile(r"(?:_JSON)?[\s\[{(]*+(?:[-+.\d][-+.\deE]*+[\s,\[\]{}()]++)++[-+.\deE]*+")
# Without blanks or brackets, these commas could also be decimal marks, thousands separators or a name's locants.
_NOT_A_LIST = re.compile(
    r"[-+]?\d+(?:,\d+)+(?:[eE][-+]?\d+)?|[-+]?\d{1,3}(?:,\d{3})+\.\d*|[-+]?\d{1,3}(?:\.\d{3})+,\d+"
)
_SPACED_THOUSANDS = re.compile(r"[-+]?\d{1,3}(?:\s\d{3})+[.,]\d+")


def is_identifier(text: str) -> bool:
    """Tell whether a text only looks like a number, and would be spoilt by being read as one."""
    return _IDENTIFIER.fullmatch(text) is not None


def as_quantity(text: str) -> float | None:
    """Read a text as a number unless it is an identifier, and otherwise return None."""
    value = as_number(text)
    return None if value is None or ("." not in text and is_identifier(text)) else value


def state_text(record: Record, key: str, text: str, *, in_text_column: bool = False) -> None:
    """Store a property of the whole structure that a file gives as text.

    A number becomes a field, a list of numbers a vector field, and other text a tag. A name, a total charge or a
    multiplicity sets that attribute. In a table's column of text, a cell that happens to be a number is text too.
    """
    lower = key.lower()
    value = as_quantity(text)
    if value is not None and lower not in STATE_KEYS and not in_text_column:
        record.fields[key] = value
    elif lower == "name":
        record.name = text
    elif text.lower() in MISSING:
        return
    elif lower in STATE_KEYS:
        number = as_number(text.rstrip(",;"))
        record.state(key, text if number is None else number)
    elif not in_text_column and (value := as_quantity(text.rstrip(",;="))) is not None:  # as in "E = -17.1, T = 300"
        record.fields[key] = value
    elif (vector := _as_vector(text)) is not None:
        record.state_array(key, vector)
    else:
        record.tags[key] = text


def _as_vector(text: str) -> np.ndarray | None:
    """Read a list of numbers, with or without commas and brackets. Return None for any other text.

    Nested lists stay text, which keeps their shape, unless they are a tensor's three rows.
    """
    if not _LIST.fullmatch(text) or _NOT_A_LIST.fullmatch(text) or _SPACED_THOUSANDS.fullmatch(text):
        return None
    words = re.findall(r"[-+.\d][-+.\deE]*", text)
    is_nested = sum(map(text.count, "[{(")) > 1
    if not 1 < len(words) <= MAX_COMPONENTS or (is_nested and len(words) != 9) or re.search(r"\d\s*\(", text):
        return None  # the last is an uncertainty, as in 1.23(4)
    values = [as_quantity(word) for word in words]
    return None if None in values else np.array(values)
