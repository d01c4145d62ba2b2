"""The independent fits of one model: its folds or its one split, a refit on everything, and a learning curve."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from molmill.errors import MolmillError
from molmill.models.intervals import FEWEST
from molmill.runtime.context import Context
from molmill.storage.receipts import STATE
from molmill.storage.shards import read_columns
from molmill.training.deciding import Labelling
from molmill.training.gathered import TrainingSet
from molmill.training.label_table import LabelTable
from molmill.training.splits import TRAIN, UNUSED, Order, calibration_size

FOLDER = f"{STATE}/fits"
TRAINS, CALIBRATES = 1, 2  # what a structure is to a fit


@dataclass(frozen=True, eq=False)
class Fit:
    name: str
    trains_on: np.ndarray  # a mask over the training set's structures
    fold: int | None  # the fold that it is tested on
    seed: int
    curve: int | None = None  # the nominal training size, for a point of the learning curve
    calibrates_on: np.ndarray | None = None  # a mask too: structures that are kept from it, for its intervals
    failed: dict[int, str] = field(default_factory=dict)  # by structure: why its labels are kept from everything

    @property
    def key(self) -> list[Any]:
        return [xxhash.xxh3_128_hexdigest(np.packbits(self.trains_on).tobytes()), self.seed]


def folds(context: Context) -> tuple[np.ndarray, np.ndarray]:
    """All structures' ids and fold labels. What a screen saw is never tested."""
    split = read_columns(context.inputs["split"].receipts["folds"][0].read(), ["structure", "fold"])
    ids, labels = split["structure"], split["fold"].copy()
    if "screen" in context.inputs:
        sample = read_columns(context.inputs["screen"].receipts["sample"][0].read())["structure"]
        labels[np.isin(ids, sample) & (labels >= 0)] = TRAIN if labels.max() > 0 else UNUSED
    return ids, labels


def labelling(data: TrainingSet, pooling: dict[str, str] | None = None) -> Labelling:
    about = data.about
    return Labelling(LabelTable.among(data.index), about["targets"], about["atom_targets"], about["units"], pooling)


def list_fits(context: Context, data: TrainingSet) -> list[Fit]:
    """The first fit is the one that is saved as the model."""
    ids, labels = folds(context)
    tested = np.unique(labels[labels >= 0]).tolist()
    if not tested:
        raise MolmillError("split: no structure is left to test; use more data or a smaller screen.structures")
    rows = np.searchsorted(ids, data.index["structure"])
    labels, order = labels[rows], _order(context, rows, data)
    usable, seed = (labels != UNUSED) & data.index["labelled"].any(axis=1), context.settings["seed"]
    fits = [Fit(f"fold{k}", usable & (labels != k) & ~order.beside(labels == k), k, seed) for k in tested]
    fits = [Fit("all", usable, None, seed), *fits] if len(fits) > 1 else fits
    fits = [_without_failures(fit, data, context.settings["keep_outliers"]) for fit in fits]
    first = fits[len(fits) > 1]
    fits = [_calibrated(fit, order, data, context.settings["calibration"]) for fit in fits]
    if curve := context.settings["learning_curve"]:
        fits += _curve(first, curve["sizes"], curve["repeats"])
    for fit in fits:
        for target, labelled in zip(data.about["targets"], data.index["labelled"].T, strict=True):
            if not labelled[fit.trains_on].any():
                raise MolmillError(f'no training structure of the fit "{fit.name}" has a value of "{target}"')
    return fits


def _order(context: Context, rows: np.ndarray, data: TrainingSet) -> Order:
    """The split's order, over the training set's structures, which are these of its rows."""
    receipts = context.inputs["split"].receipts
    ranks = read_columns(receipts["folds"][0].read(), ["group"])["group"]
    near = np.array(list(read_columns(receipts["near"][0].read()).values()))
    near = np.searchsorted(rows, near[:, np.isin(near, rows).all(axis=0)])
    is_single = data.index["atoms"] == 1
    return Order(ranks[rows], near, lone_atoms=is_single & (2 * is_single.sum() < len(rows)))


def _without_failures(fit: Fit, data: TrainingSet, keep_outliers: bool) -> Fit:
    causes = labelling(data).failed(fit.trains_on, keep_outliers)
    trains_on = fit.trains_on.copy()
    trains_on[list(causes)] = False
    return replace(fit, trains_on=trains_on, failed={int(data.index["structure"][row]): causes[row] for row in causes})


def _calibrated(fit: Fit, order: Order, data: TrainingSet, share: float | None) -> Fit:
    """Keep some whole groups from a fit, but none that holds its last example of an element or of a target."""
    count = calibration_size(int(fit.trains_on.sum()), share)
    held = order.hold_out(count, fit.trains_on)
    if held.sum() < FEWEST <= count:  # whole groups fell short of the labels that an interval needs
        held = order.hold_out(min(count + FEWEST, int(fit.trains_on.sum()) // 2), fit.trains_on)
    for bits in data.index["elements"], np.packbits(data.index["labelled"], axis=1):
        held &= ~np.isin(
            order.ranks, order.ranks[(bits & ~np.bitwise_or.reduce(bits[fit.trains_on & ~held])).any(axis=1)]
        )
    return replace(fit, trains_on=fit.trains_on & ~held & ~order.beside(held), calibrates_on=held)


def _curve(whole: Fit, sizes: Sequence[int], repeats: int) -> list[Fit]:
    """Nested random subsets of one fit's training structures. Sizes beyond those collapse into one point."""
    available = np.flatnonzero(whole.trains_on)
    fits = []
    for size in sorted({min(size, len(available)) for size in sizes}, reverse=True):
        for repeat in range(repeats):
            seed = int(np.random.SeedSequence([whole.seed, repeat]).generate_state(1)[0])
            chosen = np.zeros_like(whole.trains_on)
            chosen[np.random.default_rng(seed).permutation(available)[:size]] = True
            fits.append(Fit(f"size{size}-{repeat}", chosen, whole.fold, seed, size, failed=whole.failed))
    return fits
