"""The forest against scikit-learn's and LightGBM's, on the same rows and one core each.

MOLMILL_DATA=... python benchmarks/forest.py [MOLECULES]
"""

import sys
from importlib.util import find_spec

import numpy as np
from measure import SAMPLE, qm9, timed
from sklearn.ensemble import RandomForestRegressor

import molmill
from molmill.chemistry.calculations import gasteiger_charges
from molmill.descriptors.fingerprints import PAPER_SELECTION
from molmill.models.forest.growing import grow_trees, load_rows
from molmill.models.forest.trees import walk
from molmill.training.examples import InMemory, Rows

TREES = 32


def rows(structures, columns):
    inputs = np.column_stack([structures.numbers, molmill.steinhardt(structures, columns=columns)])
    return np.ascontiguousarray(inputs), gasteiger_charges(structures)[0]


def ours(x, y, trees=TREES):
    data, mean = load_rows(InMemory(Rows(x, y[:, None], np.arange(len(y)))), 0, len(y), np.random.default_rng(0))
    state, _ = grow_trees(data, mean, 0, range(trees), 0, 1 / 3, 2)
    return lambda x: (
        mean + np.mean([walk(x, state[f"0/{t:06}/links"], state[f"0/{t:06}/values"]) for t in range(trees)], 0)
    )


def scikit_learn(x, y):
    return RandomForestRegressor(TREES, max_features=1 / 3, random_state=0).fit(x, y).predict


def lightgbm(x, y):
    import lightgbm

    options = {
        "boosting": "rf",
        "num_leaves": 4096,
        "max_bin": 63,
        "feature_fraction_bynode": 1 / 3,
        "min_data_in_leaf": 2,
    }
    options |= {"bagging_fraction": 0.632, "bagging_freq": 1, "num_threads": 1, "verbose": -1}
    return lightgbm.train(options, lightgbm.Dataset(x, y), TREES).predict


def compare(structures, train, test, columns):
    order = np.random.default_rng(0).permutation(len(structures))
    (x, y), (x_test, y_test) = rows(structures[order[:train]], columns), rows(structures[order[-test:]], columns)
    print(f"{train:,} molecules ({len(y):,} atoms), {x.shape[1]} inputs, {TREES} trees, raw predictions")
    ours(x[:100], y[:100], 1)(x[:100])  # compiles
    times = []
    for fit in [ours, scikit_learn, *[lightgbm] * bool(find_spec("lightgbm"))]:
        seconds, predict = timed(lambda fit=fit: fit(x, y))
        times.append(seconds)
        error = np.abs(predict(x_test) - y_test).mean()
        print(
            f"  {fit.__name__:13}{seconds:7.1f} s, {seconds / times[0]:5.1f} times ours; test MAE {error:.5f} e",
            flush=True,
        )


compare(molmill.read(SAMPLE), 1600, 400, molmill.steinhardt_names())
compare(molmill.read(qm9()), int(sys.argv[1]) if sys.argv[1:] else 10_000, 5000, PAPER_SELECTION)
