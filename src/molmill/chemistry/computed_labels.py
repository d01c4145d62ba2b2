"""The table of labels that molmill computes itself, which a study can name as targets like any field."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from molmill.chemistry.calculations import gasteiger_charges
from molmill.structures import Structures


@dataclass(frozen=True)
class ComputedLabel:
    """An entry of the table: a value for each atom of a molecule, from the geometry that was read."""

    unit: str
    # Gives the (atoms,) values, which are NaN in a structure that failed, and the cause of each failure by its index.
    compute: Callable[[Structures], tuple[np.ndarray, dict[int, str]]]


COMPUTED_LABELS = {"gasteiger": ComputedLabel(unit="e", compute=gasteiger_charges)}


def computed_units() -> dict[str, str]:
    """Return the unit of each computed label, by its name."""
    return {name: label.unit for name, label in COMPUTED_LABELS.items()}
