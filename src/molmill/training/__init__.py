"""Splits, the training loop, checkpoints and metrics."""
