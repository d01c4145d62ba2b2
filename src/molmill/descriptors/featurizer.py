"""A descriptor together with its settings, and the inputs of a model that several of them make."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from molmill.descriptors.settings import DescriptorSettings
from molmill.descriptors.table import DESCRIPTORS, Descriptor
from molmill.errors import MolmillError
from molmill.storage.typed_json import as_json, from_json
from molmill.structures import WATER, Structures


@dataclass(frozen=True)
class Featurizer:
    """Computes one descriptor of the table with fixed settings."""

    name: str
    settings: DescriptorSettings

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "Featurizer":
        """Rebuild a featurizer from its `stored` form."""
        name = stored["descriptor"]
        if name not in DESCRIPTORS:
            raise MolmillError(f'it needs the descriptor "{name}", which this molmill does not have')
        return cls(name, from_json(DESCRIPTORS[name].settings, stored))

    @property
    def descriptor(self) -> Descriptor[Any]:
        """Its entry in the table."""
        return DESCRIPTORS[self.name]

    @property
    def stored(self) -> dict[str, Any]:
        """All that decides its values, as JSON."""
        given = {key: value for key, value in as_json(self.settings).items() if value is not None}
        return given | {"descriptor": self.name, "version": self.descriptor.version}

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Say why a structure has no values, by its index in the batch."""
        return self.descriptor.refusals(structures, self.settings)

    def accepted(self, structures: Structures) -> Structures:
        """Return the structures that it does not refuse."""
        return structures.without(self.refusals(structures))

    def columns(self, structures: Structures) -> dict[str, np.ndarray]:
        """Compute its columns, each (rows,) or (rows, width), for structures that it does not refuse."""
        return self.descriptor.columns(structures, self.settings)

    def compile_kernels(self) -> None:
        """Compute it for one molecule if it has numba kernels, so that they are compiled and cached."""
        if self.descriptor.compiled:
            self.columns(self.accepted(WATER))

    def review(self, structures: Structures) -> None:
        """Raise an error if the settings do not suit data like this."""
        self.descriptor.review(self.accepted(structures), self.settings)


def model_inputs(descriptors: Iterable[Mapping[str, np.ndarray]], numbers: np.ndarray | None) -> list[np.ndarray]:
    """List the columns of several descriptors in the order in which a model sees them.

    For rows of atoms, give their (atoms,) atomic `numbers`. Those come first, and only once.
    """
    columns = [values for own in descriptors for name, values in own.items() if name != "Z"]
    return columns if numbers is None else [numbers, *columns]


def as_matrix(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Lay (rows,) and (rows, width) columns side by side, as (rows, inputs) float32."""
    if any(column.ndim > 1 for column in columns):
        return np.hstack([column[:, None] if column.ndim == 1 else column for column in columns], dtype=np.float32)
    matrix = np.empty((len(columns[0]), len(columns)), np.float32)
    for start in range(0, len(columns), 16):  # a cache line of each row at a time
        matrix[:, start : start + 16] = np.stack(columns[start : start + 16], dtype=np.float32).T
    return matrix
