"""Train: every fit of one model, over the ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from molmill.stages.context import Context, Facts
from molmill.stages.fits import CALIBRATES, FOLDER, TRAINS, Fit, list_fits
from molmill.storage.receipts import Receipt
from molmill.storage.shards import write_columns
from molmill.training.gathered import TrainingSet

CHARGE_SHARE = 0.99  # of the training structures, whose labels must add up to their charge for a target to be one


def run(context: Context) -> Facts:
    gathered = context.inputs["training"].receipts
    data = TrainingSet(gathered["shards"], gathered["whole"][0])
    fits = list_fits(context, data)
    described = [_describe(context, data, fit) for fit in fits]
    if context.job.is_network:
        from molmill.stages.train_network import train

        pieces = train(context, data, fits, [fit["about"] for fit in described])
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


def _describe(context: Context, data: TrainingSet, fit: Fit) -> dict[str, Any]:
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
    return {"name": fit.name, "fold": fit.fold, "curve": fit.curve, "about": about}
