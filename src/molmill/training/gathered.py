"""The gathered training set: a part for each shard, and one HDF5 file with their index.

Parts of descriptors are HDF5, and the file presents them as whole data sets. Parts of structures are Parquet.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from molmill.quantities import ENERGY
from molmill.storage.arrays import creating, read_arrays, write_arrays
from molmill.storage.receipts import FORMAT, Receipt, digest
from molmill.storage.shards import read_structures, write_structures
from molmill.storage.typed_json import as_json, from_json
from molmill.structures import Structures
from molmill.training.deciding import TrainingLabels
from molmill.training.examples import Rows
from molmill.training.index import Index


@dataclass(frozen=True)
class Contents:
    """What a training set holds. Its file stores this as an attribute."""

    targets: list[str]
    atom_targets: list[str]  # those of the targets that have a value for each atom
    units: dict[str, str]  # of the targets whose unit is known
    descriptors: list[dict[str, Any]]  # each `Featurizer.stored` that made the inputs, in their order
    columns: list[str]  # the names of the inputs; a matrix has one name for all its entries
    from_smiles: bool  # most of the geometries were built when they were read
    quantities: dict[str, str] = field(default_factory=dict)  # from `potential_fields`

    @property
    def vectors(self) -> list[str]:
        """Those of the targets that are vector fields."""
        return [name for name, quantity in self.quantities.items() if quantity != ENERGY]


@dataclass(frozen=True)
class PartFacts:
    """The size of one part."""

    rows: int
    width: int | None = None  # the inputs of a row, in a part of descriptors
    numbers: int = 0  # about how many numbers a part of structures holds


def write_part(path: Path, rows: Rows | Structures) -> PartFacts:
    """Write one shard's share of a training set."""
    if isinstance(rows, Structures):
        write_structures(path, rows)
        of_atoms = 8 + 2 * len(rows.atom_fields) + 6 * len(rows.atom_vector_fields)
        return PartFacts(len(rows), numbers=len(rows.numbers) * of_atoms + 64 * len(rows))
    arrays = {"inputs": rows.inputs, "targets": rows.targets, "structure": rows.structures}
    write_arrays(path, arrays, {"format": FORMAT})
    return PartFacts(len(rows), width=rows.inputs.shape[1])


def write_whole(path: Path, home: str, parts: Sequence[Receipt], index: Index, contents: Contents) -> None:
    """Write the index, and virtual data sets over parts of descriptors. The file will be renamed to `home`."""
    width = parts[0].read_facts(PartFacts).width
    with creating(path, {"format": FORMAT, **as_json(contents)}) as file:
        if width is not None:
            folder = Path(home).parent
            _link_parts(file, "inputs", parts, folder, row_shape=(width,), dtype="f4", fill=np.nan)
            _link_parts(file, "targets", parts, folder, row_shape=(len(contents.targets),), dtype="f8", fill=np.nan)
            _link_parts(file, "structure", parts, folder, row_shape=(), dtype="i8", fill=-1)
        for name, values in index.arrays().items():
            file.create_dataset(f"index/{name}", data=values)


def _link_parts(
    file: h5py.File,
    name: str,
    parts: Sequence[Receipt],
    folder: Path,
    row_shape: tuple[int, ...],
    dtype: str,
    fill: float,
) -> None:
    lengths = [part.read_facts(PartFacts).rows for part in parts]
    layout = h5py.VirtualLayout((sum(lengths), *row_shape), dtype)
    layout.dcpl.set_obj_track_times(False)  # as for other data sets: equal content, equal bytes
    start = 0
    for part, length in zip(parts, lengths, strict=True):
        if length:
            source = os.path.relpath(part.path, folder)
            layout[start : start + length] = h5py.VirtualSource(source, name, (length, *row_shape))
            start += length
    file.create_virtual_dataset(name, layout, fillvalue=fill)


class TrainingSet:
    """Reads rows from the parts themselves: a virtual data set would pass off a missing part as fill values."""

    def __init__(self, parts: Sequence[Receipt], whole: Receipt) -> None:
        arrays, attribute = read_arrays(whole.read())
        self.contents = from_json(Contents, attribute)
        self.index = Index.from_arrays({name.removeprefix("index/"): values for name, values in arrays.items()})
        self.key = digest([part.checksum for part in parts], self.contents.targets)

        sizes = [part.read_facts(PartFacts) for part in parts]
        self._starts = np.cumsum([0, *(size.rows for size in sizes)])
        self.has_descriptors = sizes[0].width is not None
        # As `Examples.width`.
        self.width = sizes[0].width or sum(size.numbers for size in sizes) // int(self._starts[-1])

        @lru_cache(maxsize=1)
        def load_part(number: int) -> Any:
            content = parts[number].read()
            return read_arrays(content)[0] if self.has_descriptors else read_structures(content)

        self._load_part = load_part

    def labels(self, stated_pooling: dict[str, str] | None = None) -> TrainingLabels:
        """Return the labels, from which a fit decides its targets."""
        contents = self.contents
        return TrainingLabels(
            self.index.labels,
            contents.targets,
            contents.atom_targets,
            contents.units,
            stated_pooling,
            contents.quantities,
        )

    def examples(self, chosen: np.ndarray) -> "Subset":
        """Return the rows of the structures in a (structures,) mask."""
        counts = self.index.rows
        starts = np.cumsum(counts) - counts
        return Subset(self, starts=starts[chosen], offsets=np.concatenate([[0], np.cumsum(counts[chosen])]))

    def read(self, rows: np.ndarray) -> Any:
        """Read the rows with these ascending indices, as `Rows`, or as `Structures` if there are no descriptors."""
        cuts = np.searchsorted(rows, self._starts)
        places = {number: slice(cuts[number], cuts[number + 1]) for number in np.flatnonzero(np.diff(cuts))}
        if not self.has_descriptors:
            batches = [self._load_part(number)[rows[place] - self._starts[number]] for number, place in places.items()]
            return Structures.concatenate(batches)
        found = Rows(
            inputs=np.empty((len(rows), self.width), np.float32),
            targets=np.empty((len(rows), len(self.contents.targets))),
            structures=np.empty(len(rows), np.int64),
        )
        for number, place in places.items():
            part, wanted = self._load_part(number), rows[place] - self._starts[number]
            part["inputs"].take(wanted, axis=0, out=found.inputs[place], mode="clip")
            found.targets[place] = part["targets"][wanted]
            found.structures[place] = part["structure"][wanted]
        return found


@dataclass(frozen=True, eq=False)
class Subset:
    """Some structures of a training set, as the `Examples` of a fit."""

    whole: TrainingSet
    starts: np.ndarray  # (structures,) each one's first row in the whole set
    offsets: np.ndarray  # (structures + 1,) and in this subset

    @property
    def width(self) -> int:
        """The number of input columns, or about as many numbers as a structure holds."""
        return self.whole.width

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def read(self, rows: np.ndarray) -> Any:
        """Read the rows with these ascending indices in the subset."""
        structures = np.searchsorted(self.offsets, rows, side="right") - 1
        return self.whole.read(self.starts[structures] + rows - self.offsets[structures])
