"""ORCA's output, with each step's energy, forces, Mulliken charges and dipole moment."""

import io
from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np

from molmill.formats.atom_types import leave_out_massless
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
from molmill.formats.text import marker, pieces
from molmill.record import Record, RecordError
from molmill.units import BOHR, HARTREE

_END = "ORCA TERMINATED NORMALLY"
_COORDINATES = "CARTESIAN COORDINATES (ANGSTROEM)"
_ENERGY = "FINAL SINGLE POINT ENERGY"
_UNCONVERGED = ("SCF NOT CONVERGED", "not fully converged")
_GAVE_UP = "The optimization did not converge"
_GEOMETRY = marker(r"CARTESIAN COORDINATES \(ANGSTROEM\)")
_NUMBER = r" +(-?\d+\.\d+)"


def _failure(found: Phrases) -> str | None:
    if found.counts[_GAVE_UP]:
        return GEOMETRY_UNCONVERGED
    if found.last[_END] > found.last[_COORDINATES]:
        return None
    return ELECTRONS_UNCONVERGED if found.counts[_UNCONVERGED[0]] else CUT_OFF


def _steps(stream: IO[bytes]) -> Iterator[Step]:
    """Yield each geometry that has an energy. The charge and multiplicity are not printed again for every one."""
    charge = multiplicity = 0.0
    for text in pieces(stream, _GEOMETRY):
        if (stated := last_number(text, "Total Charge           Charge          ....")) is not None:
            charge, multiplicity = stated, last_number(text, "Multiplicity           Mult            ....") or 0
        if text.startswith(_COORDINATES) and (_ENERGY in text or _UNCONVERGED[0] in text):
            table = text[: text.find("\n\n") + 1]
            yield Step(table.count("\n") - 2, partial(_record, text, table, charge, int(multiplicity)))


def _record(text: str, table: str, charge: float, multiplicity: int) -> Record:
    from ase.io.orca import read_orca_output

    if any(phrase in text for phrase in _UNCONVERGED):
        raise RecordError(ELECTRONS_UNCONVERGED)
    # ASE is given just the lines that it reads. It does not know the gradients of MP2 or the numerical ones.
    count = table.count("\n") - 2
    energy = text[text.rfind(_ENERGY) :].partition("\n")[0]
    [atoms] = read_orca_output(io.StringIO(f"Number of atoms ... {count}\n{table}{energy}\n{_END}\n"), slice(None))
    record = Record.from_ase(atoms)
    del record.fields["free_energy"]  # which ASE sets to the energy, and a chemist would take for Gibbs's
    record.charge, record.multiplicity = charge, multiplicity

    heading = "The final MP2 gradient" if "The final MP2 gradient" in text else "\nCARTESIAN GRADIENT"
    gradient = last_table(text, heading, rf" *\d+(?: +\w+)? *:{_NUMBER * 3}")
    if gradient is not None and len(gradient) != count:
        raise RecordError(f"truncated: it has {len(gradient)} forces for {count} atoms")
    if gradient is not None:
        record.atom_vector_fields["forces"], record.units["forces"] = gradient * (-HARTREE / BOHR), "eV/Å"
    set_mulliken(record, last_table(text, "MULLIKEN ATOMIC CHARGES", rf" *\d+ +\w+ *:{_NUMBER}"))
    if (dipole := last_number(text, "Magnitude (Debye)")) is not None:
        record.fields["mu"], record.units["mu"] = dipole, "D"

    nuclei = last_table(text, "CARTESIAN COORDINATES (A.U.)", rf" *\d+ +\S+{_NUMBER}")
    if nuclei is not None and len(nuclei) == count:  # a ghost atom has its element's basis and no nuclear charge
        record.numbers = np.where(nuclei[:, 0] > 0, record.numbers, 0)
        leave_out_massless(record, ["ghost"] * count)
    return record


ORCA = Code("an ORCA output", (_END, _COORDINATES, _UNCONVERGED[0], _GAVE_UP), _failure, _steps)
