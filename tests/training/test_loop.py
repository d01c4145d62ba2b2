import subprocess
import sys

import numpy as np
import pytest
import torch
from runs import BIN, ROOT
from training import small_fits
from training.small_fits import Float32Team, Held, stop_at, weights

from molmill.errors import InterruptionError, MolmillError
from molmill.models.graph.potential.inputs import Graph
from molmill.models.graph.potential.loss import Labels, loss_and_errors
from molmill.models.graph.potential.pairs import find_pairs
from molmill.parallel import process_group
from molmill.training.batches import Batches
from molmill.training.examples import Rows
from molmill.training.loop import Session, train


class Counter:
    """A learner whose loss is minus the step number, and whose state is the steps' sum."""

    def __init__(self, fails_at=None):
        self.total, self.taken, self.fails_at = torch.zeros(()), [], fails_at

    def step(self, step):
        if step == self.fails_at:
            raise RuntimeError("the node went down")
        self.taken.append(step)
        self.total += step
        return torch.tensor(-float(step)), 0.5

    def state(self):
        return {"total": self.total}


@pytest.fixture
def checkpoint(tmp_path):
    with pytest.raises(InterruptionError, match="step 4 of 10"):
        train(Counter(), Session(tmp_path / "checkpoint", "key", stop=stop_at(4)), 10, 5)
    return tmp_path / "checkpoint"


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [BIN / "mpiexec", "-n", "2", sys.executable, "-m", "training.small_fits", folder]
    subprocess.run(command, check=True, timeout=300, cwd=ROOT / "tests")
    return folder, [dict(np.load(folder / f"rank{rank}.npz")) for rank in range(2)]


def test_a_stopped_fit_goes_on_where_it_was(checkpoint):
    learner = Counter()
    history = train(learner, Session(checkpoint, "key"), 10, 5)
    assert learner.taken == list(range(4, 10))
    assert learner.total == 45
    assert history.tolist() == [[step + 1, (step + 1) / 5, -step, 0.5] for step in range(10)]


def test_a_crashed_fit_goes_on_from_its_periodic_checkpoint_with_a_whole_log(tmp_path):
    with pytest.raises(RuntimeError):
        train(Counter(fails_at=3), Session(tmp_path / "checkpoint", checkpoint_seconds=0), 1000, 10)
    learner = Counter()
    history = train(learner, Session(tmp_path / "checkpoint"), 1000, 10)
    assert learner.taken[0] == 3
    assert history[:, 2].tolist() == (-np.arange(1000)).reshape(-1, 2).mean(axis=1).tolist()


@pytest.mark.parametrize(("key", "steps", "settings"), [("other", 10, ""), ("key", 11, ""), ("key", 10, "other")])
def test_a_checkpoint_of_another_fit_is_ignored(checkpoint, key, steps, settings):
    learner = Counter()
    train(learner, Session(checkpoint, key), steps, 5, settings)
    assert learner.taken[0] == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:300] + bytes([data[300] ^ 1]) + data[301:],
        lambda data: data.replace(b"checkpoint 1", b"checkpoint 2"),
    ],
)
def test_a_damaged_checkpoint_is_ignored(checkpoint, damage):
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    learner = Counter()
    train(learner, Session(checkpoint, "key"), 10, 5)
    assert learner.taken[0] == 0


@pytest.mark.parametrize(
    ("loss", "state", "sign"),
    [
        (lambda step: np.nan, 0, "is nan"),
        (lambda step: 1.5**step, 0, "rose from 1 to"),
        (lambda step: 1.0, np.inf, "weights"),
    ],
)
def test_a_fit_that_diverges_stops(loss, state, sign):
    learner = Counter()
    learner.step = lambda step: (torch.tensor(loss(step)), learner.total.fill_(state).item())
    with pytest.raises(MolmillError, match=f"diverged.*{sign}"):
        train(learner, Session(), 10, 5)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_resumed_network_is_bit_identical(tmp_path, recipe):
    with pytest.raises(InterruptionError):
        weights(Session(tmp_path / "checkpoint", stop=stop_at(5)), recipe)
    seen = []
    resumed = weights(Session(tmp_path / "checkpoint", progress=lambda step, _: seen.append(step)), recipe)
    assert seen[0] == 5
    for ours, expected in zip(resumed, weights(Session(), recipe), strict=True):
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize(("window_bytes", "longest"), [(4 * 100, 100), (1 << 20, 1003)])
def test_an_epoch_presents_each_row_once_from_bounded_reads(window_bytes, longest):
    data = Held(Rows(np.zeros((1003, 1), np.float32), np.zeros((1003, 1)), np.arange(1003)))
    batches = Batches(data, 32, 0, window_bytes)
    drawn = [batches[step].structures for step in range(2 * batches.per_epoch)]
    epochs = np.concatenate(drawn).reshape(2, -1)
    assert (np.sort(epochs) == np.arange(1003)).all()
    assert (epochs[0] != epochs[1]).mean() > 0.9
    assert max(map(len, drawn)) <= 32
    assert data.longest <= longest
    assert (Batches(data, 32, 0, window_bytes)[40].structures == drawn[40]).all()


def test_two_ranks_have_the_gradients_of_one(two_ranks):
    for results in two_ranks[1]:
        np.testing.assert_allclose(results["gradients"], small_fits.gradients(Float32Team()), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_two_ranks_end_with_the_weights_of_one(two_ranks, recipe):
    first, second = (results[recipe] for results in two_ranks[1])
    np.testing.assert_array_equal(first, second)
    assert np.abs(first - weights(Session(team=Float32Team()), recipe)[0]).mean() < 1e-5


def test_one_rank_stops_all_and_they_resume_bit_identically(two_ranks):
    for results in two_ranks[1]:
        assert results["first"] == 5
        np.testing.assert_array_equal(results["resumed"], results["fast"])


def test_a_checkpoint_of_two_ranks_resumes_on_one(two_ranks):
    folder, results = two_ranks
    seen = []
    resumed, _ = weights(Session(folder / "checkpoint", team=Float32Team(), progress=lambda step, _: seen.append(step)))
    assert seen[0] == 5
    assert np.abs(resumed - results[0]["fast"]).mean() < 1e-5


def test_ranks_on_several_hosts_meet_at_the_first_ones_name():
    assert process_group._meeting_host(["node1", "node2"]) == "node1"


@pytest.mark.parametrize("where", ["graph", "graph_on_gpus"])
def test_two_ranks_give_a_graph_network_the_gradients_and_losses_of_one(two_ranks, where):
    for found in two_ranks[1]:
        np.testing.assert_allclose(found[where], small_fits.graph_gradients(Float32Team()), rtol=1e-3, atol=1e-5)


def test_two_ranks_share_the_gradient_of_a_potential(two_ranks):
    alone = small_fits.potential_gradients(Float32Team())
    for results in two_ranks[1]:
        np.testing.assert_allclose(results["potential"], alone, atol=1e-3 * np.abs(alone).max())


def test_a_potential_that_was_stopped_ends_with_the_same_bits(tmp_path):
    whole, stopped, resumed = (small_fits.potential_learner(Float32Team()) for _ in range(3))
    train(whole, Session(), 6, 3)
    with pytest.raises(InterruptionError):
        train(stopped, Session(tmp_path / "checkpoint", stop=stop_at(3)), 6, 3)
    train(resumed, Session(tmp_path / "checkpoint"), 6, 3)
    torch.testing.assert_close(resumed.weights, whole.weights, rtol=0, atol=0)


def test_a_potentials_gradient_is_the_slope_of_its_loss():
    learner = small_fits.potential_learner(Float32Team())
    batch, references = learner.batches[0], learner.references
    graph = Graph.of(batch, find_pairs(batch, references.cutoff), references)
    labels = Labels.of(batch, learner.targets, references)

    def loss(weights):
        vectors = graph.vectors.clone().requires_grad_()
        energies = graph.total(learner.network(weights)(graph, vectors).energies)
        [slopes] = torch.autograd.grad(energies.sum(), vectors)
        return loss_and_errors(graph, energies, slopes, labels, learner.recent_errors, done=0)[0].item()

    for name, gradient in learner.gradients(0)[1].items():
        if gradient.any():
            length = min(0.02, 0.1 / gradient.norm().item())
            step = length * gradient / gradient.norm()
            ahead, behind = (loss(learner.weights | {name: learner.weights[name] + own}) for own in (step, -step))
            assert (ahead - behind) / (2 * length) == pytest.approx(gradient.norm().item(), rel=0.05), name
