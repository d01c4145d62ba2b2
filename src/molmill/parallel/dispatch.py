"""Handing out items of work one at a time: the root sends each to a free rank, and that rank sends back its result."""

import time
from collections.abc import Callable, Iterable, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

ROOT = 0
MOST_RANKS_FOR_A_WORKING_ROOT = 16  # with more, the root only hands out, unless there is at most one item for each rank
SHORTEST_PAUSE, LONGEST_PAUSE = 0.001, 0.02  # seconds between polls


class Dispatcher(Generic[T, R]):
    """The root's side of `Ranks.map`. The root does its own items in a thread, so that it can hand out meanwhile."""

    def __init__(self, comm: Any, turns: Sequence[int], work: Callable[[T], R], on_result: Callable[[R], None]) -> None:
        self._comm, self._work, self._on_result = comm, work, on_result
        self._free = list(turns)
        self._results: dict[int, R] = {}
        self._thread = ThreadPoolExecutor(1)
        self._own: tuple[int, Future[R]] | None = None  # the index of the root's own item, and its coming result

    def run(self, items: Iterable[T]) -> list[R]:
        """Hand out all the items, dismiss the other ranks, and return the results in the items' order."""
        is_one_round = isinstance(items, Sized) and len(items) <= len(self._free)
        if len(self._free) > MOST_RANKS_FOR_A_WORKING_ROOT and not is_one_round:
            self._free = [rank for rank in self._free if rank != ROOT]
        workers = len(self._free)

        began_reading = time.monotonic()
        for index, item in enumerate(items):
            reading_seconds = time.monotonic() - began_reading
            rank = self._next_in_turn() if index < workers else self._next_free(reading_seconds)
            self._hand_out(rank, index, item)
            began_reading = time.monotonic()

        self._collect_until(lambda: len(self._free) == workers)
        self._thread.shutdown()
        for rank in range(1, self._comm.size if self._comm else 1):
            self._comm.send(None, dest=rank)
        return [self._results[index] for index in range(len(self._results))]

    def _next_in_turn(self) -> int:
        """Each rank gets one of the first items."""
        self._collect()
        return self._free[0]

    def _next_free(self, reading_seconds: float) -> int:
        """The root is the last choice, since its own work slows the reading of the items.

        It waits for another rank for as long as the last item took to read.
        """
        deadline = time.monotonic() + (reading_seconds if self._comm else 0)

        def can_choose() -> bool:
            is_other_free = any(rank != ROOT for rank in self._free)
            return is_other_free or (ROOT in self._free and time.monotonic() >= deadline)

        self._collect_until(can_choose)
        return max(self._free)

    def _hand_out(self, rank: int, index: int, item: T) -> None:
        self._free.remove(rank)
        if rank == ROOT:
            self._own = index, self._thread.submit(self._work, item)
        else:
            self._comm.send((index, item), dest=rank)

    def _collect_until(self, condition: Callable[[], bool]) -> None:
        started = time.monotonic()
        self._collect()
        while not condition():
            pause = _pause_after(time.monotonic() - started) if self._comm else 0.1
            if self._own:
                wait([self._own[1]], pause)
            else:
                time.sleep(pause)
            self._collect()

    def _collect(self) -> None:
        if self._own and self._own[1].done():
            index, future = self._own
            self._own = None
            self._accept(ROOT, index, future.result())
        while self._comm and self._comm.iprobe():
            rank, index, result = self._comm.recv()
            self._accept(rank, index, result)

    def _accept(self, rank: int, index: int, result: R) -> None:
        self._results[index] = result
        self._free.append(rank)
        self._on_result(result)


def serve(comm: Any, work: Callable[[T], R]) -> None:
    """Do the items that the root sends, until it sends None. This is every other rank's side of `Ranks.map`."""
    while True:
        sleep_until(lambda: comm.iprobe(source=ROOT))
        message = comm.recv(source=ROOT)
        if message is None:
            return
        index, item = message
        comm.send((comm.rank, index, work(item)), dest=ROOT)


def sleep_until(is_ready: Callable[[], bool]) -> None:
    """Poll ever more slowly. MPI's own waiting spins, and would take a core from a rank that works with threads."""
    started = time.monotonic()
    while not is_ready():
        time.sleep(_pause_after(time.monotonic() - started))


def _pause_after(waited: float) -> float:
    """Return the seconds until the next poll, which add at most a fiftieth to a wait."""
    return min(LONGEST_PAUSE, SHORTEST_PAUSE + waited / 50)
