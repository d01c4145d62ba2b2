"""Each fit's intervals and domain, which evaluate makes before it tests: a task a shard, and one that joins them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from molmill.descriptors.neighbours import too_crowded
from molmill.models import domain
from molmill.models.intervals import Intervals
from molmill.models.model import Model, row_elements
from molmill.runtime.context import Context, Facts
from molmill.runtime.sharded import load_shard, shard_inputs, shards
from molmill.stages.fits import CALIBRATES, TRAINS
from molmill.stages.model_files import TrainedFit
from molmill.storage.arrays import read_arrays, write_arrays
from molmill.storage.receipts import STATE, Receipt
from molmill.storage.shards import read_columns


def calibrated(
    context: Context, fits: Sequence[TrainedFit], restore: Callable[[TrainedFit], Model]
) -> list[TrainedFit]:
    """The fits, each with one more piece. The points of a learning curve go without."""
    folder, stored = f"{STATE}/calibration/{context.job.name}", context.inputs["fits"].receipts["roles"][0]
    roles, chosen = read_columns(stored.read()), [fit for fit in fits if fit.curve is None]
    targets = fits[0].about["targets"]

    def work(payload: tuple[int, int], path: Path) -> None:
        fit, structures = chosen[payload[0]], load_shard(context, payload[1])
        places = np.searchsorted(roles["structure"][:-1], structures.ids)
        role = roles[fit.name][places] * (roles["structure"][places] == structures.ids)
        seen, held = structures[role == TRAINS], structures[role == CALIBRATES]
        arrays = {"domain": domain.survey(seen.without(too_crowded(seen, domain.reach)))}
        if len(held):
            model = restore(fit)
            held = held.without(model.refusals(held))
            arrays |= domain.facts_by_structure(held)
            values, doubts = model.predictor.predict(held)
            for index, (name, owners) in enumerate(zip(targets, model.owners(held), strict=True)):
                labels, usual = model.labels(held, name), model.decided[name].usual_value
                errors = np.abs(values[name] - labels) / model.decided[name].widening(held)
                arrays[f"rare/{index}"] = (labels != usual) & ~np.isnan(labels) & (usual is not None)
                arrays |= {f"errors/{index}": errors, f"doubts/{index}": doubts[name], f"ids/{index}": held.ids[owners]}
                arrays[f"elements/{index}"] = row_elements(held, name in model.atom_targets)
        write_arrays(path, arrays, {})

    count, keys = len(shards(context)), [fit.key for fit in chosen]
    tasks = [
        context.task(
            f"{folder}/{fit.name}-{index:06}.h5",
            [keys[number], stored.checksum, shard_inputs(context, index, targets)],
            payload=(number, index),
        )
        for number, fit in enumerate(chosen if context.ranks.leads else ())
        for index in range(count)
    ]
    parts = context.spread("calibration", tasks, work, "shards calibrated")
    groups = [parts[start:stop] for start, stop in pairwise(range(0, len(parts) + 1, count))]
    tasks = [
        context.task(f"{folder}/{fit.name}.h5", [part.checksum for part in group], payload=(group, len(targets)))
        for fit, group in zip(chosen, groups, strict=True)
    ]
    joined = dict(zip((fit.name for fit in chosen), context.spread("calibration", tasks, _join), strict=True))
    context.clear(folder, "*.h5", [receipt.path for receipt in context.receipts["calibration"]])
    return [replace(fit, pieces=[*fit.pieces, joined[fit.name]]) if fit.name in joined else fit for fit in fits]


def _join(payload: tuple[Sequence[Receipt], int], path: Path) -> Facts:
    known, parts = np.empty(0, np.int64), []
    for receipt in payload[0]:
        arrays = read_arrays(receipt.read())[0]
        known = np.union1d(known, arrays.pop("domain"))
        parts += [arrays] if arrays and len(arrays["ids/0"]) else []
    state = {"domain": known}
    if parts:
        state["domain"] = domain.without_false_alarms(known, parts)
        errors, doubts, ids, elements, rare = (
            [np.concatenate([part[f"{name}/{index}"] for part in parts]) for index in range(payload[1])]
            for name in ("errors", "doubts", "ids", "elements", "rare")
        )
        owners = [np.unique(rows, return_inverse=True)[1] for rows in ids]
        state |= Intervals.fit(errors, doubts, owners, elements, rare).state()
    write_arrays(path, state, {})
    return {}
