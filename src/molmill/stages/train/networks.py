"""Training a model's networks. Each is a task for one rank, or for a team of them if ranks are spare and it pays."""

import math
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from molmill.decisions import Decision
from molmill.display import counted
from molmill.errors import InterruptionError
from molmill.models.interface import NetworkTask, State
from molmill.models.kinds import can_use_gpu
from molmill.models.settings import NetworkSettings
from molmill.parallel.launchers import cores_per_rank
from molmill.parallel.machine import cpus
from molmill.parallel.placement import Placement, place_ranks
from molmill.parallel.process_group import ProcessGroup, joined
from molmill.parallel.wishes import Wishes
from molmill.runtime.context import Context, Task
from molmill.storage.arrays import write_arrays
from molmill.storage.receipts import STATE, Receipt
from molmill.training.examples import Examples
from molmill.training.loop import Session
from molmill.training.team import Team

MAX_THREADS = 8  # the batches are too small for more


@dataclass(frozen=True)
class _Layout:
    """How the ranks are used. A network's bits depend on this, so it must not depend on what is done already."""

    able_ranks: list[int]  # those with a GPU of their own, or all of them where there is no GPU
    team_size: int
    teams: int
    threads: int  # of each rank that trains


@dataclass
class NetworkTraining:
    """The training of all the networks of one job. A task's payload is its position in `networks`."""

    context: Context
    settings: NetworkSettings
    networks: Sequence[NetworkTask]
    tasks: Sequence[Task]
    examples_of: Callable[[int], Examples[Any]]

    def run(self) -> list[Decision]:
        """Train every network that is not stored yet, and list all their receipts as the job's pieces.

        Return the decision about the device, if there was one to take.
        """
        context = self.context
        if context.is_forced:
            context.ranks.from_root(self._remove_checkpoints)
        context.stop.graceful = True
        wanted = Wishes.from_environment().device
        placement = place_ranks(context.ranks, wanted if can_use_gpu(self.networks[0].fit.description) else "cpu")
        layout = self._layout(placement)
        if context.ranks.is_root:
            team = f"{counted(layout.team_size, 'rank')} with {counted(layout.threads, 'thread')} each"
            print(f"training {counted(layout.teams, 'network')} at a time, each on {team}", flush=True)

        torch.set_num_threads(layout.threads)
        if layout.team_size > 1:
            self._train_in_teams(layout, placement.device)
        else:
            self._train_alone(layout, placement.device)
        context.ranks.from_root(self._remove_checkpoints)
        return placement.decisions

    def _layout(self, placement: Placement) -> _Layout:
        ranks = self.context.ranks
        able_ranks = list(placement.gpus or range(ranks.size))

        if self.settings.distribute is None:
            ranks_for_each = len(able_ranks) // len(self.tasks)
            team_size = max(1, min(ranks_for_each, self.networks[0].useful_ranks(bool(placement.gpus))))
        else:
            team_size = len(able_ranks) if self.settings.distribute else 1
        teams = min(len(self.tasks), len(able_ranks) // team_size)

        # The ranks that train take over the cores of their node's idle ones.
        busy_on_node = min(ranks.local_size, math.ceil(teams * team_size / ranks.nodes))
        cores_on_node = min(cpus(), ranks.local_size * cores_per_rank())
        threads = max(1, min(MAX_THREADS, cores_on_node // busy_on_node))
        return _Layout(able_ranks, team_size, teams, threads)

    def _train_alone(self, layout: _Layout, device: torch.device) -> None:
        team = Team(device=device)

        def work(number: int, path: Path) -> None:
            torch.set_num_threads(layout.threads)  # again, since the root works in a thread of its own
            _save(self._train(number, team), path)

        self.context.run_tasks("pieces", self.tasks, work, unit="networks", workers=layout.able_ranks)

    def _train_in_teams(self, layout: _Layout, device: torch.device) -> None:
        """Consecutive ranks form a team, and the teams take the tasks in turn. The ranks that are left over wait."""
        ranks = self.context.ranks
        members = layout.able_ranks[: layout.teams * layout.team_size]
        number = members.index(ranks.rank) // layout.team_size if ranks.rank in members else layout.teams
        comm = ranks.subgroup(number)

        found: list[Receipt] = []
        made: list[Receipt] = []
        if number < layout.teams:
            with joined(comm, device) as team, suppress(InterruptionError):
                for task in self.tasks[number :: layout.teams]:
                    self._train_together(task, team, found, made)

        outcomes = ranks.allgather((found, made))
        self.context.computed += sum(len(own_made) for _, own_made in outcomes)
        by_path = {receipt.path: receipt for own_found, own_made in outcomes for receipt in own_found + own_made}
        if len(by_path) < len(self.tasks):
            raise InterruptionError
        self.context.receipts["pieces"] = [by_path[task.path] for task in self.tasks]

    def _train_together(self, task: Task, team: ProcessGroup, found: list[Receipt], made: list[Receipt]) -> None:
        """The team's first rank looks for the result and stores it, and adds its receipt to `found` or to `made`."""
        stored = self.context.find(task) if team.rank == 0 else None
        if stored:
            found.append(stored)
        if team.any(stored is not None):
            return
        started = time.perf_counter()
        state = self._train(task.payload, team)
        if team.rank == 0:
            made.append(self.context.perform(task, lambda _, path: _save(state, path), started))

    def _train(self, number: int, team: Team) -> State:
        task = self.tasks[number]
        team.claim_device()
        session = Session(
            checkpoint=self._checkpoints / Path(task.path).stem,
            key=task.key,
            team=team,
            stop=self.context.stop.is_pending,
            progress=self._show_steps,
            checkpoint_seconds=self.settings.checkpoint_seconds,
        )
        return self.networks[number].train(self.examples_of(number), session)

    def _show_steps(self, step: int, steps: int) -> None:
        """If all the networks train at once, the steps of the root's tell the progress better than their count."""
        status = self.context.status
        if len(self.tasks) > self.context.ranks.size:
            return
        if status.unit == "steps":
            status.done = step
        else:
            status.begin("steps", total=steps, done=step)

    @property
    def _checkpoints(self) -> Path:
        return STATE / "checkpoints" / self.context.job.name

    def _remove_checkpoints(self) -> None:
        shutil.rmtree(self._checkpoints, ignore_errors=True)


def _save(state: State, path: Path) -> None:
    write_arrays(path, state, {}, packed=True)
