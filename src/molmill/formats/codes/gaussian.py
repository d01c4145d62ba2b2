"""Gaussian's output, with each step's energy, forces, Mulliken charges and dipole moment."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np

from molmill.formats.atom_types import keep_atoms, leave_out_massless
from molmill.formats.codes.steps import (
    CUT_OFF,
    ELECTRONS_UNCONVERGED,
    GEOMETRY_UNCONVERGED,
    Code,
    Phrases,
    Step,
    last_number,
    last_table,
    set_mulliken,
)
from molmill.formats.records import NOT_READ
from molmill.formats.text import marker, pieces
from molmill.record import Record, RecordError
from molmill.units import BOHR, HARTREE

_END = "Normal termination of Gaussian"
_BEGINNINGS = ("Entering Link 1 ", "Proceeding to internal job step", "orientation:")
_UNCONVERGED = "Convergence criterion not met"
_GEOMETRY = marker(r" {10}+ *+(?:Input|Z-Matrix|Standard) orientation:")
_STATE = re.compile(r"Charge = *(-?\d+) Multiplicity = *(\d+)")
_ENERGY = re.compile(r"\n (?:SCF Done:  E\((\S+)\)|Energy=|Recovered energy=)")
_NUMBER = r" +(-?\d+\.\d+)"
# Where one of these stands, it is the energy whose forces are printed, and ASE would take that of one part.
_COMBINED_ENERGIES = ("ONIOM: extrapolated energy", "Counterpoise corrected energy", "Counterpoise: corrected energy")
_EXCITED_ENERGIES = ("Total Energy, E(TD-HF/TD-DFT)", "Total Energy, E(TD-HF/TD-KS)", "Total Energy, E(CIS/TDA)")


def _failure(found: Phrases) -> str | None:
    if found.last[_END] > max(found.last[phrase] for phrase in (*_BEGINNINGS, "Error termination")):
        return None
    if found.counts["Convergence failure"]:
        return ELECTRONS_UNCONVERGED
    if found.counts["Optimization stopped"]:
        return GEOMETRY_UNCONVERGED
    return "the calculation was cut off by an error termination" if found.counts["Error termination"] else CUT_OFF


def _steps(stream: IO[bytes]) -> Iterator[Step]:
    """Yield each geometry that has an energy.

    A geometry is printed as it was given, and then turned into the standard orientation. After an optimisation, the
    last one is printed once more without an energy, and the charges that follow belong to the step before.
    """
    state = stated = (0, 0)  # the charge and multiplicity of the step that is held, and those stated last
    held = ""  # the last step, with what has followed it
    waiting: list[str] = []  # the geometries since, which have no energy yet
    for text in pieces(stream, _GEOMETRY):
        is_geometry = "orientation:" in text[:60]
        if is_geometry and _ENERGY.search(text):
            if held:
                yield _step(held, state)
            given = waiting[-1:] if "Standard" in text[:60] and waiting and "Standard" not in waiting[-1][:60] else []
            held, state, waiting = "".join([*given, text]), stated, []
        elif is_geometry and held and ("Mulliken" in text or _END in text) and "Optimization completed" in held:
            held, waiting = held + text[text.find("\n") :], []
        elif is_geometry:
            waiting = [text]
        if match := _STATE.search(text):
            stated = int(match[1]), int(match[2])
    if held:
        yield _step(held, state)


def _step(text: str, state: tuple[int, int]) -> Step:
    rows = text.split("-\n", 3)[2:3]  # the geometry's table lies between the second rule and the third
    return Step("".join(rows).count("\n"), partial(_record, text, *state))


def _record(text: str, charge: int, multiplicity: int) -> Record:
    from ase.io.gaussian import read_gaussian_out

    # A second result after the complaint is that of the quadratically convergent method, which took over.
    if _UNCONVERGED in text and text.count("SCF Done", text.rfind(_UNCONVERGED)) < 2:
        raise RecordError(ELECTRONS_UNCONVERGED)
    # ASE mixes up the kinds of charges, and gives the dipole in another orientation than the atoms. Only the geometry
    # and the energy are taken from it.
    end = min(place for place in (text.find("Forces (Hartrees/Bohr)"), text.find(_END), len(text)) if place >= 0)
    atoms = read_gaussian_out(io.StringIO(text[:end]), 0)
    energy, atoms.calc = atoms.calc.results["energy"], None
    record = Record.from_ase(atoms)
    record.charge, record.multiplicity = float(charge), multiplicity
    record.fields["energy"], record.units["energy"] = energy, "eV"
    if (method := _ENERGY.search(text)) and method[1]:
        record.tags["method"] = method[1]

    mulliken = max(
        ("Mulliken charges:", "Mulliken atomic charges:", "Mulliken charges and spin densities:"), key=text.rfind
    )
    charges = last_table(text, mulliken, rf" +\d+ +[A-Za-z]+{_NUMBER}")
    forces = last_table(text, "Forces (Hartrees/Bohr)", rf" +\d+ +\d+{_NUMBER * 3}")
    if any(table is not None and len(table) < len(record.numbers) for table in (charges, forces)):
        keep_atoms(record, record.numbers.nonzero()[0])  # the dummy atoms of a Z-matrix are not in those tables
    set_mulliken(record, charges)
    if forces is not None:
        _set_forces(record, forces * (HARTREE / BOHR), is_turned="Standard" in text[:60])
    for phrase in _COMBINED_ENERGIES + (_EXCITED_ENERGIES if forces is not None else ()):
        if (total := last_number(text, phrase)) is not None:
            record.fields["energy"] = total * HARTREE
    if dipoles := re.findall(r"Dipole moment \(.*\n.*Tot= *([\d.]+)", text):
        record.fields["mu"], record.units["mu"] = float(dipoles[-1]), "D"
    leave_out_massless(record, ["Bq"] * len(record.numbers))
    return record


def _set_forces(record: Record, forces: np.ndarray, is_turned: bool) -> None:
    """Give the record its (atoms, 3) forces in eV/Å, which Gaussian prints for the geometry as it was given."""
    if is_turned:
        record.tags[NOT_READ] = "the forces, as the input orientation that they refer to is not printed"
    elif len(forces) != len(record.numbers):
        raise RecordError(f"truncated: it has {len(forces)} forces for {len(record.numbers)} atoms")
    else:
        record.atom_vector_fields["forces"], record.units["forces"] = forces, "eV/Å"


_PHRASES = (_END, *_BEGINNINGS, "Error termination", "Convergence failure", "Optimization stopped")
GAUSSIAN = Code("a Gaussian output", _PHRASES, _failure, _steps)
