"""What a fit must know of every structure of a training set before it reads any of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from molmill.elements import SYMBOLS
from molmill.structures import Structures
from molmill.training.label_table import LabelTable

CHARGE_TOLERANCE = 0.02  # e; labels rounded to three decimals still add up within it


@dataclass(frozen=True)
class Index:
    """Arrays with a row for each structure."""

    structure: np.ndarray  # (structures,) its position in the input
    atoms: np.ndarray  # (structures,)
    rows: np.ndarray  # (structures,) how many rows of the training set are its own
    elements: np.ndarray  # (structures, bytes) a packed bit for each atomic number that it holds
    labelled: np.ndarray  # (structures, targets) whether it has a label
    adds_up_to_charge: np.ndarray  # (structures, targets) whether its atoms' labels add up to its total charge
    labels: LabelTable

    @classmethod
    def of(
        cls,
        structures: Structures,
        rows: np.ndarray,
        targets: Sequence[str],
        atom_targets: Sequence[str],
        elements: Sequence[int],
    ) -> "Index":
        """Summarise a batch. `elements` are the atomic numbers of the whole training set."""
        present = np.zeros((len(structures), len(SYMBOLS)), bool)
        present[structures.owners, structures.numbers] = True
        labelled = np.zeros((len(structures), len(targets)), bool)
        adds_up = np.zeros_like(labelled)
        for column, name in enumerate(targets):
            if name in atom_targets:
                labels = structures.atom_fields[name]
                labelled[:, column] = structures.sum_by_structure(~np.isnan(labels)) > 0
                adds_up[:, column] = _adds_up_to_charge(structures, labels)
            else:
                labelled[:, column] = ~np.isnan(structures.fields[name])
        return cls(
            structure=structures.ids,
            atoms=structures.sizes.astype(np.int32),
            rows=rows.astype(np.int32),
            elements=np.packbits(present, axis=1),
            labelled=labelled,
            adds_up_to_charge=adds_up,
            labels=LabelTable.of(structures, targets, atom_targets, elements),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Index"]) -> "Index":
        """Join the indices of several shards, end to end."""
        arrays = [part.arrays() for part in parts]
        return cls.from_arrays({name: np.concatenate([own[name] for own in arrays]) for name in arrays[0]})

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Index":
        """Rebuild an index from its `arrays`."""
        labels = LabelTable(**{field.name: arrays[field.name] for field in fields(LabelTable)})
        return cls(**{field.name: arrays[field.name] for field in fields(cls) if field.name != "labels"}, labels=labels)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return all its arrays by name, those of the label table too."""
        return {name: array for name, array in vars(self).items() if name != "labels"} | vars(self.labels)

    def __len__(self) -> int:
        return len(self.structure)

    def atomic_numbers(self, chosen: np.ndarray) -> list[int]:
        """Return the ascending atomic numbers that occur in a (structures,) mask."""
        return np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(self.elements[chosen]))).tolist()


def _adds_up_to_charge(structures: Structures, labels: np.ndarray) -> np.ndarray:
    # The tolerance is relative too, or any field of small numbers would pass for the charges of a neutral molecule.
    tolerance = np.minimum(CHARGE_TOLERANCE, 0.05 * structures.sum_by_structure(np.abs(labels)))
    return np.abs(structures.sum_by_structure(labels) - structures.charges) <= tolerance
