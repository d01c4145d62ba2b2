"""The gathered training set: a part for each shard, and one HDF5 file with their index.

Parts of descriptors are HDF5, and the file presents them as whole data sets. Parts of structures are Parquet.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from molmill.storage.arrays import creating, read_arrays, write_arrays
from molmill.storage.receipts import FORMAT, Receipt, digest
from molmill.storage.shards import read_structures, write_structures
from molmill.structures import Structures
from molmill.training.examples import Rows


def write_part(path: Path, rows: Rows | Structures) -> dict[str, int]:
    """Returns the facts for its receipt."""
    if isinstance(rows, Structures):
        write_structures(path, rows)
        return {"rows": len(rows), "numbers": len(rows.numbers) * (8 + 2 * len(rows.atom_fields)) + 64 * len(rows)}
    arrays = {"inputs": rows.inputs, "targets": rows.targets, "structure": rows.structures}
    write_arrays(path, arrays, {"format": FORMAT})
    return {"rows": len(rows), "width": rows.inputs.shape[1]}


def write_whole(
    path: Path, home: str, parts: Sequence[Receipt], index: dict[str, np.ndarray], about: dict[str, Any]
) -> None:
    """Write virtual data sets over the parts, and per-structure arrays under `index/`. The file will lie at `home`."""
    total = sum(part.facts["rows"] for part in parts)
    shapes = {
        "inputs": ((parts[0].facts.get("width"),), "f4"),
        "targets": ((len(about["targets"]),), "f8"),
        "structure": ((), "i8"),
    }
    with creating(path, {"format": FORMAT, **about}) as file:
        for name, (shape, dtype) in shapes.items() if "width" in parts[0].facts else ():
            layout, start = h5py.VirtualLayout((total, *shape), dtype), 0
            layout.dcpl.set_obj_track_times(False)  # as for other data sets: equal content, equal bytes
            for part in parts:
                if rows := part.facts["rows"]:
                    source = os.path.relpath(part.path, Path(home).parent)
                    layout[start : start + rows] = h5py.VirtualSource(source, name, (rows, *shape))
                    start += rows
            file.create_virtual_dataset(name, layout, fillvalue=np.nan if dtype != "i8" else -1)
        for name, values in index.items():
            file.create_dataset(f"index/{name}", data=values)


class TrainingSet:
    """Reads rows from the parts themselves: a virtual data set would pass off a missing part as fill values."""

    def __init__(self, parts: Sequence[Receipt], whole: Receipt) -> None:
        arrays, self.about = read_arrays(whole.read())
        self.index = {name.removeprefix("index/"): values for name, values in arrays.items()}
        self.key = digest([part.checksum for part in parts], self.about["targets"])
        self._starts = np.cumsum([0, *(part.facts["rows"] for part in parts)])
        self._described = "width" in parts[0].facts
        self.width: int = parts[0].facts.get("width") or sum(p.facts["numbers"] for p in parts) // self._starts[-1]
        unpack: Any = (lambda content: read_arrays(content)[0]) if self._described else read_structures
        self._part = lru_cache(maxsize=1)(lambda index: unpack(parts[index].read()))

    def read(self, rows: np.ndarray) -> Any:
        """`Rows`, or `Structures` where the model has no descriptor."""
        cuts = np.searchsorted(rows, self._starts)
        places = {index: slice(*cuts[index : index + 2]) for index in np.flatnonzero(np.diff(cuts))}
        if not self._described:
            return Structures.concatenate([self._part(k)[rows[at] - self._starts[k]] for k, at in places.items()])
        found = Rows(
            np.empty((len(rows), self.width), np.float32),
            np.empty((len(rows), len(self.about["targets"]))),
            np.empty(len(rows), np.int64),
        )
        for index, place in places.items():
            part, wanted = self._part(index), rows[place] - self._starts[index]
            part["inputs"].take(wanted, axis=0, out=found.inputs[place], mode="clip")
            found.targets[place], found.structures[place] = part["targets"][wanted], part["structure"][wanted]
        return found

    def examples(self, chosen: np.ndarray) -> "Subset":
        """The rows of the structures in a mask over this set's index."""
        counts = self.index["rows"]
        return Subset(self, (np.cumsum(counts) - counts)[chosen], np.concatenate([[0], np.cumsum(counts[chosen])]))


@dataclass(frozen=True, eq=False)
class Subset:
    whole: TrainingSet
    starts: np.ndarray  # each structure's first row in the whole set
    offsets: np.ndarray  # and in this subset

    @property
    def width(self) -> int:
        return self.whole.width

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def read(self, rows: np.ndarray) -> Any:
        structures = np.searchsorted(self.offsets, rows, side="right") - 1
        return self.whole.read(self.starts[structures] + rows - self.offsets[structures])
