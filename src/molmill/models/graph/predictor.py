"""Trained graph networks as a predictor: the mean of its members."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from molmill.descriptors.neighbours import too_crowded
from molmill.lanes import SINGLES
from molmill.models.graph.baselines import LOGIT_GAIN, Baselines, with_total_charge
from molmill.models.graph.inputs import Graph
from molmill.models.graph.network import Network
from molmill.models.graph.readout import by_readout
from molmill.models.graph.weights import Shape, Weights, check_weights, initial_weights, members_in
from molmill.models.interface import Estimates, State
from molmill.structures import WATER, Structures
from molmill.training.devices import upload

CHUNK_ATOMS = {"cpu": 1024, "cuda": 65536}  # at once; on a CPU their features then stay in the cache


class _Votes(NamedTuple):
    """What the members say of one output, each as (members, rows)."""

    values: np.ndarray
    log_expected_errors: np.ndarray
    leverages: np.ndarray  # how far the features lie from those of the training atoms


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The networks of one fit, with what they share."""

    names: tuple[str, ...]  # of the targets
    baselines: Baselines
    cutoff: float  # Å
    strength: float  # of every message
    members: tuple[Weights, ...]  # each with its `whitening` of the final features

    @classmethod
    def restore(cls, state: State, names: Sequence[str]) -> "Ensemble":
        """Rebuild an ensemble from the arrays that its members returned."""
        baselines, members = Baselines.restore(state), members_in(state)
        for weights in members:
            check_weights(weights, len(baselines.output_readouts))
        return cls(tuple(names), baselines, float(state["cutoff"]), float(state["strength"]), members)

    def on(self, device: torch.device) -> "Ensemble":
        """Return this ensemble with its weights on a device."""
        return replace(self, members=upload(self.members, device))

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Refuse a structure with too many neighbours, and a crystal if a target is defined only for a molecule."""
        causes = too_crowded(structures, lambda _: self.cutoff)
        for name, readout in zip(self.names, self.baselines.readouts, strict=True):
            if readout in ("dipole", "extent"):
                periodic = np.flatnonzero(structures.periodic).tolist()
                causes |= dict.fromkeys(periodic, f'it is periodic, and "{name}" is a molecule\'s {readout}')
        return causes

    def predict(self, structures: Structures) -> Estimates:
        """Predict every target.

        The uncertainty features are the error that the networks expect, how unusual their features are, and how far
        they disagree.
        """
        baselines, votes = self.baselines, self._votes(structures)
        values, features = {}, {}
        for index, baseline in enumerate(baselines.values(structures)):
            name, own = self.names[index], votes[index]
            values[name] = baseline + baselines.scales[index] * own.values.mean(axis=0)
            if baselines.readouts[index] == "charge":
                values[name] = with_total_charge(structures, values[name])  # what float32 left over
            expected = np.exp(own.log_expected_errors.mean(axis=0))
            features[name] = np.column_stack([expected, own.leverages.mean(axis=0), own.values.std(axis=0)])

        for output, index in enumerate(baselines.two_part, len(self.names)):
            name, usual = self.names[index], baselines.usual[index]
            chances = (1 + np.tanh(LOGIT_GAIN * votes[output].values / 2)) / 2
            chance = chances.mean(axis=0)
            departure = values[name] - usual
            values[name] = usual + chance * departure
            # The spread of a value that is the usual one or, with that chance, another one of about this size.
            size = np.hypot(departure / baselines.scales[index], 1)
            expected, _, disagreement = features[name].T
            features[name][:, 0] = np.sqrt(chance * (1 - chance) * size**2 + chance * expected**2)
            features[name][:, 2] = chances.std(axis=0) * size + chance * disagreement
        return Estimates(values, features)

    @torch.inference_mode()
    def _votes(self, structures: Structures) -> list[_Votes]:
        device = self.members[0]["element"].device
        networks = [Network.of(weights) for weights in self.members]
        readouts = self.baselines.output_readouts
        scales = upload(torch.tensor(self.baselines.scales, dtype=torch.float32), device)

        # For each output, a (3, members, rows) tensor of each chunk. They stay on the device until all are made, so
        # that the host finds the next chunk's neighbours while a GPU works.
        chunks = [[scales.new_empty(3, len(networks), 0)] for _ in readouts]
        for batch, _ in structures.batches(CHUNK_ATOMS[device.type]) if len(structures) else ():
            graph = upload(Graph.of(batch, self.cutoff, self.strength), device)
            by_member = []
            for network, weights in zip(networks, self.members, strict=True):
                outputs = network(graph, readouts, scales)
                leverage = (outputs.features @ weights["whitening"]).norm(dim=1, keepdim=True)
                leverages = by_readout(
                    readouts, graph.total(outputs.shares * leverage), leverage.expand_as(outputs.shares)
                )
                triples = zip(outputs.values, outputs.log_expected_errors, leverages, strict=True)
                by_member.append([torch.stack(triple) for triple in triples])
            for output, own in enumerate(chunks):
                own.append(torch.stack([member[output] for member in by_member], 1))

        by_output = [torch.cat(own, 2) for own in chunks]
        votes = torch.cat(by_output, 2).cpu().double().split([own.shape[2] for own in by_output], 2)
        return [_Votes(*own.numpy()) for own in votes]


def run_tiny_network(backward: bool) -> None:
    """Pass a molecule through a tiny network, which compiles the kernels of the messages."""
    initial = initial_weights(Shape(rounds=2, scalars=8, hidden=8, channels=(SINGLES, SINGLES)), outputs=1, seed=0)
    network = Network.of({name: tensor.requires_grad_() for name, tensor in initial.items()})
    outputs = network(Graph.of(WATER, cutoff=2.0, strength=1.0), ["extensive"], torch.ones(1))
    if backward:
        outputs.values[0].sum().backward()
