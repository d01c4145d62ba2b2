"""The presets: from an effort and the amount of data to a potential's shape and its training."""

from dataclasses import dataclass

from molmill.models.graph.potential.weights import Shape

REFERENCE_ATOMS = 10_000  # about as many as in the training sets on which the presets were tuned
PAIRS_WORTH_AN_ATOM = 27  # in the time of a step


@dataclass(frozen=True)
class Schedule:
    """How many networks of which shape are trained, how fast and for how long."""

    shape: Shape
    members: int
    rate: float  # the peak learning rate
    batch_atoms: int
    work: float  # the atoms that are shown over all the steps, if they had no neighbours

    def epochs(self, atoms: int, pairs_per_atom: float) -> float:
        """Return the passes over so many atoms that make up its work. A small set is not shown endlessly."""
        return min(self.work / (1 + pairs_per_atom / PAIRS_WORTH_AN_ATOM) / atoms, 4 * self.work / REFERENCE_ATOMS)


def schedule(effort: str, atoms: int) -> Schedule:
    """Choose for so many training atoms. More get larger batches and more work, but fewer epochs."""
    shape, members, rate, work = {
        "quick": (Shape(rounds=2, scalars=64, channels=32), 1, 0.008, 1.3e5),
        "standard": (Shape(rounds=2, scalars=64, channels=32), 2, 0.004, 1e6),
        "best": (Shape(rounds=3, scalars=128, channels=64), 2, 0.003, 3e6),
    }[effort]
    amount = max(1.0, atoms / REFERENCE_ATOMS)
    return Schedule(shape, members, rate, batch_atoms=round(min(2000, 100 * amount**0.4)), work=work * amount**0.6)
