"""The public data sets: where they come from, their checksums, and the cache."""

import os
from dataclasses import dataclass
from pathlib import Path

from molmill.errors import MolmillError

_FIGSHARE = "https://ndownloader.figshare.com/files/"
TIMEOUT = 20  # seconds


@dataclass(frozen=True)
class Download:
    """A file to download: its name in the cache, the addresses to try in turn, and its checksum."""

    name: str
    urls: tuple[str, ...]
    checksum: str
    zipped: bool = False  # the file is served inside a zip, and the checksum is the file's
    how_to_give: str = "pass it with --data PATH"  # what to do with a copy, other than to put it in the cache


@dataclass(frozen=True)
class Dataset:
    """A public data set's files and its size, from which a run is estimated before anything is downloaded."""

    files: tuple[Download, ...]  # the structures come first
    structures: int
    atoms: int
    largest: int  # atoms in the largest structure


UNCHARACTERIZED = Download(
    "uncharacterized.txt",
    (_FIGSHARE + "3195404",),
    "md5:a361887bacb427b8a0ce7903d92a53b4",
    how_to_give="put it beside the file of structures",
)
DATASETS = {
    "qm9": Dataset(
        files=(
            Download(
                "dsgdb9nsd.xyz.tar.bz2",
                (_FIGSHARE + "3195389",),
                "sha256:3a63848ac80691bdb8d41834b575afad345b9300d7a2db0c38adb7f6eaa8360c",
            ),
            UNCHARACTERIZED,
        ),
        structures=133_885,
        atoms=2_407_753,
        largest=29,
    ),
    "qm7b": Dataset(
        files=(
            Download(
                "dsgdb7njp.xyz",
                ("https://qmml.org/Datasets/gdb7-13.zip", "https://www.mrupp.info/Data/2013dsgdb7njp.zip"),
                "sha256:e0b2bdf72c26d10fee58c691e86243a72e39d49bce96acb8be076711ac08fa75",
                zipped=True,
            ),
        ),
        structures=7211,
        atoms=111_180,
        largest=23,
    ),
}


def cache() -> Path:
    """Return the folder for downloads: MOLMILL_CACHE, or else molmill's folder in the user's cache."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "molmill"
    return Path(os.environ.get("MOLMILL_CACHE") or home).expanduser().absolute()


def fetch(download: Download) -> Path:
    """Return the path of the cached file, downloading it first if it is missing or damaged.

    If MOLMILL_MIRROR is set, that address replaces the public servers.
    """
    import zipfile

    import pooch

    def get(url: str, target: str, _: object) -> None:
        pooch.HTTPDownloader(timeout=TIMEOUT)(url, target, None)
        if download.zipped:
            with zipfile.ZipFile(target) as archive:
                members = [name for name in archive.namelist() if name.rpartition("/")[2] == download.name]
                content = archive.read(members[0] if members else download.name)
            Path(target).write_bytes(content)

    pooch.get_logger().setLevel("WARNING")
    urls, failures = download.urls, []
    if mirror := os.environ.get("MOLMILL_MIRROR"):
        served_name = urls[0].rpartition("/")[2] if download.zipped else download.name
        urls = (f"{mirror.rstrip('/')}/{served_name}",)
    for url in urls:
        try:
            return Path(pooch.retrieve(url, download.checksum, download.name, cache(), downloader=get))
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            failures.append(f"{url}: {getattr(error, 'response', None) or type(error).__name__}")
        except ValueError:
            failures.append(f"{url}: what it sent has the wrong checksum")
    raise MolmillError(
        f"could not download {download.name} ({'; '.join(failures)}).\n"
        f"Get it from {download.urls[0]} on a machine with a network. Then {download.how_to_give}, or put it in "
        f"{cache()}, as `molmill fetch` on a login node does"
    )
