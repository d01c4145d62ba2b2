"""Filling a crystal's cell from the sites that its CIF lists, with gemmi's tables of space groups.

Listed operations come first, then the Hall symbol, and then the Hermann–Mauguin symbol or the group's number. The last
two can stand for several settings, such as the two origins of F d -3 m. The block's own counts of atoms must then
single one out, unless all give the same crystal.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from molmill.formats.records import MAX_ATOMS
from molmill.record import RecordError

# Fractional coordinates that round to the same multiple of 1/960 are one place. Halves, thirds and eighths do not lie
# near a boundary of that rounding.
_PLACES = 960
_PLACE_VALUES = np.array([_PLACES**2, _PLACES, 1.0])


class FilledCell(NamedTuple):
    """All the atoms of a unit cell."""

    sites: np.ndarray  # (atoms,) the listed site that each is an image of, from 0
    fractions: np.ndarray  # (atoms, 3), from 0 to 1


class Symmetry(NamedTuple):
    """All that a CIF says of its symmetry. What it does not say is empty or 0."""

    operations: list[str]  # such as "-x,1/2+y,-z"
    hall: str
    name: str  # the Hermann–Mauguin symbol
    number: int
    origin: str  # "1" or "2"


Agreement = Callable[[FilledCell], bool]  # tells whether the file states that its cell has just these atoms


def fill_cell(parameters: Sequence[float], fractions: np.ndarray, symmetry: Symmetry, agrees: Agreement) -> FilledCell:
    """Apply a symmetry to the (sites, 3) fractional coordinates in a cell with these six parameters."""
    import gemmi

    names_p1 = {symmetry.hall.replace(" ", ""), symmetry.name.replace(" ", "")} <= {"", "P1"} and symmetry.number < 2
    if names_p1 and len(symmetry.operations) < 2:
        return FilledCell(np.arange(len(fractions)), fractions % 1)

    crystal = gemmi.SmallStructure()
    crystal.cell = gemmi.UnitCell(*parameters)
    site = gemmi.SmallStructure.Site()
    for place, fraction in enumerate(fractions.tolist()):
        site.label, site.fract = str(place), gemmi.Fractional(*fraction)
        crystal.add_site(site)

    named = _named_groups(symmetry, crystal.cell)
    if symmetry.operations:
        listed = _filled(crystal, symmetry.operations)
        # Some programs list only x,y,z, or leave out the centring, whatever the group that they name.
        lists_all = not named or len(named[0].operations()) <= len(symmetry.operations)
        if listed is not None and (lists_all or agrees(listed)):
            return listed
        if lists_all:
            raise RecordError("its symmetry operations are not a whole group")
    if symmetry.hall:
        return _filled_by_group(crystal, gemmi.symops_from_hall(symmetry.hall.replace("_", " ")))
    if not named:
        unknown = symmetry.name[:30] or symmetry.number
        raise RecordError(f"its space group {unknown!r} is unknown; list its symmetry operations")
    return _filled_by_name(crystal, named, agrees)


def _filled_by_name(crystal: Any, named: list[Any], agrees: Agreement) -> FilledCell:
    """Fill the cell in the one setting, of those that the group's name allows, that the rest of the block leaves."""
    fitting = {group.xhm(): group for group in named if crystal.cell.is_compatible_with_spacegroup(group, 0.02)}
    if not fitting:
        raise RecordError(f"its cell does not have the shape that the space group {named[0].xhm()} needs")
    cells = {name: _filled_by_group(crystal, group.operations()) for name, group in fitting.items()}
    if len(cells) > 1:
        cells = {name: cell for name, cell in cells.items() if agrees(cell)} or cells
    if len({frozenset(rounded_places(cell)) for cell in cells.values()}) > 1:
        choices = " or ".join(f"{name} ({len(cell.sites)} atoms)" for name, cell in cells.items())
        has_two_origins = any(name.endswith(":2") for name in cells)
        cure = "set data.origin_choice to 1 or 2" if has_two_origins else "name the setting, or list its operations"
        raise RecordError(f"it lists no symmetry operations, and its space group could be {choices}; {cure}")
    return next(iter(cells.values()))


def _named_groups(symmetry: Symmetry, cell: Any) -> list[Any]:
    """Return the settings that the Hermann–Mauguin symbol allows, or else those of the group's number."""
    import gemmi

    name = _usual_spelling(symmetry.name)
    if name:
        found = [gemmi.find_spacegroup_by_name(name, cell.alpha, cell.gamma, own) for own in symmetry.origin or "12"]
        if found[0] is not None:
            return found
    other_origin = {"1": "2", "2": "1"}.get(symmetry.origin)
    return [
        group for group in gemmi.spacegroup_table_itb() if group.number == symmetry.number and group.ext != other_origin
    ]


def _usual_spelling(name: str) -> str:
    """Spell a Hermann–Mauguin symbol as gemmi's tables do."""
    # Programs write a screw axis as 2_1, 2(1) or 2~1~, and ICSD marks the origins with S and Z.
    name = re.sub(r"[_~]|\((?=\d\))|(?<=\(\d)\)", "", name)
    name = re.sub(r"\s*(?:S|O1)$", ":1", re.sub(r"\s*(?:Z|O2)$", ":2", name))
    if "1" in name.split():  # the full symbol of a monoclinic group, which alone tells its unique axis
        return name
    # Any other full symbol also names the axes that the planes imply, as F 4/m -3 2/m does for F m -3 m.
    if name.count("/") > 1 or " -3 " in name:
        return re.sub(r"(?<= )(?:21?|4[12]?(?=/\w -3))/", "", name)
    return name


def _filled_by_group(crystal: Any, group: Any) -> FilledCell:
    filled = _filled(crystal, [operation.triplet() for operation in group])
    if filled is None:
        raise RecordError("its Hall symbol does not give a whole group")
    return filled


def _filled(crystal: Any, operations: list[str]) -> FilledCell | None:
    """Apply these operations to the sites of a `gemmi.SmallStructure`, or return None if they are not a whole group."""
    if len(operations) * len(crystal.sites) > MAX_ATOMS:
        raise RecordError(f"its sites and symmetry operations make more than the {MAX_ATOMS:,} atoms of the limit")
    crystal.symops = operations
    crystal.determine_and_set_spacegroup("S.")  # the dot allows a setting that is not in the tables
    if crystal.spacegroup is None and not crystal.cell.images:
        return None
    atoms = crystal.get_all_unit_cell_sites()
    fractions = np.array([atom.fract.tolist() for atom in atoms])
    return FilledCell(np.array([int(atom.label) for atom in atoms]), fractions % 1)


def rounded_places(cell: FilledCell) -> list[int]:
    """Return a key for each atom's place, which atoms at the same place share."""
    return (np.rint(cell.fractions * _PLACES) % _PLACES @ _PLACE_VALUES).tolist()
