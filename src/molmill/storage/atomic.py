"""Writes that either happen whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY = ".partial"


@contextmanager
def replacing(path: Path, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    The temporary lies in `scratch`, which must be on the same file system, or else beside `path`.
    """
    with temporary_in(scratch or path.parent) as temporary:
        yield temporary
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)


@contextmanager
def temporary_in(folder: Path) -> Iterator[Path]:
    """Yield a unique hidden path in `folder`, and delete whatever file is left there when the block ends."""
    folder.mkdir(parents=True, exist_ok=True)
    temporary = folder / f".{uuid.uuid4().hex}{TEMPORARY}"
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file so that a reader sees either the old content or all of the new."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
