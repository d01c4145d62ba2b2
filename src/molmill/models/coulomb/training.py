"""Training one Coulomb network with either recipe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from molmill.descriptors.hashing import keyed_noise
from molmill.errors import MolmillError
from molmill.models.coulomb.predictor import RECIPES, CoulombNetwork
from molmill.models.coulomb.settings import Settings
from molmill.models.interface import State
from molmill.targets import Target
from molmill.training import loop
from molmill.training.batches import Batches
from molmill.training.devices import map_tensors
from molmill.training.examples import Examples, Rows

MAX_ATOMS = 128  # the entries outnumber what any data set can teach long before that
DRAWS = 10  # random matrices averaged in a prediction


@dataclass(frozen=True)
class Trainer:
    """The training of one fit."""

    settings: Settings
    targets: Sequence[Target]
    seed: int

    def train(self, examples: Examples[Rows], session: loop.Session) -> State:
        """Train on plain, zero-padded, flattened matrices. Every member of the session's team gets the same state."""
        size = math.isqrt(examples.width)
        if size > MAX_ATOMS:
            raise MolmillError(
                f"the Coulomb network takes up to {MAX_ATOMS} atoms, not {size}; leave out larger structures"
            )
        if len(examples) < 2:
            raise MolmillError(f"the Coulomb network needs at least 2 training structures, and has {len(examples)}")

        recipe = RECIPES[self.settings.recipe]
        batches = Batches(examples, recipe.BATCH, self.seed)
        if self.settings.steps:
            steps = self.settings.steps
        elif self.settings.epochs:
            steps = self.settings.epochs * batches.per_epoch
        else:
            steps = recipe.default_steps(len(examples), batches.per_epoch)

        names = [target.name for target in self.targets]
        learner = recipe.Learner(examples, self.targets, batches, session.team, self.seed, steps)
        label = repr(("coulomb", self.settings.recipe, self.seed, names))  # a part of checkpoint format 1
        history = loop.train(learner, session, steps, batches.per_epoch, label)

        weights, biases = learner.result()
        noise = keyed_noise(np.arange(DRAWS // 2), size, self.seed, -1)
        return CoulombNetwork(
            targets=tuple(names),
            recipe=self.settings.recipe,
            binariser=map_tensors(torch.Tensor.cpu, learner.binariser),
            weights=tuple(weight.detach().cpu() for weight in weights),
            biases=tuple(bias.detach().cpu() for bias in biases),
            decoder=learner.decoder,
            baseline=learner.baseline,
            noise=np.vstack([noise, -noise]),  # opposite pairs cancel the part of the noise's effect that is linear
            history=history,
        ).state()
