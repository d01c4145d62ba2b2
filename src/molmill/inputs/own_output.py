"""Recognise the files that molmill wrote. Only those may be replaced, and none may be taken for input."""

import csv
import re
from collections.abc import Collection
from pathlib import Path

from molmill.quantities import COMPONENTS

# The entries of a results folder, beside its .molmill.
RESULTS = (
    *("structures", "labels", "geometries", "screen", "descriptors", "training", "splits", "models", "previous"),
    *("rejected.csv", "label_faults.csv", "decisions.csv", "report.html"),
)
PREDICTED_BY = "predicted_by"  # the tag, with the value "molmill", of each structure that `predict` writes
MARK = re.compile(rf"{PREDICTED_BY}(?:=|: |>\s+)molmill")  # that tag in extended XYZ, mol2 and SDF
POSITION_COLUMNS = ("x", "y", "z")  # of a table of relaxed structures
CELL_COLUMNS = tuple(f"cell_{vector}{axis}" for vector in "abc" for axis in "xyz")
_START = 1 << 25  # characters in which a file's first record must show the mark; an SDF has it after the atoms


def is_prediction(path: Path, repeated: Collection[str] | None = None) -> bool:
    """Tell whether `predict` wrote this file.

    `repeated` are the input's columns that `predict` would write. If they are given, a table that has any other column
    is its user's, who may have added it.
    """
    if path.suffix.lower() == ".parquet":
        from molmill.storage.shards import about_file

        return "predictions" in about_file(path)
    with path.open(encoding="utf-8", errors="replace") as file:
        if path.suffix.lower() == ".csv":
            return _is_prediction_header(next(csv.reader([file.readline(1 << 16)]), []), repeated)
        return bool(MARK.search(_first_record(file.read(_START), path.suffix.lower())))


def _is_prediction_header(header: list[str], repeated: Collection[str] | None) -> bool:
    header = [name.removeprefix("'") for name in header]
    targets = [name.removesuffix("_lower") for name in header if name.endswith("_lower")]
    ours = {"structure", "name", "atom", "element", "geometry", "removed_parts", "flag", "rejected"}
    ours |= {target + ending for target in targets for ending in ("", "_predicted", "_lower", "_upper", "_unit")}
    ours |= {f"{name}_{ending}" for name, own in COMPONENTS.items() for ending in (*own, "uncertainty", "unit")}
    if set(CELL_COLUMNS) <= set(header):
        ours |= {*POSITION_COLUMNS, *CELL_COLUMNS}
    ours |= set(header) if repeated is None else {name + ending for name in repeated for ending in ("", "_input")}
    return header[:2] == ["structure", "name"] and header[-2:] == ["flag", "rejected"] and set(header) <= ours


def _first_record(text: str, suffix: str) -> str:
    if suffix in (".xyz", ".extxyz"):
        return "\n".join(text.split("\n", 2)[:2])
    return text.partition("$$$$" if suffix == ".sdf" else "@<TRIPOS>ATOM")[0]
