"""The output of Quantum ESPRESSO's pw.x, with each step's energy, forces and stress."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from molmill.formats.codes.steps import (
    CUT_OFF,
    ELECTRONS_UNCONVERGED,
    GEOMETRY_UNCONVERGED,
    Code,
    Phrases,
    Step,
    last_number,
)
from molmill.formats.text import elements, marker, pieces
from molmill.record import Record, RecordError
from molmill.units import HARTREE

_PROGRAM = "Program PWSCF"
_END = "JOB DONE"
_UNCONVERGED = "convergence NOT achieved"
_STOPPED = ("Maximum CPU time exceeded", "Program stopped by user request")
_LAST_STEP = "The maximum number of steps has been reached"  # which is also how molecular dynamics ends
_OPTIMISER = "BFGS Geometry Optimization"
_PIECE = marker(rf" *+{_PROGRAM}|CELL_PARAMETERS|ATOMIC_POSITIONS")
_SPECIES = re.compile(r"(?m)^ +(\S+) +([\d.]+) +[\d.]+ +([A-Za-z]{1,2}) ?\( *[\d.]+\)")  # label, valence, element
_SITE = re.compile(r"(?m)^ +\d+ +(\S+) +tau\(.*\n")


class _Run(NamedTuple):
    """What holds for all the steps of one run of the program."""

    header: str
    numbers: np.ndarray  # (atoms,), those of the pseudopotentials, as an atom's label can be anything
    charge: float  # e


def _failure(found: Phrases) -> str | None:
    if found.counts[_UNCONVERGED]:
        return ELECTRONS_UNCONVERGED
    last_start = found.last[_PROGRAM]  # a file may hold a run and its restarts
    if found.last[_END] <= last_start or any(found.last[phrase] > last_start for phrase in _STOPPED):
        return CUT_OFF
    gave_up = found.counts["bfgs failed"] or (found.counts[_LAST_STEP] and found.counts[_OPTIMISER])
    return GEOMETRY_UNCONVERGED if gave_up else None


def _steps(stream: IO[bytes]) -> Iterator[Step]:
    run, cell = None, ""
    for text in pieces(stream, _PIECE):
        if text.startswith("CELL_PARAMETERS"):
            cell = text
            continue
        if _PROGRAM in text[:40]:
            run, cell = _run(text), ""
            step = text
        elif run:
            step = run.header + cell + text
        if run and ("!    total energy" in text or _UNCONVERGED in text):
            yield Step(len(run.numbers), partial(_record, step, run))


def _run(text: str) -> _Run | None:
    """Read a run's summary, or return None if it stopped before that."""
    sites = text.find("positions (alat units)")
    atoms = last_number(text[:sites], "number of atoms/cell")
    if sites < 0 or not atoms:
        return None
    rows = [row for _, row in zip(range(int(atoms)), _SITE.finditer(text, sites), strict=False)]
    species = {label: (float(valence), symbol) for label, valence, symbol in _SPECIES.findall(text, 0, sites)}
    electrons = sum(species[row[1]][0] for row in rows)
    charge = round(electrons - (last_number(text[:sites], "number of electrons") or electrons), 2)
    return _Run(text[: rows[-1].end()] + "\n" * 5, elements([species[row[1]][1] for row in rows]), charge)


def _record(text: str, run: _Run) -> Record:
    from ase.io.espresso import read_espresso_out

    if _UNCONVERGED in text:
        raise RecordError(ELECTRONS_UNCONVERGED)
    # Without these two headings ASE skips the bands, on which it often fails.
    without_bands = text.replace("End of self-consistent calculation", "").replace("number of k points=", "")
    atoms = next(read_espresso_out(io.StringIO(without_bands), slice(-1, None)))
    atoms.calc.results.pop("dipole", None)  # that of a slab's correction, along one axis
    record = Record.from_ase(atoms)
    record.numbers, record.charge = run.numbers, run.charge
    if (hybrid := last_number(text, "!!   total energy")) is not None:  # ASE takes the one before exact exchange
        record.fields["energy"] = record.fields["free_energy"] = hybrid * HARTREE / 2
    return record


_PHRASES = (_PROGRAM, _END, _UNCONVERGED, *_STOPPED, _LAST_STEP, _OPTIMISER, "bfgs failed")
ESPRESSO = Code("a Quantum ESPRESSO output", _PHRASES, _failure, _steps)
