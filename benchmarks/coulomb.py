"""The Coulomb network on QM7b against Table 1 of Montavon et al., and against their recipe in plain PyTorch.

    MOLMILL_DATA=FOLDER python benchmarks/coulomb.py [--paper]      # FOLDER holds qm7b/dsgdb7njp.xyz

The score is the geometric mean over the 14 properties of the paper's MAE divided by ours. The 2,211 test molecules are
the same for every seed, and no setting was chosen on them.
"""

import argparse
import time

import numpy as np
import qm7b
import torch

import molmill
from molmill.models.coulomb import Settings
from molmill.models.coulomb.predictor import CoulombNetwork
from molmill.models.coulomb.training import Trainer
from molmill.targets import Target
from molmill.training.examples import InMemory, Rows
from molmill.training.loop import Session

SIZE, PAPER_STEPS = 23, 250_000


def plain_step_seconds(rows: Rows, steps: int) -> float:
    """Time a step of the paper's recipe written with autograd, torch.optim and a parameter average."""
    matrices, targets = torch.from_numpy(rows.inputs).view(-1, SIZE, SIZE), torch.from_numpy(4 * rows.targets).float()
    first, second = torch.triu_indices(SIZE, SIZE)

    def draw(batch: torch.Tensor) -> torch.Tensor:
        order = (matrices[batch].norm(dim=2) + torch.randn(len(batch), SIZE)).argsort(descending=True)
        return matrices[batch[:, None], order[:, first], order[:, second]]

    def varying(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grids = [torch.arange(column.min().floor(), column.max() + 1) for column in values.T]
        grids = [g[torch.sigmoid(c[:, None] - g).std(0) > 0.02] for c, g in zip(values.T, grids, strict=True)]
        return torch.repeat_interleave(torch.tensor([len(grid) for grid in grids])), torch.cat(grids)

    (entries, thresholds), (owners, levels) = varying(draw(torch.arange(len(matrices)))), varying(targets)
    widths = [len(entries), 800, 800, len(owners)]
    layers = [part for i in range(3) for part in (torch.nn.Linear(widths[i], widths[i + 1]), torch.nn.Sigmoid())]
    network = torch.nn.Sequential(*layers)
    averages = [parameter.detach().clone() for parameter in network.parameters()]
    optimiser = torch.optim.SGD(network.parameters(), 0.01)
    start = time.perf_counter()
    for step in range(steps):
        batch = torch.randint(len(matrices), (25,))
        inputs = torch.sigmoid((draw(batch)[:, entries] - thresholds).clamp(-30, 30)) - 0.5
        optimiser.zero_grad()
        (network(inputs) - torch.sigmoid(targets[batch][:, owners] - levels)).abs().sum(1).mean().backward()
        optimiser.step()
        for average, parameter in zip(averages, network.parameters(), strict=True):
            average.lerp_(parameter.detach(), 10 / (10 + step))
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--paper", action="store_true", help="train `recipe: paper` in full, on one seed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--epochs", type=int, help="shorten the fits, to try the benchmark out")
    parser.add_argument("--plain-steps", type=int, default=2000, help="steps of plain PyTorch to time")
    options = parser.parse_args()
    training, test = qm7b.split()
    inputs = molmill.coulomb_matrix(training, "plain", SIZE).reshape(len(training), -1).astype(np.float32)
    examples = InMemory(Rows(inputs, qm7b.labels(training), training.ids))
    recipe, paper = "paper" if options.paper else "fast", np.array(list(qm7b.PAPER.values()))
    errors, scores, seconds = [], [], []
    for seed in range(1 if options.paper else options.seeds):
        torch.set_num_threads(options.threads)
        start = time.perf_counter()
        settings = Settings(kind="coulomb", targets=list(qm7b.PAPER), recipe=recipe, epochs=options.epochs)
        state = Trainer(settings, [Target(name) for name in qm7b.PAPER], seed).train(examples, Session())
        network = CoulombNetwork.restore(state, settings.targets)
        seconds.append(time.perf_counter() - start)
        torch.set_num_threads(1)
        start = time.perf_counter()
        predicted = np.column_stack(list(network.predict(test).values.values()))
        rate = len(test) / (time.perf_counter() - start)
        errors.append(np.abs(predicted - qm7b.labels(test)).mean(axis=0))
        scores.append(qm7b.score(errors[-1]))
        print(f"{recipe}, seed {seed}: score {scores[-1]:.3f}, {seconds[-1]:.1f} s, {rate:,.0f} predictions/s/core")
    mae = np.mean(errors, axis=0)
    print(f"\n{'property':12} {'paper':>6} {'MAE':>7} {'ratio':>6}")
    for name, theirs, ours in zip(qm7b.PAPER, paper, mae, strict=True):
        print(f"{name:12} {theirs:6.2f} {ours:7.3f} {ours / theirs:6.2f}")
    print(f"\nmean score {np.mean(scores):.3f} in {np.mean(seconds):.1f} s on {options.threads} threads")
    print(
        f"worst property: {list(qm7b.PAPER)[(mae / paper).argmax()]}, at {(mae / paper).max():.2f} of the paper's MAE"
    )
    torch.set_num_threads(options.threads)
    step = plain_step_seconds(examples.rows, options.plain_steps)
    print(
        f"the paper's recipe in plain PyTorch: {1e3 * step:.2f} ms a step over {options.plain_steps:,} steps, or "
        f"{PAPER_STEPS * step / 60:.0f} min extrapolated; {PAPER_STEPS * step / np.mean(seconds):.1f} times as long"
    )


if __name__ == "__main__":
    main()
