"""What a potential takes from its training data before any network learns: the cutoff, the baseline and the scales."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from molmill.descriptors.neighbours import find_neighbours
from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.graph.potential.pairs import find_pairs
from molmill.models.graph.potential.radial import message_strength
from molmill.models.interface import State
from molmill.quantities import ENERGY, FORCES
from molmill.structures import Structures
from molmill.targets import element_counts
from molmill.training.batches import in_order
from molmill.training.examples import Examples
from molmill.training.least_squares import least_squares

CUTOFF = 5.0  # Å, unless the atoms are so far apart that it would hold only their nearest neighbours
CUTOFF_PER_BOND = 1.75  # of the usual distance to the nearest neighbour, which reaches past the second neighbours
LONGEST_BOND = 5.7  # Å, a little more than in caesium
BATCH_ATOMS = 4096


@dataclass(frozen=True, eq=False)
class References:
    """All energies are in the labels' unit."""

    elements: np.ndarray  # the ascending atomic numbers seen
    cutoff: float  # Å
    strength: float  # of every message
    scale: float  # the size of a force's component
    bound_atoms: np.ndarray  # (elements,) the baseline's energy for each atom
    free_atoms: np.ndarray  # (elements,) the energy of an atom alone, or the baseline's where the data has none
    state_energies: np.ndarray  # (3,) the baseline's terms for `Structures.electronic_states`
    states: np.ndarray  # (distinct, 3) the electronic states seen
    closest: np.ndarray  # (elements, elements) the shortest distance seen in Å, or the cutoff
    misplaced_stress: np.ndarray  # (6,) a mask of the components that are not learned; see `consistency`

    def state(self) -> dict[str, np.ndarray]:
        """Return its arrays, under the names that a model file has for them."""
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    def restore(cls, state: State) -> "References":
        """Rebuild the references from their `state`."""
        arrays = {own.name: state[own.name] for own in fields(cls)}
        values: dict[str, Any] = {name: array if array.ndim else array.item() for name, array in arrays.items()}
        return cls(**values)

    def baseline(self, structures: Structures) -> np.ndarray:
        """Return the (structures,) energies that the network adds to. A free atom's own energy includes its spin."""
        of_atoms = self.bound_atoms[np.searchsorted(self.elements, structures.numbers)]
        of_states = np.einsum("sk,k->s", structures.electronic_states, self.state_energies)
        return structures.sum_by_structure(of_atoms) + np.where(structures.free_atoms, 0, of_states)


def fit_references(
    examples: Examples[Structures], sample: Structures, description: Description, cutoff: float | None
) -> References:
    """Measure the scales on a sample, and make one pass over all the rows for what must not miss any of them."""
    elements, targets = np.array(description.numbers), {target.name: target for target in description.targets}
    cutoff = cutoff or _cutoff_for(sample)
    distances = find_pairs(sample, cutoff).distances
    if not len(distances):
        raise MolmillError(f"no two atoms are within the cutoff of {cutoff:g} Å; are the lengths in Å?")

    known = targets[ENERGY].free_atoms if ENERGY in targets else {}
    free_atoms = np.array([known.get(number, np.nan) for number in description.numbers])
    gram = np.zeros((len(elements) + 4, len(elements) + 4))  # of the counts, the states and the energy
    states, closest = np.empty((0, 3)), np.full((len(elements), len(elements)), cutoff)
    for rows in in_order(examples):
        for batch, _ in rows[~rows.free_atoms].batches(BATCH_ATOMS):
            pairs, places = find_pairs(batch, cutoff), np.searchsorted(elements, batch.numbers)
            np.minimum.at(closest, (places[pairs.firsts], places[pairs.seconds]), pairs.distances)
            states = np.unique(np.vstack([states, batch.electronic_states]), axis=0)
            if ENERGY in targets:
                gram += _gram(batch, targets[ENERGY].labels(batch), elements, np.nan_to_num(free_atoms))

    coefficients = least_squares(gram, np.arange(len(gram) - 1)).coefficients
    bound_atoms = np.nan_to_num(free_atoms) + coefficients[:-3]
    return References(
        elements=elements,
        cutoff=cutoff,
        strength=message_strength(torch.from_numpy(distances), len(sample.numbers), cutoff),
        scale=_size_of(targets[FORCES].labels(sample)) if FORCES in targets else 1.0,
        bound_atoms=bound_atoms,
        free_atoms=np.where(np.isnan(free_atoms), bound_atoms, free_atoms),
        state_energies=coefficients[-3:],
        states=states,
        closest=np.minimum(closest, closest.T),
        misplaced_stress=np.zeros(6, bool),
    )


def _gram(structures: Structures, energies: np.ndarray, elements: np.ndarray, free_atoms: np.ndarray) -> np.ndarray:
    """The fit is of the energy of binding for each atom. Elements that always occur together then share it evenly."""
    counts = element_counts(structures, elements.tolist())
    binding = energies - np.einsum("se,e->s", counts, free_atoms)
    rows = np.column_stack([counts, structures.electronic_states, binding]) / structures.sizes[:, None]
    labelled = rows[~np.isnan(energies)]
    return np.einsum("si,sj->ij", labelled, labelled)


def _cutoff_for(sample: Structures) -> float:
    near = find_neighbours(sample, LONGEST_BOND)
    nearest = np.full(len(sample.numbers), LONGEST_BOND)
    np.minimum.at(nearest, near.centres, near.distances)
    return max(CUTOFF, round(CUTOFF_PER_BOND * float(np.median(nearest)), 1))


def _size_of(forces: np.ndarray) -> float:
    """The root mean square, which the largest hundredth of the forces cannot inflate."""
    sizes = np.abs(forces[np.isfinite(forces) & (forces != 0)])
    return float(np.sqrt(np.square(sizes.clip(max=np.quantile(sizes, 0.99))).mean())) if len(sizes) else 1.0
