"""Trained graph networks as a predictor: the mean of its members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from molmill.descriptors.neighbours import too_crowded
from molmill.errors import MolmillError
from molmill.lanes import SINGLES
from molmill.models.graph.inputs import Graph
from molmill.models.graph.network import Shape, Weights, evaluate, initial_weights
from molmill.models.graph.targets import LOGIT_GAIN, Targets, per_atom
from molmill.models.kinds import Estimates
from molmill.parallel.team import CPU
from molmill.structures import Structures

CHUNK_ATOMS = {"cpu": 1024, "cuda": 65536}  # at once; on a CPU their features then stay in the cache


@dataclass(frozen=True, eq=False)
class Ensemble:
    names: tuple[str, ...]
    targets: Targets
    cutoff: float  # Å
    strength: float
    members: tuple[Weights, ...]  # each with its `whitening` of the final features

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray], names: Sequence[str]) -> "Ensemble":
        members: dict[str, dict[str, torch.Tensor]] = {}
        for key in sorted(key for key in state if key.startswith("member")):
            members.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = torch.tensor(state[key])
        usual = state.get("usual", np.full(len(names), np.nan))  # model format 1 has no two-part targets
        targets = Targets(state["elements"], state["readouts"], state["baselines"], state["scales"], usual)
        for weights in members.values():
            _check(weights, len(targets.output_kinds))
        return cls(tuple(names), targets, float(state["cutoff"]), float(state["strength"]), tuple(members.values()))

    def refusals(self, structures: Structures) -> dict[int, str]:
        causes = too_crowded(structures, lambda _: self.cutoff)
        for name, kind in zip(self.names, self.targets.kinds, strict=True):
            if kind in ("dipole", "extent"):
                periodic = np.flatnonzero(structures.periodic).tolist()
                causes |= dict.fromkeys(periodic, f'it is periodic, and "{name}" is a molecule\'s {kind}')
        return causes

    @torch.inference_mode()
    def predict(self, structures: Structures) -> Estimates:
        """The doubts: the error that the networks expect, how unusual their features are, and how far they disagree."""
        device = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else CPU
        members = [{name: tensor.to(device) for name, tensor in weights.items()} for weights in self.members]
        kinds = self.targets.output_kinds
        scales = torch.tensor(self.targets.scales, dtype=torch.float32, device=device)
        parts = [[np.empty((3, len(members), 0))] for _ in kinds]
        for batch, _ in structures.batches(CHUNK_ATOMS[device.type]) if len(structures) else ():
            graph, found = Graph.of(batch, self.cutoff, self.strength, device), []
            for weights in members:
                outputs = evaluate(weights, graph, kinds, scales)
                leverage = (outputs.features @ weights["whitening"]).norm(dim=1)
                pooled = graph.total(outputs.shares * leverage[:, None])
                leverages = [leverage if per_atom(kind) else pooled[:, i] for i, kind in enumerate(kinds)]
                found.append(list(map(torch.stack, zip(outputs.values, outputs.hardness, leverages, strict=True))))
            for part, rows in zip(parts, zip(*found, strict=True), strict=True):
                part.append(torch.stack(rows, 1).cpu().numpy())
        values, doubts = {}, {}
        for index, offset in enumerate(self.targets.offsets(structures)):
            name, (votes, hardness, leverage) = self.names[index], np.concatenate(parts[index], axis=2)
            values[name] = offset + self.targets.scales[index] * votes.mean(axis=0)
            if kinds[index] == "charge":  # what float32 left over
                excess = structures.sum_by_structure(values[name]) - structures.charges
                values[name] -= (excess / structures.sizes)[structures.owners]
            doubts[name] = np.column_stack([np.exp(hardness.mean(axis=0)), leverage.mean(axis=0), votes.std(axis=0)])
        for place, index in enumerate(self.targets.two_part, len(self.names)):
            name, logits = self.names[index], LOGIT_GAIN * np.concatenate(parts[place], axis=2)[0]
            chances = (1 + np.tanh(logits / 2)) / 2
            chance, departure = chances.mean(axis=0), values[name] - self.targets.usual[index]
            values[name] = self.targets.usual[index] + chance * departure
            # The spread of a value that is the usual one or, with that chance, another one of about this size.
            size = np.hypot(departure / self.targets.scales[index], 1)
            doubts[name][:, 0] = np.sqrt(chance * (1 - chance) * size**2 + chance * doubts[name][:, 0] ** 2)
            doubts[name][:, 2] = chances.std(axis=0) * size + chance * doubts[name][:, 2]
        return Estimates(values, doubts)


def _check(weights: Weights, targets: int) -> None:
    """The kernels trust the sizes of their arrays."""
    rounds, scalars, _ = weights["signal"].shape
    shape = Shape(rounds, scalars, weights["hidden"].shape[2], (weights["mix0"].shape[1], weights["mix1"].shape[1]))
    expected = initial_weights(shape, targets, 0)
    if any(width % SINGLES for width in shape.channels) or any(
        (weights[name].shape, weights[name].dtype) != (tensor.shape, tensor.dtype) for name, tensor in expected.items()
    ):
        raise MolmillError("its network is malformed")


def warm(structures: Structures, training: bool = False) -> None:
    initial = initial_weights(Shape(2, 8, 8, (SINGLES, SINGLES)), 1, 0)
    weights = {name: tensor.requires_grad_() for name, tensor in initial.items()}
    value = evaluate(weights, Graph.of(structures, 2.0, 1.0, CPU), ["extensive"], torch.ones(1)).values[0]
    if training:
        value.sum().backward()
