"""Which structures each fit of a model trains and calibrates on.

A model has a fit for each fold of its split. With several folds it also has a refit on everything, and a learning curve
adds fits on subsets.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xxhash

from molmill.errors import MolmillError
from molmill.models.description import Description
from molmill.models.interface import Fit
from molmill.models.settings import LearningCurve, ModelSettings
from molmill.models.uncertainty.intervals import FEWEST_LABELS
from molmill.runtime.context import Context
from molmill.storage.receipts import STATE
from molmill.storage.shards import read_columns
from molmill.training.gathered import TrainingSet
from molmill.training.index import Index
from molmill.training.splits import TRAIN, UNUSED, Order, calibration_size

FOLDER = f"{STATE}/fits"
TRAINS, CALIBRATES = 1, 2  # what a structure is to a fit, in roles.parquet


@dataclass(frozen=True, eq=False)
class FitSets:
    """The structures of one fit, as masks over the training set's."""

    name: str
    trains_on: np.ndarray
    fold: int | None  # that it is tested on
    seed: int
    curve_size: int | None = None  # the nominal training size, for a point of the learning curve
    calibrates_on: np.ndarray | None = None  # kept from it for its intervals; None for a point of the learning curve
    failed_labels: dict[int, str] = field(default_factory=dict)  # by position: why a structure is kept from everything

    @property
    def key(self) -> list[Any]:
        """Stands for the training structures and the seed in a task's key."""
        return [xxhash.xxh3_128_hexdigest(np.packbits(self.trains_on).tobytes()), self.seed]

    def as_fit(self, data: TrainingSet, description: Description) -> Fit:
        """Return what a kind of model is told of this fit."""
        sizes = data.index.atoms[self.trains_on].astype(np.int64)
        copies = np.ones_like(sizes) if data.has_descriptors else data.index.rows[self.trains_on]
        return Fit(
            name=self.name,
            description=description,
            seed=self.seed,
            structures=int(copies.sum()),
            atoms=int((sizes * copies).sum()),
            largest=int(sizes.max()),
            data_key=[data.key, self.key],
        )


def read_folds(context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Return every structure's position and its fold. What a screen saw is never tested."""
    split = read_columns(context.input("split").receipts["folds"][0].read(), ["structure", "fold"])
    positions, folds = split["structure"], split["fold"].copy()
    for screen in context.inputs("screens"):
        sample = read_columns(screen.receipts["sample"][0].read())["structure"]
        has_several_folds = folds.max() > 0
        folds[np.isin(positions, sample) & (folds >= 0)] = TRAIN if has_several_folds else UNUSED
    return positions, folds


def choose_fit_sets(context: Context, data: TrainingSet, model: ModelSettings, seed: int) -> list[FitSets]:
    """List a model's fits. The first is the one that is saved."""
    positions, all_folds = read_folds(context)
    tested_folds = np.unique(all_folds[all_folds >= 0]).tolist()
    if not tested_folds:
        raise MolmillError("split: no structure is left to test; use more data or a smaller screen.structures")

    # The training set lacks the structures that were rejected after they were read.
    rows = np.searchsorted(positions, data.index.structure)
    folds, order = all_folds[rows], _read_order(context, rows, data.index)
    usable = (folds != UNUSED) & data.index.labelled.any(axis=1)

    fits = []
    if len(tested_folds) > 1:
        fits.append(FitSets("all", trains_on=usable, fold=None, seed=seed))
    for fold in tested_folds:
        is_tested = folds == fold
        trains_on = usable & ~is_tested & ~order.beside(is_tested)
        fits.append(FitSets(f"fold{fold}", trains_on=trains_on, fold=fold, seed=seed))
    fits = [_without_failed_labels(fit, data, model.keep_outliers) for fit in fits]

    first_tested = next(fit for fit in fits if fit.fold is not None)
    curve = _learning_curve(first_tested, model.learning_curve) if model.learning_curve else []
    fits = [_with_calibration_set(fit, order, data, model.calibration) for fit in fits] + curve

    for fit in fits:
        for target, labelled in zip(data.contents.targets, data.index.labelled.T, strict=True):
            if not labelled[fit.trains_on].any():
                raise MolmillError(f'no training structure of the fit "{fit.name}" has a value of "{target}"')
    return fits


def _read_order(context: Context, rows: np.ndarray, index: Index) -> Order:
    """Restrict the split's order to the training set's structures, which are these `rows` of the split."""
    receipts = context.input("split").receipts
    groups = read_columns(receipts["folds"][0].read(), ["group"])["group"]
    pairs = read_columns(receipts["near"][0].read())
    near = np.array([pairs["first"], pairs["second"]])
    are_both_present = np.isin(near, rows).all(axis=0)
    is_single_atom = index.labels.free_atoms
    are_exceptions = 2 * is_single_atom.sum() < len(rows)
    return Order(groups[rows], np.searchsorted(rows, near[:, are_both_present]), is_single_atom & are_exceptions)


def _without_failed_labels(fit: FitSets, data: TrainingSet, keep_outliers: bool) -> FitSets:
    causes = data.labels().failed(fit.trains_on, keep_outliers)
    trains_on = fit.trains_on.copy()
    trains_on[list(causes)] = False
    by_position = {int(data.index.structure[row]): cause for row, cause in sorted(causes.items())}
    return replace(fit, trains_on=trains_on, failed_labels=by_position)


def _with_calibration_set(fit: FitSets, order: Order, data: TrainingSet, share: float | None) -> FitSets:
    """Keep some whole groups from a fit, but none that holds its last example of an element or of a target."""
    index, available = data.index, int(fit.trains_on.sum())
    count = calibration_size(available, share, has_forces=bool(data.contents.quantities))
    held = order.hold_out(count, fit.trains_on)
    if held.sum() < FEWEST_LABELS <= count:  # whole groups fell short of the labels that an interval needs
        held = order.hold_out(min(count + FEWEST_LABELS, available // 2), fit.trains_on)

    # Each row of bits says which elements a structure has, and then for which targets it has a label.
    for bits in index.elements, np.packbits(index.labelled, axis=1):
        left_to_train = np.bitwise_or.reduce(bits[fit.trains_on & ~held])
        is_irreplaceable = (bits & ~left_to_train).any(axis=1)
        held &= ~np.isin(order.ranks, order.ranks[is_irreplaceable])
    return replace(fit, trains_on=fit.trains_on & ~held & ~order.beside(held), calibrates_on=held)


def _learning_curve(whole: FitSets, curve: LearningCurve) -> list[FitSets]:
    """Nested random subsets of one fit's training structures. Sizes beyond those collapse into one point."""
    available = np.flatnonzero(whole.trains_on)
    fits = []
    for size in sorted({min(size, len(available)) for size in curve.sizes}, reverse=True):
        for repeat in range(curve.repeats):
            seed = int(np.random.SeedSequence([whole.seed, repeat]).generate_state(1)[0])
            chosen = np.zeros_like(whole.trains_on)
            chosen[np.random.default_rng(seed).permutation(available)[:size]] = True
            fits.append(replace(whole, name=f"size{size}-{repeat}", trains_on=chosen, seed=seed, curve_size=size))
    return fits
