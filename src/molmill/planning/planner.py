"""From a study to its jobs. Models that need the same work share the job that does it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from molmill.descriptors.fingerprints import PAPER_SELECTION, in_order
from molmill.descriptors.table import DESCRIPTORS
from molmill.errors import MolmillError, suggestion
from molmill.formats.options import ReadOptions
from molmill.inputs.frames import input_files
from molmill.models.kinds import KINDS
from molmill.planning.migration import begun_with
from molmill.planning.source import InputChecksums, as_settings, ingest_settings
from molmill.runtime.jobs import Job, Plan
from molmill.stages import VERSIONS
from molmill.storage.receipts import checksum, digest
from molmill.study.schema import Forest, ModelSection, ModelSettings, Study


def make_plan(study: Study, only: Sequence[str] = (), verify: bool = False, folder: Path | None = None) -> Plan:
    """The jobs of the chosen models. Others that are finished in `folder` stay in the report."""
    for name in only:
        if name not in study.models:
            raise MolmillError(f'--only: the study has no model "{name}"{suggestion(name, study.models)}')
    chosen = [name for name, model in study.models.items() if (name in only if only else not model.optional)]
    earlier = Plan.find(folder)
    checksums = InputChecksums(earlier)
    planner = _Planner(study, checksums)
    # Every model is planned, so that a job has the same name and key whichever models are asked for.
    models = {name: planner.model(name, model) for name, model in study.models.items()}
    goals = [] if only else [planner.featurize(name, "input", for_models=False) for name in study.descriptors]
    goals += [models[name]["evaluate"] for name in chosen]
    if not goals:
        raise MolmillError("every model of the study is optional; name one with --only")
    if folder and len(chosen) < len(models):
        unfinished = Plan(planner.jobs, {}).pending(folder)
        chosen = [name for name, jobs in models.items() if name in chosen or jobs["evaluate"] not in unfinished]
    needed = planner.ancestry([*goals, *(models[name]["evaluate"] for name in chosen)])
    described = study.model_dump(mode="json", exclude_none=True)
    if chosen:
        # Only the files' names: the page is sent to others, and moving the data changes nothing.
        paths = study.data.paths(lambda path: Path(path).name)
        settings = {**described, "data": described["data"] | paths}
        trained_on = {name: study.models[name].trained_on for name in chosen}
        needed.append(
            planner.add("report", "page", {"study": settings, "trained_on": trained_on}, {job: job for job in needed})
        )
    return Plan(
        jobs={job: planner.jobs[job] for job in needed},
        study=described,
        verify=verify,
        models={name: models[name] for name in chosen},
        input_checksums=checksums.known,
        begun_with=begun_with(study, earlier),
    )


def prediction_plan(
    model: Path, source: Path, options: ReadOptions, suffix: str, shard_atoms: int, verify: bool, folder: Path
) -> Plan:
    """One job. The `suffix` is that of the file to write, or empty for a folder of shards."""
    settings = {
        "checksum": checksum(model),
        "reading": as_settings(options),
        "suffix": suffix,
        "shard_atoms": shard_atoms,
    }
    checksums = InputChecksums(Plan.find(folder))
    key = digest(VERSIONS["predict"], settings, checksums.of(input_files(source, options)))
    job = Job("predict", "shards", settings | {"model": str(model.absolute()), "path": str(source.absolute())}, {}, key)
    return Plan({job.id: job}, {}, verify, input_checksums=checksums.known)


class _Planner:
    def __init__(self, study: Study, checksums: InputChecksums) -> None:
        self.study = study
        self.jobs: dict[str, Job] = {}
        settings, identity = ingest_settings(study, checksums)
        self.ingest = self.add("ingest", "structures", settings, {}, identity)

    def add(self, stage: str, name: str, settings: dict[str, Any], needs: dict[str, str], identity: Any = None) -> str:
        key = digest(
            stage, VERSIONS[stage], identity or settings, {role: self.jobs[n].key for role, n in needs.items()}
        )
        if twin := next((job for job in self.jobs.values() if job.key == key), None):
            return twin.id
        while f"{stage}/{name}" in self.jobs:
            name += "_"
        self.jobs[f"{stage}/{name}"] = Job(stage, name, settings, needs, key)
        return f"{stage}/{name}"

    def ancestry(self, goals: list[str]) -> list[str]:
        needed = set(goals)
        for job in reversed(self.jobs.values()):
            if job.id in needed:
                needed |= set(job.needs.values())
        return [name for name in self.jobs if name in needed]

    def shards(self, geometry: str, targets: Sequence[str] = ()) -> dict[str, str]:
        """The jobs that provide structures in this geometry with these labels."""
        needs = {"structures": self.ingest}
        if "gasteiger" in targets:
            needs["labels"] = self.add("label", "gasteiger", {}, {"structures": self.ingest})
        if geometry != "input":
            settings = {
                "force_field": geometry,
                "keep_distorted": geometry == "gaff" and self.study.gaff.keep_distorted,
            }
            needs["geometry"] = self.add("relax", geometry, settings, {"structures": self.ingest})
        return needs

    def screen(self, model: Forest) -> str:
        study, screen = self.study, self.study.screen
        targets, geometry = [screen.target] if screen.target else model.targets, screen.geometry or model.geometry
        split = study.split_of(model)
        is_given = split.field or split.latest  # any other split leaves the screening sample to training
        settings = {
            "targets": targets,
            "columns": study.steinhardt.names,
            "structures": screen.structures,
            "trees": screen.trees,
            "seed": study.seed,
            "split": split.model_dump(include=None if is_given else {"group"}, exclude_none=True),
            "max_rejected": study.data.max_rejected,
        }
        name = "steinhardt" if geometry == "input" else f"steinhardt-{geometry}"
        return self.add("screen", name, settings, self.shards(geometry, targets))

    def selection(self, model: Forest) -> tuple[list[str], dict[str, int]]:
        """The fingerprints that are known by name, and how many more to take from which screen."""
        if isinstance(model.select, int):
            return [], {self.screen(model): model.select}
        if model.select is None:
            return self.study.steinhardt.names, {}
        return list(in_order(PAPER_SELECTION if model.select == "paper" else model.select)), {}

    def featurize(self, descriptor: str, geometry: str, for_models: bool = True) -> str:
        study, name = self.study, descriptor
        listed = descriptor in study.descriptors and geometry == "input"
        settings: dict[str, Any] = {}
        screens: dict[str, int] = {}
        if descriptor == "steinhardt":
            columns = set(study.steinhardt.names if listed else ())
            for model in study.models.values():
                if isinstance(model, Forest) and model.geometry == geometry:
                    named, screened = self.selection(model)
                    columns |= set(named)
                    screens |= {screen: max(count, screens.get(screen, 0)) for screen, count in screened.items()}
            if columns >= set(study.steinhardt.names):
                screens = {}
            ordered = study.steinhardt.names if columns == set(study.steinhardt.names) else in_order(columns)
            settings = {"columns": ordered, "select": screens}
        elif descriptor == "coulomb":
            form = "plain" if for_models else study.coulomb.form
            settings = {"form": form, "size": study.coulomb.size} | ({"seed": study.seed} if form == "random" else {})
            name += "-plain" if listed and form != study.coulomb.form else ""
        settings |= {"descriptor": descriptor, "version": DESCRIPTORS[descriptor].version}
        needs = self.shards(geometry) | {screen: screen for screen in screens}
        return self.add("featurize", name if geometry == "input" else f"{name}-{geometry}", settings, needs)

    def model(self, name: str, model: ModelSettings) -> dict[str, str]:
        study, kind = self.study, KINDS[model.kind]
        columns, screens = self.selection(model) if isinstance(model, Forest) else ([], {})
        jobs = {"screen": next(iter(screens))} if screens else {}
        geometry, both = model.trained_on[-1], len(model.trained_on) == 2
        needs = self.shards(geometry, model.targets) | {screen: screen for screen in screens}
        if kind.descriptor:
            jobs["featurize"] = needs["descriptors"] = self.featurize(kind.descriptor, geometry)
        gather = {"targets": model.targets, "rows": kind.rows, "columns": columns, "select": screens, "both": both}
        gather["units"] = model.report_units  # to be checked before any training
        jobs["gather"] = self.add("gather", name, gather | {"max_rejected": study.data.max_rejected}, needs)
        split = {"split": study.split_of(model).model_dump(exclude_none=True), "seed": study.seed}
        jobs["split"] = self.add("split", name if model.split else "study", split, {"structures": self.ingest})
        splits: dict[str, str] = {role: jobs[role] for role in ("split", "screen") if role in jobs}
        of_fits = {"learning_curve", "calibration", "keep_outliers"}
        settings = model.model_dump(exclude={*ModelSection.model_fields, "select"} - of_fits)
        jobs["train"] = self.add(
            "train", name, {**settings, "seed": study.seed}, {"training": jobs["gather"], **splits}
        )
        needs = self.shards(model.tested_on, model.targets) | {"fits": jobs["train"], **splits}
        settings = {"model": name, "geometry": model.tested_on, "units": model.report_units}
        settings["keeps_distorted"] = model.tested_on == "gaff" and study.gaff.keep_distorted
        jobs["evaluate"] = self.add("evaluate", name, settings, needs)
        return jobs
