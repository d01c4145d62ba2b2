"""The charges from which Gasteiger's method starts. They do not depend on which resonance form is written."""

from collections.abc import Iterator

from molmill.chemistry.molecules import Molecule

LONGEST_PATH = 8  # bonds along which a charge is followed

Orders = list[dict[int, int]]  # for each atom, the order of its bond to each partner


def starting_charges(lewis: Molecule) -> list[float]:
    """Turn a Lewis structure's formal charges into a charge in e for each atom.

    Opposite charges are left out where they are only a way to write a group: on bonded atoms, as in a nitro group, or
    on one conjugated system, as in a sydnone. Each other charge is shared by the atoms of its element that resonance
    can move it to, such as both nitrogens of an amidinium ion.
    """
    assert lewis.bonds is not None and lewis.formal_charges is not None
    orders: Orders = [{} for _ in lewis.numbers]
    formal = list(lewis.formal_charges)
    for first, second, order in lewis.bonds:
        orders[first][second] = order
        orders[second][first] = order
        _cancel(formal, first, second)

    sites = {atom: _sites(lewis, orders, atom) for atom, charge in enumerate(formal) if charge}
    for anion in [atom for atom in sites if formal[atom] < 0]:
        touched = _touched_by_conjugation(orders, anion, sites[anion])
        for cation in sites:
            if formal[cation] > 0 and touched & sites[cation]:
                _cancel(formal, anion, cation)

    charges = [0.0] * len(formal)
    for atom, own in sites.items():
        for site in own:
            charges[site] += formal[atom] / len(own)
    return charges


def _cancel(charges: list[int], first: int, second: int) -> None:
    if charges[first] * charges[second] < 0:
        step = 1 if charges[first] > 0 else -1
        charges[first] -= step
        charges[second] += step


def _sites(lewis: Molecule, orders: Orders, atom: int) -> set[int]:
    """The atom, and the neutral ones of its element that hold its charge in another resonance form.

    An anion moves along a single and then a double bond. A cation with a double bond, such as an iminium, moves along
    that and then a single bond, to an atom that has a lone pair to give.
    """
    assert lewis.formal_charges is not None
    is_anion = lewis.formal_charges[atom] < 0
    ends = {path[-1] for path in _alternating_paths(orders, [atom], (1, 2) if is_anion else (2, 1))}
    alike = {end for end in ends if lewis.numbers[end] == lewis.numbers[atom] and not lewis.formal_charges[end]}
    return {atom} | {end for end in alike if is_anion or max(orders[end].values()) == 1}


def _touched_by_conjugation(orders: Orders, anion: int, sites: set[int]) -> set[int]:
    """The atoms of an anion's conjugated system, and their partners. `sites` are the atoms that share its charge.

    There are none for a charge that stays among the end atoms of one centre, as in a carboxylate.
    """
    centres = {partner for site in sites for partner in orders[site]}
    if len(sites) > 1 and len(centres) == 1:
        return set()
    conjugated, reached = set(), {anion}
    while reached:
        conjugated |= reached
        partners = {partner for atom in reached for partner in orders[atom]}
        reached = {atom for atom in partners - conjugated if max(orders[atom].values()) > 1}
    return conjugated | {partner for atom in conjugated for partner in orders[atom]}


def _alternating_paths(orders: Orders, start: list[int], pattern: tuple[int, int]) -> Iterator[list[int]]:
    """Yield every path that extends `start` by pairs of bonds with these two orders, and visits no atom twice."""
    if len(start) > LONGEST_PATH:
        return
    for middle, first_order in orders[start[-1]].items():
        for end, second_order in orders[middle].items():
            if (first_order, second_order) == pattern and middle not in start and end not in start:
                path = [*start, middle, end]
                yield path
                yield from _alternating_paths(orders, path, pattern)
