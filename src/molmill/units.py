"""Units that a study may state, and their conversion to molmill's: Å, eV, e and D."""

from dataclasses import replace

from molmill.errors import MolmillError
from molmill.structures import Structures

HARTREE, BOHR, KCAL_PER_MOL, KJ_PER_MOL = 27.211386245988, 0.529177210903, 1 / 23.060547830619, 1 / 96.48533212
DEBYE_PER_E_ANGSTROM = 4.80320471

_CONVERSIONS: dict[str, dict[str, float]] = {
    "eV": {"ev": 1, "mev": 1e-3, "hartree": HARTREE, "ha": HARTREE, "eh": HARTREE, "ry": HARTREE / 2}
    | {"kcal/mol": KCAL_PER_MOL, "kj/mol": KJ_PER_MOL},
    "Å": {"å": 1, "angstrom": 1, "ang": 1, "bohr": BOHR, "a0": BOHR, "nm": 10},
    "Å²": {"å²": 1, "angstrom^2": 1, "bohr^2": BOHR**2, "a0^2": BOHR**2},
    "Å³": {"å³": 1, "angstrom^3": 1, "bohr^3": BOHR**3, "a0^3": BOHR**3},
    "D": {"d": 1, "debye": 1},
}


def standard(unit: str) -> tuple[str, float]:
    """molmill's unit for this one, and the factor that leads there. Any other unit is kept as a label."""
    return next(
        ((ours, table[unit.lower()]) for ours, table in _CONVERSIONS.items() if unit.lower() in table), (unit, 1)
    )


def with_units(structures: Structures, stated: dict[str, str]) -> Structures:
    fields, atom_fields, units = dict(structures.fields), dict(structures.atom_fields), dict(structures.units)
    for name, unit in stated.items():
        if name in units:
            if standard(unit) == (units[name], 1):
                continue
            raise MolmillError(f'data.units: the format already gives "{name}" a unit, and it is read in {units[name]}')
        for columns in fields, atom_fields:
            if name in columns:
                units[name], factor = standard(unit)
                columns[name] = columns[name] * factor
    return replace(structures, fields=fields, atom_fields=atom_fields, units=units)
