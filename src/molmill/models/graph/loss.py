"""The loss: each target's mean absolute error, the misses of the errors that the network expects, and cross entropy.

The rows of all the outputs lie end to end, the targets' first and then those of the two-part targets' chances. A label
that is missing has the weight 0, so no shape depends on the labels and nothing is read back from a GPU.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from molmill.models.graph.baselines import LOGIT_GAIN, Baselines
from molmill.models.graph.inputs import Graph
from molmill.models.graph.readout import ATOM_READOUTS, Outputs
from molmill.structures import Structures
from molmill.targets import Target


@dataclass(frozen=True)
class Labels:
    """What the network should give for one rank's share of a batch."""

    values: Tensor  # (rows,) less the baseline and over the scale; for a chance, 1 if the value is not the usual one
    weights: Tensor  # (rows,) one over the number of that output's labels in the whole batch, or 0
    targets: Tensor  # (the targets' rows,) int64, the position of each row's target
    are_labelled: Tensor  # (targets,) bool, whether the whole batch has a label

    @classmethod
    def of(
        cls, own: Structures, batch: Structures, graph: Graph, targets: Sequence[Target], baselines: Baselines
    ) -> "Labels":
        """Take the labels of `own`, which is a part of `batch`, with as many rows as its graph has after padding."""
        wanted = _output_labels(own, targets, baselines)
        in_batch = wanted if own is batch else _output_labels(batch, targets, baselines)
        counts = np.array([np.count_nonzero(~np.isnan(labels)) for labels in in_batch])
        for index, baseline in enumerate(baselines.values(own)):
            wanted[index] = (wanted[index] - baseline) / baselines.scales[index]

        readouts = baselines.output_readouts
        lengths = [len(graph.numbers if readout in ATOM_READOUTS else graph.charges) for readout in readouts]
        values = np.full(sum(lengths), np.nan)
        for start, labels in zip(np.cumsum([0, *lengths]), wanted, strict=False):
            values[start : start + len(labels)] = labels
        outputs = np.repeat(np.arange(len(readouts)), lengths)
        is_known = ~np.isnan(values)
        return cls(
            values=torch.from_numpy(np.where(is_known, values, 0)).float(),
            weights=torch.from_numpy(is_known / counts.clip(1)[outputs]).float(),
            targets=torch.from_numpy(outputs[outputs < len(targets)]),
            are_labelled=torch.from_numpy(counts[: len(targets)] > 0),
        )


def _output_labels(structures: Structures, targets: Sequence[Target], baselines: Baselines) -> list[np.ndarray]:
    """Return each output's labels as they are, with NaN where one is missing."""
    labels = baselines.regressed_labels(structures, targets)
    for index in baselines.two_part:
        values = targets[index].labels(structures)
        labels.append(np.where(np.isnan(values), np.nan, values != targets[index].usual_value))
    return labels


def loss_and_errors(outputs: Outputs, labels: Labels, recent_errors: Tensor) -> tuple[Tensor, Tensor]:
    """Return this rank's part of the loss, and of the (targets,) mean scaled errors."""
    count, rows = len(recent_errors), len(labels.targets)
    wanted, weights = labels.values[:rows], labels.weights[:rows]
    absolute = (torch.cat(outputs.values[:count]) - wanted).abs()
    errors = torch.zeros_like(recent_errors).index_add(0, labels.targets, weights * absolute)
    balance = 1 / recent_errors  # so that noisy targets do not drown the rest
    loss = (errors * balance / balance.mean()).sum()

    log_actual = (absolute.detach() * balance.index_select(0, labels.targets) + 0.05).log()
    loss = loss + (weights * (torch.cat(outputs.log_expected_errors[:count]) - log_actual).square()).sum()

    if chances := outputs.values[count:]:
        logits = LOGIT_GAIN * torch.cat(chances)
        loss = loss + functional.binary_cross_entropy_with_logits(
            logits, labels.values[rows:], labels.weights[rows:], reduction="sum"
        )
    return loss / count, errors.detach()
