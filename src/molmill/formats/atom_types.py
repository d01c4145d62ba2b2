"""The elements of numbered atom types, and leaving out the sites that are no atoms.

A reader marks a massless site, such as a lone pair or the fourth site of a TIP4P water, with the atomic number 0.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from molmill.formats.records import ELEMENTS_FROM, MASSLESS_SITES
from molmill.record import Record, RecordError

MAX_SITE_MASS = 0.5  # u; a lighter site is virtual, or is a Drude particle
_DEUTERIUM_MASS = 2.014  # u


def element_of_mass(mass: float) -> int | None:
    """Return the one atomic number whose atomic weight is this mass in u, 0 for a massless site, or else None.

    The tolerance allows for rounding and for older tables. It does not let a united atom pass: CH2 has 14.027 u, and
    nitrogen 14.007.
    """
    from ase.data import atomic_masses

    if 0 <= mass < MAX_SITE_MASS:
        return 0
    if abs(mass - _DEUTERIUM_MASS) < 0.001:  # H2 as one site has 2.016
        return 1
    tolerance = 0.005 + 5e-4 * mass
    if mass == round(mass, 1):
        tolerance = max(tolerance, 0.1 if mass.is_integer() else 0.06)
    matches = np.flatnonzero(np.abs(atomic_masses[1:] - mass) < tolerance) + 1
    return int(matches[0]) if len(matches) == 1 else None


def elements_of_types(
    record: Record, types: Sequence | np.ndarray, stated: Mapping[str, int], masses: Mapping[str, float] | None = None
) -> np.ndarray:
    """Return the (sites,) atomic numbers for each site's type: the `stated` one, or else that of its mass in u."""
    distinct, places = np.unique(np.asarray(types), return_inverse=True)
    numbers = []
    for kind in distinct.tolist():
        kind = kind.decode("latin-1") if isinstance(kind, bytes) else str(kind)
        number = stated.get(kind)
        if number is None and masses and kind in masses:
            number = element_of_mass(masses[kind])
            record.tags[ELEMENTS_FROM] = "the masses of the atom types"
        if number is None:
            weight = (
                f", and its mass of {masses[kind]:g} is not that of one element" if masses and kind in masses else ""
            )
            example = "[O,H]" if kind.isdecimal() else f"{{{kind[:20]}: O}}"
            cure = f"give each type's element, as in data.types={example}"
            raise RecordError(f"it does not say which element type {kind[:20]} is{weight}; {cure}")
        numbers.append(number)
    return np.array(numbers, np.uint8)[places]


def leave_out_massless(record: Record, names: Sequence | np.ndarray) -> None:
    """Remove the sites with the atomic number 0 and their bonds from a record, and note their `names` in a tag."""
    if record.numbers.all():
        return
    is_atom = record.numbers > 0
    if not is_atom.any():
        raise RecordError("it has only massless sites")
    left_out = np.unique(np.asarray(names)[~is_atom]).astype(str)
    record.tags[MASSLESS_SITES] = f"{np.count_nonzero(~is_atom)} ({', '.join(left_out[:5])})"
    record.kept_sites = is_atom
    keep_atoms(record, np.flatnonzero(is_atom))
    if record.bonds is not None:
        bonds = record.bonds[is_atom[record.bonds[:, :2]].all(axis=1)]
        new_places = np.cumsum(is_atom, dtype=np.int32) - 1
        record.bonds = np.column_stack([new_places[bonds[:, :2]], bonds[:, 2]])


def keep_atoms(record: Record, places: np.ndarray) -> None:
    """Keep the atoms at these 0-based places, in that order, with all their values. Bonds are not renumbered."""
    record.numbers = record.numbers[places]
    record.positions = record.positions[places]
    if record.formal_charges is not None:
        record.formal_charges = record.formal_charges[places]
    record.take_atoms(places)
