import torch

from molmill.training.optimisers import adamw


def test_adamw_takes_the_steps_of_torchs_optimiser():
    torch.manual_seed(0)
    ours, momentum, square = torch.randn(5, 3), torch.zeros(5, 3), torch.zeros(5, 3)
    theirs = torch.nn.Parameter(ours.clone())
    optimiser = torch.optim.AdamW([theirs], lr=0.1, betas=(0.9, 0.99), weight_decay=0.2)
    for step in range(4):
        theirs.grad = torch.randn(5, 3)
        adamw([ours], [theirs.grad], [momentum], [square], torch.tensor(1.0 * step), torch.tensor(0.1), decay=0.2)
        optimiser.step()
    torch.testing.assert_close(ours, theirs.detach())
