"""What the rules ask of molmill: where the results go, each job's inputs, and the command that runs a job."""

import atexit
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from molmill.errors import MolmillError, suggestion
from molmill.gpus import device_choice
from molmill.parallel.wishes import Wishes
from molmill.planning.checks import check_study
from molmill.planning.migration import as_begun
from molmill.planning.planner import make_plan
from molmill.planning.previous import begin
from molmill.planning.snakemake_internals import Snakemake
from molmill.planning.source import fetch_missing
from molmill.runtime.folder import check_folder, claimed
from molmill.runtime.jobs import Job, Plan
from molmill.study import Study, build_study, load_study

PLANNED_FOLDER = "MOLMILL_FOLDER"  # in the environment of a Snakemake whose plan is saved already: where that is
_OPTIONS = ("out", "only", "ranks", "device", "verify")  # the keys of a config that are not the study's


@dataclass(frozen=True)
class _Request:
    """A study that is yet to be planned, with the options of its run."""

    study: Study
    only: Sequence[str]
    wishes: Wishes
    verify: bool

    @classmethod
    def of(cls, study: Study, config: Mapping[str, Any], folder: Path) -> "_Request":
        check_folder(folder)
        only = str(config["only"]).split(",") if config.get("only") else []
        wishes = Wishes(config.get("ranks"), device_choice(config.get("device", "auto")))
        return cls(as_begun(study, folder), only, wishes, bool(config.get("verify")))


class Pipeline:
    """One study's jobs, as Snakemake's rules see them."""

    def __init__(self, snakemake: Snakemake, folder: Path, results: Path, request: _Request | None) -> None:
        self.folder = folder.absolute()
        self.results = results  # that folder as the rules name it, from Snakemake's working folder
        self._snakemake = snakemake
        self._request = request  # None if the plan is saved already

    @classmethod
    def standalone(cls, workflow: Any, config: Mapping[str, Any]) -> "Pipeline":
        """Set up molmill's own Snakefile, which works inside the results folder. The config is the study."""
        snakemake = Snakemake(workflow)
        if PLANNED_FOLDER in os.environ:  # by `molmill run`, or by the Snakemake that submitted this job
            return cls(snakemake, Path(os.environ[PLANNED_FOLDER]), results=Path(), request=None)

        file = snakemake.config_file or Path("demo").absolute()
        folder = Path() if snakemake.was_given_a_directory else Path(str(config.get("out") or f"results/{file.stem}"))
        content = {key: value for key, value in config.items() if key not in _OPTIONS}
        with _plain_errors():
            study = (
                build_study({"title": file.stem, **content}, file.name, file.parent) if content else load_study("demo")
            )
            return cls(snakemake, folder, results=Path(), request=_Request.of(study, config, folder))

    @classmethod
    def in_module(cls, workflow: Any, config: Mapping[str, Any]) -> "Pipeline":
        """Set up the rules inside a user's own workflow, whose working folder stays. The config names the study."""
        with _plain_errors():
            keys = ("study", *_OPTIONS)
            for key in config:
                if key not in keys:
                    raise MolmillError(f'the module\'s config has the unknown key "{key}"{suggestion(key, keys)}')
            if "study" not in config:
                raise MolmillError('the module\'s config needs "study", the path of a study file')
            folder = Path(config.get("out") or f"results/{Path(config['study']).stem}")
            if "{" in str(folder) or "}" in str(folder):
                raise MolmillError(f"{folder}: Snakemake would take the braces in this folder's name for wildcards")
            request = _Request.of(load_study(str(config["study"])), config, folder)
        return cls(Snakemake(workflow), folder, results=folder, request=request)

    def command(self, wildcards: Any) -> str:
        """Return the shell command that runs a job, when its id is added."""
        return shlex.join([sys.executable, "-P", "-m", "molmill.stages", f"--folder={self.results}"])

    def cores(self, wildcards: Any) -> int:
        """Return a job's threads. It starts a rank on every local core, so local jobs run one at a time."""
        self.plan  # noqa: B018, so that it is made also for a rule that has no inputs to ask for
        return self._snakemake.local_cores

    def all_manifests(self, wildcards: Any) -> list[str]:
        """List the manifest of every job of the study."""
        return [self._manifest(job) for job in self.plan.jobs.values()]

    def needs(self, job: str, role: str) -> Callable[[Any], list[str]]:
        """Make an input function for the manifests of the jobs that have a role in a job, such as "relax/{name}"."""

        def manifests(wildcards: Any) -> list[str]:
            needed = self._job(job.format(**wildcards)).needed(role)
            return [self._manifest(self.plan.jobs[name]) for name in needed]

        return manifests

    @cached_property
    def plan(self) -> Plan:
        """The jobs. This is first used while Snakemake builds its graph, when it knows whether it will run them."""
        with _plain_errors():
            if self._request and self._snakemake.is_main_process:
                plan = self._make_plan(self._request)
            else:
                plan = Plan.load(self.folder)
        if self._snakemake.is_main_process:
            # Snakemake cannot see that an undeclared shard is gone or that a setting changed, so the plan tells it.
            self._snakemake.force(self._manifest(plan.jobs[name]) for name in plan.pending(self.folder))
        return plan

    def _make_plan(self, request: _Request) -> Plan:
        will_run = self._snakemake.will_run_jobs
        if will_run:
            fetch_missing(request.study)
        plan = make_plan(request.study, self.folder, request.only, request.verify)
        check_study(request.study, list(plan.models), self.folder)
        forced = [name for name, job in plan.jobs.items() if self._snakemake.is_forced(self._outputs(job))]
        plan = replace(plan, forced=tuple(forced))
        if will_run:
            claim = ExitStack()
            claim.enter_context(claimed(self.folder))
            atexit.register(claim.close)
            begin(plan, self.folder)
            if self.results == Path():
                os.environ[PLANNED_FOLDER] = str(self.folder)
            os.environ.update(request.wishes.as_environment())
        return plan

    def _job(self, name: str) -> Job:
        if name not in self.plan.jobs:
            raise SystemExit(f'molmill: this run has no job "{name}"{suggestion(name, self.plan.jobs)}')
        return self.plan.jobs[name]

    def _manifest(self, job: Job) -> str:
        return str(self.results / job.manifest)

    def _outputs(self, job: Job) -> list[str]:
        return [self._manifest(job), *(str(self.results / path) for path in job.declared_outputs)]


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Snakemake would print a traceback for any other exception."""
    try:
        yield
    except MolmillError as error:
        raise SystemExit(f"molmill: {error}") from None
