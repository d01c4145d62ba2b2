"""The ranks that train one network together, as a torch process group started from MPI."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

CPU = torch.device("cpu")
JOIN_TIMEOUT = timedelta(minutes=2)


@dataclass(frozen=True)
class Team:
    """This process's place among the ranks of one fit. `Team()` is one process on the CPU.

    Every rank must make the same calls in the same order. A process is in one joined team at a time, and leaves it
    with `leave` or a `with` block.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = CPU
    comm: Any = None  # its mpi4py communicator, which adds up on a CPU in a fraction of the time that gloo takes

    @classmethod
    def alone(cls, local_rank: int = 0) -> Team:
        """Work alone, on the GPU of this rank of the node if there are GPUs."""
        if not torch.cuda.is_available():
            return cls()
        return cls(device=torch.device("cuda", local_rank % torch.cuda.device_count()))

    @classmethod
    def join(cls, comm: Any) -> Team:
        """Form a team of all the ranks of an mpi4py communicator."""
        rank, size = comm.Get_rank(), comm.Get_size()
        hosts = comm.allgather(socket.gethostname())
        device = cls.alone(hosts[:rank].count(hosts[rank])).device
        if size == 1:
            return cls(device=device)
        gpus = comm.allgather(str(torch.cuda.get_device_properties(device).uuid) if device.type == "cuda" else None)
        # NCCL refuses two ranks on one GPU. A checkpoint always goes through gloo.
        backend = "cpu:gloo,cuda:nccl" if all(gpus) and len(set(gpus)) == size else "gloo"
        if rank == 0:
            host = _meeting_host(hosts)
            store = dist.TCPStore(host, 0, size, is_master=True, timeout=JOIN_TIMEOUT, wait_for_workers=False)
            comm.bcast((host, store.port))
        else:
            host, port = comm.bcast(None)
            store = dist.TCPStore(host, port, size, timeout=JOIN_TIMEOUT)
        team = cls(rank, size, device, comm)
        team.claim_device()
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
        return team

    def leave(self) -> None:
        """Close the team's connections. This waits for nobody, so it is safe after an error."""
        if self.size > 1 and dist.is_initialized():
            dist.destroy_process_group()

    def __enter__(self) -> Team:
        return self

    def __exit__(self, *_: object) -> None:
        self.leave()

    def claim_device(self) -> None:
        """Make the team's GPU the current one, which CUDA records for each thread."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    @property
    def fast_bf16(self) -> bool:
        """Whether this rank's device multiplies bf16 in hardware. Emulating it is slower than float32."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_capability(self.device)[0] >= 8
        return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())

    def share(self, count: int) -> slice:
        """This rank's part of a global batch. It is empty if there are more ranks than rows."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def add_up(self, tensors: Sequence[torch.Tensor]) -> None:
        """Replace each tensor by its sum over the ranks, in one message.

        With each rank's loss divided by the global batch's size, the sum of the gradients is their exact average
        even when the shares are unequal.
        """
        if self.size == 1:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        if self.device.type == "cuda":
            dist.all_reduce(flat)
        else:
            from mpi4py import MPI

            self.comm.Allreduce(MPI.IN_PLACE, flat.numpy())
        for tensor, total in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))

    def any(self, flag: bool) -> bool:
        """Tell every rank whether the flag is raised on any of them."""
        return flag if self.size == 1 else bool(self.comm.allreduce(int(flag)))

    def broadcast(self, data: bytes) -> bytes:
        """Give every rank the bytes of rank 0, which must not be empty."""
        if self.size == 1:
            return data
        length = torch.tensor([len(data)])
        dist.broadcast(length, 0)
        buffer = bytearray(data) if self.rank == 0 else bytearray(int(length))
        dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
        return bytes(buffer)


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
