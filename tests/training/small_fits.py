"""Small fits that tests share. Run under mpiexec with a folder, it makes them on real ranks and saves the results."""

import itertools
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from ase.collections import g2
from pretend_cuda import pretend_gpus

from molmill import read
from molmill.descriptors.coulomb import coulomb_matrix
from molmill.errors import InterruptionError
from molmill.models import coulomb
from molmill.models.coulomb import fast_recipe
from molmill.models.coulomb.predictor import CoulombNetwork
from molmill.models.coulomb.training import Trainer
from molmill.models.description import Description
from molmill.models.graph.baselines import fit_baselines
from molmill.models.graph.learner import Learner
from molmill.models.graph.potential.consistency import PROBE
from molmill.models.graph.potential.learner import Learner as PotentialLearner
from molmill.models.graph.potential.loss import QUANTITIES
from molmill.models.graph.potential.references import fit_references
from molmill.models.graph.training import Member
from molmill.models.graph.weights import Shape
from molmill.parallel.process_group import ProcessGroup, joined
from molmill.structures import Structures
from molmill.study import WORKFLOW
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.deciding import TrainingLabels
from molmill.training.examples import InMemory, Rows
from molmill.training.label_table import LabelTable
from molmill.training.loop import Session
from molmill.training.team import Team

TARGETS = ("energy", "size")
NAMES = ("H2O", "NH3", "CH4", "HCN", "H2CO", "C2H2", "C2H4", "CH3OH", "HCOOH")


class Float32Team(Team):
    """Keeps comparisons tight on processors with bf16."""

    fast_bf16 = False


class Float32Group(ProcessGroup):
    fast_bf16 = False


@dataclass
class Held:
    """Examples in memory that remember their longest read."""

    rows: Rows
    longest: int = 0

    @classmethod
    def of(cls, structures, labels):
        inputs = coulomb_matrix(structures, "plain").reshape(len(structures), -1).astype(np.float32)
        return cls(Rows(inputs, labels, structures.ids))

    @property
    def width(self):
        return self.rows.inputs.shape[1]

    def __len__(self):
        return len(self.rows.inputs)

    def read(self, rows):
        assert (np.diff(rows) > 0).all()
        self.longest = max(self.longest, len(rows))
        return Rows(self.rows.inputs[rows], self.rows.targets[rows], self.rows.structures[rows])


def rattled(count, seed=0, names=NAMES):
    """Distorted small molecules with a total energy of thousands of eV and a radius of gyration."""
    random, kinds = np.random.default_rng(seed), [g2[name] for name in names]
    frames = [kinds[index % len(kinds)].copy() for index in range(count)]
    for frame in frames:
        frame.positions = frame.positions * random.uniform(0.9, 1.1) + random.normal(0, 0.02, (len(frame), 3))
    labels = [
        (-13.6 * (f.numbers**2.4).sum() + np.exp(-f.get_all_distances()).sum(), f.positions.var(axis=0).sum() ** 0.5)
        for f in frames
    ]
    return Structures.from_ase(frames), np.array(labels)


def examples():
    """An odd number of rows, so that two ranks get unequal shares, with missing labels on one side mostly."""
    structures, labels = rattled(45)
    labels[:15, 1] = np.nan
    return Held.of(structures, labels)


def coulomb_network(data, names, session, seed=0, **keys):
    settings = coulomb.Settings(kind="coulomb", targets=list(names), **keys)
    state = Trainer(settings, [Target(name) for name in names], seed).train(data, session)
    return CoulombNetwork.restore(state, names)


def weights(session, recipe="fast", seed=0):
    """The flattened weights of a 12-step fit, and its log."""
    network = coulomb_network(examples(), TARGETS, session, recipe=recipe, seed=seed, steps=12)
    return np.concatenate([weight.ravel() for weight in network.weights]), network.history


def gradients(team):
    data = examples()
    loss, parts = fast_recipe.Learner(data, list(map(Target, TARGETS)), Batches(data, 125, 0), team, 0, 12).gradients(3)
    return np.concatenate([[loss], *(part.ravel() for part in parts)])


def labelling(structures, targets, pooling=None):
    atom_targets = [name for name in targets if name in structures.atom_fields]
    table = LabelTable.of(structures, targets, atom_targets, np.unique(structures.numbers).tolist())
    return TrainingLabels(table, targets, atom_targets, structures.units, pooling or {})


def decided(structures, targets, pooling=None):
    labels = labelling(structures, targets, pooling)
    return labels.decide(np.ones(len(structures), bool), np.unique(structures.numbers).tolist())


def graph_member(structures, targets, steps):
    """A small network. Every target of atoms is taken for a charge."""
    targets = [replace(target, is_charge=target.per_atom) for target in decided(structures, targets)]
    description = Description("graph", targets, np.unique(structures.numbers).tolist())
    shape = Shape(rounds=2, scalars=32, hidden=32, channels=(16, 16))
    return Member(
        0, description, {}, shape, cutoff=4.0, batch=16, batch_atoms=300, largest=30, epochs=1, steps=steps, seed=0
    )


def graph_gradients(team):
    structures, labels = rattled(45)
    labels[:15, 1] = np.nan
    structures.fields.update(zip(TARGETS, labels.T, strict=True))
    structures.atom_fields["x"] = structures.positions[:, 0] ** 2
    member, data = graph_member(structures, [*TARGETS, "x"], 9), InMemory(structures)
    baselines = fit_baselines(data, member.description)

    def learner_of(size):
        return Learner(
            member.description.targets, baselines, member.shape, 4.0, 1.0, Batches(data, size, 0), team, 9, 0
        )

    parts = []
    for size in 15, 1:  # a batch of one leaves a rank without work
        errors, gradients = learner_of(size).gradients(2)
        parts += [errors, *(part.ravel() for part in gradients.values())]
    learner = learner_of(15)
    return torch.cat([*parts, torch.stack([learner.step(step % 2)[0] for step in range(4)])]).cpu().numpy()


def potential_learner(team, batch=3):
    structures = read(WORKFLOW / "studies/data/copper-gold.extxyz.xz")[:12]
    targets = [Target(name, "atom" if name == "forces" else "structure", task="potential") for name in QUANTITIES]
    data = InMemory(structures)
    references = fit_references(data, structures, Description("graph", targets, [29, 79]), cutoff=4.0)
    return PotentialLearner(targets, references, PROBE, Batches(data, batch, 0), team, steps=6, rate=0.01, seed=0)


def potential_gradients(team):
    parts = []
    for batch in 3, 1:  # a batch of one leaves a rank without work
        errors, gradients = potential_learner(team, batch).gradients(1)
        parts += [errors.ravel(), *(part.ravel() for part in gradients.values())]
    return torch.cat(parts).numpy()


def stop_at(step):
    polls = itertools.count()
    return lambda: next(polls) == step


def graph_gradients_on_pretend_gpus(comm):
    """Each rank has a GPU of its own. gloo stands in for NCCL."""
    start = partial(torch.distributed.init_process_group, "gloo")
    with (
        mock.patch("torch.distributed.init_process_group", lambda backend, **options: start(**options)),
        pretend_gpus(comm.size),
        joined(comm, torch.device("cuda", comm.rank)) as team,
    ):
        return graph_gradients(team)


def main(folder):
    from mpi4py import MPI

    torch.set_num_threads(1)
    with joined(MPI.COMM_WORLD) as group:
        team = Float32Group(group.rank, group.size, comm=group.comm)
        results = {"gradients": gradients(team), "graph": graph_gradients(team), "potential": potential_gradients(team)}
        results |= {recipe: weights(Session(team=team), recipe)[0] for recipe in ("fast", "paper")}
        try:
            weights(Session(folder / "checkpoint", team=team, stop=stop_at(5 if team.rank == 1 else -1)))
        except InterruptionError:
            seen = []
            session = Session(folder / "checkpoint", team=team, progress=lambda step, _: seen.append(step))
            results |= {"resumed": weights(session)[0], "first": seen[0]}
    results["graph_on_gpus"] = graph_gradients_on_pretend_gpus(MPI.COMM_WORLD)
    np.savez(folder / f"rank{team.rank}.npz", **results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
