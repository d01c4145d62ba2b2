"""A multi-task network on random, binarised Coulomb matrices.

Montavon et al., New J. Phys. 15, 095003 (2013), doi:10.1088/1367-2630/15/9/095003. The two recipes that train it are in
`coulomb_fast` and `coulomb_paper`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from molmill.descriptors import coulomb as descriptor
from molmill.descriptors.hashing import keyed_noise
from molmill.errors import MolmillError
from molmill.models import coulomb_fast, coulomb_paper
from molmill.models.coulomb_inputs import Binariser
from molmill.models.coulomb_targets import composition
from molmill.models.kinds import Estimates
from molmill.structures import Structures
from molmill.targets import Target
from molmill.training.batches import Batches
from molmill.training.examples import Examples
from molmill.training.loop import Session, train

Recipe = Literal["fast", "paper"]

RECIPES = {"fast": coulomb_fast, "paper": coulomb_paper}  # a stored network names its recipe by position
MAX_ATOMS = 128  # the entries outnumber what any data set can teach long before that
DRAWS = 10  # random matrices averaged in a prediction
CHUNK = 64  # structures predicted at once; their layers stay in the cache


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

    def refusals(self, structures: Structures) -> dict[int, str]:
        """Say why a structure cannot be predicted, by its index in the batch."""
        return descriptor.refusals(structures, self.size)

    def predict(self, structures: Structures, device: torch.device | str = "cpu") -> Estimates:
        """The doubts are the spread over the draws, and the size of the last hidden layer."""
        parts = [np.empty((0, len(self.targets), 3))]
        decoder = torch.from_numpy(self.decoder).float().to(device)
        for matrices, layers in self._propagate(structures, torch.device(device)):
            features = np.hstack([layers[-1].mean(1).cpu().numpy(), composition(matrices)])
            values = np.einsum("rf,ft->rt", features, np.vstack([self.decoder, self.baseline]))
            spreads = ((layers[-1] - layers[-1].mean(1, keepdim=True)) @ decoder).abs().mean(1).cpu().numpy()
            activity = layers[-2].mean(1).norm(dim=1, keepdim=True).cpu().numpy()
            parts.append(np.stack(np.broadcast_arrays(values, spreads, activity), axis=2))
        columns = dict(zip(self.targets, np.concatenate(parts).swapaxes(0, 1), strict=True))
        return Estimates({t: c[:, 0].copy() for t, c in columns.items()}, {t: c[:, 1:] for t, c in columns.items()})

    def layers(self, structures: Structures) -> list[np.ndarray]:
        """Return the (structures, units) input and each hidden layer, averaged over the draws."""
        parts = [[np.empty((0, len(weight)), np.float32)] for weight in self.weights]
        for _, layers in self._propagate(structures, torch.device("cpu")):
            for part, layer in zip(parts, layers[:-1], strict=True):
                part.append(layer.mean(1).numpy())
        return [np.concatenate(part) for part in parts]

    def state(self) -> dict[str, np.ndarray]:
        """Return all but the targets' names, as numeric arrays."""
        tensors = {f"input_{name}": tensor for name, tensor in vars(self.binariser).items()}
        tensors |= {f"weight_{index}": weight for index, weight in enumerate(self.weights)}
        tensors |= {f"bias_{index}": bias for index, bias in enumerate(self.biases)}
        return {name: tensor.numpy() for name, tensor in tensors.items()} | {
            "recipe": np.array([list(RECIPES).index(self.recipe)]),
            **{name: getattr(self, name) for name in ("decoder", "baseline", "noise", "history")},
        }

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray], targets: Sequence[str]) -> CoulombNetwork:
        """Rebuild a network from its `state`."""
        depth = sum(name.startswith("weight_") for name in state)
        return cls(
            tuple(targets),
            list(RECIPES)[state["recipe"][0]],
            Binariser(*(torch.tensor(state[f"input_{field.name}"]) for field in fields(Binariser))),
            tuple(torch.tensor(state[f"weight_{index}"]) for index in range(depth)),
            tuple(torch.tensor(state[f"bias_{index}"]) for index in range(depth)),
            *(state[name] for name in ("decoder", "baseline", "noise", "history")),
        )

    def _propagate(self, structures: Structures, device: torch.device) -> Iterator[tuple[np.ndarray, list[Tensor]]]:
        """Yield the matrices and the (structures, draws, units) layers of each chunk.

        Fixed noise on a canonical atom order makes a prediction a function of the molecule alone.
        """
        binariser, noise = self.binariser.to(device), torch.tensor(self.noise, device=device)[None]
        weights, biases = ([tensor.to(device) for tensor in part] for part in (self.weights, self.biases))
        length = max(CHUNK, descriptor.CHUNK_ENTRIES // self.size**2)
        for start in range(0, len(structures), length):
            plain = descriptor.coulomb_matrix(structures[start : start + length], "plain", self.size)
            ordered = descriptor.reorder(plain, descriptor.canonical_order(plain))
            for matrices in np.array_split(ordered, math.ceil(len(ordered) / CHUNK)):
                inputs = binariser(torch.from_numpy(matrices).to(device), noise)
                layers = RECIPES[self.recipe].activations(inputs.flatten(0, 1), weights, biases)
                yield matrices, [layer.unflatten(0, inputs.shape[:2]) for layer in layers]


def fit(
    examples: Examples,
    targets: Sequence[str],
    session: Session,
    *,
    recipe: Recipe = "fast",
    seed: int = 0,
    epochs: int | None = None,
    steps: int | None = None,
    squared: Sequence[str] = (),
) -> CoulombNetwork:
    """Train on plain, zero-padded, flattened matrices. Every rank of the session's team gets the same network.

    The length is `steps`, or else `epochs`, or else the recipe's default for this much data. The fast recipe learns
    the `squared` targets by their squared error: an L1 loss would learn only the value that they mostly have.
    """
    size = math.isqrt(examples.width)
    if recipe not in RECIPES:
        raise MolmillError(f'no recipe "{recipe}" (the recipes are {", ".join(RECIPES)})')
    if size > MAX_ATOMS:
        raise MolmillError(
            f"the Coulomb network takes up to {MAX_ATOMS} atoms, not {size}; leave out larger structures"
        )
    if len(examples) < 2:
        raise MolmillError(f"the Coulomb network needs at least 2 training structures, and has {len(examples)}")
    method = RECIPES[recipe]
    batches = Batches(examples, method.BATCH, seed)
    if steps is None:
        steps = method.default_steps(len(examples), batches.per_epoch) if epochs is None else epochs * batches.per_epoch
    if steps < 1:
        raise MolmillError("training takes at least one epoch or step")
    options = {"squared": squared} if recipe == "fast" else {}
    learner = method.Fit(examples, targets, batches, session.team, seed, steps, **options)
    history = train(learner, session, steps, batches.per_epoch, repr(("coulomb", recipe, seed, list(targets))))
    weights, biases = (tuple(tensor.detach().cpu() for tensor in part) for part in learner.result())
    # Opposite pairs cancel the part of the noise's effect that is linear.
    noise = keyed_noise(np.arange(DRAWS // 2), size, seed, -1)
    binariser = learner.binariser.to(torch.device("cpu"))
    return CoulombNetwork(
        tuple(targets),
        recipe,
        binariser,
        weights,
        biases,
        learner.decoder,
        learner.baseline,
        np.vstack([noise, -noise]),
        history,
    )


@dataclass(frozen=True)
class Member:
    """The one network of a fit, as a task for the train stage."""

    targets: Sequence[str]
    options: dict[str, Any]

    def train(self, examples: Examples, session: Session) -> dict[str, np.ndarray]:
        return fit(examples, self.targets, session, **self.options).state()

    def useful_ranks(self, on_gpus: bool) -> int:
        """The batch is so small that exchanging the gradients takes longer than the work that it shares out."""
        return 1


def members(
    sizes: np.ndarray, about: dict[str, Any], decided: Sequence[Target], settings: dict[str, Any], seed: int
) -> list[Member]:
    options = {key: settings[key] for key in ("recipe", "epochs", "steps")}
    squared = [target.name for target in decided if target.usual_value is not None]
    return [Member(about["targets"], {**options, "seed": seed, "squared": squared})]


def warm(structures: Structures) -> None:
    descriptor.canonical_order(descriptor.coulomb_matrix(structures, "plain"))
