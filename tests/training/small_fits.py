"""Small fits that tests share. Run under mpiexec with a folder, it makes them on real ranks and saves the results."""

import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from ase.collections import g2

from molmill.descriptors.coulomb import coulomb_matrix
from molmill.errors import InterruptionError
from molmill.models import coulomb, coulomb_fast
from molmill.models.graph import fit as graph_fit
from molmill.models.graph.network import Shape
from molmill.models.graph.targets import fit_targets
from molmill.parallel.team import Team
from molmill.structures import Structures
from molmill.training.batches import Batches
from molmill.training.deciding import Labelling
from molmill.training.examples import InMemory, Rows
from molmill.training.label_table import LabelTable
from molmill.training.loop import Session

TARGETS = ("energy", "size")
NAMES = ("H2O", "NH3", "CH4", "HCN", "H2CO", "C2H2", "C2H4", "CH3OH", "HCOOH")


class Float32Team(Team):
    """Keeps comparisons tight on processors with bf16."""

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


def weights(session, recipe="fast", seed=0):
    """The flattened weights of a 12-step fit, and its log."""
    network = coulomb.fit(examples(), TARGETS, session, recipe=recipe, seed=seed, steps=12)
    return np.concatenate([weight.ravel() for weight in network.weights]), network.history


def gradients(team):
    data = examples()
    loss, parts = coulomb_fast.Fit(data, TARGETS, Batches(data, 125, 0), team, 0, 12).gradients(3)
    return np.concatenate([[loss], *(part.ravel() for part in parts)])


def graph_about(structures, targets):
    per_atom = [name for name in targets if name in structures.atom_fields]
    about = {"targets": targets, "atom_targets": per_atom, "charges": per_atom, "units": structures.units}
    return about | {"numbers": np.unique(structures.numbers).tolist()}


def labelling(structures, targets, pooling=None):
    about = graph_about(structures, targets)
    table = LabelTable.of(structures, targets, about["atom_targets"], about["numbers"])
    return Labelling(table, targets, about["atom_targets"], structures.units, pooling or {})


def decided(structures, targets, pooling=None):
    labels = labelling(structures, targets, pooling)
    return labels.decide(np.ones(len(structures), bool), labels.table.counts.any(axis=0))


def graph_member(structures, targets, steps):
    about, shape = graph_about(structures, targets), Shape(2, 32, 32, (16, 16))
    return graph_fit.Member(0, about, {}, shape, 4.0, 16, 300, 1, steps, 0, decided(structures, targets))


def graph_gradients(team):
    structures, labels = rattled(45)
    labels[:15, 1] = np.nan
    structures.fields.update(zip(TARGETS, labels.T, strict=True))
    structures.atom_fields["x"] = structures.positions[:, 0] ** 2
    member, data = graph_member(structures, [*TARGETS, "x"], 9), InMemory(structures)
    targets = fit_targets(data, member.about, member.decided)
    parts = []
    for size in 15, 1:  # a batch of one leaves a rank without work
        errors, gradients = graph_fit.Fit(member, targets, 1.0, Batches(data, size, 0), team, 9).gradients(2)
        parts += [errors, *(part.ravel() for part in gradients.values())]
    learner = graph_fit.Fit(member, targets, 1.0, Batches(data, 15, 0), team, 9)
    return np.concatenate([*parts, [learner.step(step)[0] for step in range(4)]])


def stop_at(step):
    polls = itertools.count()
    return lambda: next(polls) == step


def main(folder):
    from mpi4py import MPI

    torch.set_num_threads(1)
    with Team.join(MPI.COMM_WORLD) as joined:
        team = Float32Team(joined.rank, joined.size, comm=joined.comm)
        results = {"gradients": gradients(team), "graph": graph_gradients(team)}
        results |= {recipe: weights(Session(team=team), recipe)[0] for recipe in ("fast", "paper")}
        try:
            weights(Session(folder / "checkpoint", team=team, stop=stop_at(5 if team.rank == 1 else -1)))
        except InterruptionError:
            seen = []
            session = Session(folder / "checkpoint", team=team, progress=lambda step, _: seen.append(step))
            results |= {"resumed": weights(session)[0], "first": seen[0]}
    np.savez(folder / f"rank{team.rank}.npz", **results)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
