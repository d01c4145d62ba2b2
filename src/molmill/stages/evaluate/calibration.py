"""Each fit's intervals and domain, which are made before it is tested: a task for each shard, and one to join them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from molmill.descriptors.neighbours import too_crowded
from molmill.models.model import Model
from molmill.models.uncertainty import domain
from molmill.models.uncertainty.intervals import Intervals
from molmill.runtime.context import Context
from molmill.runtime.sharded import Shards
from molmill.stages.evaluate.trained_fits import ModelCache, TrainedFit
from molmill.stages.train.fit_sets import CALIBRATES, TRAINS
from molmill.storage.arrays import read_arrays, write_arrays
from molmill.storage.receipts import STATE, Receipt
from molmill.storage.shards import read_columns
from molmill.structures import Structures


def calibrated(context: Context, shards: Shards, fits: Sequence[TrainedFit], cache: ModelCache) -> list[TrainedFit]:
    """Return the fits, each with its intervals and domain as one more piece. A learning curve's go without."""
    folder = f"{STATE}/calibration/{context.job.name}"
    stored_roles = context.input("fits").receipts["roles"][0]
    roles = read_columns(stored_roles.read())
    chosen = [fit for fit in fits if fit.curve_size is None]
    targets = fits[0].description.label_fields

    def work(payload: tuple[int, int], path: Path) -> None:
        number, index = payload
        fit, structures = chosen[number], shards.load(index)
        places = np.searchsorted(roles["structure"][:-1], structures.ids)
        was_gathered = roles["structure"][places] == structures.ids
        role = np.where(was_gathered, roles[fit.name][places], 0)

        trained = structures[role == TRAINS]
        arrays = {"domain": domain.domain_of(trained.without(too_crowded(trained, domain.reach)))}
        if (role == CALIBRATES).any():
            arrays |= _held_out_errors(cache.model_of(fit), structures[role == CALIBRATES])
        write_arrays(path, arrays, {})

    tasks = []
    for number, fit in enumerate(chosen if context.ranks.is_root else ()):
        key = [fit.key, stored_roles.checksum]
        for index in range(len(shards)):
            path = f"{folder}/{fit.name}-{index:06}.h5"
            tasks.append(context.task(path, key, shards.key(index, targets), payload=(number, index)))
    parts = context.run_tasks("calibration", tasks, work, unit="shards calibrated")

    joins = []
    for number, fit in enumerate(chosen):
        own = parts[number * len(shards) : (number + 1) * len(shards)]
        joins.append(context.task(f"{folder}/{fit.name}.h5", [part.checksum for part in own], payload=own))
    receipts = context.run_tasks("calibration", joins, lambda own, path: _join(own, len(targets), path))
    context.remove_others(folder, "*.h5", keep=[receipt.path for receipt in [*parts, *receipts]])

    joined = {fit.name: receipt for fit, receipt in zip(chosen, receipts, strict=True)}
    return [replace(fit, pieces=[*fit.pieces, joined[fit.name]]) if fit.name in joined else fit for fit in fits]


def _held_out_errors(model: Model, structures: Structures) -> dict[str, np.ndarray]:
    """Predict some calibration structures. Each array of a target is named after the target's position."""
    structures = structures.without(model.refusals(structures))
    arrays = domain.traits_by_structure(structures)
    estimates = model.predictor.predict(structures)
    for index, target in enumerate(model.description.targets):
        labels = target.labels(structures)
        errors = np.abs(estimates.values[target.name] - labels) / target.interval_widening(structures)
        arrays[f"errors/{index}"] = errors.ravel()
        arrays[f"features/{index}"] = target.for_components(estimates.uncertainty_features[target.name])
        arrays[f"ids/{index}"] = target.for_components(structures.ids[target.row_owners(structures)])
        arrays[f"elements/{index}"] = target.for_components(target.row_elements(structures))
        arrays[f"unusual/{index}"] = target.unusual_rows(labels)
    return arrays


def _join(receipts: Sequence[Receipt], targets: int, path: Path) -> None:
    known = np.empty(0, np.int64)
    parts = []  # those with any calibration structure
    for receipt in receipts:
        arrays, _ = read_arrays(receipt.read())
        known = np.union1d(known, arrays.pop("domain"))
        if arrays and len(arrays["ids/0"]):
            parts.append(arrays)
    if not parts:
        write_arrays(path, {"domain": known}, {})
        return

    def by_target(name: str) -> list[np.ndarray]:
        return [np.concatenate([part[f"{name}/{index}"] for part in parts]) for index in range(targets)]

    intervals = Intervals.fit(
        errors=by_target("errors"),
        features=by_target("features"),
        owners=[np.unique(ids, return_inverse=True)[1] for ids in by_target("ids")],
        elements=by_target("elements"),
        rare=by_target("unusual"),
    )
    write_arrays(path, {"domain": domain.without_false_alarms(known, parts)} | intervals.state(), {})
