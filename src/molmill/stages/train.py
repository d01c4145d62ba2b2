"""Train: every fit of one model, over the ranks."""

from typing import Any

import numpy as np

from molmill.stages.context import Context, Facts
from molmill.stages.fits import FOLDER, Fit, list_fits
from molmill.storage.training_set import TrainingSet

CHARGE_SHARE = 0.99  # of the training structures, whose labels must add up to their charge for a target to be one


def run(context: Context) -> Facts:
    gathered = context.inputs["training"].receipts
    data = TrainingSet(gathered["shards"], gathered["whole"][0])
    fits = list_fits(context, data)
    if context.job.is_network:
        from molmill.stages.train_network import train

        pieces = train(context, data, fits)
    else:
        from molmill.stages.train_forest import grow

        pieces = grow(context, data, fits, context.settings)
    context.clear(f"{FOLDER}/{context.job.name}", "*.h5", [piece.path for piece in pieces])
    return {"fits": [_describe(context, data, fit) for fit in fits]}


def _describe(context: Context, data: TrainingSet, fit: Fit) -> dict[str, Any]:
    """What a model file says of this fit. All of it comes from the training structures."""
    index = {name: values[fit.trains_on] for name, values in data.index.items()}
    forced = context.settings.get("sum_to_charge")
    adding_up = index["adds_up_to_charge"].sum(axis=0) >= CHARGE_SHARE * index["labelled"].sum(axis=0)
    targets = data.about["targets"]
    about = {
        "kind": context.settings["kind"],
        "targets": targets,
        "columns": data.about["columns"],
        "units": data.about["units"],
        "numbers": np.flatnonzero(np.unpackbits(np.bitwise_or.reduce(index["elements"]))).tolist(),
        "charges": [
            name for name, found in zip(targets, adding_up, strict=True) if (found if forced is None else forced)
        ],
        "training_structures": int(fit.trains_on.sum()),
    }
    return {"name": fit.name, "fold": fit.fold, "curve": fit.curve, "about": about}
