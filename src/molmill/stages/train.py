"""Train: every fit of one model, over the ranks."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from molmill.runtime.context import Context, Facts
from molmill.stages.fits import CALIBRATES, FOLDER, TRAINS, Fit, labelling, list_fits
from molmill.storage.receipts import Receipt
from molmill.storage.shards import write_columns
from molmill.targets import Target
from molmill.training.gathered import TrainingSet

CHARGE_SHARE = 0.99  # of the training structures, whose labels must add up to their charge for a target to be one


def run(context: Context) -> Facts:
    gathered = context.inputs["training"].receipts
    data = TrainingSet(gathered["shards"], gathered["whole"][0])
    fits = context.ranks.once(lambda: list_fits(context, data))
    decided = context.ranks.once(lambda: [_decide(context, data, fit) for fit in fits])
    described = [_describe(context, data, fit, targets) for fit, targets in zip(fits, decided, strict=True)]
    if context.job.is_network:
        from molmill.stages.train_network import train

        pieces = train(context, data, fits, [fit["about"] for fit in described], decided)
    else:
        from molmill.stages.train_forest import grow

        pieces = grow(context, data, fits, context.settings)
    context.clear(f"{FOLDER}/{context.job.name}", "*.h5", [piece.path for piece in pieces])
    context.clear(f"{FOLDER}/{context.job.name}", "*.parquet", [_note_roles(context, data, fits).path])
    return {"fits": described}


def _note_roles(context: Context, data: TrainingSet, fits: Sequence[Fit]) -> Receipt:
    """A column for each fit that has intervals and flags, which says what each structure was to it."""
    roles = {
        fit.name: (TRAINS * fit.trains_on + CALIBRATES * fit.calibrates_on).astype(np.int8)
        for fit in fits
        if fit.calibrates_on is not None
    }
    task = context.task(f"{FOLDER}/{context.job.name}/roles.parquet", data.key, [fit.key for fit in fits], list(roles))
    return context.single(
        "roles", task, lambda path: write_columns(path, {"structure": data.index["structure"]} | roles, {})
    )


def _decide(context: Context, data: TrainingSet, fit: Fit) -> list[Target]:
    labels = labelling(data, context.settings.get("pooling"))
    return labels.decide(fit.trains_on, labels.table.counts[fit.trains_on].any(axis=0))


def _describe(context: Context, data: TrainingSet, fit: Fit, decided: Sequence[Target]) -> dict[str, Any]:
    """What a model file says of this fit. All of it comes from the training structures."""
    index = {name: values[fit.trains_on] for name, values in data.index.items()}
    forced = context.settings.get("sum_to_charge")
    adding_up = index["adds_up_to_charge"].sum(axis=0) >= CHARGE_SHARE * index["labelled"].sum(axis=0)
    targets = data.about["targets"]
    about = {
        "kind": context.settings["kind"],
        **{key: data.about[key] for key in ("targets", "atom_targets", "columns", "units", "from_smiles")},
        "numbers": np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(index["elements"]))).tolist(),
        "charges": [
            name
            for name, found in zip(targets, adding_up, strict=True)
            if (found if forced is None else forced and name in data.about["atom_targets"])
        ],
        "training_structures": int(fit.trains_on.sum()),
        "calibration_structures": int(np.sum(fit.calibrates_on if fit.calibrates_on is not None else 0)),
    }
    findings = {"decided": [asdict(target) for target in decided], "failed": sorted(fit.failed.items())}
    return {"name": fit.name, "fold": fit.fold, "curve": fit.curve, "about": about, **findings}
