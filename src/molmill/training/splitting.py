"""A study's `split` applied to its structures, with the decisions that this takes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from molmill.decisions import Decision
from molmill.errors import MolmillError
from molmill.record import READ_AS
from molmill.training.split_fields import date_ranks, sides
from molmill.training.split_settings import Split
from molmill.training.split_words import grouping_in_words
from molmill.training.splits import TRAIN, UNUSED, Order, by_date, cross_validation, holdout

if TYPE_CHECKING:
    from molmill.training.groups import Grouping, Traits

MIXED_IN = 0.25  # if more of a given test set has relatives in training, it was drawn structure by structure


class Division(NamedTuple):
    """The outcome of a split."""

    folds: np.ndarray  # (structures,) int8: the fold that tests each, TRAIN or UNUSED
    order: Order  # from whose front each fit draws the structures that calibrate it
    decisions: list[Decision]


def divide(split: Split, traits: "Traits", fields: Mapping[str, np.ndarray], seed: int) -> Division:
    """Give each structure its fold. `fields` has the (structures,) texts of each field that the split names."""
    grouping = group(split, traits, fields, seed)
    order, decisions = grouping.order, [_grouping_decision(split, grouping)]
    if split.field:
        folds = sides(split.field, fields[split.field], split.tested, split.folds)
        order, evidence = _as_given(folds, grouping, seed)
        decisions = [split_decision(split, evidence)]
    elif split.latest:
        folds, order = by_date(order, date_ranks(split.latest, fields[split.latest]), split.test or 0.2)
    else:
        folds = cross_validation(order, split.folds) if split.folds else holdout(order, split.train, split.test)
    if not (folds >= 0).any() or len(np.unique(folds[folds != UNUSED])) < 2:
        asked, side = split.model_dump(exclude_none=True), "train" if (folds >= 0).any() else "test"
        raise MolmillError(
            f"split: {asked} leaves nothing to {side} on in {len(folds)} structures, "
            f"which form {order.ranks.max() + 1} groups of related ones"
        )
    if not split.field:
        counts = f"{(folds >= 0).sum():,} are tested"
        if unused := (folds == UNUSED).sum():
            counts += f", and {unused:,} are unused" + ("" if split.train else " as too like a tested one")
        decisions.insert(0, split_decision(split, counts))
    return Division(folds.astype(np.int8), order, decisions)


def group(split: Split, traits: "Traits", fields: Mapping[str, np.ndarray], seed: int) -> "Grouping":
    """Find the groups of structures that must stay on one side, and put them in a seeded random order."""
    from molmill.training.groups import Grouping, find_groups

    everyone = np.arange(len(traits.graphs))
    if "group" in split.fields or split.group == "none":
        values = fields.get(str(split.group), np.full(len(everyone), "", object))
        labels = np.where(values == "", len(everyone) + everyone, np.unique(values, return_inverse=True)[1])
        return Grouping(Order.of(labels.astype(np.uint64), seed, lone_atoms=traits.lone_atoms), labels, 0, 0)
    tested = 1 / split.folds if split.folds else split.test or 0.2
    return find_groups(traits, split.group or "skeleton", seed, tested if tested < 1 else tested / len(everyone))


def split_decision(split: Split, evidence: str) -> Decision:
    """Record in words what a split tests."""
    return Decision("split", _tested_in_words(split), evidence, "data.test" if split.field == READ_AS else "split")


def _tested_in_words(split: Split) -> str:
    if split.field == READ_AS:
        return "data.test is tested, and all of data.path trains or calibrates"
    if split.field:
        return f'as the field "{split.field}" gives it'
    if split.folds:
        return f"cross-validation in {split.folds} folds of whole groups"
    size = split.test or split.train or 0
    amount = f"{100 * size:.3g}%" if size < 1 else f"{size:,.0f}"
    if split.latest:
        return f'the latest {amount} by "{split.latest}" are tested, and no date is divided'
    return f"{amount} of the structures {'are tested' if split.test else 'train'}, drawn at random in whole groups"


def _grouping_decision(split: Split, grouping: "Grouping") -> Decision:
    sizes = np.bincount(grouping.order.ranks)
    evidence = f"{sizes.sum():,} structures form {len(sizes):,} groups, the largest of {sizes.max():,}"
    if grouping.in_runs:
        evidence += f"; {grouping.in_runs:,} are nearly identical to another frame"
    if grouping.blocks:
        evidence += f"; {grouping.blocks} of the groups are blocks"
    choice = grouping_in_words(split.group, blocks=bool(grouping.blocks))
    return Decision("groups of the split", choice, evidence, "split.group")


def _as_given(folds: np.ndarray, grouping: "Grouping", seed: int) -> tuple[Order, str]:
    """The order that draws calibration structures as the given test set was drawn, and the evidence for it."""
    order, relatives = grouping.order, grouping.relatives
    lowest, highest = np.full((2, relatives.max() + 1), [[folds.max()], [TRAIN]])
    np.minimum.at(lowest, relatives, folds)
    np.maximum.at(highest, relatives, folds)
    tested = folds >= 0
    leaking = np.count_nonzero(tested & (lowest != highest)[relatives])
    follows_training = np.count_nonzero(tested[1:] & (folds[1:] != folds[:-1]))  # as frames that are picked one by one
    evidence = f"it is kept as given; {leaking:,} of the {tested.sum():,} tested structures have a relative in training"
    if leaking > MIXED_IN * tested.sum() or (grouping.blocks and follows_training > MIXED_IN * tested.sum()):
        singly = Order.of(np.arange(len(folds), dtype=np.uint64), seed, lone_atoms=np.asarray(order.lone_atoms))
        return singly, f"{evidence}, and calibration structures are drawn one by one as they were"
    same_side = folds[order.near[0]] == folds[order.near[1]]
    return replace(order, near=order.near[:, same_side]), evidence
