"""Units that a study may state, and their conversion to molmill's: Å, eV, eV/Å, eV/Å³, e and D."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from molmill.record import Record

MIXED = "mixed"  # the unit of a field for which some records state one, and others none or another
HARTREE = 27.211386245988  # eV
BOHR = 0.529177210903  # Å
NANOMETRE = 10.0  # Å
KCAL_PER_MOL = 1 / 23.060547830619  # eV
KJ_PER_MOL = 1 / 96.48533212  # eV
GPA = 1 / 160.21766208  # eV/Å³
DEBYE_PER_E_ANGSTROM = 4.80320471

_CONVERSIONS: dict[str, dict[str, float]] = {
    "eV": {"ev": 1, "mev": 1e-3, "hartree": HARTREE, "ha": HARTREE, "eh": HARTREE, "ry": HARTREE / 2}
    | {"kcal/mol": KCAL_PER_MOL, "kj/mol": KJ_PER_MOL},
    "Å": {"å": 1, "angstrom": 1, "ang": 1, "bohr": BOHR, "a0": BOHR, "nm": NANOMETRE},
    "Å²": {"å²": 1, "angstrom^2": 1, "bohr^2": BOHR**2, "a0^2": BOHR**2},
    "Å³": {"å³": 1, "angstrom^3": 1, "bohr^3": BOHR**3, "a0^3": BOHR**3},
    "D": {"d": 1, "debye": 1},
}
_CONVERSIONS["eV/Å"] = {  # a force is any unit of energy over any unit of length
    f"{energy}/{length}": in_ev / in_angstrom
    for energy, in_ev in _CONVERSIONS["eV"].items()
    for length, in_angstrom in _CONVERSIONS["Å"].items()
}
# Only a stress tensor is converted to eV/Å³. A single number in GPa, such as a modulus, is wanted in GPa.
_STRESS_CONVERSIONS = {"gpa": GPA, "kbar": GPA / 10, "bar": GPA / 1e4} | {
    f"{energy}/{length}{cubed}": in_ev / in_angstrom**3
    for energy, in_ev in _CONVERSIONS["eV"].items()
    for length, in_angstrom in _CONVERSIONS["Å"].items()
    for cubed in ("³", "^3")
}


def standard(unit: str, of_tensor: bool = False) -> tuple[str, float]:
    """Return molmill's unit for the same quantity, and the factor that converts a value to it.

    For example, "meV" gives ("eV", 0.001). An unknown unit is kept as a label, with the factor 1. A minus
    before a unit turns the sign, as for gradients in place of forces.
    """
    sign, spelling = -1 if unit.startswith("-") else 1, unit.lower().removeprefix("-")
    conversions = _CONVERSIONS | {"eV/Å³": _STRESS_CONVERSIONS} if of_tensor else _CONVERSIONS
    for standard_unit, factors in conversions.items():
        if spelling in factors:
            return standard_unit, sign * factors[spelling]
    return unit, 1


def give_units(record: Record, stated: Mapping[str, str]) -> None:
    """Convert a record's fields, in place, from the units that a study states by field name to molmill's.

    A field to which the record's own file gives a unit is left as it is.
    """
    for name, unit in stated.items():
        values: Any
        for values in record.fields, record.atom_fields, record.vector_fields, record.atom_vector_fields:
            if name in values and name not in record.units:
                record.units[name], factor = standard(unit, of_tensor=values is record.vector_fields)
                values[name] = values[name] * factor


def common_units(parts: Iterable[tuple[Mapping[str, str], Collection[str]]]) -> dict[str, str]:
    """Find the unit of each field when several parts of the data are joined.

    Each part is its units by field name, and the names of the fields that it has values of. A field is MIXED if the
    parts disagree, or if only some of them state a unit, because no part's unit is lent to another's values. A field
    that has no unit anywhere is left out.
    """
    seen: dict[str, set[str | None]] = {}
    for units, names in parts:
        for name in names:
            seen.setdefault(name, set()).add(units.get(name))
    return {name: str(units.pop()) if len(units) == 1 else MIXED for name, units in seen.items() if units != {None}}
