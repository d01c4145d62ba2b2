"""A plan of jobs, the manifest that each leaves when it has finished, and which of them must run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from molmill.errors import MolmillError
from molmill.rejections import Rejection
from molmill.storage.receipts import STATE, Receipt, digest, read_json, write_json
from molmill.storage.typed_json import as_json, from_json

T = TypeVar("T")

PLAN = STATE / "plan.json"
# Each stage has a module in `stages` and a rule in workflow/rules. Raise its version when its results change, and what
# it stored is made again.
STAGE_VERSIONS = {
    "ingest": 3,
    "label": 2,
    "relax": 1,
    "screen": 1,
    "featurize": 1,
    "gather": 1,
    "split": 2,
    "train": 1,
    "evaluate": 2,
    "report": 2,
    "predict": 3,
}
# What a stage's rule declares beside the manifest. Snakemake removes these before a job, and touches them after it.
DECLARED_OUTPUTS = {
    "evaluate": ("models/{name}/model.h5", "models/{name}/metrics.csv", "models/{name}/predictions.parquet"),
    "report": ("report.html",),
}


@dataclass(frozen=True)
class Job:
    """One run of a stage. Its paths are relative to the results folder."""

    stage: str
    name: str
    settings: dict[str, Any]  # as JSON: see `read_settings`
    needs: dict[str, str]  # the ids of other jobs, by their role in this one; several share a role as ROLE/NAME
    key: str  # a digest of the stage's version, the settings and the needed jobs' keys

    @property
    def id(self) -> str:
        """The stage and the name, as in featurize/steinhardt."""
        return f"{self.stage}/{self.name}"

    @property
    def manifest(self) -> Path:
        """Where its manifest lies once it has finished."""
        return STATE / "manifests" / f"{self.id}.json"

    @property
    def log(self) -> Path:
        """Where its ranks' output goes."""
        return Path("logs") / f"{self.stage}-{self.name}.log"

    @property
    def declared_outputs(self) -> list[str]:
        """The results that Snakemake knows of, apart from the manifest."""
        return [pattern.format(name=self.name) for pattern in DECLARED_OUTPUTS.get(self.stage, ())]

    def needed(self, role: str) -> list[str]:
        """Return the ids of the jobs that have this role in it."""
        return [job for key, job in self.needs.items() if key.partition("/")[0] == role]

    def read_settings(self, expected: type[T]) -> T:
        """Return its settings as their stage's class in `runtime.settings`."""
        return from_json(expected, self.settings)

    def inputs_digest(self, contents: Mapping[str, str]) -> str:
        """Digest what its needed jobs made, given each job's `Manifest.content` by its id."""
        return digest({role: contents[job] for role, job in self.needs.items()})


@dataclass(frozen=True)
class Usage:
    """What a job cost."""

    seconds: float
    task_seconds: float  # summed over the ranks
    ranks: int
    memory: int  # the largest peak of a rank, in bytes
    bytes: int  # of its files


@dataclass(frozen=True)
class Manifest:
    """What a finished job made."""

    key: str
    inputs: str  # the job's `inputs_digest`
    receipts: dict[str, list[Receipt]]  # by the name that the stage gave to each list of tasks
    facts: dict[str, Any]  # as JSON: see `read_facts`
    rejected: list[Rejection]
    usage: Usage

    @classmethod
    def load(cls, path: Path) -> "Manifest | None":
        """Read a manifest, unless it is missing or damaged."""
        content = read_json(path)
        return None if content is None else from_json(cls, content)

    def read_facts(self, expected: type[T]) -> T:
        """Return what the job found out, as its stage's class in `runtime.facts`."""
        return from_json(expected, self.facts)

    @property
    def files(self) -> list[Receipt]:
        """The receipts of all its files."""
        return [receipt for receipts in self.receipts.values() for receipt in receipts]

    @property
    def content(self) -> str:
        """A digest of its files and facts, which stays the same when a job is redone to the same result."""
        return digest([receipt.checksum for receipt in self.files], self.facts)


@dataclass(frozen=True)
class ModelJobs:
    """The ids of the jobs whose results describe one model."""

    gather: str
    split: str
    evaluate: str
    screen: str | None = None


@dataclass(frozen=True)
class Plan:
    """All the jobs of one run. It is saved in the results folder, where each job reads it."""

    jobs: dict[str, Job]  # by id; a job comes after those that it needs
    models: dict[str, ModelJobs] = field(default_factory=dict)
    verify: bool = False  # check every checksum, not only sizes and times
    forced: tuple[str, ...] = ()  # the jobs that are to ignore their earlier results
    input_checksums: dict[str, str] = field(default_factory=dict)  # see `planning.source.InputChecksums`
    data_name: str = ""  # of the study's file or data set
    begun_with: int = 1  # the defaults that the folder's study was begun with: see `planning.migration`

    def save(self, folder: Path) -> None:
        """Store the plan in a results folder."""
        write_json(folder / PLAN, as_json(self))

    @classmethod
    def load(cls, folder: Path) -> "Plan":
        """Read the plan of a folder that must have one."""
        plan = cls.find(folder)
        if plan is None:
            raise MolmillError(f"{folder.absolute()} holds no molmill run")
        return plan

    @classmethod
    def find(cls, folder: Path) -> "Plan | None":
        """Read the plan of the folder's last run, if it has had one."""
        content = read_json(folder / PLAN)
        if content is None:
            return None
        if "study" in content:  # molmill 0.1 stored the whole study in place of `data_name`
            data = content["study"].get("data", {})
            content["data_name"] = data.get("dataset") or Path(data.get("path", "")).name
        return from_json(cls, content)

    def manifests(self, folder: Path) -> dict[str, Manifest]:
        """Read the manifests that were made with this plan's settings, by their jobs' ids."""
        found = {name: Manifest.load(folder / job.manifest) for name, job in self.jobs.items()}
        return {name: manifest for name, manifest in found.items() if manifest and manifest.key == self.jobs[name].key}

    def pending(self, folder: Path) -> dict[str, str]:
        """List the jobs that must run, with the reason. Within each, tasks whose results are current are skipped."""
        reasons: dict[str, str] = {}
        contents: dict[str, str] = {}
        for name, job in self.jobs.items():
            manifest = Manifest.load(folder / job.manifest)
            if manifest is None:
                reasons[name] = "not finished yet"
            elif waiting := [need for need in job.needs.values() if need in reasons]:
                reasons[name] = f"it follows {waiting[0]}"
            elif name in self.forced:
                reasons[name] = "it is forced"
            elif manifest.key != job.key:
                reasons[name] = "the input or its settings changed" if job.stage == "ingest" else "its settings changed"
            elif manifest.inputs != job.inputs_digest(contents):
                reasons[name] = "its inputs were made anew"
            elif fault := _first_fault(job, manifest, folder):
                reasons[name] = fault
            elif self.verify:
                reasons[name] = "its checksums are to be verified"
            else:
                contents[name] = manifest.content
        return reasons


def _first_fault(job: Job, manifest: Manifest, folder: Path) -> str | None:
    """A declared output has the time that Snakemake gave it, so only its content tells whether it changed."""
    declared = job.declared_outputs
    for receipt in manifest.files:
        fault = receipt.fault(folder)
        if fault and not (receipt.path in declared and receipt.has_same_content(folder)):
            return fault
    return None
