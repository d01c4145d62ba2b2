"""Which of the files behind a path are read, and which are passed over."""

from pathlib import Path

from molmill.decisions import Decision
from molmill.errors import MolmillError
from molmill.formats.options import DEFAULTS, ReadOptions
from molmill.formats.streams import ARCHIVES, DAMAGE, START_BYTES, members, suffixes
from molmill.formats.table import KNOWN, Format, format_by_content, format_of, has_shared_name, unknown_format
from molmill.inputs.own_output import is_prediction
from molmill.inputs.sources import find_files

File = tuple[str, str]  # its name within the input, and its path

# The files of one VASP run hold the same structures. The first two have their labels as well, and an OUTCAR says more
# of how the run ended.
_VASP_FILES = ("OUTCAR", "vasprun.xml", "XDATCAR", "CONTCAR", "POSCAR")


def input_files(path: Path, options: ReadOptions = DEFAULTS) -> list[File]:
    """Return the files that reading `path` would open, as (name, path).

    Those of data.test come last, and only there.
    """
    files, tested = _structure_files(path, options), test_files(options)
    if tested:
        only_tested = {Path(file).resolve() for _, file in tested}
        files = [(name, file) for name, file in files if Path(file).resolve() not in only_tested]
    if not files:
        raise MolmillError(f"data.test: it holds all of {path}, so nothing is left to train on")
    return files + tested


def test_files(options: ReadOptions) -> list[File]:
    """Return the files of data.test, as (name, path).

    A folder's name is kept in front of its files' names, which may be those of training files too.
    """
    files = {}
    for path in options.test_paths:
        for name, file in _structure_files(path, options):
            files[Path(file).resolve()] = (f"{path.name}/{name}" if path.is_dir() else name, file)
    return list(files.values())


def passed_over(path: Path, options: ReadOptions) -> list[Decision]:
    """Return the decision that some files of a folder or a glob are not read, unless all are."""
    if path.is_file():
        return []
    read = {file for _, file in _structure_files(path, options)}
    others = [name for name, file in find_files(path, bool) if file not in read and not _is_aid(file, options)]
    if not others:
        return []
    choice = f"{len(others):,} passed over: {', '.join(others[:3])}{', ...' if len(others) > 3 else ''}"
    evidence = (
        "each is in no format that molmill reads, is a table beside structures, or repeats a VASP output beside it"
    )
    return [Decision("other files", choice.encode(errors="replace").decode(), evidence, "data.path, as a glob")]


def is_table(name: str, options: ReadOptions) -> bool:
    """Tell whether a file's name is that of a table, which beside structure files holds labels."""
    entry = format_of(name, options)
    return entry is not None and entry.table and not options.format


def _structure_files(path: Path, options: ReadOptions) -> list[File]:
    """Return the readable files behind a path. Tables count only if there are no structure files beside them."""

    def is_named(name: str) -> bool:
        return bool(format_of(name, options)) or suffixes(name)[0] in ARCHIVES

    found = find_files(path, lambda name: is_named(name) or has_shared_name(name))
    files = [(name, file) for name, file in found if is_named(name) or _format_by_content(name, file)]
    if path.is_file() and not files:
        raise MolmillError(unknown_format(str(path)))
    if not path.is_file():
        files = _without_vasp_repeats([(name, file) for name, file in files if not _is_aid(file, options)])
    structures = [(name, file) for name, file in files if not is_table(name, options)]
    if not structures and not path.is_file():
        files = [(name, file) for name, file in files if not is_prediction(Path(file))]
    if not files:
        raise MolmillError(f"{path}: no structure files there; {KNOWN}")
    return structures or files


def _is_aid(file: str, options: ReadOptions) -> bool:
    """Tell whether a file is the table of labels or the topology, which serve the input and are no part of it."""
    aids = [aid for aid in (options.labels, options.topology) if aid and file.endswith(Path(aid).name)]
    return any(Path(file).resolve() == Path(aid).resolve() for aid in aids)


def _format_by_content(name: str, file: str) -> Format | None:
    try:
        with Path(file).open("rb") as raw:
            for stream, _ in members(raw, name, bool):
                return format_by_content(stream.read(START_BYTES), name)
    except DAMAGE as error:
        raise MolmillError(f"{file}: cannot be read ({error})") from error
    return None


def _without_vasp_repeats(files: list[File]) -> list[File]:
    """Keep one file of each VASP run whose folder has an output, so that no structure is read several times."""
    runs: dict[str, dict[int, str]] = {}  # by folder, the names of its files by their place in _VASP_FILES
    for name, _ in files:
        folder, _, base = name.rpartition("/")
        if base.startswith(_VASP_FILES) and (plain := base.removesuffix(suffixes(base)[1])) in _VASP_FILES:
            runs.setdefault(folder, {})[_VASP_FILES.index(plain)] = name
    repeats = {name for run in runs.values() if min(run) < 2 for place, name in run.items() if place > min(run)}
    return [(name, file) for name, file in files if name not in repeats]
