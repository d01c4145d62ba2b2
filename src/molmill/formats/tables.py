"""Rows as CSV for spreadsheets, or as Parquet."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_as_text, header))
        writer.writerows(map(_as_text, row) for row in rows)


def write_parquet(
    path: Path, types: dict[str, str], batches: Iterable[Sequence[Sequence[Any]]], about: dict[str, Any]
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from molmill.storage.shards import metadata

    schema = pa.schema(types, metadata(about))
    with pq.ParquetWriter(path, schema, write_page_checksum=True) as writer:
        for rows in batches:
            writer.write_table(pa.table(list(map(list, zip(*rows, strict=True))), schema=schema))


def _as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else cell
