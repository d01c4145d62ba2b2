"""The binary trajectories xtc, trr and dcd, which MDAnalysis decodes. They hold no elements, so they need a topology.

Only MDAnalysis's plain files are used for xtc and trr, because its readers leave an index beside the user's input.
"""

import warnings
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import IO, Any

import numpy as np

from molmill.errors import MolmillError
from molmill.formats.cells import cell_vectors
from molmill.formats.options import ReadOptions
from molmill.formats.records import COORDINATES, Frame, library_errors
from molmill.formats.streams import on_disk
from molmill.record import Record, RecordError
from molmill.units import KJ_PER_MOL, NANOMETRE

CUT_OFF = "truncated: the file was cut off within this frame"


def optional_library(module: str) -> Any:
    """Import a module of the extra `trajectories`, or raise `MolmillError` with the command that installs it."""
    try:
        with warnings.catch_warnings():  # MDAnalysis would change the process's filters
            return import_module(module)
    except ImportError:
        library = module.partition(".")[0]
        raise MolmillError(f"reading this input needs {library}: pip install 'molmill[trajectories]'") from None


def split_xtc(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each step of an xtc file, with its time in ps."""
    return _gromacs_frames(stream, source, options, "XTCFile", "an xtc file")


def split_trr(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each step of a trr file, with its velocities in Å/ps and its forces in eV/Å if it has them."""
    return _gromacs_frames(stream, source, options, "TRRFile", "a trr file")


def _require_topology(options: ReadOptions) -> None:
    if not options.topology:
        raise RecordError(
            "a binary trajectory does not say what its atoms are; "
            "name a file of the same atoms, as in data.topology=system.gro"
        )


def _gromacs_frames(stream: IO[bytes], source: str, options: ReadOptions, kind: str, what: str) -> Iterator[Frame]:
    _require_topology(options)
    opener = getattr(optional_library("MDAnalysis.lib.formats.libmdaxdr"), kind)
    with on_disk(stream) as path, library_errors(what), opener(str(path)) as file:
        count = len(file)
        for index in range(count):
            yield Frame(source, index + 1, COORDINATES, file.n_atoms, "", decode=partial(_gromacs_record, file, index))
        # A frame that was cut within its header is not counted, but leaves bytes after the last whole one.
        try:
            _gromacs_step(file, count - 1)
        except RecordError:
            return
        if file._bytes_tell() < path.stat().st_size:
            raise RecordError(CUT_OFF)


def _gromacs_step(file: Any, index: int) -> Any:
    try:
        if file.tell() != index:
            file.seek(index)
        return file.read()
    except (OSError, EOFError, StopIteration) as error:
        raise RecordError(CUT_OFF if index == len(file) - 1 else f"it is damaged: {error}") from None


def _gromacs_record(file: Any, index: int) -> Record:
    step = _gromacs_step(file, index)
    if not getattr(step, "hasx", True):
        raise RecordError("it has no positions, only velocities or forces")
    cell = np.multiply(step.box, NANOMETRE, dtype=np.float64).ravel()
    record = Record(
        positions=np.multiply(step.x, NANOMETRE, dtype=np.float64),
        cell=cell,
        pbc=cell[::4] > 0,
        fields={"time": step.time, "step": step.step},
        units={"time": "ps"},
        length_unit="certain",
    )
    if getattr(step, "hasv", False):
        record.atom_vector_fields["velocities"] = np.multiply(step.v, NANOMETRE, dtype=np.float64)
        record.units["velocities"] = "Å/ps"
    if getattr(step, "hasf", False):
        record.atom_vector_fields["forces"] = np.multiply(step.f, KJ_PER_MOL / NANOMETRE, dtype=np.float64)
        record.units["forces"] = "eV/Å"
    return record


def split_dcd(stream: IO[bytes], source: str, options: ReadOptions) -> Iterator[Frame]:
    """Yield a frame for each step of a dcd file, as CHARMM, NAMD, LAMMPS and OpenMM write it."""
    _require_topology(options)
    opener = optional_library("MDAnalysis.coordinates.DCD").DCDReader
    with on_disk(stream) as path, library_errors("a dcd file"):
        with warnings.catch_warnings(action="ignore"):  # of changes to come in its own interface
            reader = opener(str(path))
        with reader:
            for index in range(reader.n_frames):
                yield Frame(
                    source, index + 1, COORDINATES, reader.n_atoms, "", decode=partial(_dcd_record, reader, index)
                )
            # MDAnalysis counts the frames that are whole, and the header those that were written.
            with path.open("rb") as file:
                start = file.read(12)
            order = "<" if start[0] else ">"
            if start[4:8] == b"CORD" and np.frombuffer(start, f"{order}i4")[2] > reader.n_frames:
                raise RecordError(CUT_OFF)


def _dcd_record(reader: Any, index: int) -> Record:
    with library_errors("a dcd file"):
        step = reader.next() if index == reader.ts.frame + 1 else reader[index]
    record = Record(positions=step.positions.astype(np.float64))
    parameters = step.dimensions
    if parameters is not None and min(lengths := parameters.tolist()) > 1:
        record.cell, record.pbc = cell_vectors(lengths).ravel(), (True,) * 3
    return record
