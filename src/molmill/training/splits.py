"""Which structures train and which test. A group of related structures always stays on one side."""

from dataclasses import dataclass, field

import numpy as np

from molmill.descriptors.hashing import scrambled
from molmill.errors import MolmillError

TRAIN, UNUSED = -1, -2  # any other label is the fold in which a structure is tested


@dataclass(frozen=True)
class Order:
    """A seeded order of the groups of related structures, from which every split takes whole groups.

    Tests take from its front, and training and screening from its back.
    """

    ranks: np.ndarray  # (structures,) the place of each structure's group
    near: np.ndarray = field(default_factory=lambda: np.empty((2, 0), np.int64))  # pairs of frames in different groups
    lone_atoms: np.ndarray | bool = False  # (structures,) a free atom is a reference for the others, and always trains

    @classmethod
    def of(cls, keys: np.ndarray, seed: int, **others: np.ndarray) -> "Order":
        """Shuffle the groups with `seed`.

        Structures with the same one of the (structures,) uint64 `keys` are a group.
        """
        salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        return cls(np.unique(scrambled(keys ^ salt), return_inverse=True)[1], **others)

    def take(self, count: int, among: np.ndarray, *, back: bool = False) -> np.ndarray:
        """Choose whole groups with `count` structures in all, or as near below that as their sizes allow.

        They come from the front of the order, or with `back` from its end. `among` and the result are (structures,)
        masks, of those that may be chosen and of those that were.
        """
        direction = -1 if back else 1
        sizes = np.bincount(self.ranks[among], minlength=self.ranks.max() + 1)[::direction]
        chosen = np.cumsum(np.where(sizes <= count, sizes, 0)) <= count
        chosen &= sizes <= count
        room = count - sizes[chosen].sum()
        while True:  # later groups that are small enough fill the room that is left
            fitting = np.flatnonzero(~chosen & (sizes > 0) & (sizes <= room))
            if not len(fitting):
                break
            chosen[fitting[0]] = True
            room -= sizes[fitting[0]]
        return chosen[::direction][self.ranks] & among

    def hold_out(self, count: int, among: np.ndarray) -> np.ndarray:
        """Choose about `count` structures to test or to calibrate on, as `take` does, but never a lone atom.

        If every group is larger than `count`, it takes the first that is at most twice that and at most half of
        `among`.
        """
        among = among & ~np.asarray(self.lone_atoms)
        held = self.take(count, among)
        sizes = np.bincount(self.ranks[among], minlength=1)
        fitting = np.flatnonzero((sizes > 0) & (sizes <= min(2 * count, among.sum() / 2)))
        if len(fitting) and not held.any():
            return among & (self.ranks == fitting[0])
        return held

    def beside(self, held: np.ndarray) -> np.ndarray:
        """Return a (structures,) mask of other frames so near to a `held` one that training on them would leak."""
        touching = np.zeros(len(self.ranks), bool)
        touching[self.near[:, held[self.near].any(axis=0)]] = True
        return touching & ~held


def cross_validation(order: Order, folds: int) -> np.ndarray:
    """Deal the groups into folds of about equal size. Return each structure's fold, or TRAIN for a lone atom."""
    sizes = np.bincount(order.ranks)
    structures_before = np.cumsum(sizes) - sizes
    fold_of_group = structures_before * folds // len(order.ranks)
    labels = fold_of_group[order.ranks]
    if len(np.unique(labels)) < folds:
        raise MolmillError(f"split: {len(sizes)} groups of related structures cannot fill {folds} folds")
    return np.where(order.lone_atoms, TRAIN, labels)


def holdout(order: Order, train: float | None, test: float | None) -> np.ndarray:
    """Split once into a training and a test set. Return (structures,) labels: 0 if tested, or else TRAIN or UNUSED.

    Each size is a share below 1 or a count, and the one that is None gets the rest.
    """
    total = len(order.ranks)
    trained = as_count(train, total) if train else train
    tested = as_count(test, total) if test else test
    requested = (trained or 0) + (tested or 0)
    both_may_round_up = train is not None and test is not None and train < 1
    allowed = total + 1 if both_may_round_up else total
    if requested > allowed:
        raise MolmillError(f"split: it asks for {requested} structures, and the data has {total}")
    everything = np.ones(total, bool)
    if tested is None:
        trains = order.take(int(trained or 0), everything, back=True) | order.lone_atoms
        tests = ~trains
    else:
        tests = order.hold_out(int(tested), everything)
        trains = ~tests if trained is None else order.take(int(trained), ~tests, back=True)
    return np.select([tests, trains & ~order.beside(tests)], [0, TRAIN], UNUSED)


def by_date(order: Order, dates: np.ndarray, test: float) -> tuple[np.ndarray, Order]:
    """Test the latest structures, and never divide a date.

    `dates` are (structures,) ranks from 0, and `test` is a share or a count. It returns labels as `holdout` does, and a
    new order that has the latest groups at its front. An earlier relative of a tested structure neither trains nor is
    tested.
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
    labels = np.select([tests, leaking], [0, UNUSED], TRAIN)
    return labels, Order(ranks=places[order.ranks], near=order.near, lone_atoms=order.lone_atoms)


def as_count(size: float, total: int) -> int:
    """Convert a study's size to a number of structures. Below 1 it is a share of `total`, and otherwise a count."""
    return round(size * total if size < 1 else size)


def calibration_size(training: int, share: float | None = None, has_forces: bool = False) -> int:
    """Return how many of the `training` structures are set aside to calibrate the prediction intervals.

    More make the coverage surer, and the model worse. `share` is the study's own share or count, if it gives one.
    Structures with forces each have many labels and are dear to compute, so fewer of them are set aside.
    """
    if share is None:
        usual = min(0.2 * training, 6 * training**0.5, 2000)
        return round(min(usual, max(10, 0.05 * training)) if has_forces else usual)
    count = as_count(share, training)
    if count >= training:
        raise MolmillError(f"calibration: {count} structures leave nothing of the {training} to train on")
    return count
