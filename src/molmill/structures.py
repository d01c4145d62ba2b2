"""`Structures`, the batch of molecules or crystals that every reader, descriptor and model exchanges."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from molmill.errors import MolmillError
from molmill.record import ATOM_VALUES, STRUCTURE_VALUES, Record
from molmill.units import common_units

if TYPE_CHECKING:
    from ase import Atoms

StructuresLike: TypeAlias = "Structures | Atoms | Iterable[Atoms]"

PER_STRUCTURE = ("ids", "names", "charges", "multiplicities", "cells", "pbc", "bonds")
PER_ATOM = ("numbers", "positions", "formal_charges")
NAMED_VALUES = STRUCTURE_VALUES + ATOM_VALUES


@dataclass(frozen=True, eq=False, repr=False)
class Structures:
    """A batch of molecules or periodic structures of any sizes, with their properties.

    The atoms are laid end to end: structure i owns atoms `offsets[i]:offsets[i + 1]`. A field is a named number for
    each structure or atom, such as an energy. A vector field has several numbers, such as a force or a stress, and a
    tag is a named text. Lengths are in Å and charges in e. A missing value of a field is NaN, and so is the end of a
    vector that is shorter than the others of its name.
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
    vector_fields: dict[str, np.ndarray] = field(default_factory=dict)  # each (structures, components) float64
    atom_vector_fields: dict[str, np.ndarray] = field(default_factory=dict)  # each (atoms, components) float64
    atom_tags: dict[str, np.ndarray] = field(default_factory=dict)  # each (atoms,) str objects, "" where missing

    @classmethod
    def from_arrays(cls, sizes: Any, numbers: Any, positions: Any, **given: Any) -> Structures:
        """Build a batch from (structures,) atom counts, (atoms,) atomic numbers and (atoms, 3) positions in Å.

        Any other attribute can be given by name. By default the structures are neutral, unnamed and not periodic.
        """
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
        """Join single records into a batch. Their `ids` count from 0 unless they are given."""
        sizes = [len(record.numbers) for record in records]
        # A record without formal charges has none in its mapping, so that stacking gives its atoms 0.
        stated = [{} if record.formal_charges is None else {"formal": record.formal_charges} for record in records]
        formal_charges = stack_columns(stated, sizes, 0).get("formal", np.zeros(sum(sizes)))
        vectors = [{name: values[None] for name, values in record.vector_fields.items()} for record in records]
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
            formal_charges=formal_charges,
            fields=stack_values([record.fields for record in records], np.nan),
            atom_fields=stack_columns([record.atom_fields for record in records], sizes, np.nan),
            tags=stack_values([record.tags for record in records], ""),
            units=_units_of_records(records),
            vector_fields=stack_columns(vectors, [1] * len(records), np.nan),
            atom_vector_fields=stack_columns([record.atom_vector_fields for record in records], sizes, np.nan),
            atom_tags=stack_columns([record.atom_tags for record in records], sizes, ""),
        )

    def records(self) -> Iterator[Record]:
        """Yield each structure as a `Record`, with the fields and tags that it has a value for."""
        for index, (first, last) in enumerate(pairwise(self.offsets.tolist())):
            fields = {name: float(values[index]) for name, values in self.fields.items() if not np.isnan(values[index])}
            vectors = _own_vectors(self.vector_fields, slice(index, index + 1))
            atom_tags = {name: values[first:last] for name, values in self.atom_tags.items()}
            yield Record(
                numbers=self.numbers[first:last],
                positions=self.positions[first:last],
                name=self.names[index],
                charge=float(self.charges[index]),
                multiplicity=int(self.multiplicities[index]),
                cell=self.cells[index].ravel(),
                pbc=self.pbc[index],
                bonds=self.bonds[index],
                formal_charges=self.formal_charges[first:last],
                fields=fields,
                atom_fields={name: values[first:last] for name, values in self.atom_fields.items()},
                tags={name: values[index] for name, values in self.tags.items() if values[index]},
                units=dict(self.units),
                vector_fields={name: values[0] for name, values in vectors.items()},
                atom_vector_fields=_own_vectors(self.atom_vector_fields, slice(first, last)),
                atom_tags={name: values for name, values in atom_tags.items() if any(values)},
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
        atom_counts = [len(batch.numbers) for batch in batches]
        named = {}
        for kind in NAMED_VALUES:
            lengths = atom_counts if kind in ATOM_VALUES else counts
            named[kind] = stack_columns([getattr(batch, kind) for batch in batches], lengths, missing_value(kind))
        return cls.from_arrays(
            np.concatenate([batch.sizes for batch in batches]),
            **{name: np.concatenate([getattr(batch, name) for batch in batches]) for name in PER_STRUCTURE + PER_ATOM},
            **named,
            units=common_units((batch.units, batch.valued_fields) for batch in batches),
        )

    @property
    def sizes(self) -> np.ndarray:
        """The (structures,) number of atoms in each structure."""
        return np.diff(self.offsets)

    @property
    def periodic(self) -> np.ndarray:
        """A (structures,) mask of those that repeat in at least one direction."""
        return np.asarray(self.pbc.any(axis=1))

    @property
    def free_atoms(self) -> np.ndarray:
        """A (structures,) mask of those that are one atom without a cell, or in a box too wide for a crystal."""
        widths = np.where(self.pbc, np.linalg.norm(self.cells, axis=2), np.inf)
        return (self.sizes == 1) & (widths.min(axis=1) > 6)

    @property
    def owners(self) -> np.ndarray:
        """An (atoms,) array that gives the index in this batch of each atom's structure."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def atom_indices(self) -> np.ndarray:
        """An (atoms,) array that gives each atom's 0-based position in its own structure."""
        return np.arange(len(self.numbers)) - np.repeat(self.offsets[:-1], self.sizes)

    @property
    def unpaired(self) -> np.ndarray:
        """The (structures,) number of unpaired electrons, from the multiplicity.

        Where the input states none, a molecule has the fewest that its electrons allow, and a periodic structure has 0.
        """
        electrons = np.rint(self.sum_by_structure(self.numbers) - self.charges).astype(np.int64)
        fewest = np.where(self.periodic, 0, electrons % 2)
        return np.where(self.multiplicities > 0, self.multiplicities - 1, fewest)

    @property
    def electronic_states(self) -> np.ndarray:
        """A (structures, 3) array of the positive charge, the negative charge and the unpaired electrons.

        Both charges are magnitudes in e, so an anion with a charge of -1 has 0 and 1.
        """
        return np.column_stack([self.charges.clip(0), (-self.charges).clip(0), self.unpaired])

    @property
    def centred_positions(self) -> np.ndarray:
        """The (atoms, 3) positions in Å, measured from each structure's centre of nuclear charge.

        An ion's dipole depends on the origin, and this one moves with the structure.
        """
        numbers = self.numbers.astype(float)
        moments = np.column_stack([self.sum_by_structure(numbers * axis) for axis in self.positions.T])
        centres = moments / self.sum_by_structure(numbers)[:, None]
        return self.positions - centres[self.owners]

    @property
    def valued_fields(self) -> list[str]:
        """The names of the fields, scalar or vector, that have a value somewhere in this batch."""
        numeric = self.fields | self.atom_fields | self.vector_fields | self.atom_vector_fields
        return [name for name, values in numeric.items() if not np.isnan(values).all()]

    @property
    def vectors(self) -> frozenset[str]:
        """The names of the vector fields, of structures or of atoms."""
        return frozenset((*self.vector_fields, *self.atom_vector_fields))

    def without_values(self) -> Structures:
        """Return the batch without any of its fields, tags and units."""
        emptied: dict[str, Any] = {kind: {} for kind in (*NAMED_VALUES, "units")}
        return replace(self, **emptied)

    def sum_by_structure(self, values: np.ndarray) -> np.ndarray:
        """Add up (atoms,) values within each structure, which gives (structures,) sums."""
        return np.bincount(self.owners, values, len(self))

    def batches(self, atoms: int) -> Iterator[tuple[Structures, int]]:
        """Cut the batch into consecutive parts of about `atoms` atoms, to bound the memory of a calculation.

        No structure is divided. Each part is yielded with the index that its first atom has in the whole batch.
        """
        if len(self.numbers) <= atoms:
            yield self, 0
            return
        cuts = np.unique([*np.searchsorted(self.offsets, np.arange(0, self.offsets[-1], atoms)), len(self)])
        for start, stop in pairwise(cuts):
            yield self[start:stop], int(self.offsets[start])

    def without(self, indices: Collection[int]) -> Structures:
        """Return the batch without the structures at these indices. The others keep their order and their ids."""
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
        named = {}
        for kind in NAMED_VALUES:
            chosen = atoms if kind in ATOM_VALUES else rows
            named[kind] = {name: values[chosen] for name, values in getattr(self, kind).items()}
        return self.from_arrays(
            sizes,
            **{name: getattr(self, name)[atoms] for name in PER_ATOM},
            **{name: getattr(self, name)[rows] for name in PER_STRUCTURE},
            **named,
            units=self.units,
        )

    def __repr__(self) -> str:
        return (
            f"Structures({len(self)} structures, {len(self.numbers)} atoms, fields={[*self.fields, *self.atom_fields]})"
        )


# One small molecule, on which numba's kernels are called so that they compile.
WATER = Structures.from_arrays([3], [8, 1, 1], [[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]])


def as_structures(structures: StructuresLike) -> Structures:
    """Convert what a user passes, which is `Structures`, an `ase.Atoms` or several, to a checked batch.

    It raises `MolmillError` for a coordinate that is not finite and for an atom without an element.
    """
    batch = structures if isinstance(structures, Structures) else Structures.from_ase(structures)
    if not np.isfinite(batch.positions).all():
        atom = np.flatnonzero(~np.isfinite(batch.positions).all(axis=1))[0]
        raise MolmillError(f"{batch.describe(batch.owners[atom])}: a coordinate is not a finite number")
    if not batch.numbers.all():
        raise MolmillError(f"{batch.describe(batch.owners[batch.numbers.argmin()])}: an atom has no element")
    return batch


def _units_of_records(records: Sequence[Record]) -> dict[str, str]:
    """Find each field's unit. A file's records are mostly alike, so only their distinct layouts are compared."""
    layouts = dict.fromkeys((tuple(record.units.items()), record.numeric_names) for record in records)
    return common_units((dict(units), names) for units, names in layouts)


def _own_vectors(columns: dict[str, np.ndarray], rows: slice) -> dict[str, np.ndarray]:
    """Return these rows of each vector field that has values there, without the NaN that pad a shorter vector."""
    own = {}
    for name, values in columns.items():
        valued = np.flatnonzero(~np.isnan(values[rows]).all(axis=0))
        if len(valued):
            own[name] = values[rows, : valued[-1] + 1]
    return own


def missing_value(kind: str) -> float | str:
    """Return what stands for a missing value in one of NAMED_VALUES: an empty text for tags, and otherwise NaN."""
    return "" if kind.endswith("tags") else np.nan


def stack_values(rows: Sequence[dict[str, Any]], missing: float | str) -> dict[str, np.ndarray]:
    """Turn a mapping for each structure into a (structures,) array for each name, with `missing` in the gaps."""
    dtype = object if isinstance(missing, str) else np.float64
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: np.array([row.get(name, missing) for row in rows], dtype) for name in names}


def stack_columns(
    parts: Sequence[dict[str, np.ndarray]], lengths: Sequence[int], missing: float | str
) -> dict[str, np.ndarray]:
    """Join the named columns of several parts end to end.

    `lengths` are the parts' row counts. A part that lacks a column gets that many rows of `missing`, and a vector with
    fewer components than the others is padded with it.
    """
    dtype = object if isinstance(missing, str) else np.float64
    starts = [0, *accumulate(lengths)]
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(parts)):
        shapes = {part[name].shape[1:] for part in parts if name in part}
        if len(shapes) == 1 and all(name in part for part in parts):
            columns[name] = np.concatenate([part[name] for part in parts], dtype=dtype)
            continue
        columns[name] = np.full((starts[-1], *max(shapes)), missing, dtype)
        for part, (start, stop) in zip(parts, pairwise(starts), strict=True):
            if name in part:
                components = [slice(count) for count in part[name].shape[1:]]
                columns[name][slice(start, stop), *components] = part[name]
    return columns
