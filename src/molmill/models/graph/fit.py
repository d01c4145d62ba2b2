"""Training one graph network: an L1 loss with missing labels masked, Muon for the matrices and AdamW for the rest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from molmill.descriptors.neighbours import find_neighbours
from molmill.errors import MolmillError
from molmill.models.graph import efforts, ensemble
from molmill.models.graph.inputs import Graph
from molmill.models.graph.network import MATRICES, Outputs, Shape, evaluate, initial_weights
from molmill.models.graph.targets import LOGIT_GAIN, Targets, fit_targets, labels
from molmill.parallel.team import Team
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.examples import Examples
from molmill.training.loop import Session, train
from molmill.training.optimisers import adamw, muon

RATE, WARM_UP = 1e-2, 0.03
DECAY = 12.0  # weight decay times the peak rate times the steps, so that a fit of any length forgets equally often
MAX_ATOMS = 100_000  # of a training structure: its gradients take 2 GB
SAMPLE_ATOMS = 30_000  # that the strength of the messages and the whitening are measured on
USUAL_NEIGHBOURS = 12.0  # within the cutoff in a small molecule; messages are weaker where there are more
SHARE_ATOMS = {False: 400, True: 4000}  # the least of a batch that is worth a core, and a GPU


@dataclass(frozen=True)
class Member:
    """One network of a fit, as a task for the train stage."""

    number: int
    about: Mapping[str, Any]
    pooling: Mapping[str, str]
    shape: Shape
    cutoff: float
    batch: int  # structures
    batch_atoms: int
    epochs: float
    steps: int | None
    seed: int
    decided: Sequence[Target] = field(repr=False)  # a checkpoint knows its fit by the rest, and by the task's key

    def useful_ranks(self, on_gpus: bool) -> int:
        return min(self.batch, self.batch_atoms // SHARE_ATOMS[on_gpus])

    def train(self, examples: Examples[Structures], session: Session) -> dict[str, np.ndarray]:
        """This member's part of the model's state. Every rank of the session's team gets the same."""
        targets = fit_targets(examples, self.about, self.decided)
        count = min(len(examples), math.ceil(SAMPLE_ATOMS * self.batch / self.batch_atoms))
        sample = examples.read(np.arange(count) * len(examples) // count)
        neighbours = len(find_neighbours(sample, self.cutoff).atoms) / len(sample.numbers)
        strength = min(1.0, (USUAL_NEIGHBOURS / max(1.0, neighbours)) ** 0.5)
        batches = Batches(examples, self.batch, self.seed)
        steps = self.steps or math.ceil(self.epochs * batches.per_epoch)
        learner = Fit(self, targets, strength, batches, session.team, steps)
        history = train(learner, session, steps, batches.per_epoch, repr(self))
        weights = {**learner.weights, "whitening": learner.whitening(sample)}
        state = {f"member{self.number:03}/{name}": tensor.detach().cpu().numpy() for name, tensor in weights.items()}
        shared = {**vars(targets), "cutoff": np.array(self.cutoff), "strength": np.array(strength), "history": history}
        return state if self.number else state | shared


def members(
    sizes: np.ndarray, about: Mapping[str, Any], decided: Sequence[Target], settings: Mapping[str, Any], seed: int
) -> list[Member]:
    """`sizes` are the training structures' atom counts."""
    if sizes.max() > MAX_ATOMS:
        raise MolmillError(f"the graph network trains on structures of up to {MAX_ATOMS:,} atoms, not {sizes.max():,}")
    plan = efforts.schedule(settings["effort"], int(sizes.sum()))
    batch = max(1, round(plan.batch_atoms / sizes.mean()))
    shared = (
        about,
        settings["pooling"],
        plan.shape,
        settings["cutoff"] or efforts.CUTOFF,
        batch,
        round(batch * sizes.mean()),
    )
    length = settings["epochs"] or plan.epochs, settings["steps"]
    seeds = np.random.SeedSequence(seed).generate_state(settings["members"] or plan.members).tolist()
    return [Member(number, *shared, *length, own, decided) for number, own in enumerate(seeds)]


def warm(structures: Structures) -> None:
    ensemble.warm(structures, training=True)


class Fit:
    """A member as a learner for the training loop."""

    def __init__(
        self, member: Member, targets: Targets, strength: float, batches: Batches[Structures], team: Team, steps: int
    ) -> None:
        self.member, self.targets, self.strength = member, targets, strength
        self.batches, self.team, self.steps = batches, team, steps
        initial = initial_weights(member.shape, len(targets.output_kinds), member.seed)
        self.weights = {name: tensor.to(team.device).requires_grad_() for name, tensor in initial.items()}
        self.momenta = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items()}
        self.squares = {name: torch.zeros_like(tensor) for name, tensor in self.weights.items() if name not in MATRICES}
        self.scales = torch.tensor(targets.scales, dtype=torch.float32, device=team.device)
        self.recent = torch.ones_like(self.scales)  # each target's error, as a moving average

    def evaluate(self, structures: Structures) -> Outputs:
        graph = Graph.of(structures, self.member.cutoff, self.strength, self.team.device)
        bf16 = self.team.device.type == "cuda" and self.team.fast_bf16
        return evaluate(self.weights, graph, self.targets.output_kinds, self.scales, bf16)

    def gradients(self, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Return each target's mean error in a step's global batch, or its recent one, and the loss's gradients."""
        batch, team = self.batches[step], self.team
        regressed = self.targets.regressed(labels(batch, self.member.about))
        counts = self.scales.new_tensor([np.count_nonzero(~np.isnan(values)) for values in regressed])
        share = team.share(len(batch.numbers))  # of the atoms, which is what takes the time
        middles = batch.offsets[:-1] + batch.sizes // 2
        own = batch[slice(*np.searchsorted(middles, [share.start, share.stop]))] if team.size > 1 else batch
        outputs, sums, surprise = self.evaluate(own), [], []
        regressed = self.targets.regressed(labels(own, self.member.about))
        for index, (values, offset) in enumerate(zip(regressed, self.targets.offsets(own), strict=True)):
            wanted = self.scales.new_tensor((values - offset) / self.targets.scales[index])
            predicted, hardness = outputs.values[index], outputs.hardness[index]
            if np.isnan(values).any():
                wanted, predicted, hardness = (tensor[~wanted.isnan()] for tensor in (wanted, predicted, hardness))
            errors = (predicted - wanted).abs()
            sums.append(errors.sum())
            surprise.append((hardness - (errors.detach() / self.recent[index] + 0.05).log()).square().sum())
        errors, balance = torch.stack(sums), 1 / self.recent  # so that noisy targets do not drown the rest
        loss = ((errors * balance / balance.mean() + torch.stack(surprise)) / counts.clamp(1)).mean()
        for place, index in enumerate(self.targets.two_part, len(counts)):
            loss = loss + self._chance_loss(outputs.values[place], index, own, batch) / len(counts)
        gradients = torch.autograd.grad(loss, list(self.weights.values()), materialize_grads=True)
        errors = errors.detach()
        team.add_up([errors, *gradients])
        return torch.where(counts > 0, errors / counts, self.recent), dict(zip(self.weights, gradients, strict=True))

    def _chance_loss(self, outputs: Tensor, index: int, own: Structures, batch: Structures) -> Tensor:
        """This rank's part of the mean cross entropy of whether a two-part target has another value than usual."""
        values, everyones = (labels(structures, self.member.about)[index] for structures in (own, batch))
        is_other, is_known = map(outputs.new_tensor, (values != self.targets.usual[index], ~np.isnan(values)))
        loss = functional.binary_cross_entropy_with_logits(LOGIT_GAIN * outputs, is_other, is_known, reduction="sum")
        return loss / max(1, int(np.count_nonzero(~np.isnan(everyones))))

    @torch.no_grad()
    def step(self, step: int) -> tuple[Tensor, float]:
        with torch.enable_grad():
            errors, gradients = self.gradients(step)
        self.recent.lerp_(errors.clamp(1e-4), 0.02)
        done = (step + 0.5) / self.steps
        rate, decay = RATE * min(done / WARM_UP, (1 - done) / (1 - WARM_UP)), DECAY / RATE / max(self.steps, 3000)
        parts = self.weights, gradients, self.momenta
        weights, slopes, momenta = ([part[name] for name in MATRICES] for part in parts)
        muon(weights, slopes, momenta, rate, decay, self.team)
        self.weights["filter"].mul_(1 - rate * decay)
        weights, slopes, momenta = ([part[name] for name in self.squares] for part in parts)
        adamw(weights, slopes, momenta, list(self.squares.values()), step, rate, 0)
        return errors.mean(), rate

    def state(self) -> dict[str, Tensor]:
        parts = {"weights": self.weights, "momenta": self.momenta, "squares": self.squares}
        return {f"{part}.{name}": t for part, tensors in parts.items() for name, t in tensors.items()} | {
            "recent": self.recent
        }

    @torch.no_grad()
    def whitening(self, sample: Structures) -> Tensor:
        """The map under which the training atoms' final features have unit length on average, in every direction."""
        features = torch.cat([self.evaluate(batch).features for batch, _ in sample.batches(4096)]).double()
        variances, directions = torch.linalg.eigh(features.T @ features / len(features))
        return (directions * (len(variances) * (variances + 1e-6 * variances[-1])).rsqrt()).float()
