"""Networks as tasks: one for each member of each fit. Ranks share a task only if some are spare and it pays."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from molmill.errors import InterruptionError
from molmill.parallel.launchers import cores, cores_per_rank
from molmill.parallel.team import Team
from molmill.runtime.context import Context, Facts, Task
from molmill.runtime.sharded import WATER
from molmill.stages.fits import FOLDER, Fit
from molmill.storage.arrays import write_arrays
from molmill.storage.receipts import STATE, Receipt
from molmill.targets import Target
from molmill.training.gathered import TrainingSet
from molmill.training.loop import Session

MAX_THREADS = 8  # the batches are too small for more
TRAINERS = {"coulomb": "molmill.models.coulomb", "graph": "molmill.models.graph.fit"}  # each has `members` and `warm`
_NOT_OF_THE_RESULT = ("distribute", "checkpoint_seconds", "learning_curve", "calibration", "keep_outliers", "seed")


def train(
    context: Context,
    data: TrainingSet,
    fits: Sequence[Fit],
    abouts: Sequence[dict[str, Any]],
    decided: Sequence[Sequence[Target]],
) -> list[Receipt]:
    settings, ranks, name = context.settings, context.ranks, context.job.name
    trainer, checkpoints = import_module(TRAINERS[settings["kind"]]), STATE / "checkpoints" / name
    options = {key: value for key, value in settings.items() if key not in _NOT_OF_THE_RESULT}
    members: list[tuple[Fit, Any]] = []
    tasks = []
    for fit, about, targets in zip(fits, abouts, decided, strict=True):
        # Few fits have such targets. Leaving the list out otherwise keeps stored fits and checkpoints valid.
        special = [(t.name, t.pooling, t.usual_value) for t in targets if t.pooled_by_name or t.usual_value is not None]
        inputs = [data.key, fit.key, options, about["units"], *special]
        sizes = np.repeat(*(data.index[key][fit.trains_on] for key in ("atoms", "rows")))
        for number, member in enumerate(trainer.members(sizes, about, targets, options, fit.seed)):
            path = f"{FOLDER}/{name}/{fit.name}-{number}.h5"
            tasks.append(context.task(path, *inputs, payload=len(members)))
            members.append((fit, member))
    context.warm(lambda: trainer.warm(WATER))

    def progress(step: int, steps: int) -> None:
        if len(tasks) <= ranks.size and context.status.unit != "steps":
            context.count("steps", steps, step)
        elif len(tasks) <= ranks.size:
            context.status.done = step

    def learn(index: int, team: Team, threads: int) -> Callable[[Path], Facts]:
        (fit, member), task = members[index], tasks[index]
        torch.set_num_threads(threads)
        checkpoint, seconds = checkpoints / Path(task.path).stem, settings["checkpoint_seconds"]
        state = member.train(
            data.examples(fit.trains_on), Session(checkpoint, task.key, team, context.stopping, progress, seconds)
        )

        def save(path: Path) -> Facts:
            write_arrays(path, state, {}, packed=True)
            return {"fit": fit.name}

        return save

    # A fit's team and threads follow from the ranks alone and not from what is done already: its bits depend on them.
    gpus = torch.cuda.device_count()
    able = [rank for rank, fit in enumerate(ranks.everyones(not gpus or ranks.local_rank < gpus)) if fit]
    size = min(len(able) // len(tasks), members[0][1].useful_ranks(bool(gpus)))
    size = max(1, {None: size, True: len(able), False: 1}[settings["distribute"]])
    teams = min(len(tasks), len(able) // size)
    busy = min(ranks.local_size, math.ceil(teams * size / ranks.nodes))
    threads = max(1, min(MAX_THREADS, min(cores(), ranks.local_size * cores_per_rank()) // busy))
    if size > 1:
        team = able.index(ranks.rank) // size if ranks.rank in able else teams
        _in_teams(
            context, min(team, teams), tasks[team::teams] if team < teams else [], partial(learn, threads=threads)
        )

    def alone(index: int, path: Path) -> Facts:
        return learn(index, Team.alone(ranks.local_rank), threads)(path)

    pieces = context.spread("pieces", tasks, alone, None if size > 1 else "networks")
    if ranks.leads:
        shutil.rmtree(checkpoints, ignore_errors=True)
    return pieces


def _in_teams(
    context: Context, number: int, tasks: Sequence[Task], learn: Callable[[int, Team], Callable[[Path], Facts]]
) -> None:
    """The ranks with one `number` do these tasks together, and the first of them stores the results."""
    comm, finished, computed = context.ranks.among(number), False, 0
    with Team.join(comm) if tasks else Team() as team, suppress(InterruptionError):
        for task in tasks:
            if not comm.bcast(comm.rank == 0 and Receipt.find(task.path, task.key, context.plan.verify) is not None):
                started, save = time.perf_counter(), learn(task.payload, team)
                if comm.rank == 0:
                    context.perform(task, lambda _, path, save=save: save(path), started)  # type: ignore[misc]
                    computed += 1
        finished = True
    outcomes = context.ranks.everyones((finished, computed))
    if not all(finished for finished, _ in outcomes):
        raise InterruptionError
    context.computed += sum(computed for _, computed in outcomes)
