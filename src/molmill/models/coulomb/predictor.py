"""A trained Coulomb network as a predictor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from molmill.descriptors import coulomb as descriptor
from molmill.models.coulomb import fast_recipe, paper_recipe
from molmill.models.coulomb.baselines import composition
from molmill.models.coulomb.inputs import Binariser
from molmill.models.interface import Estimates, State
from molmill.structures import Structures
from molmill.training.devices import upload

RECIPES = {"fast": fast_recipe, "paper": paper_recipe}  # a stored network names its recipe by position
CHUNK = {"cpu": 64, "cuda": 2048}  # structures predicted at once; on a CPU their layers then stay in the cache


@dataclass(frozen=True, eq=False)
class CoulombNetwork:
    """A trained network. A prediction is `outputs @ decoder + composition @ baseline`, averaged over the draws."""

    targets: tuple[str, ...]
    recipe: str
    binariser: Binariser
    weights: tuple[Tensor, ...]  # each (inputs, outputs)
    biases: tuple[Tensor, ...]
    decoder: np.ndarray  # (outputs, targets) float64
    baseline: np.ndarray  # (elements, targets) float64
    noise: np.ndarray  # (draws, size), added to the row norms of the atoms in canonical order
    history: np.ndarray  # the learning log, with the columns of training.loop.HISTORY

    @property
    def size(self) -> int:
        """The most atoms that a structure may have."""
        return self.noise.shape[1]

    def on(self, device: torch.device) -> CoulombNetwork:
        """Return this network with its weights on a device."""
        binariser, weights, biases = upload((self.binariser, self.weights, self.biases), device)
        return replace(self, binariser=binariser, weights=weights, biases=biases)

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Say why a structure cannot be predicted, by its index in the batch."""
        return descriptor.refusals(structures, self.size)

    def predict(self, structures: Structures) -> Estimates:
        """Predict every target.

        The uncertainty features are the spread over the random matrices, and the size of the last hidden layer.
        """
        decoder = upload(torch.from_numpy(self.decoder).float(), self.weights[0].device)
        chunks = [np.empty((0, len(self.targets), 3))]  # the value and the two features, by structure and target
        for matrices, layers in self._propagate(structures):
            outputs, hidden = layers[-1], layers[-2]
            means = outputs.mean(1)
            spreads = ((outputs - means[:, None]) @ decoder).abs().mean(1)
            activity = hidden.mean(1).norm(dim=1, keepdim=True)
            found = torch.cat([means, spreads, activity], 1).cpu().numpy()
            mean_outputs, spread, size = np.split(found, [len(decoder), -1], axis=1)
            terms = np.hstack([mean_outputs, composition(matrices)])
            values = np.einsum("rf,ft->rt", terms, np.vstack([self.decoder, self.baseline]))
            chunks.append(np.stack(np.broadcast_arrays(values, spread, size), axis=2))
        table = np.concatenate(chunks)
        return Estimates(
            values={name: table[:, index, 0].copy() for index, name in enumerate(self.targets)},
            uncertainty_features={name: table[:, index, 1:] for index, name in enumerate(self.targets)},
        )

    def layers(self, structures: Structures) -> list[np.ndarray]:
        """Return the (structures, units) input and each hidden layer, averaged over the draws."""
        parts = [[np.empty((0, len(weight)), np.float32)] for weight in self.weights]
        for _, layers in self._propagate(structures):
            for part, layer in zip(parts, layers[:-1], strict=True):
                part.append(layer.mean(1).cpu().numpy())
        return [np.concatenate(part) for part in parts]

    def state(self) -> dict[str, np.ndarray]:
        """Return all but the targets' names, as numeric arrays."""
        tensors = {f"input_{part.name}": getattr(self.binariser, part.name) for part in fields(Binariser)}
        tensors |= {f"weight_{index}": weight for index, weight in enumerate(self.weights)}
        tensors |= {f"bias_{index}": bias for index, bias in enumerate(self.biases)}
        return {name: tensor.numpy() for name, tensor in tensors.items()} | {
            "recipe": np.array([list(RECIPES).index(self.recipe)]),
            **{name: getattr(self, name) for name in ("decoder", "baseline", "noise", "history")},
        }

    @classmethod
    def restore(cls, state: State, targets: Sequence[str]) -> CoulombNetwork:
        """Rebuild a network from its `state`."""
        depth = sum(name.startswith("weight_") for name in state)
        return cls(
            targets=tuple(targets),
            recipe=list(RECIPES)[state["recipe"][0]],
            binariser=Binariser(**{part.name: torch.tensor(state[f"input_{part.name}"]) for part in fields(Binariser)}),
            weights=tuple(torch.tensor(state[f"weight_{index}"]) for index in range(depth)),
            biases=tuple(torch.tensor(state[f"bias_{index}"]) for index in range(depth)),
            decoder=state["decoder"],
            baseline=state["baseline"],
            noise=state["noise"],
            history=state["history"],
        )

    def _propagate(self, structures: Structures) -> Iterator[tuple[np.ndarray, list[Tensor]]]:
        """Yield the matrices and the (structures, draws, units) layers of each chunk.

        Fixed noise on a canonical atom order makes a prediction a function of the molecule alone.
        """
        device = self.weights[0].device
        noise, chunk = upload(torch.tensor(self.noise)[None], device), CHUNK[device.type]
        length = max(chunk, descriptor.CHUNK_ENTRIES // self.size**2)
        for start in range(0, len(structures), length):
            plain = descriptor.coulomb_matrix(structures[start : start + length], "plain", self.size)
            ordered = descriptor.reorder(plain, descriptor.canonical_order(plain))
            for matrices in np.array_split(ordered, math.ceil(len(ordered) / chunk)):
                inputs = self.binariser(upload(torch.from_numpy(matrices), device), noise)
                layers = RECIPES[self.recipe].activations(inputs.flatten(0, 1), self.weights, self.biases)
                yield matrices, [layer.unflatten(0, inputs.shape[:2]) for layer in layers]
