"""The presets: from an effort and the amount of data to a network's shape and its training."""

from dataclasses import dataclass

from molmill.models.graph.weights import Shape

CUTOFF = 4.5  # Å
REFERENCE_ATOMS = 70_000  # in the training set on which the presets were tuned
LARGE_DATA_ATOMS = 8 * REFERENCE_ATOMS  # from here on, the time goes further in one network than in two
SMALL = Shape(rounds=3, scalars=64, hidden=96, channels=(48, 16))
WIDE = Shape(rounds=4, scalars=128, hidden=192, channels=(64, 32))


@dataclass(frozen=True)
class Schedule:
    """How many networks of which shape are trained, for how long and on how many atoms at a time."""

    shape: Shape
    members: int
    epochs: float
    batch_atoms: int


def schedule(effort: str, atoms: int) -> Schedule:
    """Choose for so many training atoms. More get fewer epochs and larger batches, which keeps the time down."""
    is_large = atoms >= LARGE_DATA_ATOMS
    shape, members, epochs = {
        "quick": (SMALL, 1, 24),
        "standard": (SMALL, 1, 66) if is_large else (SMALL, 2, 66),
        "best": (WIDE, 2, 400) if is_large else (WIDE, 6, 66),
    }[effort]
    amount = atoms / REFERENCE_ATOMS
    return Schedule(
        shape=shape,
        members=members,
        epochs=epochs * min(2, amount**-0.6),
        batch_atoms=round(min(8000, max(250, 1000 * amount**0.3))),
    )
