"""The tables of the formats that molmill reads and writes. A new format is one module and one entry here."""

import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from molmill.errors import MolmillError, suggestion
from molmill.formats import (
    binary,
    cif,
    gro,
    hoomd,
    lammps,
    lammps_data,
    mol2,
    npz,
    pdb,
    sdf,
    smiles,
    trajectories,
    vasp,
    workbooks,
    xyz,
)
from molmill.formats.codes.espresso import ESPRESSO
from molmill.formats.codes.gaussian import GAUSSIAN
from molmill.formats.codes.orca import ORCA
from molmill.formats.codes.vasp import OUTCAR, VASPRUN
from molmill.formats.options import ReadOptions
from molmill.formats.output import Originals
from molmill.formats.records import DECODED, UNREADABLE, Frame
from molmill.formats.streams import suffixes
from molmill.record import Record, RecordError
from molmill.structures import Structures

Parser = Callable[[Frame, Record, ReadOptions], None]  # fills in the record, its name first
# Takes a batch, the name of the atom field that holds its partial charges, if any, and the text of those
# structures that were read from this very format. The texts of consecutive batches, joined, are one file.
Writer = Callable[[Structures, str | None, Originals | None], str]


class Format(NamedTuple):
    """An input format: how its files are named, how one is split into frames, and how those are parsed."""

    suffixes: tuple[str, ...]
    split: Callable[[IO[bytes], str, ReadOptions], Iterator[Frame]]
    parsers: dict[str, Parser]  # by the layouts of its frames
    names: str = ""  # a pattern for the start of file names that have no suffix of their own
    table: bool = False  # beside structure files, such a file holds labels and is passed over
    signature: bytes = b""  # a pattern that proves the format at the start of a file whose name does not
    boundary: re.Pattern[bytes] | None = None  # ends where a record surely starts, so that ranks can share a file


FORMATS = {
    "xyz": Format((".xyz", ".extxyz"), xyz.split, {"xyz": xyz.parse, "qm7b": xyz.parse_qm7b}, boundary=xyz.BOUNDARY),
    "sdf": Format((".sdf", ".mol", ".sd"), sdf.split, {"sdf": sdf.parse}, boundary=sdf.BOUNDARY),
    "mol2": Format((".mol2",), mol2.split, {"mol2": mol2.parse}),
    "pdb": Format((".pdb", ".ent"), pdb.split, {"pdb": pdb.parse}),
    "cif": Format((".cif", ".mmcif"), cif.split, {"cif": cif.parse}),
    "db": Format((".db",), binary.split_database, {DECODED: binary.parse}),
    "traj": Format((".traj",), binary.split_trajectory, {}),
    "lammps": Format(
        (".lammpstrj", ".dump", ".lammpsdump"),
        lammps.split,
        {"lammps": lammps.parse},
        names=r"dump\.",
        signature=rb"\AITEM: (?:TIME|UNITS)",
    ),
    "lammps-data": Format(
        (".lammps-data",),
        lammps_data.split,
        {"lammps-data": lammps_data.parse},
        signature=rb"(?s)\n[ \t]*\d+[ \t]+atoms\s.{0,4000}?(?:xlo[ \t]+xhi|avec)",
    ),
    "gro": Format((".gro",), gro.split, {"gro": gro.parse}),
    "xtc": Format((".xtc",), trajectories.split_xtc, {}),
    "trr": Format((".trr",), trajectories.split_trr, {}),
    "dcd": Format((".dcd",), trajectories.split_dcd, {}),
    "gsd": Format((".gsd",), hoomd.split, {}),
    "npz": Format((".npz",), npz.split, {}),
    "vasp": Format((".vasp", ".poscar", ".xdatcar"), vasp.split, {"vasp": vasp.parse}, names="XDATCAR|POSCAR|CONTCAR"),
    "outcar": Format(
        (".outcar",), OUTCAR.split, {}, names="OUTCAR", signature=rb"\A\s*vasp\.\d.*\n(?:.*\n){0,3} executed on"
    ),
    "vasprun": Format((), VASPRUN.split, {}, signature=rb"<modeling>\s*<generator>"),
    "espresso": Format((".pwo",), ESPRESSO.split, {}, signature=rb"Program PWSCF v"),
    "gaussian": Format((), GAUSSIAN.split, {}, signature=rb"Entering Gaussian System|Entering Link 1 = "),
    "orca": Format((), ORCA.split, {}, signature=rb"\* O   R   C   A \*"),
    "shards": Format((), binary.split_shard, {}),
    "smi": Format((".smi", ".smiles"), smiles.split_list, {"smiles": smiles.parse}),
    "csv": Format((".csv", ".tsv"), smiles.split_table, {}, table=True),
    "excel": Format(workbooks.SUFFIXES, smiles.split_table, {}, table=True),
    "parquet": Format((".parquet",), smiles.split_parquet, {}, table=True),
}
WRITERS: dict[str, Writer] = {  # by the suffix of the output file
    ".extxyz": xyz.to_text,
    ".xyz": xyz.to_text,
    ".sdf": sdf.to_text,
    ".mol2": mol2.to_text,
}
_BY_SUFFIX = {suffix: entry for entry in FORMATS.values() for suffix in entry.suffixes}
# Many programs give their files such names, so in a folder or an archive the content must show what one is.
_SHARED_NAMES = re.compile(r"(?i).*\.(?:out|log|xml|lmp|data|g09|g16)(?:\.gz|\.bz2|\.xz)?|data\.(?!txt).+")
KNOWN = (
    "molmill reads XYZ, SDF, mol2, PDB, CIF, ASE's .db and .traj, LAMMPS dumps and data files, gro, xtc, trr, dcd, "
    "gsd, MD17's .npz, POSCAR and XDATCAR, the outputs of VASP, Quantum ESPRESSO, Gaussian and ORCA, and SMILES in "
    ".smi, CSV, Excel and Parquet files, alone or in a folder, tar or zip"
)


def unknown_format(source: str) -> str:
    """Say that a file is in no format that molmill reads, and which those are."""
    return (
        f"{source}: molmill cannot read this file, as neither its name nor its content is that of a format it knows. "
        f"{KNOWN}. If it is one of those under another name, set data.format to one of: {', '.join(FORMATS)}"
    )


def _refuse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Reject a frame that stands for an unreadable part of a file. Its text is the cause."""
    raise RecordError(frame.text)


PARSERS = {UNREADABLE: _refuse} | {key: parse for entry in FORMATS.values() for key, parse in entry.parsers.items()}


def format_of(name: str, options: ReadOptions) -> Format | None:
    """Return the format that the options state, or else the one that the file's name tells, or else None."""
    if options.format:
        if options.format not in FORMATS:
            raise MolmillError(f'format: there is no "{options.format}"{suggestion(options.format, FORMATS)}')
        return FORMATS[options.format]
    name = name.rpartition("/")[2]
    if name.startswith("part-") and re.fullmatch(r"part-\d{6}\.parquet", name):
        return FORMATS["shards"]
    by_name = (entry for entry in FORMATS.values() if entry.names and re.match(entry.names, name))
    return _BY_SUFFIX.get(suffixes(name)[0]) or next(by_name, None)


def has_shared_name(name: str) -> bool:
    """Tell whether a file has a name such as run.out, which may or may not be that of a format that molmill reads."""
    return _SHARED_NAMES.fullmatch(name.rpartition("/")[2]) is not None


def format_by_content(start: bytes, name: str) -> Format | None:
    """Return the format whose signature stands in a file's first bytes, or None.

    A .txt file without one is taken for a table, as Excel gives its tab-separated text that name.
    """
    # A file in UTF-16 is recognised too, so that its reader can name the encoding as the cause.
    start = start.replace(b"\0", b"").replace(b"\r", b"\n") if b"\n" not in start or b"\0" in start else start
    signed = (entry for entry in FORMATS.values() if entry.signature and re.search(entry.signature, start))
    return next(signed, FORMATS["csv"] if suffixes(name)[0] == ".txt" else None)
