"""What the Snakefile asks of molmill: the results folder, and each job's inputs and key."""

import atexit
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from molmill.errors import MolmillError
from molmill.runtime.folder import TOKEN, check_folder, claimed
from molmill.runtime.jobs import Plan

FOLDER = "MOLMILL_FOLDER"  # set by whoever saved the plan, for the Snakemake processes that it starts


class Rules:
    """Under `molmill run` and inside a cluster job the plan is saved already. Plain `snakemake` brings a study."""

    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        self._workflow, self._study = workflow, None
        os.environ["MOLMILL_PYTHON"] = sys.executable  # for the rules, where its path then stays text
        if FOLDER in os.environ and TOKEN in os.environ:
            self.folder = Path(os.environ[FOLDER])
            return
        from molmill.planning.migration import as_begun
        from molmill.study import build_study, load_study

        content = dict(config)
        self._options = {key: content.pop(key, None) for key in ("out", "only", "ranks", "verify")}
        file = Path(workflow.workdir_init, next(iter(workflow.overwrite_configfiles or ()), "demo"))
        out = "." if workflow.overwrite_workdir else self._options["out"] or f"results/{file.stem}"
        self.folder = Path(str(out)).absolute()
        with _plain_errors():
            self._study = (
                build_study({"title": file.stem, **content}, file.name, file.parent) if content else load_study("demo")
            )
            check_folder(self.folder)
            self._study = as_begun(self._study, self.folder)

    @cached_property
    def plan(self) -> Plan:
        """First used while Snakemake builds its graph: only then does it know whether this is a dry run."""
        with _plain_errors():
            plan = self._make_plan() if self._study else Plan.load(self.folder)
        if self._workflow.is_main_process:
            # Snakemake cannot see that an undeclared shard is gone, so the plan tells it.
            self._workflow.dag.forcefiles.update(str(plan.jobs[name].manifest) for name in plan.pending(self.folder))
        if self._workflow.scheduling_settings and self._workflow.local_exec:
            # The timer of this rate limit would hold Snakemake for a second after the last job.
            self._workflow.scheduling_settings.max_jobs_per_timespan = None
        return plan

    def manifests(self, jobs: Iterable[str]) -> list[str]:
        return [str(self.plan.jobs[job].manifest) for job in dict.fromkeys(jobs)]

    def _make_plan(self) -> Plan:
        from molmill.planning.checks import check_study
        from molmill.planning.planner import make_plan
        from molmill.planning.previous import begin
        from molmill.planning.source import fetch_missing

        assert self._study
        workflow, only, ranks = self._workflow, self._options["only"], self._options["ranks"]
        runs = workflow.executor_plugin is not None and not workflow.dryrun
        if runs:
            fetch_missing(self._study)
        plan = make_plan(self._study, str(only).split(",") if only else [], bool(self._options["verify"]), self.folder)
        check_study(self._study, list(plan.models), self.folder)
        if runs:
            claim = ExitStack()
            claim.enter_context(claimed(self.folder))
            atexit.register(claim.close)
            begin(plan, self.folder)
            os.environ[FOLDER] = str(self.folder)
            if ranks or (workflow.local_exec and "SLURM_JOB_ID" not in os.environ):
                os.environ["MOLMILL_RANKS"] = str(ranks or workflow.cores)
        return plan


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except MolmillError as error:
        raise SystemExit(f"molmill: {error}") from None
