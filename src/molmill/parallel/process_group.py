"""Several MPI ranks that train one network together. MPI adds up their gradients on CPUs, and NCCL on GPUs."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from molmill.training.devices import CPU
from molmill.training.team import Team

JOIN_TIMEOUT = timedelta(minutes=2)


@dataclass(frozen=True)
class ProcessGroup(Team):
    """A team of two or more ranks. `joined` makes one."""

    comm: Any = None  # its mpi4py communicator

    def add_up(self, tensors: Sequence[torch.Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in one message."""
        from mpi4py import MPI

        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        if self.device.type == "cuda":
            dist.all_reduce(flat)
        else:
            self.comm.Allreduce(MPI.IN_PLACE, flat.numpy())
        totals = flat.split([tensor.numel() for tensor in tensors])
        for tensor, total in zip(tensors, totals, strict=True):
            tensor.copy_(total.view_as(tensor))

    def any(self, flag: bool) -> bool:
        """Tell every rank whether the flag is raised on any of them."""
        return bool(self.comm.allreduce(int(flag)))

    def broadcast(self, data: bytes) -> bytes:
        """Give every rank the bytes of rank 0."""
        return self.comm.bcast(data)


@contextmanager
def joined(comm: Any, device: torch.device = CPU) -> Iterator[ProcessGroup]:
    """Form a team of all the ranks of an mpi4py communicator. Either each has a GPU of its own, or none has.

    A process is in one team at a time.
    """
    team = ProcessGroup(rank=comm.rank, size=comm.size, device=device, comm=comm)
    if device.type == "cpu":
        yield team
        return

    team.claim_device()
    dist.init_process_group("nccl", store=_rendezvous(comm), rank=team.rank, world_size=team.size)
    try:
        yield team
    finally:
        dist.destroy_process_group()  # this waits for nobody, so it is safe after an error


def _rendezvous(comm: Any) -> dist.TCPStore:
    """Rank 0 opens the store through which torch connects the ranks, and MPI tells the others its port."""
    hosts = comm.allgather(socket.gethostname())
    if comm.rank == 0:
        host = _meeting_host(hosts)
        store = dist.TCPStore(host, 0, comm.size, is_master=True, timeout=JOIN_TIMEOUT, wait_for_workers=False)
        comm.bcast((host, store.port))
        return store
    host, port = comm.bcast(None)
    return dist.TCPStore(host, port, comm.size, timeout=JOIN_TIMEOUT)


def _meeting_host(hosts: Sequence[str]) -> str:
    """Return rank 0's host name, or the loopback address if all ranks are on one host that its name does not reach.

    That happens on a laptop without a network and in a private network namespace.
    """
    if len(set(hosts)) == 1:
        try:
            with socket.socket() as probe:
                probe.bind((hosts[0], 0))
        except OSError:
            return "127.0.0.1"
    return hosts[0]
