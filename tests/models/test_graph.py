from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from scipy.spatial.transform import Rotation
from sklearn.metrics import r2_score
from training.small_fits import graph_member, stop_at

from molmill import MolmillError, Structures
from molmill.errors import InterruptionError
from molmill.models import graph
from molmill.models.description import Description
from molmill.models.graph import messages
from molmill.models.graph.inputs import KNOTS, Graph
from molmill.models.graph.predictor import Ensemble
from molmill.models.interface import Fit
from molmill.targets import Target
from molmill.training.examples import InMemory
from molmill.training.loop import Session

pytestmark = pytest.mark.xdist_group("graph")
TARGETS = ["U0", "homo", "mu", "r2", "mulliken"]


def trained(structures, targets, session=None, **changes):
    state = graph_member(structures, targets, **changes).train(InMemory(structures), session or Session())
    return Ensemble.restore(state, targets)


@pytest.fixture(scope="module")
def network(sample):
    """Every second HOMO is missing, and so is every seventh atom's charge."""
    own = sample[np.arange(len(sample)) % 5 > 0]
    own.fields["homo"][::2], own.atom_fields["mulliken"][::7] = np.nan, np.nan
    return trained(own, TARGETS, steps=500)


@pytest.mark.parametrize("components", [3, 5])
def test_the_kernels_give_the_values_and_gradients_of_plain_torch(sample, components):
    structures = Structures.concatenate([sample[:3], Structures.from_ase([bulk("Si"), molecule("H")])])
    pairs, atoms = Graph.of(structures, 4.5, 1.0).pairs, len(structures.numbers)
    torch.manual_seed(0)
    shapes = (KNOTS, messages.FILTERS, 16), (atoms, 3, 16), (atoms, components, 16)
    inputs, results = [torch.randn(shape, requires_grad=True) for shape in shapes], []
    weights = torch.randn(atoms, 16), torch.randn(atoms, components, 16)
    for function in messages.exchange, messages.plain:
        outputs = function(pairs, *inputs)
        results.append([*outputs, *torch.autograd.grad(outputs, inputs, weights)])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_it_finds_how_each_target_is_made_up_and_beats_its_baseline(network, sample):
    assert network.baselines.readouts == ["extensive", "intensive", "dipole", "extent", "charge"]
    test = sample[::5]
    for name, offset in zip(TARGETS, network.baselines.values(test), strict=True):
        labels = (test.fields | test.atom_fields)[name]
        assert np.abs(network.predict(test).values[name] - labels).mean() < 0.75 * np.abs(offset - labels).mean(), name


def test_a_mostly_zero_target_is_learned(sample):
    """One molecule in seven has both oxygen and several nitrogens. The label of any other is 0."""
    count = {z: sample.sum_by_structure(sample.numbers == z) for z in (7, 8)}
    labels = np.where((count[7] > 1) & (count[8] > 0), 1 + count[7], 0.0)
    molecules = replace(sample, fields={"gap": labels})
    predicted = trained(molecules[::2], ["gap"], steps=400).predict(molecules[1::2]).values["gap"]
    assert 0.05 < np.mean(labels > 0) < 0.2 and r2_score(labels[1::2], predicted) > 0.7


def test_rotation_reflection_translation_atom_order_and_batch_change_nothing(network, sample):
    batch, random = sample[::100], np.random.default_rng(0)
    order = np.lexsort([random.random(len(batch.numbers)), batch.owners])
    turned = -Rotation.random(random_state=0).apply(batch.positions[order]) + [300.0, -20.0, 5.0]
    first, second = (
        network.predict(batch),
        network.predict(replace(batch, numbers=batch.numbers[order], positions=turned)),
    )
    for index, name in enumerate(TARGETS):
        expected, tolerance = first.values[name], 1e-4 * network.baselines.scales[index]
        np.testing.assert_allclose(
            second.values[name], expected[order] if name == "mulliken" else expected, 0, tolerance
        )
        alone = network.predict(batch[0]).values[name]
        np.testing.assert_allclose(alone, expected[: len(alone)], 0, tolerance)


def test_charges_add_up_to_the_total(network, sample):
    ions = replace(sample[:3], charges=np.array([0.0, 1.0, -2.0]))
    np.testing.assert_allclose(
        ions.sum_by_structure(network.predict(ions).values["mulliken"]), ions.charges, atol=1e-12
    )


def test_a_supercell_and_far_copies_are_consistent_in_size(sample):
    network = trained(sample[:200], ["U0", "homo", "mulliken"], steps=20)
    boxed = sample[40].to_ase()[0]
    apart = boxed.copy()
    apart.cell, boxed.cell, boxed.pbc = [30.0] * 3, [[7, 0, 0], [2, 7, 0], [1, -2, 6]], True
    for one, copies in (boxed, (2, 1, 3)), (apart, (4, 4, 4)):  # the second has enough atoms for a cell list
        one.info["multiplicity"] = 1
        small, large = (network.predict(Structures.from_ase(atoms)).values for atoms in (one, one.repeat(copies)))
        count = np.prod(copies)
        np.testing.assert_allclose(large["U0"] / count, small["U0"], rtol=0, atol=1e-4)
        np.testing.assert_allclose(large["homo"], small["homo"], rtol=0, atol=1e-4)
        np.testing.assert_allclose(large["mulliken"], np.tile(small["mulliken"], count), rtol=0, atol=1e-5)


def test_it_sees_charge_and_spin(sample):
    """The label is no sum of a term for each, so the baseline alone cannot learn it."""
    ions = sample[np.arange(400) % 100]
    charged, high = np.arange(400) // 100 % 2, np.arange(400) // 200
    ions = replace(ions, charges=2.0 * charged, multiplicities=1 + 2 * high, fields={"either": 1.0 * (charged != high)})
    assert (
        np.abs(trained(ions, ["either"], steps=250).predict(ions).values["either"] - ions.fields["either"]).max() < 0.2
    )


def test_a_stopped_fit_resumes_to_the_same_bits(sample, tmp_path):
    with pytest.raises(InterruptionError):
        trained(sample[:60], TARGETS, Session(tmp_path / "checkpoint", stop=stop_at(4)), steps=9)
    steps = []
    resumed = trained(
        sample[:60], TARGETS, Session(tmp_path / "checkpoint", progress=lambda s, _: steps.append(s)), steps=9
    )
    assert steps[0] == 4
    torch.testing.assert_close(resumed.members, trained(sample[:60], TARGETS, steps=9).members, rtol=0, atol=0)


def test_single_atoms_constant_labels_and_nothing_at_all(sample):
    odd = Structures.concatenate([sample[:4], Structures.from_ase([molecule("H"), molecule("O")])])
    network = trained(replace(odd, fields={"constant": np.full(6, 3.5)}), ["constant"], steps=5)
    np.testing.assert_allclose(network.predict(odd).values["constant"], 3.5)
    assert network.predict(odd[:0]).values["constant"].shape == (0,)


def test_what_it_cannot_do_is_refused(network, sample):
    assert '"r2" is a molecule' in network.refusals(Structures.from_ase(bulk("C")))[0]
    with pytest.raises(MolmillError, match="up to 100,000 atoms"):
        graph.training_tasks(
            None,
            [
                Fit(
                    "all",
                    Description("graph", [Target("U0")], [1]),
                    seed=0,
                    structures=1,
                    atoms=200_000,
                    largest=200_000,
                )
            ],
        )
    state = graph_member(sample[:9], ["U0"], steps=1).train(InMemory(sample[:9]), Session())
    with pytest.raises(MolmillError, match="malformed"):
        Ensemble.restore(state | {"member000/filter": state["member000/filter"][:, :5]}, ["U0"])
