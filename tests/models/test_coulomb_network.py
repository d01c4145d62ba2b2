from dataclasses import replace

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.collections import g2
from training.small_fits import NAMES, TARGETS, Held, coulomb_network, examples, rattled

from molmill.descriptors.coulomb import coulomb_matrix
from molmill.errors import MolmillError
from molmill.models.coulomb import inputs as coulomb_inputs
from molmill.models.coulomb import paper_recipe
from molmill.models.coulomb.baselines import subtract
from molmill.models.coulomb.predictor import CoulombNetwork
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.loop import Session
from molmill.training.team import Team

KINDS = (*NAMES, "C6H6", "C2H6", "C3H6_D3h")


def predicted(network, structures):
    return np.column_stack(list(network.predict(structures).values.values()))


def errors(network, names=KINDS):
    """Test MAEs, and those of knowing each kind of molecule's true mean."""
    structures, labels = rattled(10 * len(names), 1, names)
    by_kind = labels.reshape(10, len(names), -1)
    return np.abs(predicted(network, structures) - labels).mean(0), np.abs(by_kind - by_kind.mean(0)).mean((0, 1))


@pytest.fixture(scope="module")
def network():
    structures, labels = rattled(240, 0, KINDS)
    labels[np.random.default_rng(0).random(labels.shape) < 0.3] = np.nan
    return coulomb_network(Held.of(structures, labels), TARGETS, Session(), steps=150)


def test_it_learns_geometry_despite_huge_offsets_and_missing_labels(network):
    ours, without_geometry = errors(network)
    assert (ours < 0.4 * without_geometry).all()


def test_it_learns_in_bf16():
    class Bf16Team(Team):
        fast_bf16 = True

    history = coulomb_network(examples(), TARGETS, Session(team=Bf16Team()), steps=20).history
    assert history[-1, 2] < 0.5 * history[0, 2]


def test_the_papers_recipe_learns():
    structures, labels = rattled(90)
    network = coulomb_network(Held.of(structures, labels), TARGETS, Session(), recipe="paper", steps=500)
    assert (errors(network, NAMES)[0] < [0.5, 0.5 * labels[:, 1].std()]).all()


def test_the_papers_update_is_autograds():
    data = examples()
    learner = paper_recipe.Learner(data, list(map(Target, TARGETS)), Batches(data, 25, 0), Team(), 0, 1000)
    before = [parameter.detach().double().requires_grad_() for parameter in learner.weights + learner.biases]
    rows = learner.batches[700]
    layer = learner.binariser.present({700: rows}, Team(), 0).double()
    for weight, bias in zip(before[:3], before[3:], strict=True):
        layer = torch.sigmoid(layer @ torch.hstack(list(weight)) + bias) - 0.5
    levels = torch.tensor(subtract(learner.baseline, rows) / learner.granularity)[:, learner.owners]
    known = ~levels.isnan()
    code = torch.sigmoid(levels - learner.thresholds) - 0.5
    expected = (layer[known] - code[known]).abs().sum() / len(layer)
    loss, rate = learner.step(700)
    assert float(loss) == pytest.approx(expected.item(), rel=1e-5)
    gradients = torch.autograd.grad(expected, before)
    for old, new, gradient in zip(before, learner.weights + learner.biases, gradients, strict=True):
        assert (old - rate * gradient - new).norm() < 0.01 * (rate * gradient).norm()
    decoded = code.nan_to_num().numpy() @ learner.decoder
    assert (np.nan_to_num(np.abs(decoded - subtract(learner.baseline, rows))) < 0.05 * learner.granularity).all()


def test_pooled_inputs_count_pairs_of_elements_within_a_distance(network):
    atoms, pairs = g2["CH3OH"], network.binariser.pairs
    expected = np.zeros((int(pairs.max()), coulomb_inputs.POOL_LEVELS))
    for i, j in zip(*np.triu_indices(len(atoms), 1), strict=True):
        level = 0.529177 / atoms.get_distance(i, j) / coulomb_inputs.POOL_STEP
        pair = pairs[atoms.numbers[i], atoms.numbers[j]] - 1
        expected[pair] += np.clip(1 + level - np.arange(coulomb_inputs.POOL_LEVELS)[::-1], 0, 1)
    counts = coulomb_inputs._count_pairs(torch.tensor(coulomb_matrix(atoms, "plain", 9)), pairs, int(pairs.max()))
    np.testing.assert_allclose(counts[0], expected, atol=1e-3)


@pytest.mark.parametrize("decimals", [15, 6])
def test_atom_order_rotation_and_rounding_do_not_move_symmetric_molecules(network, decimals):
    random, originals = np.random.default_rng(0), [g2[name] for name in KINDS] * 10
    moved = [atoms[random.permutation(len(atoms))] for atoms in originals]
    for atoms in moved:
        atoms.rotate(random.uniform(0, 360), random.normal(size=3))
        atoms.positions = atoms.positions.round(decimals)
    shifts = predicted(network, Structures.from_ase(moved)) - predicted(network, Structures.from_ase(originals))
    assert (np.abs(shifts) < 0.01 * errors(network)[0]).all()


def test_company_in_the_batch_does_not_move_a_prediction(network):
    structures, _ = rattled(150, 2, KINDS)
    alone = np.vstack([predicted(network, replace(structures[row], ids=np.array([0]))) for row in (3, 77, 149)])
    assert (np.abs(predicted(network, structures)[[3, 77, 149]] - alone) < 0.001 * errors(network)[0]).all()


def test_a_restored_network_is_the_same(network):
    structures, _ = rattled(12, 2, KINDS)
    assert all(array.dtype.kind in "if" for array in network.state().values())
    restored = CoulombNetwork.restore(network.state(), TARGETS)
    np.testing.assert_array_equal(predicted(restored, structures), predicted(network, structures))
    assert [layer.shape for layer in restored.layers(structures)[1:]] == [(12, 300)] * 3
    assert predicted(restored, structures[:0]).shape == (0, 2)


def test_a_larger_molecule_is_refused_and_not_truncated(network):
    structures = Structures.from_ase([g2["H2O"], g2["isobutane"]])
    assert list(network.refusals(structures)) == [1]
    with pytest.raises(MolmillError, match="structure 1: its 14 atoms"):
        network.predict(structures)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_heavy_elements_tiny_data_and_odd_targets_work(recipe):
    frames = rattled(20)[0].to_ase()
    for frame, number in zip(frames, [35, 53, 46, 92] * 5, strict=True):
        frame.numbers[:2] = number
    structures = Structures.from_ase(frames)
    labels = np.column_stack(
        [np.full(20, 7.5), np.zeros(20), np.random.default_rng(0).normal(size=(20, 2)) * [1e-9, 1e9]]
    )
    network = coulomb_network(
        Held.of(structures, labels), ["constant", "zero", "tiny", "huge"], Session(), recipe=recipe, steps=5
    )
    values = predicted(network, structures)
    assert len(network.weights[0]) < 3000
    np.testing.assert_allclose(values[:, :2], labels[:, :2], atol=1e-6)
    assert (np.abs(values - labels)[:, 2:] < [1e-8, 1e10]).all()


def test_data_that_cannot_be_learnt_from_is_refused():
    structures, labels = rattled(10)
    for bad, message in [(np.nan, 'no training structure has a value of "size"'), (np.inf, '"size" is infinite')]:
        with pytest.raises(MolmillError, match=message):
            coulomb_network(Held.of(structures, labels * [1, bad]), TARGETS, Session())
    with pytest.raises(MolmillError, match="same Coulomb matrix"):
        coulomb_network(Held.of(Structures.from_ase([Atoms("He")] * 10), labels), TARGETS, Session())
    with pytest.raises(MolmillError, match="up to 128 atoms"):
        coulomb_network(
            Held.of(Structures.from_ase([Atoms("H129", np.arange(387).reshape(-1, 3))] * 10), labels),
            TARGETS,
            Session(),
        )
