"""Receipts: the proof that a stored result is whole and was made from these inputs.

Paths are relative to the results folder, so that the folder can be moved.
"""

import json
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from molmill.errors import MolmillError
from molmill.storage.atomic import write_text
from molmill.storage.typed_json import as_json, from_json

T = TypeVar("T")

STATE = Path(".molmill")
SCRATCH = STATE / "tmp"
FORMAT = 1  # of everything under STATE, and of the shards and training sets


def digest(*parts: Any) -> str:
    """A key for anything that JSON can hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def checksum(path: Path) -> str:
    """Hash a file's content, a block at a time."""
    state = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            state.update(block)
    return state.hexdigest()


def read_json(path: Path) -> Any:
    """The content of one of molmill's own records, or None if it is missing or damaged."""
    try:
        record = json.loads(path.read_bytes())
        content = record["content"] if record["checksum"] == digest(record["content"]) else None
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None
    if content is not None and record.get("format", FORMAT) > FORMAT:
        raise MolmillError(f"{path} was written by a newer molmill; upgrade, or use another folder")
    return content


def write_json(path: Path, content: Any) -> None:
    """Write one of molmill's own records in one step, with its format and a checksum."""
    write_text(path, json.dumps({"format": FORMAT, "checksum": digest(content), "content": content}))


@dataclass(frozen=True)
class Receipt:
    """The record of one result file. `key` is a digest of all that the file was made from."""

    path: str
    key: str
    size: int
    mtime_ns: int
    checksum: str
    seconds: float = 0.0  # that it took to make
    facts: dict[str, Any] = field(default_factory=dict)  # as JSON: see `read_facts`

    @classmethod
    def of(cls, file: Path, path: str, key: str, seconds: float, facts: object) -> "Receipt":
        """Describe `file`, which is about to be renamed to `path`. `facts` is a dataclass, or None."""
        if facts is not None and not is_dataclass(facts):
            raise TypeError(f"the work for {path} must return a dataclass of facts or None, not {facts!r}")
        status = file.stat()
        stored = as_json(facts) or {}
        return cls(path, key, status.st_size, status.st_mtime_ns, checksum(file), seconds, stored)

    @classmethod
    def find(cls, path: str, key: str, verify: bool) -> "Receipt | None":
        """The receipt of a current, undamaged result. One whose time changed, as in a copy, is checked in full."""
        content = read_json(_place(path))
        if content is None or content["key"] != key:
            return None
        receipt = cls(**content)
        if not verify and receipt.fault(Path()) is None:
            return receipt
        if not receipt.has_same_content(Path()):
            return None
        receipt = replace(receipt, mtime_ns=Path(path).stat().st_mtime_ns)
        receipt.save()
        return receipt

    def read_facts(self, expected: type[T]) -> T:
        """Return what the file's maker noted, so that later stages need not open the file."""
        return from_json(expected, self.facts)

    def save(self) -> None:
        """Store this receipt in the results folder."""
        write_json(_place(self.path), asdict(self))

    def fault(self, folder: Path) -> str | None:
        """What a look at the file's size and time finds wrong."""
        try:
            status = (folder / self.path).stat()
        except FileNotFoundError:
            return f"{self.path} is missing"
        return None if (status.st_size, status.st_mtime_ns) == (self.size, self.mtime_ns) else f"{self.path} changed"

    def has_same_content(self, folder: Path) -> bool:
        """Tell whether the file is there with its checksum, whatever its time is."""
        file = folder / self.path
        return file.is_file() and checksum(file) == self.checksum

    def read(self) -> bytes:
        """The file's checked content."""
        file = Path(self.path)
        content = file.read_bytes() if file.is_file() else b""
        self._check(xxhash.xxh3_128_hexdigest(content))
        return content

    def verified(self) -> Path:
        """The path of a checked file that is too large to read at once."""
        file = Path(self.path)
        self._check(checksum(file) if file.is_file() else "")
        return file

    def _check(self, found: str) -> None:
        """A damaged file is removed, so that the next run makes it again."""
        if found != self.checksum:
            fault = "is damaged (its checksum is wrong)" if Path(self.path).exists() else "is missing"
            Path(self.path).unlink(missing_ok=True)
            raise MolmillError(f"{self.path} {fault}; run the same command again to make it anew")


def was_made(path: str, folder: Path = Path()) -> bool:
    """Whether this file exists and is one that a run in the folder wrote."""
    return (folder / path).exists() and (folder / _place(path)).exists()


def is_foreign(path: str, folder: Path = Path()) -> bool:
    """Whether a user has put a file where a result goes."""
    return Path(path).parts[0] != STATE.name and (folder / path).exists() and not was_made(path, folder)


def refuse_foreign(path: str, folder: Path = Path()) -> None:
    """Raise an error if writing this result would replace a user's own file."""
    if is_foreign(path, folder):
        raise MolmillError(f"{(folder / path).absolute()} is not molmill's, and a result goes there; move it away")


def discard(path: str) -> None:
    """Remove a result and its receipt, but never a user's own file."""
    if not is_foreign(path):
        Path(path).unlink(missing_ok=True)
    _place(path).unlink(missing_ok=True)


def _place(path: str) -> Path:
    return STATE / "receipts" / f"{path.removeprefix(f'{STATE}/')}.json"
