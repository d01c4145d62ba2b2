"""molmill's side of `make bench`: each feature through the Python interface."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import timing

import molmill


def on_structures(function):
    return lambda path: partial(function, molmill.read(path))


def forest():
    from molmill.descriptors.fingerprints import PAPER_SELECTION
    from molmill.models.forest.growing import grow_trees, load_rows
    from molmill.training.examples import InMemory, Rows

    def prepare(path):
        s = molmill.read(path)
        inputs = np.column_stack([s.numbers, molmill.steinhardt(s, columns=PAPER_SELECTION)])
        labels = s.atom_fields["mulliken"]
        np.savez(f"{path}.npz", inputs=inputs, labels=labels)  # for the peer
        rows = InMemory(Rows(np.ascontiguousarray(inputs), labels[:, None], s.owners))
        return lambda: grow_trees(*load_rows(rows, 0, len(rows), np.random.default_rng(0)), 0, range(8), 0, 1 / 3, 2)

    return prepare


def graph_epoch():
    from molmill.models import graph
    from molmill.models.description import Description
    from molmill.models.interface import Fit
    from molmill.targets import Target
    from molmill.training.examples import InMemory
    from molmill.training.loop import Session

    def prepare(path):
        s = molmill.read(path)
        s = replace(s, fields={"y": np.random.default_rng(0).normal(size=len(s))})
        description = Description("graph", [Target("y", pooling="intensive")], np.unique(s.numbers).tolist())
        fit = Fit("all", description, seed=0, structures=len(s), atoms=len(s.numbers), largest=int(s.sizes.max()))
        [task] = graph.training_tasks(graph.Settings(kind="graph", targets=["y"], effort="quick", epochs=1), [fit])
        return partial(task.train, InMemory(s), Session())

    return prepare


FEATURES = {
    "read": lambda: lambda path: partial(molmill.read, path),
    "steinhardt": lambda: on_structures(molmill.steinhardt),
    "coulomb": lambda: on_structures(molmill.coulomb_matrix),
    "forest": forest,
    "graph epoch": graph_epoch,
    "graph predict": lambda: on_structures(molmill.load_model(os.environ["BENCH_MODEL"]).assess),
}

if __name__ == "__main__":
    timing.main(FEATURES)
