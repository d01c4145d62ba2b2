"""A study's `data` section: what is read, and how."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, create_model, model_validator

from molmill.formats.options import DEFAULTS, PATH_OPTIONS, ReadOptions
from molmill.sections import Count, Section

_READING: dict[str, Any] = {
    option.name: (option.type, getattr(DEFAULTS, option.name)) for option in fields(ReadOptions)
}
_Reading: Any = create_model("Reading", __base__=Section, **_READING)


class Data(_Reading):
    """The keys here say which records a study takes. Those of `ReadOptions` say how they are read."""

    path: str | None = None
    dataset: Literal["qm9", "qm7b"] | None = None
    limit: Count | None = None
    exclude: str | list[Count] | None = None
    max_rejected: float = Field(0.05, ge=0, le=1)
    shard_atoms: Count = 32768

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        if not self.path and not self.dataset:
            raise ValueError("give the path of the structures")
        self.reading  # noqa: B018, as making them checks them
        return self

    @property
    def reading(self) -> ReadOptions:
        """The keys that say how the records are read."""
        return ReadOptions(**{key: getattr(self, key) for key in _READING})

    def anchored(self, folder: Path) -> Self:
        """Return this section with its paths made absolute, starting from `folder`."""
        return self.model_copy(update=self.paths(lambda path: str((folder / Path(path).expanduser()).absolute())))

    def paths(self, change: Callable[[str], str]) -> dict[str, Any]:
        """The keys that hold paths, with each path changed."""
        return {key: changed_paths(value, change) for key, value in self if is_path(key, value)}


def is_path(key: str, value: object) -> bool:
    """Whether a key of `data` holds a path, or a list of them."""
    if key == "test" and isinstance(value, list):
        return all(isinstance(item, str) for item in value)
    is_file = isinstance(value, str) and (key, value) != ("exclude", "uncharacterized")
    return key in ("path", "exclude", *PATH_OPTIONS) and is_file


def changed_paths(value: str | list[str], change: Callable[[str], str]) -> str | list[str]:
    """Apply a change to one path, or to each of a list."""
    return change(value) if isinstance(value, str) else [change(path) for path in value]
