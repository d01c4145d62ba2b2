"""Filling a crystal's cell from the sites that its CIF lists, with gemmi's tables of space groups.

Listed operations come first, then the Hall symbol, and then the Hermann–Mauguin symbol or the group's number. The last
two can stand for several settings, such as the two origins of F d -3 m. The block's own counts of atoms must then
single one out, unless all give the same crystal.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from molmill.formats.records import MAX_ATOMS
from molmill.record import RecordError

# Fractional coordinates that round to the same multiple of 1/960 are one place. Halves, thirds and eighths do not lie
# near a boundary of that rounding.
_PLACES = 960


class FilledCell(NamedTuple):
    """All the atoms of a unit cell."""

    sites: np.ndarray  # (atoms,) the listed site that each is an image of, from 0
    fractions: np.ndarray  # (atoms, 3), from 0 to 1


def fill_cell(crystal: Any, origin: str, agrees: Callable[[Counter[int]], bool | None]) -> FilledCell:
    """Apply its symmetry to a `gemmi.SmallStructure`, whose sites must be labelled with their places from 0.

    `origin` is "1" or "2" if the origin is known. `agrees` is given the number of atoms that each site yields, and
    tells whether the file states just those, or None if it states none.
    """
    named = _named_groups(crystal, origin)
    if crystal.symops:
        listed = _filled(crystal, list(crystal.symops))
        # Some programs list only x,y,z, or leave out the centring, whatever the group that they name.
        if not named or len(named[0].operations()) <= len(crystal.symops):
            if listed is None:
                raise RecordError("its symmetry operations are not a whole group, and it names none that gemmi knows")
            return listed
        if listed is not None and agrees(Counter(listed.sites.tolist())):
            return listed
    elif crystal.spacegroup_hall.strip() not in ("", "?"):
        import gemmi

        return _filled_by_group(crystal, gemmi.symops_from_hall(crystal.spacegroup_hall.replace("_", " ")))
    elif not named and crystal.spacegroup_hm.strip() not in ("", "?"):
        raise RecordError(f"its space group {crystal.spacegroup_hm[:30]!r} is unknown; list its symmetry operations")
    elif not named:
        return _filled_by_group(crystal, None)
    return _filled_by_name(crystal, named, agrees)


def _filled_by_name(crystal: Any, named: list[Any], agrees: Callable[[Counter[int]], bool | None]) -> FilledCell:
    """Fill the cell in the one setting, of those that the group's name allows, that the rest of the block leaves."""
    fitting = [group for group in named if crystal.cell.is_compatible_with_spacegroup(group, 0.02)]
    if not fitting:
        raise RecordError(f"its cell does not have the shape that the space group {named[0].xhm()} needs")
    cells = {group.xhm(): _filled_by_group(crystal, group.operations()) for group in fitting}
    if len(cells) > 1:
        cells = {name: cell for name, cell in cells.items() if agrees(Counter(cell.sites.tolist()))} or cells
    if len({frozenset(_places(cell)) for cell in cells.values()}) > 1:
        choices = " or ".join(f"{name} ({len(cell.sites)} atoms)" for name, cell in cells.items())
        has_two_origins = any(name.endswith(":2") for name in cells)
        cure = "set data.origin_choice to 1 or 2" if has_two_origins else "name the setting, or list its operations"
        raise RecordError(f"it lists no symmetry operations, and its space group could be {choices}; {cure}")
    return next(iter(cells.values()))


def _named_groups(crystal: Any, origin: str) -> list[Any]:
    """Return the settings that the Hermann–Mauguin symbol allows, or else those of the group's number."""
    import gemmi

    # Programs write a screw axis as 2_1, 2(1) or 2~1~, and ICSD marks the origins with S and Z.
    symbol = re.sub(r"[_~]|\((?=\d\))|(?<=\(\d)\)", "", crystal.spacegroup_hm).strip()
    symbol = re.sub(r"\s+(?:S|O1)$", ":1", re.sub(r"\s+(?:Z|O2)$", ":2", symbol))
    if symbol not in ("", "?"):
        cell = crystal.cell
        found = [gemmi.find_spacegroup_by_name(symbol, cell.alpha, cell.gamma, choice) for choice in origin or "12"]
        if found[0] is not None:
            return found
    if not crystal.spacegroup_number:
        return []
    other_origin = {"1": "2", "2": "1"}.get(origin)
    numbered = [group for group in gemmi.spacegroup_table_itb() if group.number == crystal.spacegroup_number]
    return [group for group in numbered if group.ext != other_origin]


def _filled_by_group(crystal: Any, group: Any) -> FilledCell:
    filled = _filled(crystal, ["x,y,z"] if group is None else [operation.triplet() for operation in group])
    assert filled is not None
    return filled


def _filled(crystal: Any, operations: list[str]) -> FilledCell | None:
    """Apply these operations to the sites, or return None if they are not a whole group."""
    if len(operations) * len(crystal.sites) > MAX_ATOMS:
        raise RecordError(f"its sites and symmetry operations make more than the {MAX_ATOMS:,} atoms of the limit")
    if operations != crystal.symops or len(crystal.cell.images) != len(operations) - 1:
        crystal.symops = operations
        crystal.determine_and_set_spacegroup("S.")  # the dot allows a setting that is not in the tables
        if crystal.spacegroup is None and not crystal.cell.images:
            return None
    atoms = crystal.get_all_unit_cell_sites()
    fractions = np.array([atom.fract.tolist() for atom in atoms])
    return FilledCell(np.array([int(atom.label) for atom in atoms]), fractions - np.floor(fractions))


def _places(cell: FilledCell) -> list[tuple[int, ...]]:
    """Return each atom's site and its rounded fractional coordinates."""
    return [(site, *place) for site, place in zip(cell.sites.tolist(), rounded_places(cell), strict=True)]


def rounded_places(cell: FilledCell) -> list[tuple[int, ...]]:
    """Return a key for each atom's place, which atoms at the same place share."""
    return list(map(tuple, (np.rint(cell.fractions * _PLACES).astype(np.int64) % _PLACES).tolist()))
