"""The input's own columns that a table of predictions repeats, so that its user can tell which row is which."""

from collections import defaultdict
from itertools import islice
from pathlib import Path

from molmill.formats.options import ReadOptions
from molmill.formats.records import NOTES, Frame
from molmill.formats.smiles import cells_of
from molmill.formats.table import WRITERS
from molmill.inputs.frames import frames, parse_frame
from molmill.record import READ_FROM, Record

SAMPLED_RECORDS = 200
SAMPLED_ATOMS = 200_000
DISTINCT_SHARE = 0.7  # of the sampled records must have a value of their own for a property to identify them
MAX_LENGTH = 300  # characters in an identifier


def identifier_columns(source: Path, options: ReadOptions, suffix: str) -> list[str]:
    """Return the names of the columns to repeat. They are chosen from the first records, to be the same in every shard.

    Nothing proves which column of a table is the identifier, so all are repeated. Of a structure file's properties,
    those are that hold a text or a whole number which differs from record to record. An output `suffix` that
    is not a table's needs none, as such a file keeps every property.
    """
    if suffix in WRITERS:
        return []
    columns: dict[str, None] = {}
    values = defaultdict(set)
    count = atoms = 0
    for _, frame in islice(frames(source, options), SAMPLED_RECORDS):
        if frame.layout == "smiles":
            columns |= dict.fromkeys(cells_of(frame))
            continue
        record, cause = parse_frame(frame, options)
        count += not cause
        atoms += frame.atoms
        for name, text in _possible_identifiers(record).items():
            values[name].add(text)
        if atoms > SAMPLED_ATOMS:
            break
    columns |= dict.fromkeys(name for name, texts in values.items() if len(texts) > DISTINCT_SHARE * count)
    return [name for name in columns if name != "name"]


def add_identifiers(texts: dict[str, list[str]], frame: Frame, record: Record) -> None:
    """Append a freshly parsed record's text to each of these columns. A table's cells are as they were read."""
    if not texts:
        return
    own = cells_of(frame) if frame.layout == "smiles" else _texts(record)
    for name, column in texts.items():
        column.append(own.get(name, ""))


def _texts(record: Record) -> dict[str, str]:
    return {name: f"{value:.15g}" for name, value in record.fields.items()} | record.tags


def _possible_identifiers(record: Record) -> dict[str, str]:
    measured = {name for name, value in record.fields.items() if not float(value).is_integer()}
    return {
        name: text
        for name, text in _texts(record).items()
        if name not in (READ_FROM, *NOTES, *measured) and len(text) <= MAX_LENGTH and "\n" not in text
    }
