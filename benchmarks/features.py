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
    from molmill.models.forest import grow_block, load_rows
    from molmill.training.examples import InMemory, Rows

    def prepare(path):
        s = molmill.read(path)
        inputs = np.column_stack([s.numbers, molmill.steinhardt(s, columns=PAPER_SELECTION)])
        labels = s.atom_fields["mulliken"]
        np.savez(f"{path}.npz", inputs=inputs, labels=labels)  # for the peer
        rows = InMemory(Rows(np.ascontiguousarray(inputs), labels[:, None], s.owners))
        return lambda: grow_block(*load_rows(rows, 0, len(rows), np.random.default_rng(0)), 0, range(8), 0, 1 / 3, 2)

    return prepare


def graph_epoch():
    from molmill.models.graph import fit
    from molmill.targets import Target
    from molmill.training.examples import InMemory
    from molmill.training.loop import Session

    def prepare(path):
        s = molmill.read(path)
        s = replace(s, fields={"y": np.random.default_rng(0).normal(size=len(s))})
        about = {"targets": ["y"], "atom_targets": [], "charges": [], "numbers": np.unique(s.numbers).tolist()}
        settings = dict.fromkeys(["cutoff", "steps", "members"]) | {"effort": "quick", "epochs": 1, "pooling": {}}
        return partial(
            fit.members(s.sizes, about, [Target("y", pooling="intensive")], settings, 0)[0].train,
            InMemory(s),
            Session(),
        )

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
