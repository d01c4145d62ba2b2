"""Find the files behind a path that is a file, a folder or a glob. `molmill.formats.streams` opens them."""

import fnmatch
import glob
import os
from pathlib import Path

from molmill.errors import MolmillError
from molmill.formats.streams import Wanted, is_wanted, natural_order
from molmill.inputs.own_output import RESULTS


def find_files(path: Path, wanted: Wanted) -> list[tuple[str, str]]:
    """Return the files of a file, folder or glob, as (name, path), in natural order: 2 comes before 10.

    In a folder or a glob, the names that `wanted` refuses, hidden files and molmill's own results are passed over.
    """
    if path.is_file():
        return [(path.name, str(path))]
    if path.is_dir():
        root, pattern = path, "**/*"
    else:
        root = next(parent for parent in path.absolute().parents if parent.is_dir())
        pattern = str(path.absolute().relative_to(root))
        if not glob.has_magic(pattern):
            raise MolmillError(f"{path}: no such file or folder")
    names = [name for name in glob.glob(pattern, root_dir=root, recursive=True) if is_wanted(name, wanted)]  # noqa: PTH207
    results = _results_among(names, root, pattern)
    names = [name for name in names if not f"{name}/".startswith(results)]
    files = ((name, f"{root}/{name}") for name in sorted(names, key=natural_order))
    return [(name, file) for name, file in files if os.path.isfile(file)]  # noqa: PTH113


def _results_among(names: list[str], root: Path, pattern: str) -> tuple[str, ...]:
    """Return the prefixes of the names that are a run's results, unless the pattern asks for them by name.

    Results often lie in their input's folder, or are written into that folder itself. They are not more input.
    """
    parents = {name.rpartition("/")[0] for name in names}
    folders = {folder for parent in parents for folder in (Path(parent), *Path(parent).parents)}
    runs = [folder for folder in folders if (root / folder / ".molmill").is_dir()]
    return tuple(f"{folder / entry}/" for folder in runs for entry in RESULTS if entry not in Path(pattern).parts)


def is_part_of(file: Path, source: Path) -> bool:
    """Whether a folder or a glob would take in this file, or the files in this folder, which need not exist yet."""
    if source.is_file() or source.is_dir():
        return source.resolve() in file.resolve().parents
    pattern = str(source.absolute()).replace("**/", "*")
    paths = file.absolute(), file.absolute() / "part-000000.parquet"
    return any(
        fnmatch.fnmatchcase(str(path), pattern) and ("**" in str(source) or path.match(pattern)) for path in paths
    )
