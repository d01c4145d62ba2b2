"""QM7b as the benchmarks split it: 5,000 molecules train, and the same 2,211 test every model and every seed."""

import numpy as np
from measure import data

import molmill
from molmill.study import load_study

TRAINING = 5000
_TABLE_1 = load_study("qm7b").models["coulomb"].reference.values
PAPER = {target: groups["all"]["mae"] for target, groups in _TABLE_1.items()}


def split():
    structures = molmill.read(data("qm7b/dsgdb7njp.xyz"))
    order = np.random.default_rng(0).permutation(len(structures))
    return structures[order[:TRAINING]], structures[order[TRAINING:]]


def labels(structures):
    return np.column_stack([structures.fields[name] for name in PAPER])


def score(errors):
    """The geometric mean over the 14 properties of the paper's MAE divided by these."""
    return float(np.exp(np.log(np.array(list(PAPER.values())) / errors).mean()))
