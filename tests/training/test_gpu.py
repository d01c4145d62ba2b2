"""The GPU's code paths: on the pretend device everywhere, and on a real one too where there is one."""

import contextlib
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from ase.build import bulk
from pretend_cuda import pretend_gpus
from runs import ROOT
from torch.profiler import profile
from training.small_fits import TARGETS, Float32Team, coulomb_network, examples, graph_member, rattled, stop_at

import molmill
from molmill import MolmillError, Structures
from molmill.errors import InterruptionError
from molmill.models.graph import efforts, learner, memory, messages
from molmill.models.graph.inputs import Graph
from molmill.models.graph.network import Network
from molmill.models.graph.predictor import Ensemble
from molmill.models.graph.weights import initial_weights
from molmill.training import devices, loop
from molmill.training.examples import InMemory
from molmill.training.loop import Session
from molmill.training.replay import Recordings

GPU = torch.device("cuda", 0)
GRAPH_TARGETS = ["U0", "homo", "mu", "r2", "mulliken", "mostly_zero"]
STEPS = 10


@pytest.fixture(params=["pretend", "real"] if torch.cuda.is_available() else ["pretend"])
def gpu(request):
    """A context in which torch has a GPU."""
    return pretend_gpus if request.param == "pretend" else contextlib.nullcontext


@pytest.fixture(scope="module")
def molecules(sample):
    own = sample[np.arange(0, 1920, 30)]
    own.fields["homo"][::2] = np.nan
    own.fields["mostly_zero"] = np.where(np.arange(len(own)) % 4, 0, own.fields["gap"])
    return own


def fit(kind, molecules, session):
    """Return a predictor, its losses, and some structures for it."""
    if kind == "graph":
        state = graph_member(molecules, GRAPH_TARGETS, STEPS).train(InMemory(molecules), session)
        return Ensemble.restore(state, GRAPH_TARGETS), state["history"][:, 2], molecules
    network = coulomb_network(examples(), TARGETS, session, recipe=kind, steps=STEPS)
    return network, network.history[:, 2], rattled(9)[0]


@pytest.mark.parametrize("kind", ["graph", "fast", "paper"])
def test_a_gpu_trains_resumes_and_predicts_as_the_cpu_does(kind, gpu, molecules, tmp_path):
    on_cpu, cpu_losses, structures = fit(kind, molecules, Session(team=Float32Team()))
    expected = on_cpu.predict(structures)
    with gpu():
        session = Session(tmp_path / "checkpoint", team=Float32Team(device=GPU))
        with pytest.raises(InterruptionError):
            fit(kind, molecules, replace(session, stop=stop_at(3)))
        _, losses, _ = fit(kind, molecules, session)
        found = on_cpu.on(GPU).predict(structures)
    np.testing.assert_allclose(losses, cpu_losses, rtol=2e-3)
    torch.testing.assert_close(tuple(found), tuple(expected), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["graph", "fast", "paper"])
def test_a_step_does_not_wait_for_the_device(kind, molecules, monkeypatch):
    """Only a row of the learning log does, which here is after the last step."""
    monkeypatch.setattr(loop, "HISTORY_ROWS", 1)
    waits = []
    with pretend_gpus(architecture=(9, 0)) as device:
        fit(kind, molecules, Session(team=loop.Team(device=GPU), stop=lambda: bool(waits.append(device.waits))))
    assert len(waits) == STEPS and waits[-1] == waits[1] and device.operations > 100
    assert kind != "graph" or device.replays > STEPS


def test_a_networks_recordings_go_as_soon_as_it_is_trained(gpu, molecules, monkeypatch):
    """The garbage collector would destroy them during the next network's training, which crashes a real GPU."""
    made, start = [], Recordings.__init__
    monkeypatch.setattr(Recordings, "__init__", lambda own, device: made.append(weakref.ref(own)) or start(own, device))
    with gpu():
        for _ in range(2):
            fit("graph", molecules, Session(team=Float32Team(device=GPU)))
            assert made[-1]() is None


def test_a_prediction_waits_once_however_large(molecules, monkeypatch):
    ensemble, _, _ = fit("graph", molecules, Session())
    monkeypatch.setattr("molmill.models.graph.predictor.CHUNK_ATOMS", {"cuda": 200})
    with pretend_gpus() as device:
        ensemble = ensemble.on(GPU)
        ensemble.predict(molecules[0])
        before = device.waits
        ensemble.predict(molecules)
    assert device.waits == before + 1


def test_the_pretend_device_fails_on_mixed_devices():
    with pretend_gpus(), pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=GPU) + torch.ones(2)


@pytest.mark.parametrize("most_replayed", [0, 1 << 18])
def test_slices_of_pairs_train_as_the_whole_does(most_replayed, gpu, molecules, monkeypatch):
    _, expected, _ = fit("graph", molecules, Session(team=Float32Team()))
    monkeypatch.setattr(messages, "SLICE_PAIRS", 2000)
    monkeypatch.setattr(learner, "MOST_REPLAYED_PAIRS", most_replayed)
    with gpu():
        _, losses, _ = fit("graph", molecules, Session(team=Float32Team(device=GPU)))
    np.testing.assert_allclose(losses, expected, rtol=2e-3)


def peak_bytes(function):
    """The most memory that torch holds at once, from its own record of each allocation and release."""
    with profile(profile_memory=True) as record:
        function()
    changes = [event for event in record.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(changes, key=lambda event: event.start_ns())]).max()


def copper_network(cells, shape, monkeypatch):
    """The GPU's formula on the CPU, with 4 cells³ atoms of copper."""
    monkeypatch.setattr("molmill.models.graph.network.exchange", messages.plain)
    graph = Graph.of(Structures.from_ase(bulk("Cu", cubic=True).repeat(cells)), efforts.CUTOFF, 0.5)
    weights = {name: tensor.requires_grad_() for name, tensor in initial_weights(shape, 1, 0).items()}
    return graph, lambda: Network.of(weights)(graph, ["extensive"], torch.ones(1)).values[0].sum()


@pytest.mark.parametrize("cells", [3, 6])
@pytest.mark.parametrize("shape", [efforts.SMALL, efforts.WIDE], ids=["small", "wide"])
def test_the_estimate_of_training_memory_is_a_close_upper_bound(shape, cells, monkeypatch):
    for module in messages, memory:
        monkeypatch.setattr(module, "SLICE_PAIRS", 5000)
    graph, energy = copper_network(cells, shape, monkeypatch)
    estimate = memory.training_bytes(shape, len(graph.numbers), len(graph.pairs.others))
    assert 0.4 * estimate < peak_bytes(lambda: energy().backward()) < estimate


def test_100_000_copper_atoms_are_predicted_in_a_gigabyte_and_a_half(monkeypatch):
    """Every array grows with the atoms or with the slice, so a fiftieth of both takes a fiftieth of the memory."""
    monkeypatch.setattr(messages, "SLICE_PAIRS", messages.SLICE_PAIRS // 50)
    graph, energy = copper_network((5, 10, 10), efforts.SMALL, monkeypatch)
    with torch.inference_mode():
        peak = peak_bytes(energy) + memory.PAIR_BYTES * len(graph.pairs.others)
    assert 50 * len(graph.numbers) == 100_000 and 50 * peak < 1.5e9


def test_a_fit_that_would_not_fit_is_refused_before_it_starts(molecules):
    with pretend_gpus(free_bytes=10**8) as device, pytest.raises(MolmillError, match=r"needs up to .* --device cpu"):
        fit("graph", molecules, Session(team=Float32Team(device=GPU)))
    assert device.operations == 0


def driver_reports(folder, monkeypatch, line):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{line}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


def too_old():
    raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).\nPlease update it.")


@pytest.mark.parametrize(
    ("architecture", "fault", "reason"),
    [
        ((8, 0), ("torch.backends.cuda.is_built", lambda: False), "a build without CUDA"),
        ((8, 0), ("torch.cuda.init", too_old), r"with driver 550.54 \(The NVIDIA driver on your system is too old"),
        ((7, 0), ("torch.cuda.init", lambda: None), "no kernels for the Pretend, whose architecture is sm_70"),
    ],
    ids=["build", "driver", "architecture"],
)
def test_a_gpu_that_torch_cannot_use_is_never_passed_over_in_silence(
    architecture, fault, reason, tmp_path, monkeypatch
):
    driver_reports(tmp_path, monkeypatch, "Pretend, 550.54")
    model = ROOT / "tests/models/format-1/graph.h5"
    with pretend_gpus(architecture=architecture), monkeypatch.context() as patches:
        patches.setattr(*fault)
        with pytest.raises(MolmillError, match=reason):
            molmill.load_model(model, device="cuda")
        with pytest.warns(UserWarning, match=f"the GPU is not used, since .*{reason}"):
            molmill.load_model(model)
        assert devices.find_gpus("cpu") == ([], "")


@pytest.mark.parametrize("architecture", [(8, 9), (13, 0)])
def test_a_later_gpu_runs_the_kernels_of_its_generation_or_compiles_them(architecture):
    with pretend_gpus(2, architecture):
        assert [gpu.number for gpu in devices.find_gpus("cuda")[0]] == [0, 1]
