"""Which structures train and which test. A group of related structures always stays on one side."""

from dataclasses import dataclass, field

import numpy as np

from molmill.descriptors.hashing import scrambled
from molmill.errors import MolmillError

TRAIN, UNUSED = -1, -2  # any other label is the fold in which a structure is tested


@dataclass(frozen=True)
class Order:
    """Groups of structures in a seeded order. Tests take from its front, and training and screening from its back."""

    ranks: np.ndarray  # (structures,) the place of each structure's group
    near: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))  # pairs of frames in different groups
    lone_atoms: np.ndarray | bool = False  # (structures,) a free atom is a reference for the others, and always trains

    @classmethod
    def of(cls, keys: np.ndarray, seed: int, **others: np.ndarray) -> "Order":
        """Structures with the same uint64 key are one group."""
        salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        return cls(np.unique(scrambled(keys ^ salt), return_inverse=True)[1], **others)

    def take(self, count: int, among: np.ndarray, *, back: bool = False) -> np.ndarray:
        """A mask of whole groups with `count` structures, or as near below as their sizes allow."""
        sizes = np.bincount(self.ranks[among], minlength=self.ranks.max() + 1)[:: -1 if back else 1]
        chosen = np.cumsum(np.where(sizes <= count, sizes, 0)) <= count
        chosen &= sizes <= count
        room = count - sizes[chosen].sum()
        while len(fitting := np.flatnonzero(~chosen & (sizes > 0) & (sizes <= room))):
            chosen[fitting[0]], room = True, room - sizes[fitting[0]]
        return chosen[:: -1 if back else 1][self.ranks] & among

    def hold_out(self, count: int, among: np.ndarray) -> np.ndarray:
        """The groups to test or to calibrate on. If all are larger than `count`, the first that is not twice that."""
        among = among & ~np.asarray(self.lone_atoms)
        held = self.take(count, among)
        sizes = np.bincount(self.ranks[among], minlength=1)
        fitting = np.flatnonzero((sizes > 0) & (sizes <= min(2 * count, among.sum() / 2)))
        return among & (self.ranks == fitting[0]) if len(fitting) and not held.any() else held

    def beside(self, held: np.ndarray) -> np.ndarray:
        """A mask of the other frames that are so near to a held one that training on them would leak."""
        touching = np.zeros(len(self.ranks), bool)
        touching[self.near[:, held[self.near].any(axis=0)]] = True
        return touching & ~held


def cross_validation(order: Order, folds: int) -> np.ndarray:
    """The fold of each structure."""
    sizes = np.bincount(order.ranks)
    labels = ((np.cumsum(sizes) - sizes) * folds // len(order.ranks))[order.ranks]
    if len(np.unique(labels)) < folds:
        raise MolmillError(f"split: {len(sizes)} groups of related structures cannot fill {folds} folds")
    return np.where(order.lone_atoms, TRAIN, labels)


def holdout(order: Order, train: float | None, test: float | None) -> np.ndarray:
    """0 for each structure that is tested, and otherwise TRAIN or UNUSED. Each size is a share or a count."""
    total = len(order.ranks)
    trained, tested = (share and as_count(share, total) for share in (train, test))
    if (trained or 0) + (tested or 0) > total + (train is not None and test is not None and train < 1):
        raise MolmillError(f"split: it asks for {(trained or 0) + (tested or 0)} structures, and the data has {total}")
    everything = np.ones(total, bool)
    if tested is None:
        trains = order.take(int(trained or 0), everything, back=True) | order.lone_atoms
        tests = ~trains
    else:
        tests = order.hold_out(int(tested), everything)
        trains = ~tests if trained is None else order.take(int(trained), ~tests, back=True)
    return np.select([tests, trains & ~order.beside(tests)], [0, TRAIN], UNUSED)


def by_date(order: Order, dates: np.ndarray, test: float) -> tuple[np.ndarray, Order]:
    """Test the latest structures, and never divide a date. The new order has the latest groups at its front.

    `dates` are ranks from 0. An earlier relative of a tested structure neither trains nor is tested.
    """
    from_each_on = np.cumsum(np.bincount(dates)[::-1])[::-1]
    if len(from_each_on) < 2:
        raise MolmillError("split.latest: all structures have the same date")
    first_tested = 1 + np.abs(from_each_on[1:] - as_count(test, len(dates))).argmin()
    tests = dates >= first_tested
    latest = np.zeros(order.ranks.max() + 1, np.int64)
    np.maximum.at(latest, order.ranks, dates)
    leaking = (latest[order.ranks] >= first_tested) | order.beside(tests)
    places = np.argsort(np.argsort(-latest, kind="stable"))
    return np.select([tests, leaking], [0, UNUSED], TRAIN), Order(places[order.ranks], order.near, order.lone_atoms)


def as_count(size: float, total: int) -> int:
    return round(size * total if size < 1 else size)


def calibration_size(training: int, share: float | None = None) -> int:
    """How many of a fit's structures calibrate its intervals. More make the coverage surer, and the model worse."""
    if share is None:
        return round(min(0.2 * training, 6 * training**0.5, 2000))
    if (count := as_count(share, training)) >= training:
        raise MolmillError(f"calibration: {count} structures leave nothing of the {training} to train on")
    return count
