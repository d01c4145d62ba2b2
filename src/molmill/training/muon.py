"""Muon: momentum for a weight matrix, with every singular value of the step pushed towards one.

torch's own Muon always orthogonalises in bf16, which a processor without it emulates many times slower, and it takes
the matrices one at a time.
"""

import torch
from torch import Tensor

MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315  # Newton-Schulz coefficients from Jordan et al.'s Muon (2024)


def muon(weights: Tensor, gradients: Tensor, momenta: Tensor, rate: float, decay: float, bf16: bool) -> None:
    """Step a (count, rows, columns) stack of matrices in place. The step is as large as AdamW's at the same rate."""
    momenta.lerp_(gradients, 1 - MOMENTUM)
    tall = weights.shape[1] > weights.shape[2]
    step = gradients.lerp(momenta, MOMENTUM)
    step = (step.mT if tall else step) / (step.norm(dim=(1, 2), keepdim=True) + 1e-20)
    step = step.bfloat16() if bf16 else step
    for _ in range(5):
        gram = step @ step.mT
        step = torch.baddbmm(
            step, torch.baddbmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2]), step, beta=_QUINTIC[0]
        )
    weights.mul_(1 - rate * decay).add_(step.mT if tall else step, alpha=-0.2 * rate * max(weights.shape[1:]) ** 0.5)
