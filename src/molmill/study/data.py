"""A study's `data` section: what is read, and how."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from molmill.study.section import Count, Section


class Data(Section):
    path: str | None = None
    dataset: Literal["qm9", "qm7b"] | None = None
    limit: Count | None = None
    exclude: str | list[Count] | None = None
    units: dict[str, str] = {}
    max_rejected: float = Field(0.05, ge=0, le=1)
    shard_atoms: Count = 32768

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        if not self.path and not self.dataset:
            raise ValueError("give the path of the structures")
        return self

    def anchored(self, folder: Path) -> Self:
        """With its paths absolute."""
        return self.model_copy(
            update={key: str((folder / Path(path).expanduser()).absolute()) for key, path in self.paths.items()}
        )

    @property
    def paths(self) -> dict[str, str]:
        return {key: value for key, value in self if is_path(key, value)}


def is_path(key: str, value: object) -> bool:
    return key in ("path", "exclude") and isinstance(value, str) and (key, value) != ("exclude", "uncharacterized")
