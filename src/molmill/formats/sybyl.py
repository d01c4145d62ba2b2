"""What the atom types of a mol2 file prove: the elements, and the total charge of a molecule that states none."""

import numpy as np

from molmill.elements import NUMBERS, SYMBOLS
from molmill.formats.atom_names import elements_from_names, possible_elements
from molmill.formats.options import ReadOptions
from molmill.record import AROMATIC, Record

_SYMBOLS = frozenset(SYMBOLS[1:])
_CATIONS = {"Li": 1, "Na": 1, "K": 1, "Rb": 1, "Cs": 1, "Mg": 2, "Ca": 2, "Sr": 2, "Ba": 2, "Zn": 2}
_HALIDES = ("F", "Cl", "Br", "I")
_NEUTRAL_OXYGENS = {"C": 1, "P": 1, "S": 2, "Cl": 3}  # terminal oxygens that such an atom holds without a charge
# The charges of a thiolate, an amide anion, a borate, a sulfonium and a phosphonium, by element and number of bonds.
_IONS_BY_SINGLE_BONDS = {("S", 1): -1, ("N", 2): -1, ("B", 4): -1, ("S", 3): 1, ("P", 4): 1}


def set_elements(record: Record, types: list[str], names: list[str], options: ReadOptions) -> None:
    """Give the record its atomic numbers, with 0 for a lone pair or a dummy.

    A SYBYL type such as C.ar or Cl states its element. A force field's, such as GAFF's os or AMBER's HO, does not.
    It is proved if the atom's name leaves one reading of it, and is otherwise judged as a name is.
    """
    stated = options.type_numbers
    pairs = list(zip(types, names, strict=True))
    numbers = {(kind, name): 0 if kind in stated else _element(kind, name) for kind, name in set(pairs)}
    record.numbers = np.array([numbers[pair] for pair in pairs], np.uint8)
    if not record.numbers.all():
        elements_from_names(record, [kind if kind in stated else kind.partition(".")[0] for kind in types], options)


def _element(kind: str, name: str) -> int:
    symbol, dot, _ = kind.partition(".")
    if symbol in _SYMBOLS or (dot and symbol.title() in _SYMBOLS):
        return NUMBERS[symbol.title()]
    by_name = possible_elements(name)
    is_agreed = by_name.is_proved and by_name.candidates[0] in possible_elements(kind).candidates
    return by_name.candidates[0] if is_agreed else 0


def total_charge(record: Record, types: list[str]) -> int:
    """Add up the charges in e that a molecule's types and bonds imply.

    They are those of ammonium and iminium nitrogens, amidinium groups, acid groups without their protons, and free
    ions. A nitro group or an N-oxide is neutral, however it is written.
    """
    if record.bonds is None:
        return 0
    symbols = [SYMBOLS[number] for number in record.numbers.tolist()]
    partners: list[dict[int, int]] = [{} for _ in symbols]  # the order of the bond to each
    for first, second, order in record.bonds.tolist():
        partners[first][second] = partners[second][first] = order
    has_hydrogens = "H" in symbols

    charge = 0
    for atom, (symbol, kind) in enumerate(zip(symbols, types, strict=True)):
        orders = list(partners[atom].values())
        ends = [other for other in partners[atom] if symbols[other] == "O" and len(partners[other]) == 1]
        if not orders:
            charge += _CATIONS.get(symbol, 0) - (symbol in _HALIDES and has_hydrogens)
        elif kind == "C.cat":
            charge += 1
        elif symbol == "N" and ends:
            charge -= len(ends) == 3  # nitrate
        elif symbol == "N":
            charge += _is_cationic_nitrogen(atom, partners, symbols, types)
        elif ends and (has_hydrogens or any(types[end] == "O.co2" for end in ends)):
            is_saturated = sum(1.5 if order == AROMATIC else order for order in orders) >= 4
            is_alkoxide = symbol == "C" and len(ends) == 1 and partners[atom][ends[0]] == 1 and is_saturated
            neutral = 0 if is_alkoxide else _NEUTRAL_OXYGENS.get(symbol, len(ends))
            charge -= max(0, len(ends) - neutral)
    is_odd = (int(record.numbers.sum(dtype=np.int64)) - charge) % 2 == 1
    return charge + _charge_of_odd_electron(partners, symbols) if has_hydrogens and is_odd else charge


def _charge_of_odd_electron(partners: list[dict[int, int]], symbols: list[str]) -> int:
    """Return the charge in e of a group that only the molecule's odd number of electrons proves to be an ion, or 0."""
    atoms = list(zip(symbols, partners, strict=True))
    with_single_bonds = [(symbol, len(bonds)) for symbol, bonds in atoms if set(bonds.values()) == {1}]
    by_valence = sum(_IONS_BY_SINGLE_BONDS.get(atom, 0) for atom in with_single_bonds)
    if by_valence % 2:
        return by_valence
    # A tetrazolide has four bare nitrogens in a row, so two of them lie between two others.
    bare = {atom for atom, (symbol, bonds) in enumerate(atoms) if symbol == "N" and len(bonds) == 2}
    if sum(bare.issuperset(partners[atom]) and AROMATIC in partners[atom].values() for atom in bare) == 2:
        return -1
    # An imidazolium's nitrogens each look like a pyrrole's.
    return int(any(symbol == "N" and len(bonds) == 3 and AROMATIC in bonds.values() for symbol, bonds in atoms))


def _is_cationic_nitrogen(atom: int, partners: list[dict[int, int]], symbols: list[str], types: list[str]) -> bool:
    """Tell whether a nitrogen has a positive charge that no neighbour cancels, and that no C.cat stands for."""
    if any(types[other] == "C.cat" for other in partners[atom]):
        return False
    if types[atom] == "N.4":
        return True
    if (
        len(partners[atom]) == 2
    ):  # the middle of an azide, a diazo group or an isocyanide is neutral, unlike a diazonium
        by_order = {order: symbols[other] for other, order in partners[atom].items()}
        return by_order == {1: "C", 3: "N"}
    return _has_four_bonds(atom, partners, types)


def _has_four_bonds(atom: int, partners: list[dict[int, int]], types: list[str]) -> bool:
    """Tell whether a nitrogen's bond orders add up to four. In an aromatic ring, that is so only in a pyridinium."""
    orders = list(partners[atom].values())
    if AROMATIC not in orders:
        return sum(orders) == 4
    if len(orders) != 3 or orders.count(AROMATIC) != 2:
        return False
    # Two steps along the ring either way reach two atoms. In a ring of five, those are bonded to each other.
    ring = [other for other, order in partners[atom].items() if order == AROMATIC]
    left, right = ({far for far, order in partners[near].items() if order == AROMATIC and far != atom} for near in ring)
    opposite = {far for near in left for far in partners[near] if not right.isdisjoint(partners[far])}
    # A pyridone and its kin have a double bond that leaves the ring.
    is_pyridone = any(
        types[far] == "O.2" or order == 2
        for near in (*ring, *left, *right, *opposite)
        for far, order in partners[near].items()
    )
    return not is_pyridone and not any(far in partners[near] for near in left for far in right)
