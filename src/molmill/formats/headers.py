"""Finding a table's header among its first rows, and a column in that header."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

from molmill.formats.text import MISSING, as_number

SMILES_COLUMNS = (
    *("smiles", "isomeric_smiles", "isomeric smiles", "isomericsmiles"),
    *("canonical_smiles", "canonical smiles", "canonicalsmiles", "smi"),
)
NAME_COLUMNS = (
    *("name", "mol_id", "id", "molecule", "molecule_id", "mol_name", "compound", "compound_id", "compound id"),
    *("title", "identifier", "cid", "file", "filename"),
)
SAMPLED_ROWS = 1000  # from which the separator, the header, the decimal mark and the columns of text are told


class Row(NamedTuple):
    """A row of a table, as text."""

    line: int  # from 1
    cells: list[str]
    fault: str = ""  # why the row cannot be used


def find_column(header: list[str], names: Iterable[str]) -> int | None:
    """Return the column of the first of `names` that the header has, in that spelling or else in another case."""
    lower = [column.lower() for column in header]
    for name in names:
        if name in header or name.lower() in lower:
            return header.index(name) if name in header else lower.index(name.lower())
    return None


def respellings(header: list[str], names: Collection[str]) -> dict[str, str]:
    """Map each column that is one of `names` in another case to that name.

    Only a single match counts: if a table has both Homo and HOMO, neither is taken for homo.
    """
    matches = {name: [column for column in header if column.lower() == name.lower()] for name in names}
    return {found[0]: name for name, found in matches.items() if len(found) == 1 and found[0] not in names}


def commonest_width(rows: list[Row]) -> int:
    """Return the commonest number of cells in a row, and the larger one of a tie."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def header_place(rows: list[Row]) -> int | None:
    """Return the index of the header: the fullest of the rows above the first row with a number.

    Titles are short, and lie above the header. A first row of data may have a word for its number, so of two full rows,
    one with a usual column name wins.
    """
    width = commonest_width(rows)
    above: list[int] = []  # for each row above the first with a number, its distinct cells; 0 if the row is short
    has_numbers = False
    for _, cells, _ in rows[:20]:
        numeric = [as_number(cell.replace(",", ".")) is not None or cell.lower() in MISSING for cell in cells if cell]
        if len(cells) >= width and any(numeric) and (above or all(numeric)) and len(numeric) >= min(2, width):
            has_numbers = True
            break
        above.append(min(width, len(set(filter(None, cells)))) if len(cells) >= width else 0)
    names_smiles = [find_column(row.cells, SMILES_COLUMNS) is not None for row in rows[: len(above)]]
    if any(names_smiles):  # no title or row of data has such a cell
        return names_smiles.index(True)
    if not any(above):
        return None
    usual = [find_column(row.cells, NAME_COLUMNS) is not None for row in rows[: len(above)]]
    # The header is the last full row above the numbers. In a table of text throughout, it is the first.
    return max(range(len(above)), key=lambda place: (above[place], usual[place], place if has_numbers else -place))
