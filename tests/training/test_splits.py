"""Nothing that is tested has a relative among what trains."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.cluster import Icosahedron
from ase.md.verlet import VelocityVerlet
from hypothesis import given
from hypothesis import strategies as st
from inputs import embedded
from scipy.spatial.transform import Rotation
from sklearn import metrics

from molmill import MolmillError, Structures
from molmill.descriptors.bonds import bond_graph_keys
from molmill.training.groups import Traits
from molmill.training.metrics import Errors
from molmill.training.split_fields import as_texts
from molmill.training.split_settings import Split
from molmill.training.splits import TRAIN, UNUSED
from molmill.training.splitting import divide

pytestmark = pytest.mark.xdist_group("splits")


def division(structures, seed=0, values=None, **split):
    split = Split(**split or {"test": 0.2})
    fields = {name: as_texts(values) for name in split.fields.values()}
    return divide(split, Traits.of(structures), fields, seed)


def folds(structures, **options):
    return division(structures, **options).folds


def shaken(structures, seed=0, noise=0.002):
    """Other conformers, with their atoms in another order."""
    random = np.random.default_rng(seed)
    order = np.lexsort([random.random(len(structures.numbers)), structures.owners])
    positions = structures.positions + random.normal(0, noise, structures.positions.shape)
    return replace(structures, numbers=structures.numbers[order], positions=positions[order])


def dynamics(atoms, kelvin, frames, seed):
    speeds = np.sqrt(units.kB * kelvin / atoms.get_masses()[:, None])
    atoms.set_velocities(np.random.default_rng(seed).normal(size=(len(atoms), 3)) * speeds)
    atoms.calc, images = EMT(), []
    for _ in VelocityVerlet(atoms, 8 * units.fs).irun(frames - 1):
        images.append(Atoms(atoms.numbers, atoms.get_positions(wrap=True), cell=atoms.cell, pbc=atoms.pbc))
    return Structures.from_ase(images)


@pytest.fixture(scope="module")
def runs():
    """Two runs of one crystal, and a cluster so hot that its bonds change."""
    crystal = bulk("Cu", cubic=True).repeat((2, 1, 1))
    found = [dynamics(crystal.copy(), 2500, 120, seed) for seed in (0, 1)] + [
        dynamics(Icosahedron("Cu", 2), 3000, 120, 2)
    ]
    assert len(set(bond_graph_keys(found[2]))) > 10
    return found


def next_to_training(labels):
    """How many tested frames of one run, in the order of time, lie next to a training frame."""
    return np.count_nonzero(np.abs(np.diff(labels))[np.minimum(labels[1:], labels[:-1]) == TRAIN])


def test_different_molecules_hardly_ever_share_a_key(sample):
    assert len(np.unique(bond_graph_keys(sample))) >= 0.999 * len(set(sample.tags["smiles"]))


@pytest.mark.parametrize("split", [{"test": 0.2}, {"train": 300}, {"folds": 5}, {"train": 200, "test": 50}])
def test_conformers_stay_on_one_side(sample, split):
    labels = folds(Structures.concatenate([sample[:300], shaken(sample[:200])]), **split)
    np.testing.assert_array_equal(labels[:200], labels[300:])
    if "folds" in split:
        assert np.abs(np.bincount(labels) - 100).max() <= 3
    else:
        assert (labels == TRAIN).sum() == split.get("train", 400)
        assert (labels == 0).sum() == {0.2: 100, None: 200, 50: 50}[split.get("test")]


def test_the_seed_decides_and_the_input_order_does_not(sample):
    labels = folds(sample)
    np.testing.assert_array_equal(folds(sample[::-1])[::-1], labels)
    assert 40 < ((folds(sample, seed=1) == 0) & (labels == 0)).sum() < 120


@pytest.mark.parametrize("stated", [True, False], ids=["charge stated", "charge not stated"])
def test_tautomers_and_protonation_states_share_a_group_and_other_molecules_do_not(stated):
    families = [
        ["O=c1cccc[nH]1", "Oc1ccccn1", "Oc1cccc[nH+]1"],
        ["CC(=O)CC(C)=O", "CC(O)=CC(C)=O"],
        ["NCC(=O)O", "[NH3+]CC(=O)[O-]", "[NH3+]CC(=O)O", "NCC(=O)[O-]"],
        ["Cc1c[nH]cn1", "Cc1cnc[nH]1"],
        ["c1ccccc1"],
        ["C1CCCCC1"],
        ["CCO"],
        ["COC"],
    ]
    images = []
    for smiles in (smiles for family in families for smiles in family):
        mol, charge = embedded(smiles), smiles.count("+") - smiles.count("-")
        numbers = [atom.GetAtomicNum() for atom in mol.GetAtoms()]
        images.append(Atoms(numbers, mol.GetConformer().GetPositions(), info={"charge": charge * stated}))
    structures = Structures.from_ase(images)
    ranks = np.split(division(structures, folds=2).order.ranks, np.cumsum([len(family) for family in families[:-1]]))
    assert [len(set(own)) for own in ranks] == [1] * 8 and len({own[0] for own in ranks}) == 8
    assert division(structures, folds=2, group="bonds").order.ranks.max() >= 13


def test_boxed_copies_and_supercells_stay_on_one_side(sample):
    isomers = sample[sample.sizes == 19][:60].to_ase()
    for atoms in isomers:
        atoms.cell, atoms.pbc = [25] * 3, True
    crystals = [bulk(symbol) for symbol in ("Si", "Cu", "Fe", "Mg", "Al", "Ge", "W", "Na")]
    originals = Structures.from_ase(isomers + crystals)
    copies = shaken(Structures.from_ase(isomers + [atoms.repeat((2, 1, 3)) for atoms in crystals]))
    labels = folds(Structures.concatenate([originals, copies]), folds=5)
    np.testing.assert_array_equal(labels[:68], labels[68:])


@pytest.mark.parametrize("arrangement", ["one by one", "interleaved", "shuffled", "among others"])
def test_no_tested_frame_lies_next_to_a_training_frame(runs, sample, arrangement):
    lone = Structures.from_ase(Atoms("Cu", cell=[20] * 3, pbc=True))
    everything = Structures.concatenate([*runs, lone, sample[: 400 * (arrangement == "among others")]])
    order = np.arange(len(everything))
    if arrangement == "interleaved":
        order[:360] = order[:360].reshape(3, -1).T.ravel()
    elif arrangement == "shuffled":
        order = np.random.default_rng(0).permutation(order)
    # Two of the runs start from one crystal, and out of order it is not plain which frame follows that one.
    allowed = 2 * (arrangement in ("interleaved", "shuffled"))
    for seed in range(3):
        labels = folds(everything[order], seed=seed)[np.argsort(order)]
        assert sum(map(next_to_training, np.split(labels[:360], 3))) <= allowed and labels[360] == TRAIN
        assert 0.15 < np.mean(labels == 0) <= 0.2 and np.mean(labels == TRAIN) > 0.65


def test_folds_of_a_trajectory_are_blocks_and_a_fit_leaves_out_the_frames_beside_its_own(runs):
    found = division(runs[2], folds=5)
    assert set(found.folds) == set(range(5)) and np.count_nonzero(np.diff(found.folds)) <= 9
    for fold in range(5):
        tested = found.folds == fold
        assert next_to_training(np.select([tested, found.order.beside(tested)], [0, UNUSED], TRAIN)) == 0


def test_the_copies_of_a_trajectorys_frames_follow_them_in_any_atom_order_and_orientation(runs):
    copies = shaken(runs[2], noise=1e-5)
    copies = replace(copies, positions=Rotation.random(random_state=0).apply(copies.positions))
    labels = folds(Structures.concatenate([runs[2], copies]))
    np.testing.assert_array_equal(labels[:120], labels[120:])
    assert np.count_nonzero(labels == 0) == 48 and next_to_training(labels[:120]) == 0


def test_a_fields_groups_stay_together(runs):
    labels = folds(runs[0], values=np.arange(120.0) // 12, test=0.2, group="replica")
    assert (labels.reshape(10, 12) == labels[::12, None]).all() and np.count_nonzero(labels == 0) == 24


def test_a_given_split_is_kept_as_given_and_its_leak_is_counted(sample):
    structures = sample[[0, 1, 2, 3, 0]]
    found = division(structures, values=["Test", "train", "val", "test", "train"], field="set")
    assert list(found.folds) == [0, TRAIN, TRAIN, 0, TRAIN] and "1 of the 2 tested" in found.decisions[0].evidence
    assert list(folds(structures, values=[3.0, 1, 1, 2, 3], field="fold")) == [2, 0, 0, 1, 2]
    assert list(folds(structures, values=[0.0, 1, 1, 0, 1], field="fold", folds=2)) == [0, 1, 1, 0, 1]
    for values, tested in ([0.0, 1, 0, 0, 0], 1), (list("FTFFF"), True), (["a", "B", "", "c", "a"], ["b", "d"]):
        assert list(folds(structures, values=values, field="flag", tested=tested)) == [TRAIN, 0, TRAIN, TRAIN, TRAIN]


@pytest.mark.parametrize(
    ("name", "values", "cure"),
    [
        ("is_test", [0, 1] * 6, "tested: VALUE"),
        ("flag", ["True", "False"] * 6, "tested: VALUE"),
        ("set", [0] * 8 + [1, 1, 2, 2], "folds: 3"),
        ("set", ["train"] * 11 + ["tset"], 'holds "tset"'),
        ("batch", [2020, 2021, 2022] * 4, "look like dates.*latest: batch"),
        ("month", [1, 2, 3] * 4, "look like dates"),
        ("made", ["2021-03-01", "2021-04-01"] * 6, "look like dates"),
        ("set", ["train", "test", ""] * 4, "4 structures have no"),
    ],
)
def test_a_field_whose_values_do_not_settle_its_meaning_stops(sample, name, values, cure):
    with pytest.raises(MolmillError, match=cure):
        folds(sample[:12], values=values, field=name)


def test_a_split_by_date_trains_and_calibrates_on_the_past(sample):
    years = np.random.default_rng(0).integers(2010, 2020, 200)
    years[[0, 199]] = 2010, 2019
    for values in years.astype(float), [f"{year}-06-30" for year in years]:
        found = division(sample[[*range(199), 0]], values=values, test=0.2, latest="when")
        assert set(years[found.folds == 0]) == {2018, 2019} and years[found.folds == TRAIN].max() == 2017
        assert found.folds[0] == UNUSED and years[found.order.hold_out(10, found.folds == TRAIN)].min() == 2017
    with pytest.raises(MolmillError, match="write dates as 2024-03-31"):
        folds(sample[:2], values=["01/02/2024", "02/01/2024"], test=0.5, latest="when")


def test_calibration_is_drawn_from_all_over_a_sorted_file_as_the_given_test_set_was():
    """One crystal at rising temperatures, of which every tenth frame is tested."""
    images = [bulk("Si", cubic=True) for _ in range(200)]
    for number, atoms in enumerate(images):
        atoms.rattle(0.01 + number / 2000, seed=number)
    found = division(Structures.from_ase(images), values=["test", *["train"] * 9] * 20, field="set")
    held = np.flatnonzero(found.order.hold_out(36, found.folds == TRAIN))
    assert len(held) == 36 and np.bincount(held // 50, minlength=4).min() >= 4


@pytest.mark.parametrize(
    ("split", "cause"), [({"train": 9}, "data has 4"), ({"train": 4}, "nothing to test"), ({"folds": 5}, "cannot fill")]
)
def test_an_impossible_split_is_refused(sample, split, cause):
    with pytest.raises(MolmillError, match=cause):
        folds(sample[:4], **split)


@given(st.integers(1, 30))
def test_errors_summed_over_parts_agree_with_scikit_learn(parts):
    random = np.random.default_rng(parts)
    reference = np.sort(random.normal(-1e4, 1, 200))
    predicted, trivial = reference + random.normal(0, 0.3, 200), np.full(200, -1e4)
    columns = (np.array_split(column, parts) for column in (reference, predicted, np.full(200, 0.4), trivial))
    ours = Errors.total(list(map(Errors.of, *columns)))
    assert ours.coverage == (np.abs(predicted - reference) <= 0.4).mean()
    assert ours.mae == pytest.approx(metrics.mean_absolute_error(reference, predicted))
    assert ours.rmse == pytest.approx(metrics.root_mean_squared_error(reference, predicted))
    assert ours.r2 == pytest.approx(metrics.r2_score(reference, predicted), abs=1e-9)
    assert ours.of_baseline.rmse == pytest.approx(metrics.root_mean_squared_error(reference, trivial))
