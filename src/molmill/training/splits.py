"""Which structures train and which test. Structures with one bond graph always stay on one side."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from molmill.descriptors.hashing import scrambled
from molmill.errors import MolmillError

TRAIN, UNUSED = -1, -2  # any other label is the fold in which a structure is tested
_FIELD_WORDS = {"test": 0, **dict.fromkeys(["train", "training", "val", "valid", "validation"], TRAIN)}


@dataclass(frozen=True)
class Order:
    """Groups of structures in a seeded order. Tests take from its front, and training and screening from its back."""

    ranks: np.ndarray  # (structures,) the place of each structure's group
    trajectory: bool = False

    @classmethod
    def of(cls, graphs: np.ndarray, atom_orders: np.ndarray, periodic: np.ndarray, seed: int) -> "Order":
        _, counts = np.unique(graphs, return_counts=True)
        if (atom_orders == atom_orders[0]).all() and (periodic.all() or 2 * counts.max() > len(graphs)):
            return cls(np.arange(len(graphs))[::-1], True)  # contiguous blocks, and the test at its end
        salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
        return cls(np.unique(scrambled(graphs ^ salt), return_inverse=True)[1])

    def take(self, count: int, among: np.ndarray, *, back: bool = False) -> np.ndarray:
        """A mask of whole groups with `count` structures, or as near below as their sizes allow."""
        sizes = np.bincount(self.ranks[among], minlength=self.ranks.max() + 1)[:: -1 if back else 1]
        chosen = np.cumsum(np.where(sizes <= count, sizes, 0)) <= count
        chosen &= sizes <= count
        room = count - sizes[chosen].sum()
        while len(fitting := np.flatnonzero(~chosen & (sizes > 0) & (sizes <= room))):
            chosen[fitting[0]], room = True, room - sizes[fitting[0]]
        return chosen[:: -1 if back else 1][self.ranks] & among


def assign(order: Order, split: dict[str, Any], field: np.ndarray | None = None) -> np.ndarray:
    """An int8 label for each structure: its test fold, TRAIN or UNUSED."""
    if field is not None:
        labels = _from_field(order, split["field"], field)
    elif folds := split.get("folds"):
        sizes = np.bincount(order.ranks)
        labels = ((np.cumsum(sizes) - sizes) * folds // len(order.ranks))[order.ranks]
        if len(np.unique(labels)) < folds:
            raise MolmillError(f"split: {len(sizes)} distinct molecules cannot fill {folds} folds")
    else:
        labels = _holdout(order, split.get("train"), split.get("test"))
    if not (labels >= 0).any() or len(np.unique(labels[labels != UNUSED])) < 2:
        groups = f"{len(labels)} structures of {order.ranks.max() + 1} distinct molecules"
        raise MolmillError(
            f"split: {split} leaves nothing to {'train' if (labels >= 0).any() else 'test'} on in {groups}"
        )
    return labels.astype(np.int8)


def calibration_size(training: int, share: float | None = None) -> int:
    """How many of a fit's structures calibrate its intervals. More make the coverage surer, and the model worse."""
    if share is None:
        return round(min(0.2 * training, 6 * training**0.5, 2000))
    if (count := round(share * training if share < 1 else share)) >= training:
        raise MolmillError(f"calibration: {count} structures leave nothing of the {training} to train on")
    return count


def _holdout(order: Order, train: float | None, test: float | None) -> np.ndarray:
    total = len(order.ranks)
    trained, tested = (share and round(share * total if share < 1 else share) for share in (train, test))
    if (trained or 0) + (tested or 0) > total + (train is not None and test is not None and train < 1):
        raise MolmillError(f"split: it asks for {(trained or 0) + (tested or 0)} structures, and the data has {total}")
    everything = np.ones(total, bool)
    if tested is None:
        return np.where(order.take(int(trained or 0), everything, back=True), TRAIN, 0)
    tests = order.take(int(tested), everything)
    trains = ~tests if trained is None else order.take(int(trained), ~tests, back=True)
    return np.select([tests, trains], [0, TRAIN], UNUSED)


def _from_field(order: Order, name: str, values: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(values, return_inverse=True)
    if values.dtype != object and len(distinct) <= 100 and (distinct == np.round(distinct)).all():
        labels = places
    elif unknown := [value for value in distinct if str(value).lower() not in _FIELD_WORDS]:
        raise MolmillError(f'split.field: "{name}" holds "{unknown[0]}"; use train and test, or up to 100 fold numbers')
    else:
        labels = np.array([_FIELD_WORDS[value.lower()] for value in distinct])[places]
    highest = np.full(order.ranks.max() + 1, TRAIN)
    np.maximum.at(highest, order.ranks, labels)
    return np.where(labels == highest[order.ranks], labels, UNUSED)  # a tested molecule's other copies must not train
