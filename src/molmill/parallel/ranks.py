"""The MPI ranks of one job. A rank that is alone needs no MPI."""

import os
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn, TypeVar

from molmill.parallel.dispatch import Dispatcher, serve, sleep_until
from molmill.parallel.world import join_world

T = TypeVar("T")
R = TypeVar("R")


class Ranks:
    """This process's view of the ranks. Rank 0 is the root. Every rank must call the methods in the same order."""

    def __init__(self, comm: Any = None) -> None:
        self.comm = comm  # an mpi4py communicator, or None for a rank that is alone
        self.rank: int = comm.rank if comm else 0
        self.size: int = comm.size if comm else 1
        self.local_rank, self.local_size = _place_on_node(comm) if comm else (0, 1)
        local_ranks = self.allgather(self.local_rank)
        self.nodes = local_ranks.count(0)
        # Each node's first rank comes before any node's second, so that a few long tasks land on different nodes.
        self._turns = sorted(range(self.size), key=lambda rank: local_ranks[rank])

    @classmethod
    def start(cls, expected: int) -> "Ranks":
        """Start MPI, unless the launcher was asked for only one rank."""
        return cls(join_world(expected) if expected > 1 else None)

    @property
    def is_root(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    def abort(self, code: int) -> NoReturn:
        """End every rank. One that merely exits would leave the others waiting."""
        if self.comm:
            self.comm.Abort(code)
        os._exit(code)

    def barrier(self) -> None:
        """Wait for all the ranks, without using a core meanwhile."""
        if self.comm:
            request = self.comm.Ibarrier()
            sleep_until(request.Test)

    def from_root(self, compute: Callable[[], T]) -> T:
        """Compute a value on the root alone, and give it to every rank."""
        value: Any = compute() if self.is_root else None
        self.barrier()
        return self.comm.bcast(value) if self.comm else value

    def allgather(self, value: T) -> list[T]:
        """Give every rank the values of all the ranks, in the order of their numbers."""
        self.barrier()
        return self.comm.allgather(value) if self.comm else [value]

    def subgroup(self, number: int) -> Any:
        """Return an mpi4py communicator of the ranks that give the same number."""
        return self.comm.Split(number, self.rank)

    def map(
        self,
        work: Callable[[T], R],
        items: Iterable[T],
        on_result: Callable[[R], None] = lambda result: None,
        workers: Collection[int] | None = None,
    ) -> list[R]:
        """Have `work` done on each item by whichever rank is free, of all the ranks or of those in `workers`.

        Only the root reads `items`, calls `on_result` and gets the results, which are in the items' order. The other
        ranks get an empty list.
        """
        if not self.is_root:
            serve(self.comm, work)
            return []
        turns = [rank for rank in self._turns if workers is None or rank in workers]
        return Dispatcher(self.comm, turns, work, on_result).run(items)


def _place_on_node(comm: Any) -> tuple[int, int]:
    """Return this rank's number among those of its node, and how many those are."""
    from mpi4py import MPI

    node = comm.Split_type(MPI.COMM_TYPE_SHARED)
    place = node.rank, node.size
    node.Free()
    return place
