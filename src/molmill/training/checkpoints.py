"""Checkpoints: named arrays behind a header with the format version, a hash of the fit's key and a checksum."""

import io
from pathlib import Path

import numpy as np
import xxhash

from molmill.storage.atomic import replacing

FORMAT = b"molmill checkpoint 1\n"


def write(path: Path, key: str, body: bytes) -> None:
    """Replace the checkpoint at `path` in one step. `body` comes from `pack`."""
    with replacing(path) as temporary:
        temporary.write_bytes(_header(key, body) + body)


def read(path: Path, key: str) -> bytes:
    """Return a checkpoint's body for `unpack`, or nothing if it is missing, damaged, or of another key or format."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return b""
    body = data[len(_header(key, b"")) :]
    return body if data.startswith(_header(key, body)) else b""


def pack(arrays: dict[str, np.ndarray]) -> bytes:
    """Turn named numeric arrays into a checkpoint's body."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack(body: bytes) -> dict[str, np.ndarray]:
    """Turn a checkpoint's body back into named arrays."""
    with np.load(io.BytesIO(body), allow_pickle=False) as arrays:
        return dict(arrays)


def _header(key: str, body: bytes) -> bytes:
    return FORMAT + xxhash.xxh3_128_digest(key.encode()) + xxhash.xxh3_128_digest(body)
