"""The gathered training set: an HDF5 part for each shard, and one file that presents them as whole data sets."""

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
from molmill.training.examples import Rows


def write_part(path: Path, rows: Rows) -> None:
    write_arrays(
        path, {"inputs": rows.inputs, "targets": rows.targets, "structure": rows.structures}, {"format": FORMAT}
    )


def write_whole(
    path: Path, home: str, parts: Sequence[Receipt], index: dict[str, np.ndarray], about: dict[str, Any]
) -> None:
    """Write virtual data sets over the parts, and per-structure arrays under `index/`. The file will lie at `home`."""
    total = sum(part.facts["rows"] for part in parts)
    shapes = {
        "inputs": ((parts[0].facts["width"],), "f4"),
        "targets": ((len(about["targets"]),), "f8"),
        "structure": ((), "i8"),
    }
    with creating(path, {"format": FORMAT, **about}) as file:
        for name, (shape, dtype) in shapes.items():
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
        self.width: int = parts[0].facts["width"]
        self.key = digest([part.checksum for part in parts], self.about["targets"])
        self._starts = np.cumsum([0, *(part.facts["rows"] for part in parts)])
        self._part = lru_cache(maxsize=1)(lambda index: read_arrays(parts[index].read())[0])

    def read(self, rows: np.ndarray) -> Rows:
        found = Rows(
            np.empty((len(rows), self.width), np.float32),
            np.empty((len(rows), len(self.about["targets"]))),
            np.empty(len(rows), np.int64),
        )
        cuts = np.searchsorted(rows, self._starts)
        for index in np.flatnonzero(np.diff(cuts)):
            part, place = self._part(index), slice(cuts[index], cuts[index + 1])
            wanted = rows[place] - self._starts[index]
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

    def read(self, rows: np.ndarray) -> Rows:
        structures = np.searchsorted(self.offsets, rows, side="right") - 1
        return self.whole.read(self.starts[structures] + rows - self.offsets[structures])
