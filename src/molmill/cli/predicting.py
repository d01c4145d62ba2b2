"""`predict`: a model's values for a file of structures, in the input's order and in bounded memory."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.formats.reading import frames, in_batches, input_files, parse_frames
from molmill.formats.tables import write_csv, write_parquet
from molmill.models.model import Model, load_model
from molmill.storage.atomic import replacing

BATCH_ATOMS = 65536


def predict_file(model_file: Path, source: Path, out: Path) -> None:
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise MolmillError(f"{out}: predictions are written as .csv or .parquet")
    input_files(source)
    model = load_model(model_file)
    columns = {"structure": "int64", "name": "string"} | (
        {"atom": "int32", "element": "string"} if model.per_atom else {}
    )
    for target in model.targets:
        columns[f"{target}_predicted" if target in (*columns, "rejected") else target] = "double"
    columns["rejected"] = "string"
    counts = {"predicted": 0, "rejected": 0}
    with replacing(out) as temporary:
        batches = _rows(model, source, counts)
        if out.suffix.lower() == ".csv":
            write_csv(temporary, list(columns), (row for batch in batches for row in batch))
        else:
            write_parquet(temporary, columns, batches, {"units": model.units})
    units = ", ".join(f"{target} in {unit}" for target, unit in model.units.items())
    print(f"{counts['predicted']:,} structures predicted{f' ({units})' if units else ''}: {out}")
    if counts["rejected"]:
        print(f'{counts["rejected"]:,} rejected; the column "rejected" gives each cause', file=sys.stderr)
    if not counts["predicted"]:
        raise MolmillError(f"no structure of {source} could be predicted")


def _rows(model: Model, source: Path, counts: dict[str, int]) -> Iterator[list[tuple[Any, ...]]]:
    blank = [None] * (len(model.targets) + 2 * model.per_atom)
    for batch in in_batches(frames(source), lambda _: BATCH_ATOMS):
        structures, unreadable = parse_frames(batch)
        kept, values, causes = model.attempt(structures)
        keys: list[Any] = [kept.ids, kept.names]
        if model.per_atom:
            keys = [*(key[kept.owners] for key in keys), kept.atom_indices, np.array(SYMBOLS)[kept.numbers]]
        rows = [
            (*row, None)
            for row in zip(*(c.tolist() for c in [*keys, *(values[t] for t in model.targets)]), strict=True)
        ]
        rows += [(bad.position, bad.source, *blank, bad.cause) for bad in unreadable]
        rows += [(int(structures.ids[i]), structures.names[i], *blank, cause) for i, cause in causes.items()]
        counts["predicted"] += len(kept)
        counts["rejected"] += len(unreadable) + len(causes)
        yield sorted(rows, key=lambda row: row[0])
