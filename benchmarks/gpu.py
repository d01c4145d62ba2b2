"""The graph network on a GPU and on the CPU of the same machine: a training step, and predictions.

python benchmarks/gpu.py
"""

import numpy as np
import torch
from ase.build import bulk
from measure import SAMPLE, timed

import molmill
from molmill.models.description import Description
from molmill.models.graph import efforts, learner, memory
from molmill.models.graph.baselines import fit_baselines
from molmill.models.graph.inputs import Graph
from molmill.models.graph.predictor import Ensemble
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.devices import CPU, choose_device
from molmill.training.examples import InMemory
from molmill.training.team import Team

SHAPES = {"standard": efforts.SMALL, "best": efforts.WIDE}
POOLINGS = {"mu": "dipole", "r2": "extent", "homo": "intensive", "lumo": "intensive", "U0": "extensive"}


def make_learner(structures, targets, shape, batch_atoms, device):
    data = InMemory(structures)
    baselines = fit_baselines(data, Description("graph", targets, np.unique(structures.numbers).tolist()))
    batches = Batches(data, max(1, round(batch_atoms / structures.sizes.mean())), seed=0)
    return learner.Learner(targets, baselines, shape, efforts.CUTOFF, 1.0, batches, Team(device=device), 10_000, 0)


def step_milliseconds(own, steps):
    """The best of three runs of steps. The first also makes the recordings."""

    def run():
        losses = [own.step(step)[0] for step in range(steps)]
        return float(losses[-1])  # which waits for the device

    return 1000 * timed(run, repeats=3)[0] / steps


def training(molecules, targets, gpu):
    print("| Network | Atoms in a batch | 1 core | 8 cores | GPU, kernel by kernel | GPU | (ms a step)")
    replayed_pairs = learner.MOST_REPLAYED_PAIRS
    for name, shape in SHAPES.items():
        for atoms in 500, 1000, 1350, 2700, 8000:
            times = []
            for device, threads, replays in (CPU, 1, False), (CPU, 8, False), (gpu, 1, False), (gpu, 1, True):
                torch.set_num_threads(threads)
                learner.MOST_REPLAYED_PAIRS = replayed_pairs if replays else 0
                own = make_learner(molecules, targets, shape, atoms, device)
                times.append(step_milliseconds(own, steps=50 if replays else 5))
            print(f"| {name} | {atoms:,} |", " | ".join(f"{time:.1f}" for time in times), "|", flush=True)


def ensemble_of(own):
    weights = {name: tensor.detach() for name, tensor in own.weights.items()}
    weights["whitening"] = torch.eye(own.shape.scalars)
    return Ensemble(tuple(target.name for target in own.targets), own.baselines, efforts.CUTOFF, 1.0, (weights,) * 2)


def prediction(title, ensemble, structures, gpu):
    torch.cuda.reset_peak_memory_stats()
    before, times = torch.cuda.memory_allocated(), []
    for device in CPU, gpu:
        placed = ensemble.on(device)
        times.append(1000 * timed(lambda placed=placed: placed.predict(structures), repeats=2)[0])
    peak = (torch.cuda.max_memory_allocated() - before) / 1e9
    print(f"Predicting {title}: {times[0]:,.1f} ms on 1 core, and {times[1]:,.1f} ms and {peak:.2f} GB on the GPU")


def main():
    gpu = choose_device("cuda")
    print(f"{torch.cuda.get_device_name(gpu)}, torch {torch.__version__}")
    molecules = molmill.read(SAMPLE)
    targets = [Target(name, pooling=pooling) for name, pooling in POOLINGS.items()]
    training(molecules, targets, gpu)

    ensemble = ensemble_of(make_learner(molecules, targets, efforts.SMALL, 1000, CPU))
    prediction("one molecule", ensemble, molecules[0], gpu)
    prediction("20,000 molecules", ensemble, molecules[np.arange(20_000) % len(molecules)], gpu)

    copper = molmill.Structures.from_ase([bulk("Cu", cubic=True).repeat((25, 25, 40))])
    copper.fields["energy"] = np.zeros(1)
    energy = [Target("energy", pooling="extensive")]
    prediction("100,000 copper atoms", ensemble_of(make_learner(copper, energy, efforts.SMALL, 1, CPU)), copper, gpu)
    pairs = len(Graph.of(copper, efforts.CUTOFF, 1.0).pairs.others)
    for name, shape in SHAPES.items():
        torch.cuda.reset_peak_memory_stats()
        time = step_milliseconds(make_learner(copper, energy, shape, 1, gpu), steps=1)
        peak, bound = torch.cuda.max_memory_allocated() / 1e9, memory.training_bytes(shape, 100_000, pairs) / 1e9
        print(f"A {name} step on them: {time:,.0f} ms and {peak:.1f} GB, of an estimated {bound:.1f}")


if __name__ == "__main__":
    main()
