"""The one currency of molmill: a ragged batch of structures."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from molmill.errors import MolmillError
from molmill.record import Record
from molmill.units import common_units

if TYPE_CHECKING:
    from ase import Atoms

StructuresLike: TypeAlias = "Structures | Atoms | Iterable[Atoms]"

PER_STRUCTURE = ("ids", "names", "charges", "multiplicities", "cells", "pbc", "bonds")
PER_ATOM = ("numbers", "positions", "formal_charges")


@dataclass(frozen=True, eq=False, repr=False)
class Structures:
    """Structures with their atoms laid end to end: structure i owns atoms `offsets[i]:offsets[i + 1]`.

    Lengths are in Å and charges in e. A missing value of a field is NaN.
    """

    offsets: np.ndarray  # (structures + 1,) int64
    numbers: np.ndarray  # (atoms,) uint8, atomic numbers
    positions: np.ndarray  # (atoms, 3) float64
    ids: np.ndarray  # (structures,) int64, the 0-based position in the input
    names: np.ndarray  # (structures,) str objects
    charges: np.ndarray  # (structures,) float64, the total charge
    multiplicities: np.ndarray  # (structures,) int64, 2 S + 1, or 0 where the input does not say
    cells: np.ndarray  # (structures, 3, 3) float64, a cell vector a row
    pbc: np.ndarray  # (structures, 3) bool
    bonds: np.ndarray  # (structures,) objects, each as `Record.bonds`: None where the input has no bonds of its own
    formal_charges: np.ndarray  # (atoms,) int8, as the input states them
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # each (structures,) float64
    atom_fields: dict[str, np.ndarray] = field(default_factory=dict)  # each (atoms,) float64
    tags: dict[str, np.ndarray] = field(default_factory=dict)  # each (structures,) str objects, "" where missing
    units: dict[str, str] = field(default_factory=dict)  # only for fields whose unit is known, or is `MIXED`
    vectors: frozenset[str] = frozenset()  # the names of the vectors and tensors that the input has; they are not kept

    @classmethod
    def from_arrays(cls, sizes: Any, numbers: Any, positions: Any, **given: Any) -> Structures:
        """Build a batch from atom counts and flat arrays. What is not given is neutral, unnamed and not periodic."""
        count = len(sizes)
        return cls(
            offsets=np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]),
            numbers=np.ascontiguousarray(numbers, np.uint8),
            positions=np.ascontiguousarray(positions, np.float64).reshape(-1, 3),
            ids=np.asarray(given.pop("ids", np.arange(count)), np.int64),
            names=np.asarray(given.pop("names", [""] * count), object),
            charges=np.asarray(given.pop("charges", np.zeros(count)), np.float64),
            multiplicities=np.asarray(given.pop("multiplicities", np.zeros(count)), np.int64),
            cells=np.asarray(given.pop("cells", np.zeros((count, 9))), np.float64).reshape(-1, 3, 3),
            pbc=np.asarray(given.pop("pbc", np.zeros((count, 3))), bool).reshape(-1, 3),
            bonds=np.fromiter(given.pop("bonds", [None] * count), object, count),
            formal_charges=np.asarray(given.pop("formal_charges", np.zeros(len(numbers))), np.int8),
            **given,
        )

    @classmethod
    def from_records(cls, records: Sequence[Record], ids: Sequence[int] | None = None) -> Structures:
        sizes = [len(record.numbers) for record in records]
        formal = [{} if record.formal_charges is None else {"": record.formal_charges} for record in records]
        return cls.from_arrays(
            sizes,
            np.concatenate([np.empty(0, np.uint8), *(record.numbers for record in records)]),
            np.concatenate([np.empty((0, 3)), *(record.positions for record in records)]),
            ids=range(len(records)) if ids is None else ids,
            names=[record.name for record in records],
            charges=[record.charge for record in records],
            multiplicities=[record.multiplicity for record in records],
            cells=[record.cell for record in records],
            pbc=[record.pbc for record in records],
            bonds=[record.bonds for record in records],
            formal_charges=stack_columns(formal, sizes, 0).get("", np.zeros(sum(sizes))),
            fields=stack_values([record.fields for record in records], np.nan),
            atom_fields=stack_columns([record.atom_fields for record in records], sizes, np.nan),
            tags=stack_values([record.tags for record in records], ""),
            units=_units_of_records(records),
            vectors=frozenset(name for record in records for name in record.vectors),
        )

    def records(self) -> Iterator[Record]:
        """Each structure alone, with the fields and tags that it has a value for."""
        for index, (first, last) in enumerate(pairwise(self.offsets.tolist())):
            yield Record(
                self.numbers[first:last],
                self.positions[first:last],
                self.names[index],
                float(self.charges[index]),
                int(self.multiplicities[index]),
                self.cells[index].ravel(),
                self.pbc[index],
                self.bonds[index],
                self.formal_charges[first:last],
                {name: float(values[index]) for name, values in self.fields.items() if not np.isnan(values[index])},
                {name: values[first:last] for name, values in self.atom_fields.items()},
                {name: values[index] for name, values in self.tags.items() if values[index]},
                dict(self.units),
                tuple(sorted(self.vectors)),
            )

    @classmethod
    def from_ase(cls, images: Atoms | Iterable[Atoms]) -> Structures:
        """Convert one `ase.Atoms` or many. Numbers in `info`, `arrays` and a calculator's results become fields."""
        from ase import Atoms

        frames = [images] if isinstance(images, Atoms) else list(images)
        if not all(isinstance(frame, Atoms) for frame in frames):
            raise TypeError("expected molmill.Structures, an ase.Atoms or a list of them")
        return cls.from_records([Record.from_ase(frame) for frame in frames])

    def to_ase(self) -> list[Atoms]:
        """Convert to one `ase.Atoms` a structure, with the fields in `info` and `arrays`."""
        return [record.to_ase() for record in self.records()]

    @classmethod
    def concatenate(cls, batches: Sequence[Structures]) -> Structures:
        """Join batches end to end. A field that some of them lack is missing there."""
        if not batches:
            return cls.from_arrays([], [], [])
        counts = [len(batch) for batch in batches]
        return cls.from_arrays(
            np.concatenate([batch.sizes for batch in batches]),
            **{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in PER_STRUCTURE + PER_ATOM},
            fields=stack_columns([batch.fields for batch in batches], counts, np.nan),
            atom_fields=stack_columns([b.atom_fields for b in batches], [len(b.numbers) for b in batches], np.nan),
            tags=stack_columns([batch.tags for batch in batches], counts, ""),
            units=common_units((batch.units, batch.valued_fields) for batch in batches),
            vectors=frozenset(name for batch in batches for name in batch.vectors),
        )

    @property
    def sizes(self) -> np.ndarray:
        """The number of atoms in each structure."""
        return np.diff(self.offsets)

    @property
    def periodic(self) -> np.ndarray:
        """Whether each structure repeats in any direction."""
        return np.asarray(self.pbc.any(axis=1))

    @property
    def owners(self) -> np.ndarray:
        """For each atom, the index of its structure in this batch."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def atom_indices(self) -> np.ndarray:
        """For each atom, its 0-based position in its structure."""
        return np.arange(len(self.numbers)) - np.repeat(self.offsets[:-1], self.sizes)

    @property
    def unpaired(self) -> np.ndarray:
        """Each structure's unpaired electrons: as stated, or else the fewest that a molecule's electrons allow."""
        electrons = np.rint(self.sum_by_structure(self.numbers) - self.charges).astype(np.int64)
        return np.where(self.multiplicities > 0, self.multiplicities - 1, electrons % 2 * ~self.periodic)

    @property
    def electronic_states(self) -> np.ndarray:
        """(structures, 3): the positive charge, the negative charge and the unpaired electrons."""
        return np.column_stack([self.charges.clip(0), (-self.charges).clip(0), self.unpaired])

    @property
    def centred_positions(self) -> np.ndarray:
        """(atoms, 3) positions about each structure's centre of nuclear charge, which matters for an ion's dipole."""
        numbers, total = self.numbers.astype(float), self.sum_by_structure
        centres = np.column_stack([total(numbers * axis) for axis in self.positions.T]) / total(numbers)[:, None]
        return self.positions - centres[self.owners]

    @property
    def valued_fields(self) -> list[str]:
        """The fields, of structures or of atoms, that have a value somewhere in this batch."""
        return [name for name, values in (self.fields | self.atom_fields).items() if not np.isnan(values).all()]

    def sum_by_structure(self, values: np.ndarray) -> np.ndarray:
        """Sum (atoms,) values over each structure."""
        return np.bincount(self.owners, values, len(self))

    def batches(self, atoms: int) -> Iterator[tuple[Structures, int]]:
        """Cut into runs of about so many atoms. Each comes with the index of its first atom."""
        if len(self.numbers) <= atoms:
            yield self, 0
            return
        cuts = np.unique([*np.searchsorted(self.offsets, np.arange(0, self.offsets[-1], atoms)), len(self)])
        for start, stop in pairwise(cuts):
            yield self[start:stop], int(self.offsets[start])

    def without(self, indices: Collection[int]) -> Structures:
        return self[np.setdiff1d(np.arange(len(self)), list(indices))] if indices else self

    def describe(self, index: int) -> str:
        """Name a structure of this batch for a message."""
        return f"structure {self.ids[index]}" + (f" ({self.names[index]})" if self.names[index] else "")

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Structures]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, selection: Any) -> Structures:
        """Take an index, a slice, a mask or a list of indices. The result is always a batch."""
        starts = np.atleast_1d(self.offsets[:-1][selection])
        sizes = np.atleast_1d(self.offsets[1:][selection]) - starts
        rows: Any = [selection] if isinstance(selection, int | np.integer) else selection
        if isinstance(selection, slice) and selection.step in (None, 1) and len(sizes):
            atoms: Any = slice(starts[0], starts[-1] + sizes[-1])
        else:
            atoms = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        return self.from_arrays(
            sizes,
            **{name: getattr(self, name)[atoms] for name in PER_ATOM},
            **{name: getattr(self, name)[rows] for name in PER_STRUCTURE},
            fields={name: values[rows] for name, values in self.fields.items()},
            atom_fields={name: values[atoms] for name, values in self.atom_fields.items()},
            tags={name: values[rows] for name, values in self.tags.items()},
            units=self.units,
            vectors=self.vectors,
        )

    def __repr__(self) -> str:
        return (
            f"Structures({len(self)} structures, {len(self.numbers)} atoms, fields={[*self.fields, *self.atom_fields]})"
        )


def as_structures(structures: StructuresLike) -> Structures:
    """Accept what the Python interface accepts, and refuse atoms that no method can place."""
    batch = structures if isinstance(structures, Structures) else Structures.from_ase(structures)
    if not np.isfinite(batch.positions).all():
        atom = np.flatnonzero(~np.isfinite(batch.positions).all(axis=1))[0]
        raise MolmillError(f"{batch.describe(batch.owners[atom])}: a coordinate is not a finite number")
    if not batch.numbers.all():
        raise MolmillError(f"{batch.describe(batch.owners[batch.numbers.argmin()])}: an atom has no element")
    return batch


def _units_of_records(records: Sequence[Record]) -> dict[str, str]:
    """The records of a file are mostly alike, so only each distinct set of fields and units is compared."""
    layouts = dict.fromkeys((tuple(r.units.items()), (*r.fields, *r.atom_fields)) for r in records)
    return common_units((dict(units), names) for units, names in layouts)


def stack_values(rows: Sequence[dict[str, Any]], missing: float | str) -> dict[str, np.ndarray]:
    """Turn a mapping for each structure into an array for each name."""
    dtype = object if isinstance(missing, str) else np.float64
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: np.array([row.get(name, missing) for row in rows], dtype) for name in names}


def stack_columns(
    parts: Sequence[dict[str, np.ndarray]], lengths: Sequence[int], missing: float | str
) -> dict[str, np.ndarray]:
    """Join the columns of several parts, filling in for the parts that lack one."""
    dtype = object if isinstance(missing, str) else np.float64
    names = dict.fromkeys(name for part in parts for name in part)
    return {
        name: np.concatenate(
            [p[name] if name in p else np.full(n, missing, dtype) for p, n in zip(parts, lengths, strict=True)],
            dtype=dtype,
        )
        for name in names
    }
