"""Evaluate: calibrate each fit, test it on structures that it never saw, and write the model with its metrics."""

from collections import defaultdict
from collections.abc import Sequence
from typing import cast

import numpy as np

from molmill.decisions import Decision
from molmill.display import counted, error
from molmill.errors import MolmillError
from molmill.models.interface import PotentialPredictor
from molmill.runtime.context import Context
from molmill.runtime.facts import CurvePoint, EvaluateFacts
from molmill.runtime.settings import EvaluateSettings
from molmill.runtime.sharded import Failures, Shards
from molmill.stages.evaluate.calibration import calibrated
from molmill.stages.evaluate.comparison import SUBSETS, total_rows
from molmill.stages.evaluate.files import write_model_files
from molmill.stages.evaluate.testing import TestedShard, predict_test_structures
from molmill.stages.evaluate.trained_fits import ModelCache, TrainedFit, trained_fits
from molmill.stages.predict import prepare_ranks
from molmill.stages.train.fit_sets import read_folds
from molmill.targets import Target
from molmill.training.deciding import target_decisions
from molmill.training.metrics import MetricRow

NAMED_FAILURES = 5  # in the decision; rejected.csv has them all


def run(context: Context) -> EvaluateFacts:
    """Write models/NAME."""
    settings, shards = context.settings(EvaluateSettings), Shards(context)
    fits = trained_fits(context, settings)
    description = fits[0].description
    placement = prepare_ranks(context, description)

    cache = ModelCache(placement.device if placement else None)
    fits = calibrated(context, shards, fits, cache)
    tested = predict_test_structures(context, shards, fits, cache)
    of_training = []
    if description.is_potential:
        of_training = cast(PotentialPredictor, cache.model_of(fits[0]).predictor).decisions()
    cache.clear()

    of_folds = [(receipt, shard) for receipt, shard in tested if fits[shard.fit].curve_size is None]
    shards.reject([(shard.shard, shard.failures) for _, shard in of_folds], f"not tested by {settings.model}: ")
    failed_labels = _reject_failed_labels(context, shards, fits, settings.model)
    rows = total_rows([row for _, shard in of_folds for row in shard.rows], description.targets)
    metrics = [row for row in rows if row.group not in SUBSETS]
    if not metrics:
        raise MolmillError("no test structure has a label and could be predicted; see rejected.csv")

    facts = EvaluateFacts(
        description=description,
        metrics=metrics,
        subsets=[row for row in rows if row.group in SUBSETS],
        curve=_learning_curve(fits, [shard for _, shard in tested]),
        verdicts=_verdicts(settings.model, metrics, description.targets),
        decisions=[*target_decisions(description.targets, settings.model), *of_training, *failed_labels],
    )
    write_model_files(context, shards, fits, of_folds, facts)
    return facts


def _learning_curve(fits: Sequence[TrainedFit], tested: Sequence[TestedShard]) -> list[CurvePoint]:
    description = fits[0].description
    points = []
    for number, fit in enumerate(fits):
        if fit.curve_size:
            rows = [row for shard in tested if shard.fit == number for row in shard.rows]
            totals = [row for row in total_rows(rows, description.targets) if row.group == "all"]
            points += [CurvePoint(fit.curve_size, fit.name, row) for row in totals if row.target in description.names]
    return points


def _reject_failed_labels(context: Context, shards: Shards, fits: Sequence[TrainedFit], model: str) -> list[Decision]:
    """List the structures whose labels look like failed calculations in rejected.csv, and name the first."""
    causes = {position: cause for fit in fits for position, cause in fit.failed_labels.items()}
    failed = sorted(causes)
    all_positions, _ = read_folds(context)
    indices = np.searchsorted(shards.offsets[1:], np.searchsorted(all_positions, failed), side="right")
    by_shard: dict[int, Failures] = defaultdict(list)
    for index, position in zip(indices.tolist(), failed, strict=True):
        by_shard[index].append((position, causes[position]))

    rejections = shards.reject(list(by_shard.items()), f"not used by {model}: ")
    if not rejections:
        return []
    named = [
        f"{rejection.name or rejection.source} (position {rejection.number}): {causes[rejection.position]}"
        for rejection in rejections[:NAMED_FAILURES]
    ]
    if len(rejections) > NAMED_FAILURES:
        named.append("rejected.csv has the others")
    choice = f"{counted(len(rejections), 'structure')} left out of training, calibration and the test errors"
    return [Decision("failed calculations", choice, "; ".join(named), f"models.{model}.keep_outliers")]


def _verdicts(model: str, metrics: Sequence[MetricRow], targets: Sequence[Target]) -> list[str]:
    """Write a sentence for each target on which the model is no better than its baseline."""
    totals = {row.target: row.errors for row in metrics if row.group == "all"}
    sentences = []
    for target in targets:
        if target.name not in totals:
            continue
        metric = target.learning.judged_by
        own, trivial = getattr(totals[target.name], metric), getattr(totals[target.name].of_baseline, metric)
        if own >= trivial:
            sentences.append(
                f"{model} does not beat the trivial baseline for {target.name}: its {metric.upper()} is "
                f"{error(own)}, and that of {target.baseline} is {error(trivial)}."
            )
    return sentences
