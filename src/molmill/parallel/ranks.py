"""The MPI ranks of one stage, and the dealing of work to them. One rank alone needs no MPI."""

import os
import time
from collections.abc import Callable, Iterable, Sized
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NoReturn, TypeVar

from molmill.parallel.world import join_world

T = TypeVar("T")
R = TypeVar("R")

DEDICATED = 16  # with more ranks than this, rank 0 only deals, unless there is one item a rank at most
_NAP = 0.002  # seconds; MPI's own waiting spins, and would take a core from a rank that works with threads


class Ranks:
    def __init__(self, comm: Any = None) -> None:
        self.comm = comm
        self.rank: int = comm.rank if comm else 0
        self.size: int = comm.size if comm else 1
        self.local_rank, self.local_size = 0, 1
        if comm:
            from mpi4py import MPI

            node = comm.Split_type(MPI.COMM_TYPE_SHARED)
            self.local_rank, self.local_size = node.rank, node.size
            node.Free()
        places = self.everyones((self.local_rank, self.rank))
        self.nodes = sum(local == 0 for local, _ in places)
        self._turns = [rank for _, rank in sorted(places)]  # a few long tasks then land on different nodes

    @classmethod
    def start(cls, asked: int) -> "Ranks":
        return cls(join_world(asked) if asked > 1 else None)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def abort(self, code: int) -> NoReturn:
        """End every rank: one that merely exits would leave the others waiting."""
        if self.comm:
            self.comm.Abort(code)
        os._exit(code)

    def barrier(self) -> None:
        if self.comm:
            request = self.comm.Ibarrier()
            _await(request.Test)

    def once(self, compute: Callable[[], T]) -> T:
        """Compute on rank 0, and give every rank the result."""
        value: Any = compute() if self.leads else None
        self.barrier()
        return self.comm.bcast(value) if self.comm else value

    def everyones(self, value: T) -> list[T]:
        self.barrier()
        return self.comm.allgather(value) if self.comm else [value]

    def among(self, number: int) -> Any:
        """A communicator of the ranks that give this number."""
        return self.comm.Split(number, self.rank)

    def deal(self, items: Iterable[T], work: Callable[[T], R], done: Callable[[R], None] = lambda _: None) -> list[R]:
        """Give each item to the next free rank. All ranks call this; only rank 0 draws items and gets the results."""
        if self.leads:
            return self._lead(items, work, done)
        while True:
            _await(lambda: self.comm.iprobe(source=0))
            if (message := self.comm.recv(source=0)) is None:
                return []
            self.comm.send((self.rank, message[0], work(message[1])), dest=0)

    def _lead(self, items: Iterable[T], work: Callable[[T], R], done: Callable[[R], None]) -> list[R]:
        results: dict[int, R] = {}
        few = isinstance(items, Sized) and len(items) <= self.size
        free = self._turns[int(self.size > DEDICATED and not few) :]
        workers = len(free)
        own: list[Future[tuple[int, int, R]]] = []

        def collect() -> None:
            finished = [own.pop().result()] if own and own[0].done() else []
            while self.comm and self.comm.iprobe():
                finished.append(self.comm.recv())
            for rank, index, result in finished:
                results[index] = result
                free.append(rank)
                done(result)

        def collect_until(enough: Callable[[], bool]) -> None:
            collect()
            while not enough():
                wait(own, _NAP if self.comm else 0.1) if own else time.sleep(_NAP)
                collect()

        pool = ThreadPoolExecutor(1)  # rank 0 works in a thread, so that it can deal meanwhile
        drawing = time.monotonic()
        for index, item in enumerate(items):
            # Each rank gets one of the first items. After that rank 0 is the last choice, as it also draws them:
            # where that is slow, it waits as long again for another rank before its own work slows the drawing.
            patience = 2 * time.monotonic() - drawing if self.comm and index >= workers else 0
            collect_until(lambda end=patience: any(free) or (bool(free) and time.monotonic() >= end))  # type: ignore[misc]
            free.remove(rank := free[0] if index < workers else max(free))
            if rank:
                self.comm.send((index, item), dest=rank)
            else:
                own.append(pool.submit(lambda index, item: (0, index, work(item)), index, item))
            drawing = time.monotonic()
        collect_until(lambda: len(free) == workers)
        pool.shutdown()
        for rank in range(1, self.size):
            self.comm.send(None, dest=rank)
        return [results[index] for index in range(len(results))]


def _await(ready: Callable[[], bool]) -> None:
    started = time.monotonic()
    while not ready():
        time.sleep(min(10 * _NAP, _NAP / 10 + (time.monotonic() - started) / 50))
