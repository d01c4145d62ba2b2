"""The tables of the formats that molmill reads and writes. A new format is one module and one entry here."""

import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from molmill.errors import MolmillError, suggestion
from molmill.formats import binary, cif, lammps, mol2, pdb, sdf, smiles, vasp, xyz
from molmill.formats.options import ReadOptions
from molmill.formats.records import Frame
from molmill.formats.streams import suffixes
from molmill.record import Record, RecordError
from molmill.structures import Structures

Parser = Callable[[Frame, Record, ReadOptions], None]  # fills in the record, its name first
# Takes a batch and the name of the atom field that holds its partial charges, if any. The texts of consecutive
# batches, joined, are one file.
Writer = Callable[[Structures, str | None], str]


class Format(NamedTuple):
    """An input format: how its files are named, how one is split into frames, and how those are parsed."""

    suffixes: tuple[str, ...]
    split: Callable[[IO[bytes], str, ReadOptions], Iterator[Frame]]
    parsers: dict[str, Parser]  # by the layouts of its frames
    names: str = ""  # a pattern for the start of file names that have no suffix of their own
    table: bool = False  # beside structure files, such a file holds labels and is passed over


FORMATS = {
    "xyz": Format((".xyz", ".extxyz"), xyz.split, {"xyz": xyz.parse, "qm7b": xyz.parse_qm7b}),
    "sdf": Format((".sdf", ".mol", ".sd"), sdf.split, {"sdf": sdf.parse}),
    "mol2": Format((".mol2",), mol2.split, {"mol2": mol2.parse}),
    "pdb": Format((".pdb", ".ent"), pdb.split, {"pdb": pdb.parse}),
    "cif": Format((".cif",), cif.split, {"cif": cif.parse}),
    "db": Format((".db",), binary.split_database, {"decoded": binary.parse}),
    "traj": Format((".traj",), binary.split_trajectory, {}),
    "lammps": Format(
        (".lammpstrj", ".dump", ".lammpsdump"),
        lammps.split,
        {"lammps": lammps.parse, lammps.UNITLESS: lammps.parse_unitless},
        names=r"dump\.",
    ),
    "vasp": Format((".vasp", ".poscar", ".xdatcar"), vasp.split, {"vasp": vasp.parse}, names="XDATCAR|POSCAR|CONTCAR"),
    "shards": Format((), binary.split_shard, {}),
    "smi": Format((".smi", ".smiles"), smiles.split_list, {"smiles": smiles.parse}),
    "csv": Format((".csv", ".tsv"), smiles.split_table, {}, table=True),
    "parquet": Format((".parquet",), smiles.split_parquet, {}, table=True),
}
WRITERS: dict[str, Writer] = {  # by the suffix of the output file
    ".extxyz": xyz.to_text,
    ".xyz": xyz.to_text,
    ".sdf": sdf.to_text,
    ".mol2": mol2.to_text,
}
_BY_SUFFIX = {suffix: entry for entry in FORMATS.values() for suffix in entry.suffixes}
KNOWN = (
    f"molmill reads {', '.join(entry.suffixes[0] for entry in FORMATS.values() if entry.suffixes)} and XDATCAR files, "
    "alone or in a folder, tar or zip; for another name, give data.format"
)


def _refuse(frame: Frame, record: Record, options: ReadOptions) -> None:
    """Reject a frame that stands for an unreadable part of a file. Its text is the cause."""
    raise RecordError(frame.text)


PARSERS = {"unreadable": _refuse} | {key: parse for entry in FORMATS.values() for key, parse in entry.parsers.items()}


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
