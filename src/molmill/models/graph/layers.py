"""The one kind of layer that the network's blocks are made of."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Linear:
    """An affine map of each atom's features."""

    weight: Tensor  # (inputs, outputs)
    bias: Tensor  # (outputs,)
    bf16: bool = False  # whether it multiplies in bf16; its result is float32 either way

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (atoms, inputs) to (atoms, outputs)."""
        if not self.bf16:
            return torch.addmm(self.bias, inputs, self.weight)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return torch.addmm(self.bias, inputs, self.weight).float()
