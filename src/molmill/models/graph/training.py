"""Training the members of an ensemble, each from its own seed."""

import math
from dataclasses import dataclass

import numpy as np

from molmill.descriptors.neighbours import find_neighbours
from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.graph import efforts
from molmill.models.graph.baselines import fit_baselines
from molmill.models.graph.learner import Learner
from molmill.models.graph.memory import check_room
from molmill.models.graph.settings import Settings
from molmill.models.graph.weights import Shape
from molmill.models.interface import Fit, State
from molmill.structures import Structures
from molmill.training import loop
from molmill.training.batches import Batches
from molmill.training.examples import Examples, evenly_spaced

MAX_ATOMS = 100_000  # of a training structure: its gradients take 2 GB
SAMPLE_ATOMS = 30_000  # that the strength of the messages and the whitening are measured on
USUAL_NEIGHBOURS = 12.0  # within the cutoff in a small molecule; messages are weaker where there are more
ATOMS_WORTH_A_CORE, ATOMS_WORTH_A_GPU = 400, 1000  # of a batch that several ranks share


@dataclass(frozen=True)
class Member:
    """One network of a fit."""

    number: int
    description: Description
    stated_pooling: dict[str, str]
    shape: Shape
    cutoff: float  # Å
    batch: int  # structures
    batch_atoms: int  # on average
    largest: int  # atoms in one structure
    epochs: float
    steps: int | None  # in place of the epochs
    seed: int

    def useful_ranks(self, on_gpus: bool) -> int:
        """Return how many ranks can share its batches and still have enough to do."""
        return min(self.batch, self.batch_atoms // (ATOMS_WORTH_A_GPU if on_gpus else ATOMS_WORTH_A_CORE))

    def train(self, examples: Examples[Structures], session: loop.Session) -> State:
        """Return this member's part of the model's state. The first member also gives what they all share."""
        baselines = fit_baselines(examples, self.description)
        sample = evenly_spaced(examples, math.ceil(SAMPLE_ATOMS * self.batch / self.batch_atoms))
        neighbours = len(find_neighbours(sample, self.cutoff).atoms) / len(sample.numbers)
        strength = min(1.0, (USUAL_NEIGHBOURS / max(1.0, neighbours)) ** 0.5)
        if session.team.device.type == "cuda":
            atoms = self.batch_atoms + self.largest
            check_room(session.team.device, self.shape, atoms, pairs=round(atoms * neighbours))

        batches = Batches(examples, self.batch, self.seed)
        steps = self.steps or math.ceil(self.epochs * batches.per_epoch)
        learner = Learner(
            targets=self.description.targets,
            baselines=baselines,
            shape=self.shape,
            cutoff=self.cutoff,
            strength=strength,
            batches=batches,
            team=session.team,
            steps=steps,
            seed=self.seed,
        )
        history = loop.train(learner, session, steps, batches.per_epoch, self._checkpoint_label())

        weights = {**learner.weights, "whitening": learner.whitening(sample)}
        state = {f"member{self.number:03}/{name}": tensor.detach().cpu().numpy() for name, tensor in weights.items()}
        if self.number == 0:
            state |= baselines.state()
            state |= {"cutoff": np.array(self.cutoff), "strength": np.array(strength), "history": history}
        return state

    def _checkpoint_label(self) -> str:
        """Checkpoint format 1 knows a member by exactly this text, so a change to it discards users' checkpoints."""
        description, shape = self.description, self.shape
        about = {
            "kind": description.kind,
            "targets": description.names,
            "atom_targets": [target.name for target in description.targets if target.per_atom],
            "columns": [],
            "units": dict(sorted(description.units.items())),
            "from_smiles": description.from_smiles,
            "numbers": description.numbers,
            "charges": [target.name for target in description.targets if target.is_charge],
            "training_structures": description.training_structures,
            "calibration_structures": description.calibration_structures,
        }
        return (
            f"Member(number={self.number}, about={about}, pooling={self.stated_pooling}, "
            f"shape=Shape(rounds={shape.rounds}, scalars={shape.scalars}, hidden={shape.hidden}, "
            f"channels={shape.channels}), cutoff={self.cutoff}, batch={self.batch}, batch_atoms={self.batch_atoms}, "
            f"epochs={self.epochs}, steps={self.steps}, seed={self.seed})"
        )


def members(settings: Settings, fit: Fit) -> list[Member]:
    """Size a fit's networks and their training to the effort and the amount of data."""
    if fit.largest > MAX_ATOMS:
        raise MolmillError(f"the graph network trains on structures of up to {MAX_ATOMS:,} atoms, not {fit.largest:,}")
    schedule = efforts.schedule(settings.effort, fit.atoms)
    mean_atoms = fit.atoms / fit.structures
    batch = max(1, round(schedule.batch_atoms / mean_atoms))
    seeds = np.random.SeedSequence(fit.seed).generate_state(settings.members or schedule.members).tolist()
    return [
        Member(
            number=number,
            description=fit.description,
            stated_pooling=settings.stated_pooling,
            shape=schedule.shape,
            cutoff=settings.cutoff or efforts.CUTOFF,
            batch=batch,
            batch_atoms=round(batch * mean_atoms),
            largest=fit.largest,
            epochs=settings.epochs or schedule.epochs,
            steps=settings.steps,
            seed=seed,
        )
        for number, seed in enumerate(seeds)
    ]
