"""The graph network, from a graph of atoms to scaled values.

    element, charge and spin
              |
          Embedding                     scalars        (atoms, scalars)
              |                         equivariants   (atoms, 3, channels) and (atoms, 5, channels), zero at first
      +-> Interaction  <-- pairs        messages from the neighbours, and their invariants
      |       |
    rounds  Update                      a change of the scalars, and gates for the equivariants
      |       |
      +--- Context                      every atom sees its structure's mean change
              |
            Head                        features       (atoms, scalars)
              |
           Readout                      each target's value, and the error to expect of it

An atom's equivariant features are vectors (degree 1) and traceless tensors (degree 2), which turn with the structure.
Only their invariants reach a value, so nothing depends on orientation or on the order of the atoms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from molmill.models.graph.inputs import KNOTS, Graph
from molmill.models.graph.layers import Linear
from molmill.models.graph.messages import FILTERS, exchange
from molmill.models.graph.readout import Outputs, Readout
from molmill.models.graph.weights import Weights


@dataclass(frozen=True)
class Embedding:
    """Gives each atom its first scalars."""

    element: Tensor  # (elements, scalars)
    state: Tensor  # (STATES, scalars), for the structure's charge and spin

    def __call__(self, graph: Graph) -> Tensor:
        """Return the (atoms, scalars) features."""
        return torch.addmm(self.element.index_select(0, graph.numbers), graph.states, self.state)


class Messages(NamedTuple):
    """What the atoms hold after an interaction. Each list has a tensor for each degree."""

    invariants: Tensor  # (atoms, scalars + 2 channels)
    equivariants: list[Tensor]  # (atoms, 2 degree + 1, channels), with the neighbours' messages added
    mixed: list[Tensor]  # the same with their channels mixed, which the update's gates let in


@dataclass(frozen=True)
class Interaction:
    """Passes messages between neighbours, as `messages` describes, and contracts each degree with itself."""

    signals: Linear  # from the scalars to a query, a key and a value for each channel
    filters: Tensor  # (KNOTS, FILTERS channels), the radial filters' splines
    left_mixes: Sequence[Tensor]  # (channels, channels) for each degree
    right_mixes: Sequence[Tensor]

    def __call__(self, graph: Graph, scalars: Tensor, equivariants: Sequence[Tensor]) -> Messages:
        """Take each atom's (atoms, scalars) and, for each degree, (atoms, 2 degree + 1, channels) features."""
        widths = [features.shape[2] for features in equivariants]
        normalised = _normalised(scalars)
        signals = self.signals(normalised).split([3 * width for width in widths], 1)
        splines = (_smoothing(scalars.device) @ self.filters).split([FILTERS * width for width in widths], 1)

        invariants, updated, mixed = [normalised], [], []
        for place, width in enumerate(widths):
            table = splines[place].reshape(KNOTS, FILTERS, width)
            signal = signals[place].reshape(len(scalars), 3, width)
            received, features = exchange(graph.pairs, table, signal, equivariants[place])
            left = features @ self.left_mixes[place]
            right = features @ self.right_mixes[place]
            invariants += [received, (left * right).sum(1)]
            updated.append(features)
            mixed.append(left)
        return Messages(torch.cat(invariants, 1), updated, mixed)


@dataclass(frozen=True)
class Update:
    """A perceptron with one hidden layer, on each atom's invariants."""

    hidden: Linear
    output: Linear

    def __call__(self, messages: Messages) -> tuple[Tensor, list[Tensor]]:
        """Return the (atoms, scalars) change, and the (atoms, channels) gates of each degree."""
        outputs = self.output(functional.silu(self.hidden(messages.invariants)))
        widths = [features.shape[2] for features in messages.mixed]
        change, *gates = outputs.split([outputs.shape[1] - sum(widths), *widths], 1)
        return change, gates


@dataclass(frozen=True)
class Context:
    """Lets every atom see its structure's mean change, which reaches further than any cutoff."""

    weight: Tensor  # (scalars, scalars)

    def __call__(self, graph: Graph, change: Tensor) -> Tensor:
        """Return the (atoms, scalars) term to add to the scalars."""
        return graph.for_atoms(graph.total(change) / graph.sizes @ self.weight)


@dataclass(frozen=True)
class Round:
    """One round of message passing. The last has no context, as the readout pools the atoms next."""

    interaction: Interaction
    update: Update
    context: Context | None


@dataclass(frozen=True)
class Network:
    """The blocks of the figure above."""

    embedding: Embedding
    rounds: Sequence[Round]
    head: Linear
    readout: Readout

    def __call__(self, graph: Graph, readouts: Sequence[str], scales: Tensor) -> Outputs:
        """Evaluate the network. `readouts` say how each output is pooled, and `scales` are the targets' sizes."""
        scalars = self.embedding(graph)
        mixes = self.rounds[0].interaction.left_mixes
        equivariants = [
            scalars.new_zeros(len(scalars), 2 * degree + 1, len(mix)) for degree, mix in enumerate(mixes, 1)
        ]

        for step in self.rounds:
            messages = step.interaction(graph, scalars, equivariants)
            change, gates = step.update(messages)
            scalars = scalars + change
            if step.context:
                parts = zip(messages.equivariants, messages.mixed, gates, strict=True)
                equivariants = [features.addcmul(mixed, gate[:, None]) for features, mixed, gate in parts]
                scalars = scalars + step.context(graph, change)

        features = functional.silu(self.head(_normalised(scalars)))
        vectors = messages.mixed[0] * (1 + gates[0][:, None])
        return self.readout(graph, features, vectors, readouts, scales)

    @classmethod
    def of(cls, weights: Weights) -> "Network":
        """Cut stacked weights into blocks, through which gradients flow back."""

        def layers(name: str) -> list[Linear]:
            pairs = zip(weights[name].unbind(), weights[f"{name}_bias"].unbind(), strict=True)
            return [Linear(weight, bias) for weight, bias in pairs]

        signals, hiddens, updates = layers("signal"), layers("hidden"), layers("update")
        mixes = weights["mix0"].unbind(), weights["mix1"].unbind()
        contexts = [*(Context(weight) for weight in weights["context"].unbind()), None]
        rounds = [
            Round(
                interaction=Interaction(
                    signals[index],
                    filters,
                    left_mixes=[mix[2 * index] for mix in mixes],
                    right_mixes=[mix[2 * index + 1] for mix in mixes],
                ),
                update=Update(hiddens[index], updates[index]),
                context=contexts[index],
            )
            for index, filters in enumerate(weights["filter"].unbind())
        ]
        readout = Readout(
            terms=layers("output")[0], log_expected_error=layers("hardness")[0], dipoles=weights["dipole"]
        )
        return cls(Embedding(weights["element"], weights["state"]), rounds, layers("head")[0], readout)


@cache
@torch.inference_mode(False)  # or a fit could not use what a prediction had cached
def _smoothing(device: torch.device) -> Tensor:
    """A (KNOTS, KNOTS) Gaussian blur, so that a step of the optimiser changes a filter smoothly."""
    knots = torch.arange(KNOTS, device=device)
    return functional.normalize(torch.exp(-0.5 * (knots[:, None] - knots) ** 2))


def _normalised(scalars: Tensor) -> Tensor:
    return functional.layer_norm(scalars, scalars.shape[1:])
