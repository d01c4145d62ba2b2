"""Optimiser steps on plain tensors, so that a learner's whole state is its own to checkpoint."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw as torch_adamw

MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315  # Newton-Schulz coefficients from Jordan et al.'s Muon (2024)


def muon(weights: Tensor, gradients: Tensor, momenta: Tensor, rate: float, decay: float, bf16: bool) -> None:
    """Step a (count, rows, columns) stack of matrices in place. The step is as large as AdamW's at the same rate.

    This is momentum with every singular value pushed towards one. torch's own Muon always does that in bf16, which a
    processor without it emulates many times slower, and takes the matrices one at a time.
    """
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


def adamw(
    weights: Sequence[Tensor], gradients: Sequence[Tensor], momenta: Sequence[Tensor], squares: Sequence[Tensor],
    step: int, rate: float, decay: float,
) -> None:  # fmt: skip
    """Take the 0-based `step` in place."""
    counters = [torch.full((), float(step), device=weight.device) for weight in weights]
    torch_adamw(
        [*weights], [gradient.contiguous() for gradient in gradients], [*momenta], [*squares], [], counters, fused=True,
        lr=rate, beta1=0.9, beta2=0.99, eps=1e-8, weight_decay=decay, amsgrad=False, maximize=False,
    )  # fmt: skip
