"""Networks as tasks. Independent fits go to different ranks; one fit is split over ranks only where that pays."""

import math
import shutil
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from molmill.models import coulomb
from molmill.parallel.launchers import cores, cores_per_rank
from molmill.parallel.team import Team
from molmill.stages.context import Context, Facts
from molmill.stages.fits import FOLDER, Fit
from molmill.storage.arrays import write_arrays
from molmill.storage.receipts import STATE, Receipt
from molmill.storage.training_set import TrainingSet
from molmill.training.loop import Session

MAX_THREADS = 8  # the batches are too small for more


def train(context: Context, data: TrainingSet, fits: Sequence[Fit]) -> list[Receipt]:
    settings, ranks, name = context.settings, context.ranks, context.job.name
    options = {key: settings[key] for key in ("recipe", "epochs", "steps")}
    tasks = [
        context.task(f"{FOLDER}/{name}/{fit.name}.h5", data.key, fit.key, options, payload=index)
        for index, fit in enumerate(fits)
    ]
    checkpoints = STATE / "checkpoints" / name

    def progress(step: int, steps: int) -> None:
        if len(fits) == 1 and context.status.unit != "steps":
            context.count("steps", steps, step)
        elif len(fits) == 1:
            context.status.done = step

    def learn(index: int, team: Team) -> coulomb.CoulombNetwork:
        fit = fits[index]
        session = Session(
            checkpoints / fit.name, tasks[index].key, team, context.stopping, progress, settings["checkpoint_seconds"]
        )
        return coulomb.fit(data.examples(fit.trains_on), data.about["targets"], session, seed=fit.seed, **options)

    def save(index: int, path: Path, network: coulomb.CoulombNetwork) -> Facts:
        write_arrays(path, network.state(), {}, packed=True)
        return {"fit": fits[index].name}

    gpus = torch.cuda.device_count()
    split = settings["distribute"]
    if split is None:
        split = len(fits) == 1 and coulomb.split_pays(settings["recipe"], ranks.size, ranks.nodes, gpus * ranks.nodes)
    # A fit's thread count follows from the ranks alone and not from what is done already: its bits depend on it.
    busy = ranks.local_size if split else min(ranks.local_size, math.ceil(len(fits) / ranks.nodes))
    threads = max(1, min(MAX_THREADS, min(cores(), ranks.local_size * cores_per_rank()) // busy))

    def alone(index: int, path: Path) -> Facts:
        torch.set_num_threads(threads)
        return save(index, path, learn(index, Team.alone(ranks.local_rank)))

    if split and ranks.size > 1:
        torch.set_num_threads(threads)
        member = not gpus or ranks.local_rank < gpus  # NCCL wants one rank a GPU
        comm = ranks.among(member)
        with Team.join(comm) if member else Team() as team:
            for task in tasks:
                if not ranks.once(partial(context.has, task)) and member:
                    started, network = time.perf_counter(), learn(task.payload, team)
                    if ranks.leads:
                        context.perform(task, partial(save, network=network), started)
                        context.computed += 1
    pieces = context.spread("pieces", tasks, alone, None if split and ranks.size > 1 else "fits")
    if ranks.leads:
        shutil.rmtree(checkpoints, ignore_errors=True)
    return pieces
