"""The only use of Snakemake's objects that its documentation does not promise to keep.

pyproject.toml caps Snakemake's version for this module, and tests/workflow/test_snakemake.py covers each property.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Snakemake:
    """What molmill asks of the `workflow` object of a Snakefile, and the one thing that it tells it."""

    workflow: Any

    @property
    def config_file(self) -> Path | None:
        """The first file that was given with --configfile."""
        files = list(self.workflow.overwrite_configfiles or ())
        return Path(self.workflow.workdir_init, files[0]) if files else None

    @property
    def was_given_a_directory(self) -> bool:
        """Whether --directory chose the working folder."""
        return bool(self.workflow.overwrite_workdir)

    @property
    def is_main_process(self) -> bool:
        """Whether this process schedules the jobs. An executor starts another Snakemake inside each of them."""
        return bool(self.workflow.is_main_process)

    @property
    def will_run_jobs(self) -> bool:
        """Whether it runs jobs, and does not just list or draw them. This is known only once it builds its graph."""
        return self.workflow.executor_plugin is not None and not self.workflow.dryrun

    @property
    def local_cores(self) -> int:
        """The cores that a job on this machine may use, or 1 if jobs go to a cluster."""
        return int(self.workflow.cores) if self.workflow.local_exec else 1

    def is_forced(self, outputs: Sequence[str]) -> bool:
        """Tell whether --force, --forcerun or --forceall names one of a job's outputs, or the rule that makes them."""
        dag = self.workflow.dag
        return not dag.forcefiles.isdisjoint(outputs) or any(rule.is_producer(outputs[0]) for rule in dag.forcerules)

    def force(self, outputs: Iterable[str]) -> None:
        """Have the jobs that make these files run, whatever Snakemake finds."""
        self.workflow.dag.forcefiles.update(outputs)
