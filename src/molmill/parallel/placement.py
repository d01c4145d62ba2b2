"""Which ranks get a GPU. Each GPU goes to one rank, as every process that touches one holds memory on it."""

import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from molmill.decisions import Decision
from molmill.errors import MolmillError
from molmill.gpus import DeviceChoice
from molmill.parallel.ranks import Ranks
from molmill.training.devices import CPU, Gpu, find_gpus


@dataclass(frozen=True)
class Placement:
    """The devices of a job's ranks."""

    device: torch.device  # of this rank
    gpus: dict[int, Gpu]  # by the rank that has each
    remark: str  # why some node's GPU stays unused, or ""

    @property
    def in_words(self) -> str:
        """The GPUs in use, as in "2 × NVIDIA H100", or else "the CPU"."""
        counts = Counter(gpu.name for gpu in self.gpus.values())
        return " and ".join(f"{count} × {name}" for name, count in counts.items()) or "the CPU"

    @property
    def decisions(self) -> list[Decision]:
        """What to tell the user. There is nothing to tell on a machine without a GPU."""
        if not self.gpus and not self.remark:
            return []
        return [Decision("device", self.in_words, self.remark or "torch can use it", "--device")]


def place_ranks(ranks: Ranks, choice: DeviceChoice) -> Placement:
    """Give out the GPUs, and write into the log who has which. Every rank must call this."""
    try:
        visible, remark = find_gpus(choice)
    except MolmillError as error:
        raise MolmillError(f"on {socket.gethostname()}, {error}") from None
    seen = ranks.allgather((visible, remark))
    gpus = _one_each([own for own, _ in seen])
    placement = Placement(
        device=gpus[ranks.rank].device if ranks.rank in gpus else CPU,
        gpus=gpus,
        remark=next((remark for _, remark in seen if remark), ""),
    )
    if ranks.is_root:
        holders = [f"rank {rank} has GPU {gpu.number} ({gpu.uuid})" for rank, gpu in gpus.items()]
        print("; ".join(filter(None, [f"devices: {placement.in_words}", *holders, placement.remark])), flush=True)
    return placement


def _one_each(visible: Sequence[Sequence[Gpu]]) -> dict[int, Gpu]:
    """Each rank in turn takes the first free GPU that it sees. Slurm may show each rank others, all numbered from 0."""
    gpus: dict[int, Gpu] = {}
    taken: set[str] = set()
    for rank, own in enumerate(visible):
        if free := [gpu for gpu in own if gpu.uuid not in taken]:
            gpus[rank] = free[0]
            taken.add(free[0].uuid)
    return gpus
