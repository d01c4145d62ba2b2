"""Optimiser steps on plain tensors, so that a learner's whole state is its own to checkpoint.

The step number and the learning rate are float32 tensors on the weights' device, so that a step can be replayed.

This is the only module that uses a part of torch whose signature torch does not promise to keep: its functional AdamW.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw as torch_adamw

from molmill.training.team import Team

WARM_UP = 0.03  # the share of the steps in which the learning rate rises
MOMENTUM = 0.95
_QUINTIC = 3.4445, -4.7750, 2.0315  # Newton-Schulz coefficients from Jordan et al.'s Muon (2024)


def rate_share(step: int, steps: int) -> float:
    """Return the share of the peak learning rate for a 0-based step. It rises briefly, and then falls linearly to 0."""
    done = (step + 0.5) / steps
    return min(done / WARM_UP, (1 - done) / (1 - WARM_UP))


def muon(
    weights: Sequence[Tensor], gradients: Sequence[Tensor], momenta: Sequence[Tensor],
    rate: Tensor, decay: float, team: Team,
) -> None:  # fmt: skip
    """Step (count, rows, columns) stacks of matrices in place. The step is as large as AdamW's at the same rate.

    This is momentum with every singular value pushed towards one, for which the ranks take the stacks in turn. torch's
    own Muon always does that in bf16, which a processor without it emulates many times slower.
    """
    steps = []
    for index, (gradient, momentum) in enumerate(zip(gradients, momenta, strict=True)):
        momentum.lerp_(gradient, 1 - MOMENTUM)
        if index % team.size == team.rank:
            steps.append(_orthogonalised(gradient.lerp(momentum, MOMENTUM), team.fast_bf16))
        else:
            steps.append(torch.zeros_like(gradient))
    team.add_up(steps)
    kept = 1 - rate * decay
    for weight, step in zip(weights, steps, strict=True):
        weight.mul_(kept).addcmul_(step, rate, value=-0.2 * max(weight.shape[1:]) ** 0.5)


def _orthogonalised(stack: Tensor, bf16: bool) -> Tensor:
    if stack.shape[1] > stack.shape[2]:
        return _orthogonalised(stack.mT, bf16).mT
    stack = stack / (stack.norm(dim=(1, 2), keepdim=True) + 1e-20)
    stack = stack.bfloat16() if bf16 else stack
    for _ in range(5):
        gram = stack @ stack.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=_QUINTIC[1], alpha=_QUINTIC[2])
        stack = torch.baddbmm(stack, polynomial, stack, beta=_QUINTIC[0])
    return stack.float()


def adamw(
    weights: Sequence[Tensor], gradients: Sequence[Tensor], momenta: Sequence[Tensor], squares: Sequence[Tensor],
    step: Tensor, rate: Tensor, decay: float,
) -> None:  # fmt: skip
    """Take AdamW's 0-based `step` in place. `momenta` and `squares` are its two moving averages of the gradients."""
    counters = list(step.repeat(len(weights)))  # torch adds one to each
    torch_adamw(
        [*weights], [gradient.contiguous() for gradient in gradients], [*momenta], [*squares], [], counters, fused=True,
        lr=rate, beta1=0.9, beta2=0.99, eps=1e-8, weight_decay=decay, amsgrad=False, maximize=False,
    )  # fmt: skip
