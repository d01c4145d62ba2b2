"""The one kind of layer that the network's blocks are made of."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Linear:
    """An affine map of each atom's features."""

    weight: Tensor  # (inputs, outputs)
    bias: Tensor  # (outputs,)

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map (atoms, inputs) to (atoms, outputs)."""
        return torch.addmm(self.bias, inputs, self.weight)
