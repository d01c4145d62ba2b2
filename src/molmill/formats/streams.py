"""Open plain files, compressed files and archives as streams of bytes for the readers.

Archives are never unpacked under their members' names, and a file that expands without bound is refused.
"""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from molmill.errors import MolmillError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SHORT_FORMS = {".tgz": ".gz", ".tbz2": ".bz2", ".txz": ".xz"}
ARCHIVES = (".tar", ".zip")
_BLOCK = 1 << 20
START_BYTES = 1 << 16  # in which a program names itself, after whatever its job script printed
# What reading a cut or damaged file can raise.
DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, RuntimeError)
MAX_EXPANSION = 1000  # times a file's size; structures compress about 3 to 30 times
FREE_EXPANSION = 256_000_000  # bytes that any file may expand to

Wanted = Callable[[str], object]  # whether to read a file of this name


@dataclass
class _Allowance:
    """The bytes that one file may still expand to, over all its members."""

    name: str
    left: int

    def spend(self, count: int) -> None:
        """Deduct so many bytes, and raise `MolmillError` once the allowance is used up."""
        self.left -= count
        if self.left < 0:
            raise MolmillError(
                f"{self.name} expands to more than {MAX_EXPANSION:,} times its size and {FREE_EXPANSION // 10**6} MB, "
                "which real structures do not; if it is sound, unpack it first"
            )


class _Metered(io.RawIOBase):
    """A stream that counts the bytes read from it against an allowance."""

    def __init__(self, stream: IO[bytes], allowance: _Allowance) -> None:
        self.stream, self.allowance = stream, allowance

    def readable(self) -> bool:
        """Tell `io.BufferedReader` that it may wrap this stream."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer from the stream, charge the bytes to the allowance, and return their number."""
        content = self.stream.read(len(buffer))
        self.allowance.spend(len(content))
        buffer[: len(content)] = content
        return len(content)


class _Joined(io.RawIOBase):
    """A stream of the bytes that an iterator gives in parts."""

    def __init__(self, parts: Iterable[bytes]) -> None:
        self.parts, self.part = iter(parts), io.BytesIO()

    def readable(self) -> bool:
        """Tell `io.BufferedReader` that it may wrap this stream."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer from the current part, or from the next if that is used up."""
        count = self.part.readinto(buffer)
        if not count:
            self.part = io.BytesIO(next(self.parts, b""))
            count = self.part.readinto(buffer)
        return count


def suffixes(name: str) -> tuple[str, str]:
    """Return a file name's format suffix and its compression suffix, which may be empty: (".xyz", ".gz")."""
    stem, dot, last = name.lower().rpartition(".")
    suffix = dot + last
    if suffix in _SHORT_FORMS:
        return ".tar", _SHORT_FORMS[suffix]
    if suffix in DECOMPRESSORS:
        return stem[stem.rfind(".") :], suffix
    return suffix, ""


def members(raw: IO[bytes], name: str, wanted: Wanted) -> Iterator[tuple[IO[bytes], str]]:
    """Yield each decompressed stream in an open file, with its name.

    A plain or compressed file gives one stream. An archive gives one for each wanted member, named "archive/member";
    read each before asking for the next.
    """
    kind, compression = suffixes(name)
    if not compression and kind not in ARCHIVES:
        yield raw, name
        return
    size = os.fstat(raw.fileno()).st_size
    allowance = _Allowance(name, max(FREE_EXPANSION, MAX_EXPANSION * size))

    def opened(stream: IO[bytes], name: str) -> IO[bytes]:
        return io.BufferedReader(_Metered(_decompressed(stream, name), allowance))

    if kind == ".zip":
        with on_disk(opened(raw, name) if compression else raw) as path, zipfile.ZipFile(path) as archive:
            for member in sorted(archive.namelist(), key=natural_order):
                if is_wanted(member, wanted):
                    yield opened(archive.open(member), member), f"{name}/{member}"
        return
    large = compression and size > 4 * _BLOCK
    with _decompressing(raw, compression) if large else nullcontext(_decompressed(raw, name)) as stream:
        if kind != ".tar":
            yield opened(stream, ""), name
            return
        for content, member in _tar_members(opened(stream, ""), wanted):
            plain = isinstance(content, io.BytesIO) and not suffixes(member)[1]  # and so counted already
            yield content if plain else opened(content, member), f"{name}/{member}"


@contextmanager
def on_disk(stream: IO[bytes]) -> Iterator[Path]:
    """Give a path to a library that cannot read a stream: that of the stream's own file, or of a temporary copy."""
    if _is_plain_file(stream):
        yield Path(stream.name)
        return
    with tempfile.NamedTemporaryFile(prefix="molmill-") as copy:
        shutil.copyfileobj(stream, copy)
        copy.flush()
        yield Path(copy.name)


def check_expansion(archive: zipfile.ZipFile, name: str) -> None:
    """Raise `MolmillError` if a zip that a library is to read, such as a workbook, would expand without bound."""
    packed = sum(member.compress_size for member in archive.infolist())
    allowance = _Allowance(name, max(FREE_EXPANSION, MAX_EXPANSION * packed))
    allowance.spend(sum(member.file_size for member in archive.infolist()))


def with_start(stream: IO[bytes]) -> tuple[bytes, IO[bytes]]:
    """Return a stream's first bytes, by which its format can be told, and a stream that still begins with them."""
    start = stream.read(START_BYTES)
    if _is_plain_file(stream):
        stream.seek(0)
        return start, stream
    return start, _stream_of(chain([start], iter(lambda: stream.read(START_BYTES), b"")))


def whole_lines(stream: IO[bytes]) -> IO[bytes]:
    """Return a stream of text without its last line, if that has no end."""
    lines = iter(lambda: stream.readline(_BLOCK), b"")
    return _stream_of(line for line in lines if line.endswith(b"\n") or len(line) == _BLOCK)


def part_of(file: IO[bytes], start: int, stop: int) -> IO[bytes]:
    """Return a range of an open file's bytes as a stream of its own."""
    file.seek(start)
    return _stream_of(file.read(min(_BLOCK, stop - place)) for place in range(start, stop, _BLOCK))


def _stream_of(parts: Iterable[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Joined(parts))


def _is_plain_file(stream: IO[bytes]) -> bool:
    return isinstance(getattr(stream, "raw", None), io.FileIO)


def _tar_members(stream: IO[bytes], wanted: Wanted) -> Iterator[tuple[Any, str]]:
    tar: Any
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        while entry := tar.next():
            tar.members.clear()  # or memory would grow with the archive
            if entry.isfile() and is_wanted(entry.name, wanted):
                small = entry.size < _BLOCK and not entry.issparse()  # tarfile's own stream costs more than such a file
                yield io.BytesIO(tar.fileobj.read(entry.size)) if small else tar.extractfile(entry), entry.name
        # tarfile takes a cut or damaged header for the end, where a whole archive has a second block of zeros.
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the archive stops early")
    while stream.read(_BLOCK):  # a compressed stream's checksum is at its very end
        pass


@contextmanager
def _decompressing(raw: IO[bytes], compression: str) -> Iterator[Any]:
    """Decompress on another core: bzip2 takes as long as all the rest of reading."""
    module = DECOMPRESSORS[compression].__module__
    code = f"import {module}, shutil, sys; shutil.copyfileobj({module}.open(sys.stdin.buffer), sys.stdout.buffer)"
    command = [sys.executable, "-I", "-c", code]
    with subprocess.Popen(
        command, bufsize=1 << 16, stdin=raw, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, pipesize=_BLOCK
    ) as process:
        yield process.stdout
    if process.returncode > 0:
        raise EOFError("its compressed data is cut or damaged")
    if process.returncode:
        raise MolmillError("the process that decompresses the input was killed; run the same command again")


def _decompressed(stream: IO[bytes], name: str) -> IO[bytes]:
    compression = suffixes(name)[1]
    return DECOMPRESSORS[compression](stream) if compression else stream


def is_wanted(name: str, wanted: Wanted) -> bool:
    """Tell whether to read a file or an archive's member: `wanted` must accept it, and it must not be hidden."""
    # macOS adds "._name" files, and Excel a "~$name" beside each open workbook.
    return not name.rpartition("/")[2].startswith((".", "~$")) and bool(wanted(name))


def natural_order(name: str) -> tuple[list[Any], str]:
    """Return a key that sorts the numbers in names by their value, so that mol2.xyz comes before mol10.xyz."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name
