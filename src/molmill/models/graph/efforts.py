"""The presets: from an effort and the amount of data to a network's shape and its training."""

from dataclasses import dataclass

from molmill.models.graph.network import Shape

CUTOFF = 4.5  # Å
REFERENCE = 70_000  # training atoms, at which the presets were tuned
MUCH = 8 * REFERENCE  # from here on, the time goes further in one network than in two


@dataclass(frozen=True)
class Schedule:
    shape: Shape
    members: int
    epochs: float
    batch_atoms: int


def schedule(effort: str, atoms: int) -> Schedule:
    """More data gets fewer epochs and larger batches, so the time grows with about its square root."""
    much, amount = atoms >= MUCH, atoms / REFERENCE
    small, wide = Shape(3, 64, 96, (48, 16)), Shape(4, 128, 192, (64, 32))
    shape, members, epochs = {
        "quick": (small, 1, 24),
        "standard": (small, 1, 66) if much else (small, 2, 66),
        "best": (wide, 2, 400) if much else (wide, 6, 66),
    }[effort]
    return Schedule(shape, members, epochs * min(2, amount**-0.6), round(min(8000, max(250, 1000 * amount**0.3))))
