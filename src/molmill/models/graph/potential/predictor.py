"""Trained potentials as a predictor: the mean of its members, on the baseline and behind the wall of `repulsion`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from molmill.decisions import Decision
from molmill.descriptors.neighbours import too_crowded
from molmill.elements import SYMBOLS
from molmill.models.graph.potential import repulsion
from molmill.models.graph.potential.inputs import Graph
from molmill.models.graph.potential.network import Network
from molmill.models.graph.potential.pairs import Pairs, ReusedPairs, find_pairs
from molmill.models.graph.potential.references import References
from molmill.models.graph.potential.weights import check_weights
from molmill.models.graph.weights import Weights, members_in
from molmill.models.interface import Estimates, State
from molmill.quantities import COMPONENTS, ENERGY, FORCES, STRESS, voigt, volumes
from molmill.structures import Structures

MAX_ATOMS = 200_000  # of a structure, whose gradients are all in memory at once
CHUNK_ATOMS = 512  # at once, so that their features stay in the cache
ATOMS_WORTH_THREADS = 100  # with fewer, most of the time goes to Python, which runs one thread at a time
FLAGGED_GRADE = 2.0  # an atom whose features lie this many times as far out as any in training flags its structure


class Member(NamedTuple):
    """One trained network."""

    network: Network
    whitening: Tensor  # (scalars, scalars), under which no training atom's features are longer than 1

    @classmethod
    def of(cls, weights: Weights, references: References) -> "Member":
        """Rebuild a network from its stored weights."""
        check_weights(weights, len(references.elements))
        return cls(Network.of(weights, references.strength, references.scale), weights["whitening"])


class _Vote(NamedTuple):
    """What one member says of a batch or, with a first axis for the members, what all of them say."""

    energies: np.ndarray  # (structures,)
    forces: np.ndarray  # (atoms, 3)
    strain_slopes: np.ndarray  # (structures, 3, 3)
    grades: np.ndarray  # (atoms,) how far the features lie out, where 1 is the farthest in training


@dataclass(frozen=True, eq=False)
class Potential:
    """The networks of one fit, with what they share. It gives all three quantities, whichever it was trained on."""

    references: References
    members: tuple[Member, ...]
    pairs_of: Callable[[Structures, float], Pairs] = find_pairs

    @classmethod
    def restore(cls, state: State) -> "Potential":
        """Rebuild a potential from the arrays that its members returned."""
        references = References.restore(state)
        return cls(references, tuple(Member.of(weights, references) for weights in members_in(state)))

    def for_one_run(self) -> "Potential":
        """Return the same potential for one moving structure, whose list of pairs it keeps between calls."""
        return Potential(self.references, self.members, ReusedPairs())

    def decisions(self) -> list[Decision]:
        """Say which components of the stress it did not learn from, if there are any."""
        names = list(compress(COMPONENTS[STRESS], self.references.misplaced_stress))
        choice = f"the labels of {' and '.join(names)} are not learned, and they inflate the stress's test errors"
        evidence = (
            "in most training structures each matches another shear component of the stress that the forces imply, so "
            f"they are not in ASE's order: {', '.join(COMPONENTS[STRESS])}"
        )
        return [Decision("order of the stress", choice, evidence, "data.path")] if names else []

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Refuse a structure with too many atoms, or too many neighbours."""
        too_large = np.flatnonzero(structures.sizes > MAX_ATOMS).tolist()
        cause = f"a potential predicts structures of up to {MAX_ATOMS:,} atoms"
        return too_crowded(structures, lambda _: self.references.cutoff) | dict.fromkeys(too_large, cause)

    def predict(self, structures: Structures) -> Estimates:
        """Predict the energy, the forces and the stress. A structure without a volume has a stress of NaN.

        The uncertainty features are the size of the forces, how unusual the networks' features are, and how far the
        networks disagree. Those of a structure are for each of its atoms.
        """
        parts = []
        flags: dict[int, str] = {}
        for batch, first_atom in structures.batches(CHUNK_ATOMS):
            parts.append(self._predict_batch(batch))
            first = int(np.searchsorted(structures.offsets, first_atom))
            flags |= {first + index: reason for index, reason in parts[-1].flags.items()}
        return Estimates.concatenate(parts)._replace(flags=flags)

    def _predict_batch(self, structures: Structures) -> Estimates:
        references = self.references
        pairs = self.pairs_of(structures, references.cutoff)
        graph = Graph.of(structures, pairs, references)
        wall_energies, wall_slopes, too_close = self._wall(structures, pairs)
        by_member = _votes(self.members, graph, wall_slopes)
        votes = _Vote(*(np.array(parts) for parts in zip(*by_member, strict=True)))

        stresses = votes.strain_slopes / volumes(structures)[:, None, None]
        values = {
            ENERGY: references.baseline(structures) + wall_energies + votes.energies.mean(axis=0),
            FORCES: votes.forces.mean(axis=0),
            STRESS: voigt(stresses.mean(axis=0)),
        }

        grades, sizes = votes.grades.mean(axis=0), structures.sizes
        of_atoms = [np.linalg.norm(values[FORCES], axis=1), grades]
        means = [structures.sum_by_structure(own) / sizes for own in of_atoms]
        features = {
            ENERGY: np.column_stack([*means, votes.energies.std(axis=0) / sizes]),
            FORCES: np.column_stack([*of_atoms, np.sqrt(votes.forces.var(axis=0).sum(axis=1))]),
            STRESS: np.column_stack([*means, np.sqrt(np.nan_to_num(stresses.var(axis=0).sum(axis=(1, 2))))]),
        }
        return Estimates(
            values, features, _extrapolations(structures, grades) | too_close | self._new_states(structures)
        )

    def _wall(self, structures: Structures, pairs: Pairs) -> tuple[np.ndarray, Tensor, dict[int, str]]:
        """Return the wall's (structures,) energies, their (pairs, 3) slopes, and a flag where it acts."""
        places, distances = np.searchsorted(self.references.elements, structures.numbers), pairs.distances
        onsets = repulsion.onsets(self.references)[places[pairs.firsts], places[pairs.seconds]]
        inside = np.flatnonzero(distances < onsets)
        energies, derivatives = repulsion.wall(distances[inside], onsets[inside], self.references.scale)
        slopes = np.zeros_like(pairs.vectors)
        slopes[inside] = pairs.vectors[inside] * (derivatives / distances[inside])[:, None]

        owners, flags = structures.owners, {}
        for pair in inside[np.argsort(energies)].tolist():  # a structure's worst pair comes last
            first, second = (_atom_in_words(structures, ends[pair]) for ends in (pairs.firsts, pairs.seconds))
            flags[int(owners[pairs.firsts[pair]])] = (
                f"{first} and {second} are {distances[pair]:.2f} Å apart, closer than any such pair in training"
            )
        return np.bincount(owners[pairs.firsts[inside]], energies, len(structures)), torch.from_numpy(slopes), flags

    def _new_states(self, structures: Structures) -> dict[int, str]:
        was_seen = (structures.electronic_states[:, None] == self.references.states).all(axis=2).any(axis=1)
        reason = "no training structure has its charge and spin"
        return dict.fromkeys(np.flatnonzero(~was_seen & ~structures.free_atoms).tolist(), reason)


def _votes(members: Sequence[Member], graph: Graph, wall_slopes: Tensor) -> list[_Vote]:
    """The kernels use one core each, so the members share out the threads that torch was given."""
    threads, vote = torch.get_num_threads(), partial(_vote, graph=graph, wall_slopes=wall_slopes)
    if min(threads, len(members)) == 1 or len(graph.elements) < ATOMS_WORTH_THREADS:
        return list(map(vote, members))
    torch.set_num_threads(max(1, threads // len(members)))
    try:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(vote, members))
    finally:
        torch.set_num_threads(threads)


@torch.inference_mode(False)  # whatever the caller has chosen, as the forces are gradients
@torch.enable_grad()
def _vote(member: Member, graph: Graph, wall_slopes: Tensor) -> _Vote:
    vectors = graph.vectors.clone().requires_grad_()
    energies, features = member.network(graph, vectors)
    slopes = torch.autograd.grad(energies.sum(), vectors)[0] + wall_slopes
    return _Vote(
        energies=graph.total(energies.detach().double()).numpy(),
        forces=graph.forces(slopes).numpy(),
        strain_slopes=graph.strain_slopes(slopes).numpy(),
        grades=(features.detach() @ member.whitening).norm(dim=1).double().numpy(),
    )


def _extrapolations(structures: Structures, grades: np.ndarray) -> dict[int, str]:
    far, owners = np.flatnonzero(grades > FLAGGED_GRADE), structures.owners
    farthest = {int(owners[atom]): atom for atom in far[np.argsort(grades[far])].tolist()}
    return {
        index: f"the surroundings of {_atom_in_words(structures, atom)} are unlike any in training: their features lie "
        f"{grades[atom]:.1f} times as far out"
        for index, atom in farthest.items()
    }


def _atom_in_words(structures: Structures, atom: int) -> str:
    first = structures.offsets[np.searchsorted(structures.offsets, atom, side="right") - 1]
    return f"atom {atom - first} ({SYMBOLS[structures.numbers[atom]]})"
