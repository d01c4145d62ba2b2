"""The labels of a training set beside each structure's composition: all that baselines and their checks need."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from molmill.quantities import vector_labels
from molmill.structures import Structures
from molmill.targets import composition_terms, element_counts

CHUNK = 1 << 15  # structures whose terms are in memory at once


@dataclass(frozen=True)
class LabelTable:
    """A row for each structure. Targets of atoms are summarised, and come in the order in which they are listed."""

    counts: np.ndarray  # (structures, elements)
    states: np.ndarray  # (structures, 3), as `Structures.electronic_states`
    extents: np.ndarray  # (structures,) the sum of Z r² about the centre of nuclear charge; NaN if it is periodic
    lowest: np.ndarray  # (structures, targets) its label, or the lowest of its atoms'; NaN if it has none
    highest: np.ndarray  # (structures, atom targets)
    zeros: np.ndarray  # (structures, atom targets) the atoms whose label is 0
    atom_counts: np.ndarray  # (structures, atom targets, elements) the atoms with a label
    atom_sums: np.ndarray  # and the sum of their labels

    @classmethod
    def of(
        cls, structures: Structures, targets: Sequence[str], atom_targets: Sequence[str], elements: Sequence[int]
    ) -> "LabelTable":
        """Summarise a batch. `elements` are the ascending atomic numbers that the table has columns for."""
        s, starts = structures, structures.offsets[:-1]
        lowest = np.empty((len(s), len(targets)))
        highest, zeros = np.empty((2, len(s), len(atom_targets)))
        atom_counts, atom_sums = np.empty((2, len(s), len(atom_targets), len(elements)))
        for column, name in enumerate(targets):
            lowest[:, column] = (
                np.fmin.reduceat(s.atom_fields[name], starts) if name in atom_targets else s.fields[name]
            )
        for column, name in enumerate(atom_targets):
            labels = s.atom_fields[name]
            highest[:, column], zeros[:, column] = np.fmax.reduceat(labels, starts), s.sum_by_structure(labels == 0)
            atom_counts[:, column] = element_counts(s, elements, ~np.isnan(labels))
            atom_sums[:, column] = element_counts(s, elements, np.nan_to_num(labels))
        extents = s.sum_by_structure(s.numbers * np.square(s.centred_positions).sum(axis=1))
        return cls(
            counts=_compact(element_counts(s, elements)),
            states=s.electronic_states.astype(np.float32),
            extents=np.where(s.periodic & ~s.free_atoms, np.nan, extents),
            lowest=lowest,
            highest=highest,
            zeros=_compact(zeros),
            atom_counts=_compact(atom_counts),
            atom_sums=atom_sums,
        )

    @property
    def sizes(self) -> np.ndarray:
        """The (structures,) number of atoms."""
        return self.counts.sum(axis=1, dtype=np.int64)

    @property
    def free_atoms(self) -> np.ndarray:
        """A (structures,) mask, as `Structures.free_atoms`."""
        return (self.sizes == 1) & ~np.isnan(self.extents)

    def terms(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, terms) `composition_terms` of the structures with these indices."""
        return composition_terms(self.counts[rows], self.states[rows])

    def columns(self, pooling: str) -> np.ndarray:
        """The columns of `terms` that the baseline of a sum ("extensive") or of a mean ("intensive") takes."""
        counts, shares, states = np.split(np.arange(2 * self.counts.shape[1] + 3), self.counts.shape[1] * np.r_[1, 2])
        return np.concatenate([counts if pooling == "extensive" else shares, states])


def with_lengths(structures: Structures, vectors: Collection[str]) -> Structures:
    """Give each of these vector fields a scalar field of the same name, with its length. That is its summary."""
    fields, atom_fields = dict(structures.fields), dict(structures.atom_fields)
    for name in vectors:
        scalars = atom_fields if name in structures.atom_vector_fields else fields
        scalars[name] = np.linalg.norm(vector_labels(structures, name), axis=1)
    return replace(structures, fields=fields, atom_fields=atom_fields)


def in_chunks(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Cut indices into runs whose terms fit in memory."""
    return (rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK))


def _compact(counts: np.ndarray) -> np.ndarray:
    return counts.astype(np.min_scalar_type(int(counts.max(initial=0))))
