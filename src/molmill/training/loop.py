"""The one training loop: steps, the learning log, checkpoints, and stopping when asked.

The batch, the noise and the learning rate are functions of the step number. So the step number is the place in both the
data and the schedule, and a fit may resume on any number of ranks.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from molmill.errors import InterruptionError, MolmillError
from molmill.training import checkpoints
from molmill.training.team import Team

HISTORY = ("step", "epoch", "loss", "learning_rate")  # the columns of the learning log
DIVERGED_LOSS_RATIO = 3.0  # of the loss at the end of a fit to that at its start
HISTORY_ROWS = 500  # at most; each has the mean loss since the row before


@dataclass(frozen=True)
class Session:
    """Where and with whom a fit runs. `Session()` is one process on the CPU, without checkpoints."""

    checkpoint: Path | None = None  # written by rank 0, and left for the caller to delete
    key: str = ""  # identifies the data and the settings; a checkpoint with another key is ignored
    team: Team = field(default_factory=Team)
    stop: Callable[[], bool] = lambda: False  # asked before every step
    progress: Callable[[int, int], None] = lambda step, total: None  # told at the start and at each row of the log
    checkpoint_seconds: float = 30.0


class Learner(Protocol):
    """A network with its data and its optimiser. Its state is the same on every rank of the team."""

    def step(self, step: int) -> tuple[torch.Tensor, float]:
        """Learn from the global batch of this 0-based step. Return that batch's loss and the learning rate."""

    def state(self) -> dict[str, torch.Tensor]:
        """Return the weights, optimiser and averages as live tensors: a checkpoint is restored by copying into them."""


def train(learner: Learner, session: Session, steps: int, steps_per_epoch: int, label: str = "") -> np.ndarray:
    """Take the steps that are still missing, and return the whole learning log, with the columns `HISTORY`.

    A checkpoint is resumed only if it has the same `label` and the session's key. If any rank is asked to stop, all
    raise InterruptionError after a checkpoint.
    """
    team = session.team
    path = session.checkpoint if team.rank == 0 else None
    interval = math.ceil(steps / HISTORY_ROWS)
    history = torch.zeros(math.ceil(steps / interval), len(HISTORY), dtype=torch.float64)
    losses = torch.zeros((), device=team.device)
    done = torch.zeros((), dtype=torch.int64)
    state = {"history": history, "losses": losses, "done": done}
    state |= {f"learner.{name}": tensor.detach() for name, tensor in learner.state().items()}
    key = repr((session.key, label, steps, steps_per_epoch, [(name, t.shape) for name, t in state.items()]))

    def save() -> None:
        if path:
            checkpoints.write(path, key, _pack(state))

    # All start from rank 0's state: nodes can see different versions of a file, and processors round differently.
    stored = checkpoints.read(path, key) if path else b""
    start = checkpoints.unpack(team.broadcast(stored or _pack(state)))
    for name, tensor in state.items():
        tensor.copy_(torch.from_numpy(start[name]))
    session.progress(int(done), steps)
    saved = time.monotonic()
    for step in range(int(done), steps):
        if team.any(session.stop()):
            save()
            team.any(True)  # a rank that left before the checkpoint was whole could get rank 0 killed
            raise InterruptionError(f"training stopped at step {step} of {steps}")
        if time.monotonic() - saved >= session.checkpoint_seconds:
            save()
            saved = time.monotonic()
        loss, rate = learner.step(step)
        losses += loss
        done += 1
        row, place = divmod(step, interval)
        if place + 1 == interval or step + 1 == steps:
            mean = float(losses) / (place + 1)
            if not math.isfinite(mean):
                raise _divergence(step + 1, f"its loss is {mean}")
            history[row] = torch.from_numpy(np.array([step + 1, (step + 1) / steps_per_epoch, mean, rate]))
            losses.zero_()
            session.progress(step + 1, steps)
    _check_result(history.numpy(), learner, steps)
    return history.numpy()


def _check_result(history: np.ndarray, learner: Learner, steps: int) -> None:
    """A fit can also diverge without reaching infinity, or in its very last step."""
    losses, tenth = history[:, HISTORY.index("loss")], max(3, len(history) // 10)
    first, last = losses[0], np.median(losses[-tenth:])
    if last > DIVERGED_LOSS_RATIO * max(
        first, 1.0
    ):  # the labels are scaled so that an untrained network's loss is about 1
        raise _divergence(steps, f"its loss rose from {first:.3g} to {last:.3g}")
    if not all(tensor.isfinite().all() for tensor in learner.state().values()):
        raise _divergence(steps, "some of its weights are not finite")


def _divergence(step: int, sign: str) -> MolmillError:
    return MolmillError(
        f"training diverged by step {step}: {sign}. No model is saved; look for extreme labels or geometries"
    )


def _pack(state: dict[str, torch.Tensor]) -> bytes:
    return checkpoints.pack({name: tensor.cpu().numpy() for name, tensor in state.items()})
