"""From a study to its jobs. Models that need the same work share the job that does it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from molmill.chemistry.computed_labels import COMPUTED_LABELS
from molmill.chemistry.geometries import INPUT
from molmill.descriptors.featurizer import Featurizer
from molmill.descriptors.fingerprints import in_order
from molmill.descriptors.settings import DescriptorSettings, FingerprintSettings, MatrixSettings
from molmill.errors import MolmillError, suggestion
from molmill.inputs.files import input_files
from molmill.models.settings import ModelSettings
from molmill.planning.migration import begun_with, data_name
from molmill.planning.source import InputChecksums, ingest_settings
from molmill.runtime.jobs import STAGE_VERSIONS, Job, ModelJobs, Plan
from molmill.runtime.settings import (
    DescriptorRequest,
    EvaluateSettings,
    GatherSettings,
    LabelSettings,
    PredictSettings,
    RelaxSettings,
    ReportSettings,
    ScreenSettings,
    SplitSettings,
    TrainSettings,
)
from molmill.storage.receipts import digest
from molmill.storage.typed_json import as_json
from molmill.study.schema import Study
from molmill.training.split_settings import Split

Needs = dict[str, str]  # as `Job.needs`


def make_plan(study: Study, folder: Path, only: Sequence[str] = (), verify: bool = False) -> Plan:
    """Plan the jobs of the chosen models, or of all. Other models that are finished in `folder` stay in the report."""
    for name in only:
        if name not in study.models:
            raise MolmillError(f'--only: the study has no model "{name}"{suggestion(name, study.models)}')
    chosen = [name for name, model in study.models.items() if (name in only if only else not model.optional)]
    earlier = Plan.find(folder)
    checksums = InputChecksums(earlier)
    planner = _Planner(study, checksums)

    # Every model is planned, so that a job has the same name and key whichever models are asked for.
    models = {name: planner.model(name, model) for name, model in study.models.items()}
    descriptors = [] if only else [planner.featurize(name, INPUT, for_models=False) for name in study.descriptors]
    if not chosen and not descriptors:
        raise MolmillError("every model of the study is optional; name one with --only")
    if len(chosen) < len(models):
        unfinished = Plan(planner.jobs).pending(folder)
        chosen = [name for name, jobs in models.items() if name in chosen or jobs.evaluate not in unfinished]

    # A plan holds only these goals and the jobs that they need.
    goals = [*descriptors, *(models[name].evaluate for name in chosen)]
    needed = planner.with_ancestors(goals)
    if chosen:
        needed.append(planner.report(needed))
    return Plan(
        jobs={job: planner.jobs[job] for job in needed},
        models={name: models[name] for name in chosen},
        verify=verify,
        input_checksums=checksums.known,
        data_name=data_name(study),
        begun_with=begun_with(study, earlier),
    )


def prediction_plan(settings: PredictSettings, folder: Path, verify: bool) -> Plan:
    """Plan the one job of a prediction. It is keyed by what the model and the input hold, and not by their paths."""
    checksums = InputChecksums(Plan.find(folder))
    files = checksums.of(input_files(Path(settings.path), settings.reading))
    key = digest(STAGE_VERSIONS["predict"], as_json(replace(settings, model="", path="")), files)
    job = Job(stage="predict", name="shards", settings=as_json(settings), needs={}, key=key)
    return Plan({job.id: job}, verify=verify, input_checksums=checksums.known)


class _Planner:
    """Collects the jobs of a study. Each method adds a stage's job with all that it needs, and returns its id."""

    def __init__(self, study: Study, checksums: InputChecksums) -> None:
        self.study = study
        self.jobs: dict[str, Job] = {}
        settings, identity = ingest_settings(study, checksums)
        self.ingest = self.add("ingest", "structures", settings, needs={}, identity=identity)

    def add(self, stage: str, name: str, settings: object, needs: Needs, identity: Any = None) -> str:
        """Add a job, unless an equal one is there. An `identity` stands for the settings in its key."""
        stored = as_json(settings)
        needed_keys = {role: self.jobs[job].key for role, job in needs.items()}
        key = digest(stage, STAGE_VERSIONS[stage], identity or stored, needed_keys)
        for job in self.jobs.values():
            if job.key == key:
                return job.id
        while f"{stage}/{name}" in self.jobs:
            name += "_"
        job = Job(stage, name, stored, needs, key)
        self.jobs[job.id] = job
        return job.id

    def with_ancestors(self, goals: list[str]) -> list[str]:
        """List these jobs and all that they need, each after those that it needs."""
        needed = set(goals)
        for job in reversed(self.jobs.values()):
            if job.id in needed:
                needed |= set(job.needs.values())
        return [name for name in self.jobs if name in needed]

    def model(self, name: str, model: ModelSettings) -> ModelJobs:
        """Add the jobs that take one model from the input to its evaluation."""
        study = self.study
        screen = self.screen(model) if isinstance(model.fingerprints, int) else None
        screens = _screens_as_needs([screen] if screen else [])

        geometry = model.trained_on[-1]
        needs = self.shards(geometry, model.targets) | screens
        needs |= {f"descriptors/{own}": self.featurize(own, geometry) for own in model.descriptors}
        gathering = GatherSettings(
            targets=model.targets,
            learns=model.learns,
            descriptors=[self._request_of_model(own, model) for own in model.descriptors],
            both_geometries=len(model.trained_on) == 2,
            report_units=model.report_units,
            max_rejected=study.data.max_rejected,
        )
        gather = self.add("gather", name, gathering, needs)

        splitting = SplitSettings(study.split_of(model), study.seed)
        split = self.add("split", name if model.split else "study", splitting, {"structures": self.ingest})

        of_fits = model.model_dump(include={"learning_curve", "calibration", "keep_outliers"})
        train = self.add(
            "train",
            name,
            TrainSettings(model, study.seed),
            needs={"training": gather, "split": split, **screens},
            identity=[model.own_keys(), of_fits, study.seed],
        )

        testing = EvaluateSettings(
            model=name,
            geometry=model.tested_on,
            keep_distorted=study.keeps_distorted(model.tested_on),
            report_units=model.report_units,
        )
        needs = self.shards(model.tested_on, model.targets) | {"fits": train, "split": split, **screens}
        return ModelJobs(gather=gather, split=split, evaluate=self.add("evaluate", name, testing, needs), screen=screen)

    def shards(self, geometry: str, targets: Sequence[str] = ()) -> Needs:
        """Add the jobs that provide structures in this geometry with these targets' labels."""
        read = {"structures": self.ingest}
        needs = dict(read)
        for label in COMPUTED_LABELS:
            if label in targets:
                needs[f"labels/{label}"] = self.add("label", label, LabelSettings(label), read)
        if geometry != INPUT:
            settings = RelaxSettings(geometry, keep_distorted=self.study.keeps_distorted(geometry))
            needs["geometry"] = self.add("relax", geometry, settings, read)
        return needs

    def screen(self, model: ModelSettings) -> str:
        """Add the job that ranks the fingerprints for a model."""
        study, screen = self.study, self.study.screen
        targets = [screen.target] if screen.target else model.targets
        geometry = screen.geometry or model.trained_on[-1]
        split = study.split_of(model)
        is_given = split.field or split.latest  # any other split leaves the screening sample to training
        settings = ScreenSettings(
            targets=targets,
            columns=study.steinhardt.names,
            structures=screen.structures,
            trees=screen.trees,
            seed=study.seed,
            split=split if is_given else Split(group=split.group),
            max_rejected=study.data.max_rejected,
        )
        return self.add("screen", _in_geometry("steinhardt", geometry), settings, self.shards(geometry, targets))

    def featurize(self, descriptor: str, geometry: str, for_models: bool = True) -> str:
        """Add the job that computes a descriptor, as the models need it or as the study's `descriptors` ask for it."""
        is_listed = descriptor in self.study.descriptors and geometry == INPUT
        name = descriptor
        if descriptor == "steinhardt":
            request = self._all_fingerprints(geometry, is_listed)
        elif descriptor == "coulomb":
            request = self._matrices(for_models)
            if is_listed and request != self._matrices(for_models=False):
                name += "-plain"
        else:
            request = _request(descriptor, DescriptorSettings())
        needs = self.shards(geometry) | _screens_as_needs(list(request.screened))
        return self.add("featurize", _in_geometry(name, geometry), request, needs)

    def report(self, jobs: Sequence[str]) -> str:
        """Add the report on these jobs. It is told only the names of the files, so that moving them changes nothing."""
        data = self.study.data
        named = data.model_copy(update=data.paths(lambda path: Path(path).name))
        settings = ReportSettings(self.study.model_copy(update={"data": named}))
        # A job's role in the report is its stage, with which its id begins. The input has the same role as everywhere.
        needs = {"structures" if job == self.ingest else job: job for job in jobs}
        return self.add("report", "page", settings, needs)

    def _request_of_model(self, descriptor: str, model: ModelSettings) -> DescriptorRequest:
        """What one model takes of a descriptor, which may be less than its job computes."""
        if descriptor == "steinhardt":
            named, screened = self._fingerprints_of(model)
            return _request(descriptor, FingerprintSettings(named), screened)
        if descriptor == "coulomb":
            return self._matrices(for_models=True)
        return _request(descriptor, DescriptorSettings())

    def _fingerprints_of(self, model: ModelSettings) -> tuple[list[str], dict[str, int]]:
        """The fingerprints that are known by name, and how many more to take from which screen."""
        if isinstance(model.fingerprints, int):
            return [], {self.screen(model): model.fingerprints}
        if model.fingerprints is None:
            return self.study.steinhardt.names, {}
        return list(in_order(model.fingerprints)), {}

    def _all_fingerprints(self, geometry: str, is_listed: bool) -> DescriptorRequest:
        """One job computes the fingerprints of every model on a geometry."""
        available = self.study.steinhardt.names
        columns = set(available if is_listed else ())
        screened: dict[str, int] = {}
        for model in self.study.models.values():
            if "steinhardt" in model.descriptors and model.trained_on[-1] == geometry:
                named, own = self._fingerprints_of(model)
                columns |= set(named)
                screened |= {screen: max(count, screened.get(screen, 0)) for screen, count in own.items()}
        if columns >= set(available):
            screened = {}
        ordered = available if columns == set(available) else list(in_order(columns))
        return _request("steinhardt", FingerprintSettings(ordered), screened)

    def _matrices(self, for_models: bool) -> DescriptorRequest:
        form = "plain" if for_models else self.study.coulomb.form
        seed = self.study.seed if form == "random" else None
        return _request("coulomb", MatrixSettings(form, self.study.coulomb.size, seed))


def _request(name: str, settings: DescriptorSettings, screened: dict[str, int] | None = None) -> DescriptorRequest:
    return DescriptorRequest(Featurizer(name, settings).stored, screened or {})


def _screens_as_needs(jobs: Sequence[str]) -> Needs:
    return {f"screens/{job.partition('/')[2]}": job for job in jobs}


def _in_geometry(name: str, geometry: str) -> str:
    return name if geometry == INPUT else f"{name}-{geometry}"
