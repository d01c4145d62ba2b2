"""Training the members of a potential, each from its own seed."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.graph.potential import efforts
from molmill.models.graph.potential.consistency import PROBE, check_labels
from molmill.models.graph.potential.inputs import Graph
from molmill.models.graph.potential.learner import Learner
from molmill.models.graph.potential.network import Network
from molmill.models.graph.potential.pairs import find_pairs
from molmill.models.graph.potential.predictor import CHUNK_ATOMS
from molmill.models.graph.potential.references import References, fit_references
from molmill.models.graph.settings import Settings
from molmill.models.graph.weights import whitening_of
from molmill.models.interface import Fit, State
from molmill.structures import WATER, Structures
from molmill.training import loop
from molmill.training.batches import Batches
from molmill.training.examples import Examples, InMemory, evenly_spaced
from molmill.training.team import Team

MAX_ATOMS = 20_000  # of a training structure: its gradients take about 2 GB
SAMPLE_ATOMS = 30_000  # that the scales and the whitening are measured on
ATOMS_WORTH_A_CORE = 150  # of a batch that several ranks share


@dataclass(frozen=True)
class Member:
    """One network of a fit."""

    number: int
    description: Description
    schedule: efforts.Schedule
    cutoff: float | None  # Å, if the study gives one
    atoms: int  # that it trains on
    batch: int  # structures
    epochs: float | None  # if the study gives them
    steps: int | None  # in place of the epochs
    seed: int

    def useful_ranks(self, on_gpus: bool) -> int:
        """Return how many ranks can share its batches and still have enough to do."""
        return min(self.batch, self.schedule.batch_atoms // ATOMS_WORTH_A_CORE)

    def train(self, examples: Examples[Structures], session: loop.Session) -> State:
        """Return this member's part of the model's state. The first member also gives what they all share."""
        sample = evenly_spaced(examples, math.ceil(SAMPLE_ATOMS * len(examples) / self.atoms))
        references = fit_references(examples, sample, self.description, self.cutoff)
        references = replace(references, misplaced_stress=check_labels(sample, self.description, references))

        batches = Batches(examples, self.batch, self.seed)
        pairs_per_atom = len(find_pairs(sample, references.cutoff).firsts) / len(sample.numbers)
        epochs = self.epochs or self.schedule.epochs(self.atoms, pairs_per_atom)
        steps = self.steps or math.ceil(epochs * batches.per_epoch)
        learner = Learner(
            targets=self.description.targets,
            references=references,
            shape=self.schedule.shape,
            batches=batches,
            team=session.team,
            steps=steps,
            rate=self.schedule.rate,
            seed=self.seed,
        )
        history = loop.train(learner, session, steps, batches.per_epoch, label=repr(self.schedule))

        weights = {name: tensor.detach() for name, tensor in learner.weights.items()}
        weights["whitening"] = _whitening(learner.network(weights), sample, references)
        state = {f"member{self.number:03}/{name}": tensor.numpy() for name, tensor in weights.items()}
        return state | references.state() | {"history": history} if self.number == 0 else state


def members(settings: Settings, fit: Fit) -> list[Member]:
    """Size a fit's networks and their training to the effort and the amount of data."""
    if fit.largest > MAX_ATOMS:
        raise MolmillError(f"a potential trains on structures of up to {MAX_ATOMS:,} atoms, not {fit.largest:,}")
    schedule = efforts.schedule(settings.effort, fit.atoms)
    seeds = np.random.SeedSequence(fit.seed).generate_state(settings.members or schedule.members).tolist()
    return [
        Member(
            number=number,
            description=fit.description,
            schedule=schedule,
            cutoff=settings.cutoff,
            atoms=fit.atoms,
            batch=max(1, round(schedule.batch_atoms * fit.structures / fit.atoms)),
            epochs=settings.epochs,
            steps=settings.steps,
            seed=seed,
        )
        for number, seed in enumerate(seeds)
    ]


def _whitening(network: Network, sample: Structures, references: References) -> Tensor:
    """The map under which the sample's features spread equally in every direction, and the longest has length 1."""
    graphs = (
        Graph.of(batch, find_pairs(batch, references.cutoff), references) for batch, _ in sample.batches(CHUNK_ATOMS)
    )
    features = torch.cat([network(graph, graph.vectors).features for graph in graphs])
    whitening = whitening_of(features)
    return whitening / (features @ whitening).norm(dim=1).max()


def run_tiny_potential(training: bool) -> None:
    """Predict a molecule with a tiny potential or take a step of its training, which compiles the kernels for that."""
    description, examples = Description("graph", [], numbers=[1, 8]), InMemory(WATER)
    references = fit_references(examples, WATER, description, cutoff=None)
    learner = Learner([], references, PROBE, Batches(examples, 1, seed=0), Team(), steps=1, rate=1e-3, seed=0)
    if training:
        learner.step(0)
    learner.as_potential().predict(WATER)
