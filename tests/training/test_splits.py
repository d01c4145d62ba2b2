from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from molmill import MolmillError, Structures
from molmill.descriptors.bonds import atom_order_keys, bond_graph_keys
from molmill.training.metrics import Errors
from molmill.training.splits import TRAIN, UNUSED, Order, assign


def order_of(structures, seed=0):
    return Order.of(bond_graph_keys(structures), atom_order_keys(structures), structures.pbc.any(axis=1), seed)


def shaken(structures, seed=0):
    """Other conformers, with their atoms in another order."""
    random = np.random.default_rng(seed)
    order = np.lexsort([random.random(len(structures.numbers)), structures.owners])
    positions = structures.positions + random.normal(0, 0.002, structures.positions.shape)
    return replace(structures, numbers=structures.numbers[order], positions=positions[order])


def test_different_molecules_hardly_ever_share_a_key(sample):
    assert len(np.unique(bond_graph_keys(sample))) >= 0.999 * len(set(sample.tags["smiles"]))


@pytest.mark.parametrize("split", [{"test": 0.2}, {"train": 300}, {"folds": 5}, {"train": 200, "test": 50}])
def test_conformers_stay_on_one_side(sample, split):
    labels = assign(order_of(Structures.concatenate([sample[:300], shaken(sample[:200])])), split)
    np.testing.assert_array_equal(labels[:200], labels[300:])
    if "folds" in split:
        assert np.abs(np.bincount(labels) - 100).max() <= 1
    else:
        assert (labels == TRAIN).sum() == split.get("train", 400)
        assert (labels == 0).sum() == {0.2: 100, None: 200, 50: 50}[split.get("test")]


def test_the_seed_decides_and_the_input_order_does_not(sample):
    labels = assign(order_of(sample), {"test": 0.2})
    np.testing.assert_array_equal(assign(order_of(sample[::-1]), {"test": 0.2})[::-1], labels)
    assert 40 < ((assign(order_of(sample, seed=1), {"test": 0.2}) == 0) & (labels == 0)).sum() < 120


def test_a_trajectory_splits_into_contiguous_blocks(sample):
    order = order_of(sample[[7] * 50])
    assert list(assign(order, {"test": 0.2})) == [TRAIN] * 40 + [0] * 10
    assert np.count_nonzero(np.diff(assign(order, {"folds": 5}))) == 4


def test_a_field_is_followed_but_a_tested_molecules_copy_does_not_train(sample):
    order = order_of(sample[[0, 1, 2, 3, 0]])
    field = np.array(["Test", "train", "val", "test", "train"], object)
    assert list(assign(order, {"field": "set"}, field)) == [0, TRAIN, TRAIN, 0, UNUSED]
    assert list(assign(order, {"field": "fold"}, np.array([3.0, 1, 1, 2, 3]))) == [2, 0, 0, 1, 2]
    with pytest.raises(MolmillError, match='holds "tset"'):
        assign(order, {"field": "set"}, np.array(["tset"] * 5, object))


@pytest.mark.parametrize(
    ("split", "cause"), [({"train": 9}, "data has 4"), ({"train": 4}, "nothing to test"), ({"folds": 5}, "cannot fill")]
)
def test_an_impossible_split_is_refused(sample, split, cause):
    with pytest.raises(MolmillError, match=cause):
        assign(order_of(sample[:4]), split)


@given(st.integers(1, 30))
def test_errors_summed_over_parts_agree_with_scikit_learn(parts):
    random = np.random.default_rng(parts)
    reference = np.sort(random.normal(-1e4, 1, 200))
    predicted = reference + random.normal(0, 0.3, 200)
    columns = (np.array_split(column, parts) for column in (reference, predicted, np.full(200, 0.4)))
    ours = Errors.total(map(Errors.of, *columns)).summary()
    assert ours["coverage"] == (np.abs(predicted - reference) <= 0.4).mean()
    assert ours["mae"] == pytest.approx(metrics.mean_absolute_error(reference, predicted))
    assert ours["rmse"] == pytest.approx(metrics.root_mean_squared_error(reference, predicted))
    assert ours["r2"] == pytest.approx(metrics.r2_score(reference, predicted), abs=1e-9)
