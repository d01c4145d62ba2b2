"""Find the structure files behind a path, and open each as a stream. Nothing is ever unpacked to disk."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import subprocess
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from molmill.errors import MolmillError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SHORT_FORMS = {".tgz": ".gz", ".tbz2": ".bz2", ".txz": ".xz"}
ARCHIVES = (".tar", ".zip")
_BLOCK = 1 << 20
DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, RuntimeError)


def suffixes(name: str) -> tuple[str, str]:
    """A name's format suffix and its compression suffix, which may be empty."""
    stem, dot, last = name.lower().rpartition(".")
    if short := _SHORT_FORMS.get(dot + last):
        return ".tar", short
    return (stem[stem.rfind(".") :], dot + last) if dot + last in DECOMPRESSORS else (dot + last, "")


def find_files(path: Path, wanted: Collection[str]) -> list[tuple[str, str]]:
    """The files of a file, folder or glob, as (name, path), in natural order: 2 comes before 10."""
    if path.is_file():
        return [(path.name, str(path))]
    if path.is_dir():
        root, pattern = path, "**/*"
    else:
        root = next(parent for parent in path.absolute().parents if parent.is_dir())
        pattern = str(path.absolute().relative_to(root))
        if not glob.has_magic(pattern):
            raise MolmillError(f"{path}: no such file or folder")
    names = [name for name in glob.glob(pattern, root_dir=root, recursive=True) if _is_wanted(name, wanted)]  # noqa: PTH207
    if not names:
        raise MolmillError(f"{path}: no structure files there")
    return [(name, f"{root}/{name}") for name in sorted(names, key=_natural)]


def members(raw: IO[bytes], name: str, wanted: Collection[str]) -> Iterator[tuple[IO[bytes], str]]:
    """A file as one decompressed stream, or an archive as a stream for each wanted member, with their names."""
    kind, compression = suffixes(name)
    if kind == ".zip":
        with zipfile.ZipFile(_decompressed(raw, name)) as archive:
            for member in sorted(archive.namelist(), key=_natural):
                if _is_wanted(member, wanted):
                    yield _decompressed(archive.open(member), member), f"{name}/{member}"
        return
    large = compression and os.fstat(raw.fileno()).st_size > 4 * _BLOCK
    with _decompressing(raw, compression) if large else nullcontext(_decompressed(raw, name)) as stream:
        if kind == ".tar":
            for content, member in _tar_members(stream, wanted):
                yield _decompressed(content, member), f"{name}/{member}"
        else:
            yield stream, name


def _tar_members(stream: IO[bytes], wanted: Collection[str]) -> Iterator[tuple[Any, str]]:
    tar: Any
    with tarfile.open(fileobj=stream, mode="r|") as tar:
        while entry := tar.next():
            tar.members.clear()  # or memory would grow with the archive
            if entry.isfile() and _is_wanted(entry.name, wanted):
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
    pipes: Any = {"stdin": raw, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "pipesize": _BLOCK}
    with subprocess.Popen([sys.executable, "-I", "-c", code], bufsize=1 << 16, **pipes) as process:
        yield process.stdout
    if process.returncode > 0:
        raise EOFError("its compressed data is cut or damaged")
    if process.returncode:
        raise MolmillError("the process that decompresses the input was killed; run the same command again")


def _decompressed(stream: IO[bytes], name: str) -> IO[bytes]:
    compression = suffixes(name)[1]
    return DECOMPRESSORS[compression](stream) if compression else stream


def _is_wanted(name: str, wanted: Collection[str]) -> bool:
    return suffixes(name)[0] in wanted and not name.rpartition("/")[2].startswith(".")  # macOS adds "._name" files


def _natural(name: str) -> tuple[list[Any], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name
