"""Evaluate: each fit predicts the structures that it never saw. Then the predictions, metrics and model are written."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from molmill.decisions import Decision
from molmill.elements import SYMBOLS
from molmill.errors import MolmillError
from molmill.models.dipoles import dipoles
from molmill.models.model import Assessment, Model, row_elements
from molmill.report.numbers import counted, error
from molmill.runtime.context import Context, Facts, Task
from molmill.runtime.sharded import failures, load_shard, note_failures, shard_inputs, shards
from molmill.stages import model_files
from molmill.stages.calibrate import calibrated
from molmill.stages.fits import folds
from molmill.stages.predict import get_ready
from molmill.storage.receipts import STATE, digest
from molmill.storage.shards import row_keys, write_columns
from molmill.targets import Target
from molmill.training.deciding import target_decisions
from molmill.training.metrics import Errors
from molmill.units import standard

THIRDS = ("narrow", "middle", "wide")
SUBSETS = (*THIRDS, "flagged")
NAMED_FAILURES = 5  # in the decision; rejected.csv has them all


def run(context: Context) -> Facts:
    fits = model_files.trained_fits(context)
    targets, folder = fits[0].about["targets"], f"{STATE}/predictions/{context.job.name}"
    names = [*targets, *(f"{target}_dipole" for target in targets)]
    units = context.settings["units"]
    about = fits[0].about | {"units": fits[0].about["units"] | units}
    loaded: dict[tuple[str, int], Model] = {}

    def restore(fit: model_files.TrainedFit) -> Model:
        if (key := (fit.name, len(fit.pieces))) not in loaded:
            loaded.clear()  # first, so that a rank never holds two
            loaded[key] = fit.restore()
        return loaded[key]

    def work(payload: tuple[int, int, np.ndarray], path: Path) -> Facts:
        number, index, tested = payload
        structures, model = load_shard(context, index), restore(fits[number])
        structures = structures[np.isin(structures.ids, tested)]
        causes = model.refusals(structures)
        assessed = model.assess_prepared(structures.without(causes))
        errors, rows = [], []
        _check_finite(assessed)
        for name, columns in _comparisons(model, assessed):
            thirds = model.intervals.thirds[targets.index(name)] if model.intervals and name in targets else np.nan
            size = standard(units.get(name, ""))[1]
            columns |= {key: columns[key] / size for key in ("reference", "predicted", "lower", "upper", "trivial")}
            errors += _errors(name, columns, name in targets, thirds / size)
            if name in names and fits[number].curve is None:
                rows.append({**columns, "target": np.full(len(columns["Z"]), names.index(name), np.int16)})
        write_columns(path, {key: np.concatenate([row[key] for row in rows]) for key in (rows[0] if rows else ())}, {})
        return {"fit": number, "shard": index, "errors": errors, **failures(structures, causes)}

    get_ready(context, about["kind"])
    fits = calibrated(context, fits, restore)
    tasks = list(_tasks(context, fits, folder)) if context.ranks.leads else []
    pieces = context.spread("pieces", tasks, work, "shards")
    context.clear(folder, "*.parquet", [piece.path for piece in pieces])
    loaded.clear()

    main = [piece for piece in pieces if fits[piece.facts["fit"]].curve is None]
    refused = [(piece.facts["shard"], piece.facts["failures"]) for piece in main]
    note_failures(context, refused, f"not tested by {context.job.name}: ")
    decided = [Target(**target) for target in about["decided"]]
    decisions = [*target_decisions(decided, context.job.name), *_note_failed_labels(context, fits)]
    rows = _metrics([piece.facts["errors"] for piece in main], about)
    if not (metrics := [row for row in rows if row["group"] not in SUBSETS]):
        raise MolmillError("no test structure has a label and could be predicted; see rejected.csv")
    curve = [
        {"size": fit.curve, "fit": fit.name, **row}
        for number, fit in enumerate(fits)
        if fit.curve
        for row in _metrics([piece.facts["errors"] for piece in pieces if piece.facts["fit"] == number], about)
        if row["group"] == "all" and row["target"] in targets
    ]
    facts = {"metrics": metrics, "trust": [row for row in rows if row["group"] in SUBSETS], "curve": curve}
    model_files.write_all(context, fits, main, names, facts)
    verdicts = _verdicts(context.job.name, metrics, decided)
    return facts | {"names": names, "about": fits[0].about, "decisions": decisions, "verdicts": verdicts}


def _check_finite(assessed: Assessment) -> None:
    for target, values in assessed.values.items():
        if not np.isfinite(values).all():
            raise MolmillError(f'the fit diverged: it predicts no finite "{target}". No model is saved')


def _note_failed_labels(context: Context, fits: Sequence[model_files.TrainedFit]) -> list[Decision]:
    """List the structures whose labels look like failed calculations in rejected.csv, and name the first."""
    failed = {position: cause for fit in fits for position, cause in fit.failed.items()}
    positions, by_shard = sorted(failed), defaultdict(list)
    ends = np.cumsum([shard.facts["structures"] for shard in shards(context)])
    indices = np.searchsorted(ends, np.searchsorted(folds(context)[0], positions), side="right")
    for index, position in zip(indices.tolist(), positions, strict=True):
        by_shard[index].append([position, failed[position]])
    if not (rejections := note_failures(context, list(by_shard.items()), f"not used by {context.job.name}: ")):
        return []
    named = [f"{r.name or r.source} (position {r.number}): {failed[r.position]}" for r in rejections[:NAMED_FAILURES]]
    evidence = "; ".join(named) + "; rejected.csv has the others" * (len(rejections) > NAMED_FAILURES)
    choice = f"{counted(len(rejections), 'structure')} left out of training, calibration and the test errors"
    return [Decision("failed calculations", choice, evidence, f"models.{context.job.name}.keep_outliers")]


def _verdicts(model: str, metrics: Sequence[dict[str, Any]], decided: Sequence[Target]) -> list[str]:
    """A sentence for each target on which the model is no better than its baseline."""
    totals = {row["target"]: row for row in metrics if row["group"] == "all"}
    sentences = []
    for target in (target for target in decided if target.name in totals):
        # The median has the least absolute error on a target that mostly has one value, and is of no use there.
        row, measure = totals[target.name], "mae" if target.usual_value is None else "rmse"
        if row[measure] >= row[f"baseline_{measure}"]:
            sentences.append(
                f"{model} does not beat the trivial baseline for {target.name}: its {measure.upper()} is "
                f"{error(row[measure])}, and that of {target.baseline} is {error(row[f'baseline_{measure}'])}."
            )
    return sentences


def _tasks(context: Context, fits: Sequence[model_files.TrainedFit], folder: str) -> Iterator[Task]:
    """A task for each fit and each shard that holds some of its test structures."""
    ids, labels = folds(context)
    cuts = np.cumsum([0, *(shard.facts["structures"] for shard in shards(context))])
    for number, fit in enumerate(fits):
        key = fit.key
        for index, (start, stop) in enumerate(pairwise(cuts)):
            tested = np.setdiff1d(ids[start:stop][labels[start:stop] == fit.fold], np.array(list(fit.failed), int))
            if len(tested):
                inputs = [number, key, shard_inputs(context, index, fit.about["targets"]), digest(tested.tolist())]
                inputs.append(context.settings["units"])
                yield context.task(f"{folder}/{fit.name}-{index:06}.parquet", inputs, payload=(number, index, tested))


def _comparisons(model: Model, assessed: Assessment) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """The labelled rows of each target, and of a charge's dipole and raw forest."""
    structures, predicted = assessed.structures, assessed.values

    def rows(
        name: str, per_atom: bool, reference: np.ndarray, values: np.ndarray, trivial: np.ndarray
    ) -> tuple[str, dict[str, np.ndarray]]:
        keys = {"atom": np.full(len(values), -1, np.int32), **row_keys(structures, per_atom)}
        keys["Z"] = row_elements(structures, per_atom)
        columns = {**keys, "reference": reference, "predicted": values, "trivial": trivial}
        columns |= {
            "lower": assessed.lower.get(name, np.nan * values),
            "upper": assessed.upper.get(name, np.nan * values),
        }
        columns["flag"] = assessed.flags[structures.owners] if per_atom else assessed.flags
        return name, {key: column[~np.isnan(reference)] for key, column in columns.items()}

    for target in model.targets:
        reference, trivial = model.labels(structures, target), model.trivial_values(structures, target)
        yield rows(target, target in model.atom_targets, reference, predicted[target], trivial)
        if (raw := f"{target}_raw") in predicted and raw not in model.targets:
            yield rows(raw, True, reference, predicted[raw], trivial)
        if target in model.charges and (dipole := f"{target}_dipole") not in model.targets:
            yield rows(dipole, False, *(dipoles(structures, q) for q in (reference, predicted[target], trivial)))


def _errors(name: str, columns: dict[str, np.ndarray], is_target: bool, thirds: Any) -> list[Any]:
    """Rows of the target, the group and the sums."""
    numbers, reference, predicted, trivial = (columns[key] for key in ("Z", "reference", "predicted", "trivial"))
    widths = columns["upper"] - predicted
    groups = {"all": np.ones(len(numbers), bool)} | {SYMBOLS[z]: numbers == z for z in np.unique(numbers) if z}
    if is_target:
        groups["flagged"] = columns["flag"] != ""
        if not np.isnan(widths).any():
            groups |= {third: np.searchsorted(np.ravel(thirds), widths) == index for index, third in enumerate(THIRDS)}
    return [
        [name, group, Errors.of(reference[rows], predicted[rows], widths[rows], trivial[rows])]
        for group, rows in groups.items()
        if rows.any()
    ]


def _metrics(pieces: Sequence[list[Any]], about: dict[str, Any]) -> list[dict[str, Any]]:
    sums: dict[str, dict[str, list[Errors]]] = {target: defaultdict(list) for target in about["targets"]}
    for name, group, errors in (row for piece in pieces for row in piece):
        sums.setdefault(name, defaultdict(list))[group].append(Errors(*errors))
    units = {name: about["units"].get(name, "") for name in about["targets"]}
    baselines = {target["name"]: target["baseline"] for target in about["decided"]}
    for name in about["charges"]:
        baselines = dict.fromkeys([f"{name}_raw", f"{name}_dipole"], baselines[name]) | baselines
        units = {
            f"{name}_raw": units[name],
            f"{name}_dipole": "D" if units[name] == "e" else "D (for charges in e)",
        } | units
    return [
        {"target": name, "unit": units[name], "group": group, "baseline": baselines[name]}
        | (total := Errors.total(groups[group])).summary()
        | {"low": total.low, "high": total.high}
        for name, groups in sums.items()
        for group in sorted(groups, key=["all", *SYMBOLS, *SUBSETS].index)
    ]
