from dataclasses import replace

import h5py
import numpy as np
import pytest
from ase.build import molecule
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

import molmill
from molmill.descriptors.fingerprints import PAPER_SELECTION
from molmill.models.description import Description
from molmill.models.forest.growing import grow_trees, load_rows
from molmill.models.forest.trees import grow_tree, walk
from molmill.models.model import Model, save_model
from molmill.storage.arrays import write_arrays
from molmill.targets import Target
from molmill.training.examples import InMemory, Rows


def binned(inputs, targets, cap=10**9):
    return load_rows(
        InMemory(Rows(inputs.astype(np.float32), targets[:, None], np.arange(len(targets)))),
        0,
        cap,
        np.random.default_rng(0),
    )


def inputs_of(structures):
    return np.column_stack([structures.numbers, molmill.steinhardt(structures, columns=PAPER_SELECTION)])


@pytest.fixture(scope="module")
def trained(sample):
    train = sample[::4]
    state, _ = grow_trees(*binned(inputs_of(train), train.atom_fields["mulliken"]), 0, range(16), 0, 1 / 3, 2)
    return state, Description(
        kind="forest",
        targets=[Target("mulliken", per="atom", unit="e", is_charge=True)],
        numbers=[1, 6, 7, 8, 9],
        descriptors=[{"descriptor": "steinhardt", "columns": list(PAPER_SELECTION)}],
        input_width=61,
    )


def test_a_tree_makes_the_splits_of_scikit_learn_on_the_same_bootstrap():
    random = np.random.default_rng(1)
    inputs = random.integers(0, 100, (1500, 5)).astype(np.float32)
    targets = np.sin(inputs[:, 0] / 9) + inputs[:, 3] / 50 + random.normal(0, 0.1, 1500)
    data, mean = binned(inputs, targets)
    links, values, gains = grow_tree(data, 5, 39, 0.0, np.random.default_rng(7))
    weights = np.bincount(np.random.default_rng(7).integers(1500, size=1500), minlength=1500)
    theirs = DecisionTreeRegressor(min_samples_split=40).fit(inputs, targets, weights)
    np.testing.assert_allclose(
        (walk(inputs, links, values) + mean)[weights > 0], theirs.predict(inputs[weights > 0]), atol=1e-6
    )
    np.testing.assert_allclose(gains / gains.sum(), theirs.feature_importances_, atol=1e-6)


def test_the_forest_is_as_accurate_as_scikit_learns(sample, trained):
    train, test = sample[::4], sample[1::4]
    theirs = RandomForestRegressor(16, max_features=1 / 3, random_state=0).fit(
        inputs_of(train), train.atom_fields["mulliken"]
    )
    predicted = Model(*trained).predictor.predict(test).values
    ours, raw, peer = (
        np.abs(values - test.atom_fields["mulliken"]).mean()
        for values in (predicted["mulliken"], predicted["mulliken_raw"], theirs.predict(inputs_of(test)))
    )
    assert ours < raw < 1.03 * peer


def test_a_large_offset_missing_labels_and_a_row_cap():
    inputs = np.random.default_rng(0).random((9000, 3))
    targets = -1e4 + 1e-4 * (inputs[:, 1] > 0.5)
    data, mean = binned(inputs, np.where(np.arange(9000) % 2, targets, np.nan), cap=6000)
    assert 2800 < len(data.targets) < 3200
    links, values, _ = grow_tree(data, 3, 2, 1e-14, np.random.default_rng(0))
    assert np.abs(walk(inputs.astype(np.float32), links, values) + mean - targets).mean() < 1e-6


def test_one_odd_row_among_many_equal_ones_is_found():
    inputs = np.zeros((15000, 2))
    inputs[7:10, 1] = 1
    data, mean = binned(inputs, inputs[:, 1])
    links, values, _ = grow_tree(data, 1, 1, 0.0, np.random.default_rng(0))
    np.testing.assert_allclose(walk(inputs.astype(np.float32), links, values) + mean, inputs[:, 1], atol=1e-6)


def test_charges_add_up_to_the_structures_charge_in_any_company(sample, trained):
    model, ions = Model(*trained), replace(sample[:3], charges=np.array([0.0, 1.0, -2.0]))
    charges = model.predict(ions)["mulliken"]
    np.testing.assert_allclose(ions.sum_by_structure(charges), [0, 1, -2], atol=1e-12)
    np.testing.assert_array_equal(model.predict(ions[2])["mulliken"], charges[ions.offsets[2] :])


def test_a_saved_model_predicts_the_same_and_refuses_an_unseen_element(sample, trained, tmp_path):
    save_model(tmp_path / "model.h5", *trained)
    model = molmill.load_model(tmp_path / "model.h5")
    np.testing.assert_array_equal(
        model.predict(sample[:9].to_ase())["mulliken"], Model(*trained).predict(sample[:9])["mulliken"]
    )
    with pytest.raises(molmill.MolmillError, match=r"structure 1.* has S"):
        model.predict([molecule("H2O"), molecule("SH2")])


def test_a_damaged_or_newer_model_is_refused(trained, tmp_path):
    path = tmp_path / "model.h5"
    write_arrays(path, trained[0], {"model_format": 99})
    with pytest.raises(molmill.MolmillError, match="newer molmill"):
        molmill.load_model(path)
    save_model(path, *trained)
    with h5py.File(path) as file:
        place = file["0/000003/values"].id.get_chunk_info(0).byte_offset + 20
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    with pytest.raises(molmill.MolmillError, match="damaged"):
        molmill.load_model(path)
    save_model(path, {**trained[0], "0/000003/links": trained[0]["0/000003/links"] << 20}, trained[1])
    with pytest.raises(molmill.MolmillError, match="malformed"):
        molmill.load_model(path)
