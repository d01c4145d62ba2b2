"""Find the structure files behind a path, and open each as a stream. Nothing is ever unpacked to disk."""

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import IO, Any

from molmill.errors import MolmillError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SHORT_FORMS = {".tgz": ".tar.gz", ".tbz2": ".tar.bz2", ".txz": ".tar.xz"}
ARCHIVES = (".tar", ".zip")
DAMAGE = (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, RuntimeError)


def suffixes(name: str) -> tuple[str, str]:
    """A name's format suffix and its compression suffix, which may be empty."""
    stem, last = os.path.splitext(name.lower())  # noqa: PTH122  (a Path for each of 10^5 members costs seconds)
    stem, last = os.path.splitext(stem + _SHORT_FORMS.get(last, last))  # noqa: PTH122
    return (stem[stem.rfind(".") :], last) if last in DECOMPRESSORS else (last, "")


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
    kind, stream = suffixes(name)[0], _decompressed(raw, name)
    if kind == ".zip":
        with zipfile.ZipFile(stream) as archive:
            for member in sorted(archive.namelist(), key=_natural):
                if _is_wanted(member, wanted):
                    yield _decompressed(archive.open(member), member), f"{name}/{member}"
    elif kind == ".tar":
        with tarfile.open(fileobj=io.BufferedReader(stream, 1 << 20), mode="r:") as tar:  # type: ignore[type-var]
            while entry := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # or memory would grow with the archive
                if entry.isfile() and _is_wanted(entry.name, wanted):
                    content: Any = tar.extractfile(entry)
                    yield _decompressed(content, entry.name), f"{name}/{entry.name}"
            tar.fileobj.seek(tar.offset)  # type: ignore[union-attr]
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # type: ignore[union-attr]
                raise tarfile.ReadError("the archive stops early")  # tarfile takes a cut header for the end
    else:
        yield stream, name


def _decompressed(stream: IO[bytes], name: str) -> IO[bytes]:
    compression = suffixes(name)[1]
    return DECOMPRESSORS[compression](stream) if compression else stream


def _is_wanted(name: str, wanted: Collection[str]) -> bool:
    return suffixes(name)[0] in wanted and not name.rpartition("/")[2].startswith(".")  # macOS adds "._name" files


def _natural(name: str) -> tuple[list[Any], str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))], name
