"""Train: every fit of one model, in the tasks that its kind cuts them into."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from molmill.models.description import Description
from molmill.models.interface import NetworkTask, TrainingTask
from molmill.models.kinds import KINDS
from molmill.models.settings import ModelSettings, NetworkSettings
from molmill.runtime.context import Context
from molmill.runtime.facts import FitFacts, TrainFacts
from molmill.runtime.settings import TrainSettings
from molmill.stages.train.fit_sets import CALIBRATES, FOLDER, TRAINS, FitSets, choose_fit_sets
from molmill.storage.arrays import write_arrays
from molmill.storage.shards import write_columns
from molmill.targets import Target
from molmill.training.examples import Examples
from molmill.training.gathered import TrainingSet

CHARGE_SHARE = 0.99  # of the training structures, whose labels must add up to their charge for a target to be one


def run(context: Context) -> TrainFacts:
    """Write the state of every fit, in pieces, into .molmill/fits/NAME."""
    settings = context.settings(TrainSettings)
    model, kind = settings.model, KINDS[settings.model.kind]
    gathered = context.input("training").receipts
    data = TrainingSet(gathered["shards"], gathered["whole"][0])

    sets = context.ranks.from_root(lambda: choose_fit_sets(context, data, model, settings.seed))
    fits = context.ranks.from_root(lambda: [own.as_fit(data, _describe(data, own, model)) for own in sets])
    masks = {own.name: own.trains_on for own in sets}

    folder = f"{FOLDER}/{context.job.name}"
    pieces: Sequence[Any] = kind.training_tasks(model, fits)
    tasks = [
        context.task(f"{folder}/{piece.fit.name}-{piece.name}.h5", *_key(piece, model), payload=number)
        for number, piece in enumerate(pieces)
    ]

    def examples_of(number: int) -> Examples[Any]:
        return data.examples(masks[pieces[number].fit.name])

    def work(number: int, path: Path) -> None:
        write_arrays(path, pieces[number].train(examples_of(number)), {}, packed=True)

    context.compile_kernels(lambda: kind.compile_kernels(fits[0].description, training=True))
    decisions = []
    if isinstance(model, NetworkSettings):
        from molmill.stages.train.networks import NetworkTraining  # which imports torch

        decisions = NetworkTraining(context, model, pieces, tasks, examples_of).run()
    else:
        context.run_tasks("pieces", tasks, work, unit="tasks")
    context.remove_others(folder, "*.h5", keep=[task.path for task in tasks])
    _write_roles(context, f"{folder}/roles.parquet", data, sets)

    return TrainFacts(
        [
            FitFacts(
                name=fit.name,
                fold=own.fold,
                curve_size=own.curve_size,
                description=fit.description,
                failed_labels=own.failed_labels,
                pieces=[task.path for task, piece in zip(tasks, pieces, strict=True) if piece.fit.name == fit.name],
            )
            for fit, own in zip(fits, sets, strict=True)
        ],
        decisions=decisions,
    )


def _describe(data: TrainingSet, sets: FitSets, model: ModelSettings) -> Description:
    """Decide a fit's targets, and all else that its model will say of itself, from its training structures."""
    numbers = data.index.atomic_numbers(sets.trains_on)
    targets = data.labels(model.stated_pooling).decide(sets.trains_on, numbers)
    return Description(
        kind=model.kind,
        targets=_with_charges_marked(targets, data, sets, model.stated_charges),
        numbers=numbers,
        descriptors=data.contents.descriptors,
        input_width=data.width if data.has_descriptors else 0,
        from_smiles=data.contents.from_smiles,
        training_structures=int(sets.trains_on.sum()),
        calibration_structures=0 if sets.calibrates_on is None else int(sets.calibrates_on.sum()),
    )


def _with_charges_marked(targets: list[Target], data: TrainingSet, sets: FitSets, stated: bool | None) -> list[Target]:
    """A target of atoms is a charge if the study says so, or else if its labels add up to the total charge."""
    adding_up = data.index.adds_up_to_charge[sets.trains_on].sum(axis=0)
    labelled = data.index.labelled[sets.trains_on].sum(axis=0)
    found = (adding_up >= CHARGE_SHARE * labelled).tolist()
    return [
        replace(target, is_charge=target.per_atom and not target.components and (adds_up if stated is None else stated))
        for target, adds_up in zip(targets, found, strict=True)
    ]


def _key(piece: TrainingTask | NetworkTask, model: ModelSettings) -> Sequence[Any]:
    """All that a piece of a fit depends on."""
    if isinstance(piece, TrainingTask) and piece.key is not None:
        return piece.key
    description = piece.fit.description
    # Other targets follow from the data and the options alone. Leaving them out keeps stored fits valid.
    special = [
        (target.name, target.pooling, target.usual_value)
        for target in description.targets
        if target.pooled_by_name or target.usual_value is not None
    ]
    return [*piece.fit.data_key, model.training_options(), description.units, *special]


def _write_roles(context: Context, path: str, data: TrainingSet, sets: Sequence[FitSets]) -> None:
    """Write a column for each fit that gets intervals and flags, which says what each structure was to it."""
    roles = {
        own.name: (TRAINS * own.trains_on + CALIBRATES * own.calibrates_on).astype(np.int8)
        for own in sets
        if own.calibrates_on is not None
    }
    task = context.task(path, data.key, [own.key for own in sets], list(roles))
    context.run_on_root(
        "roles", task, lambda file: write_columns(file, {"structure": data.index.structure} | roles, {})
    )
