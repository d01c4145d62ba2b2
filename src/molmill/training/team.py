"""All that a network's training knows of the processes which share it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from molmill.structures import Structures
from molmill.training.devices import CPU


@dataclass(frozen=True)
class Team:
    """This process's place among those that train one network together.

    This class is the team of one, in which nothing has to be exchanged. `parallel.process_group` has the team of
    several MPI ranks, which replaces `add_up`, `any` and `broadcast`. Every member must make the same calls to those
    three, in the same order.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = CPU

    def add_up(self, tensors: Sequence[torch.Tensor]) -> None:
        """Replace each tensor by its sum over the members.

        With each member's loss divided by the whole batch's size, the sum of the gradients is their exact average
        even when the shares are unequal.
        """

    def any(self, flag: bool) -> bool:
        """Tell every member whether the flag is raised on any of them."""
        return flag

    def broadcast(self, data: bytes) -> bytes:
        """Give every member the bytes of the first."""
        return data

    def share(self, count: int) -> slice:
        """Return this member's part of a batch of `count` rows. It is empty if there are more members than rows."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def own_structures(self, batch: Structures) -> Structures:
        """Return this member's part of a batch.

        The team shares out the atoms, which take the time. A structure goes to whoever has its middle atom.
        """
        if self.size == 1:
            return batch
        atoms = self.share(len(batch.numbers))
        middles = batch.offsets[:-1] + batch.sizes // 2
        first, last = np.searchsorted(middles, [atoms.start, atoms.stop])
        return batch[first:last]

    def claim_device(self) -> None:
        """Make the team's GPU the current one, which CUDA records for each thread."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    @property
    def fast_bf16(self) -> bool:
        """Whether the device multiplies bf16 in hardware. Emulating it is slower than float32."""
        if self.device.type == "cuda":
            return torch.cuda.get_device_capability(self.device)[0] >= 8
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
