"""A plan of jobs, their manifests, and which of them must run. This is all that Snakemake needs to import."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from molmill.errors import MolmillError
from molmill.storage.receipts import STATE, Receipt, digest, read_json, write_json

PLAN = STATE / "plan.json"


@dataclass(frozen=True)
class Job:
    stage: str
    name: str
    settings: dict[str, Any]
    needs: dict[str, str]  # the ids of other jobs, by the part that they play in this one
    key: str  # of the stage's version, the settings and the needed jobs' keys

    @property
    def id(self) -> str:
        return f"{self.stage}/{self.name}"

    @property
    def manifest(self) -> Path:
        return STATE / "manifests" / f"{self.id}.json"

    @property
    def log(self) -> Path:
        return Path("logs") / f"{self.stage}-{self.name}.log"

    @property
    def is_network(self) -> bool:
        return self.stage == "train" and self.settings["kind"] != "forest"


@dataclass(frozen=True)
class Manifest:
    """What a finished job made."""

    key: str
    inputs: str  # a digest of what the needed jobs had made
    receipts: dict[str, list[Receipt]]  # by the name that the stage gave to each list of tasks
    facts: dict[str, Any]
    rejected: Sequence[Sequence[Any]]  # each as a Rejection
    usage: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> "Manifest | None":
        if (content := read_json(path)) is None:
            return None
        receipts = {name: [Receipt(**item) for item in items] for name, items in content["receipts"].items()}
        return cls(**{**content, "receipts": receipts})

    @property
    def files(self) -> list[Receipt]:
        return [receipt for receipts in self.receipts.values() for receipt in receipts]

    @property
    def content(self) -> str:
        return digest([receipt.checksum for receipt in self.files], self.facts)


@dataclass(frozen=True)
class Plan:
    jobs: dict[str, Job]  # by id; a job comes after those that it needs
    study: dict[str, Any]
    verify: bool = False  # check every checksum, not only sizes and times
    models: dict[str, dict[str, str]] = field(default_factory=dict)  # the id of each model's jobs, by stage
    input_checksums: dict[str, str] = field(default_factory=dict)  # see `stages.source.InputChecksums`
    begun_with: int = 1  # the defaults that the folder's study was begun with: see `stages.migration`

    def save(self, folder: Path) -> None:
        write_json(folder / PLAN, asdict(self))

    @classmethod
    def load(cls, folder: Path) -> "Plan":
        if (plan := cls.find(folder)) is None:
            raise MolmillError(f"{folder.absolute()} holds no molmill run")
        return plan

    @classmethod
    def find(cls, folder: Path | None) -> "Plan | None":
        """The plan of the folder's last run, if it has had one."""
        if folder is None or (content := read_json(folder / PLAN)) is None:
            return None
        return cls(**{**content, "jobs": {name: Job(**job) for name, job in content["jobs"].items()}})

    def manifests(self, folder: Path) -> dict[str, Manifest]:
        """Those that were made with this plan's settings."""
        found = {name: Manifest.load(folder / job.manifest) for name, job in self.jobs.items()}
        return {name: manifest for name, manifest in found.items() if manifest and manifest.key == self.jobs[name].key}

    def pending(self, folder: Path) -> dict[str, str]:
        """The jobs that must run, with the reason. Within each, tasks whose results are current are skipped."""
        reasons: dict[str, str] = {}
        contents: dict[str, str] = {}
        for name, job in self.jobs.items():
            manifest = Manifest.load(folder / job.manifest)
            if manifest is None:
                reasons[name] = "not finished yet"
            elif waiting := [need for need in job.needs.values() if need in reasons]:
                reasons[name] = f"it follows {waiting[0]}"
            elif manifest.key != job.key:
                reasons[name] = "the input or its settings changed" if job.stage == "ingest" else "its settings changed"
            elif manifest.inputs != inputs_digest(job, contents):
                reasons[name] = "its inputs were made anew"
            elif fault := next(filter(None, (receipt.fault(folder) for receipt in manifest.files)), None):
                reasons[name] = fault
            elif self.verify:
                reasons[name] = "its checksums are to be verified"
            else:
                contents[name] = manifest.content
        return reasons


def inputs_digest(job: Job, contents: dict[str, str]) -> str:
    return digest({role: contents[need] for role, need in job.needs.items()})
