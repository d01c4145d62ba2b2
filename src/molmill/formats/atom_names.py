"""Telling elements from atoms' names and force-field types, where a file has no column of elements.

A name alone is often ambiguous: CA is an alpha carbon or calcium, and HO a hydroxyl's hydrogen or holmium. The evidence
is taken in this order: data.types, the residue, the distance to the nearest atom, and the file's own convention. If
none of these settles it, the record is rejected.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from molmill.elements import NUMBERS, RADII, SYMBOLS
from molmill.formats.options import ReadOptions
from molmill.formats.records import ELEMENTS_FROM
from molmill.record import Record, RecordError

_ORGANIC = "HCNOSP"
_BY_CAPITALS = {symbol.upper(): number for number, symbol in enumerate(SYMBOLS) if number}
_IONS = {"SOD": 11, "POT": 19, "CLA": 17, "CAL": 20, "CES": 55, "LIT": 3, "RUB": 37, "BAR": 56}  # as CHARMM names them
_WATER = re.compile(r"HOH|DOD|H2O|WAT|SOL|SPCE?|TIPS?\d?P?|T[345][PE]|TP[345]|OPC3?|HO[45]|SWM[46]?")
# Protonation states and caps of amino acids, and nucleotides, under the names that force fields give them.
_FORCE_FIELD_RESIDUE = re.compile(
    r"[NC]?(?:HI[DEP]|CY[XM])|HS[DEP]|HIS[ABDEH12]|CYS[H2]|LY[NP]|LYS[HN]|LSN|AS[HP][HP]?|GL[HU][HP]?|ARGN|ACE|NME|NMA|NH[2E]"
    r"|[DR]?[ACGTU][35N]|R[ACGU]|ADE|CYT|GUA|THY|URA"
)
_MASSLESS = re.compile(r"(?:LP|EP)\w{0,2}|DU|DUM|BQ")  # lone pairs, extra points, dummies and ghost atoms
_MASSLESS_IN_WATER = re.compile(r"M|MW\d?|IW\d?|OM|OL\d|L\d|DOH2|DW")
_MASSLESS_IN_PROTEIN = re.compile(r"M[CNW][A-Z]?\d")  # the dummy masses of GROMACS's virtual hydrogens
# After an organic element, these letters are a place along a side chain or the atom that it is bonded to.
_PLACE_LETTERS = "ABGDEZ" + _ORGANIC
_NEVER_IN_A_CHAIN = ("F", "CL", "BR", "I", "NA", "NI", "CO", "CR", "CU", "SI", "SR")  # no standard atom is named so
_HALOGENS = (9, 17, 35, 53)
_NON_METALS = (1, 5, 6, 7, 8, 14, 15, 16, 33, 34, *_HALOGENS)
# The metals whose symbols, in capitals, are also usual names of organic atoms.
_SYMBOLS_LIKE_NAMES = "CA CD CE CN CO CS HG HO HS NA NB ND NH NO NP OG OS PA PB PD SB SC SG SN"
_METALS_LIKE_NAMES = [NUMBERS[symbol] for symbol in _SYMBOLS_LIKE_NAMES.split()]
_SHORTEST_METAL_BONDS = 1.25, 1.5  # Å, to a hydrogen and to any other atom
_SAMPLED_ATOMS = 3  # of one name, whose surroundings are examined
_NEARBY_SITES = 3000  # before and after an atom in its file, among which its neighbours are looked for
_BONDED_SITES = 200  # likewise, among which those of its own molecule are


class Reading(NamedTuple):
    """What a name can stand for."""

    candidates: tuple[int, ...]  # atomic numbers, of which 0 is a massless site
    is_proved: bool = False  # there is one candidate, and it needs no further evidence
    by_spelling: int | None = None  # the candidate that the spelling speaks for, as in Cl1, if distances cannot tell


Convention = Callable[[int], int | None]  # gives the atomic number that the file's layout shows for a 0-based site


def elements_from_names(
    record: Record,
    names: Sequence[str],
    options: ReadOptions,
    residues: Sequence[str] | None = None,
    residue_ids: Sequence[str] | None = None,
    convention: Convention | None = None,
) -> None:
    """Complete `record.numbers` from each site's name and its residue's name. Massless sites get the number 0.

    Sites that have an atomic number already keep it. The record must have its positions and its cell. `residue_ids`
    differ from one residue to the next, and so show which atoms are ions.
    """
    numbers = record.numbers.copy() if len(record.numbers) else np.zeros(len(names), np.uint8)
    residues = residues or [""] * len(names)
    is_alone = np.zeros(len(names), bool)
    if residue_ids:
        ids = np.array(residue_ids)
        is_boundary = np.concatenate([[True], ids[1:] != ids[:-1], [True]])
        is_alone = is_boundary[:-1] & is_boundary[1:]
    alike = defaultdict(list)
    for site, key in enumerate(zip(names, residues, is_alone.tolist(), numbers.tolist(), strict=True)):
        alike[key].append(site)

    stated = options.type_numbers
    for (name, residue, alone, known), sites in alike.items():
        if known:
            continue
        number = stated.get(f"{residue}/{name}", stated.get(name))
        if number is None:
            reading = possible_elements(name, residue, alone)
            record.tags[ELEMENTS_FROM] = "the atoms' names, residues and distances"
            # Without residues, atoms of one name can be different elements, as the CA of a protein with calcium are.
            if not residue and len(reading.candidates) > 1:
                numbers[sites] = [_settled(record, reading, name, [site], convention) for site in sites]
                continue
            number = _settled(record, reading, name, sites[:_SAMPLED_ATOMS], convention)
        numbers[sites] = number
    record.numbers = numbers


def metals_that_are_names(record: Record, symbols: Sequence[str] | np.ndarray | None = None) -> list[int]:
    """Return the atomic numbers of the record's metals that sit too close to another atom to be metals.

    Programs that know no elements put atoms' names where the symbols belong, so HO can be a hydrogen there too. If the
    atoms' `symbols` are given, one that is spelt like Ho is trusted.
    """
    numbers, found = record.numbers.tobytes(), []
    for number in _METALS_LIKE_NAMES:
        site = numbers.find(number)  # the first atom of this element
        if site >= 0 and (symbols is None or not symbols[site].istitle()) and _is_organic(record, site):
            found.append(number)
    return found


def _is_organic(record: Record, site: int) -> bool:
    """Tell whether a site has a bond that is shorter than any metal's, and is still a bond's length in Å."""
    nearby = slice(max(0, site - _BONDED_SITES), site + _BONDED_SITES)
    with np.errstate(all="ignore"):  # what is not finite is refused with the other impossible geometries
        distances = np.linalg.norm(record.positions[nearby] - record.positions[site], axis=1)
    distances[site - nearby.start] = np.inf
    shortest = np.where(record.numbers[nearby] == 1, *_SHORTEST_METAL_BONDS)
    return bool(distances.min() > 0.8 and (distances < shortest).any())


@lru_cache(maxsize=4096)
def possible_elements(name: str, residue: str = "", is_alone: bool = False) -> Reading:
    """Say what an atom's name can stand for in its residue. `is_alone` means that the residue has no other atom."""
    letters = _leading_letters(name)
    capitals, residue = letters.upper(), residue.upper()
    is_water = _WATER.fullmatch(residue) is not None
    if _MASSLESS.fullmatch(name.upper()) or (is_water and _MASSLESS_IN_WATER.fullmatch(name.upper())):
        return Reading((0,), is_proved=True)

    ion = _ion(capitals)
    names_the_ion = residue == "ION" or _ion(_leading_letters(residue)) == ion or name.endswith(("+", "-"))
    if capitals == residue == "W":  # a bead of coarse-grained water, in all likelihood, and not tungsten
        return Reading(())
    if ion and is_alone and names_the_ion:
        return Reading((ion,), is_proved=True)

    # UNK is an amino acid of unknown kind, but many programs call any ligand so.
    is_in_chain = _is_polymer(residue) if residue != "UNK" else name in ("N", "CA", "C", "O", "CB")
    if is_water or (is_in_chain and capitals not in _NEVER_IN_A_CHAIN):
        if _MASSLESS_IN_PROTEIN.fullmatch(name):
            return Reading((0,), is_proved=True)
        if capitals == "SE":  # of selenomethionine
            return Reading((34,), is_proved=True)
        if capitals[:1] and capitals[0] in ("OH" if is_water else _ORGANIC):
            return Reading((NUMBERS[capitals[0]],), is_proved=True)
        return Reading(())  # a coarse-grained bead, such as BB
    return _by_letters(name)


def _leading_letters(name: str) -> str:
    """Return a name's first run of letters, after the digit that starts a hydrogen's name such as 1HB."""
    match = re.match(r"\d?([A-Za-z]+)", name)
    return match[1] if match else ""


def _ion(capitals: str) -> int | None:
    return _IONS.get(capitals) or _BY_CAPITALS.get(capitals)


def _is_polymer(residue: str) -> bool:
    """Tell whether a residue is an amino acid or a nucleotide, whose atoms are named after their first letter."""
    if not residue.isascii() or not residue:
        return False
    import gemmi

    # AMBER puts N or C before the name of a chain's first or last residue.
    known = gemmi.find_tabulated_residue(residue[1:] if len(residue) == 4 and residue[0] in "NC" else residue)
    is_tabulated = known is not None and (known.is_amino_acid() or known.is_nucleic_acid())
    return (is_tabulated and (known.is_standard() or residue == "MSE")) or bool(_FORCE_FIELD_RESIDUE.fullmatch(residue))


def _by_letters(name: str) -> Reading:
    """Say what a name can stand for by its letters alone."""
    letters = _leading_letters(name)
    capitals = letters.upper()
    if len(capitals) <= 1:
        return Reading((NUMBERS[capitals],), is_proved=True) if capitals in (*_BY_CAPITALS, "D") else Reading(())
    first = NUMBERS[capitals[0]] if capitals[0] in _ORGANIC + "FBI" else None
    pair = _IONS.get(capitals) or _BY_CAPITALS.get(capitals[:2])
    # Old PDB entries tell a cofactor's halves apart by a letter in front: AO3* and NO3* are oxygens of NAD.
    has_prefix = re.fullmatch(r"A[CNOHP]\d?[*']?|N[COH]\d[*']", name) is not None
    second = NUMBERS[capitals[1]] if has_prefix else None
    candidates = tuple(dict.fromkeys(number for number in (first, pair, second) if number))
    if len(capitals) > 2 or pair is None or has_prefix:
        # A mineral's label can be a symbol and then the name of a site, as in SiT1.
        return Reading(candidates, by_spelling=pair if re.match("[A-Z][a-z][A-Z]", letters) else None)

    could_be_a_place = capitals[0] in _ORGANIC and capitals[1] in _PLACE_LETTERS
    if first is None or (letters.istitle() and not could_be_a_place):
        return Reading((pair,), is_proved=True)
    return Reading(candidates, by_spelling=pair if letters.istitle() or not could_be_a_place else None)


def _settled(record: Record, reading: Reading, name: str, sites: list[int], convention: Convention | None) -> int:
    """Return the one candidate that the evidence leaves for these sites, or raise `RecordError`."""
    if reading.is_proved:
        return reading.candidates[0]
    neighbours = [_nearest_distance(record, site) for site in sites] if reading.candidates else []
    fitting = [number for number in reading.candidates if all(_fits(number, name, distance) for distance in neighbours)]
    if len(fitting) == 1:
        return fitting[0]
    remaining = fitting or reading.candidates
    for number in convention(sites[0]) if convention else None, reading.by_spelling:
        if number and number in remaining:
            return number
    choices = " or ".join(SYMBOLS[number] for number in remaining)
    doubt = f"could be {choices}" if len(remaining) > 1 else "shows no element"
    example = SYMBOLS[remaining[0]] if remaining else "C"
    raise RecordError(
        f"unknown element {name[:20]!r} at atom {sites[0] + 1}: the name {doubt}. Say which, as in "
        f"data.types={{{name[:20]}: {example}}}, or none for a massless site"
    )


def _nearest_distance(record: Record, site: int) -> float:
    """Return the distance in Å from a site to the nearest other one, across the faces of a periodic cell too."""
    first = max(0, site - _NEARBY_SITES)
    with np.errstate(all="ignore"):  # what is not finite is refused with the other impossible geometries
        vectors = record.positions[first : site + _NEARBY_SITES] - record.positions[site]
        cell = np.reshape(record.cell, (3, 3))
        if all(record.pbc) and 1 < abs(np.linalg.det(cell)) < np.inf:
            vectors -= np.rint(vectors @ np.linalg.inv(cell)) @ cell
        distances = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return float(distances[distances > 0.8].min(initial=np.inf))  # anything nearer is a massless site


def _fits(number: int, name: str, distance: float) -> bool:
    """Tell whether an atom of this element can have its nearest neighbour at this distance in Å.

    An atom whose name is longer than its symbol is part of a molecule, so it must be bonded. Its neighbour may be
    anything from a hydrogen to a sulfur.
    """
    radius = RADII[number]
    if number == 1:
        return distance < 1.5  # its longest usual bond is that to silicon
    capitals = _leading_letters(name).upper()
    may_be_ion = _ion(capitals) == number
    if number in _NON_METALS:
        shortest = 0.8 * (radius + RADII[8]) if number in _HALOGENS else 0.9 * (radius + RADII[1])
        return distance > shortest and (distance < radius + 1.12 or (may_be_ion and number in _HALOGENS))
    # A transition metal's double bond to oxygen is much shorter than the radii say. A large ion's bonds are not.
    to_oxygen = radius + RADII[8]
    shortest = max(1.56, (0.9 if radius > 1.6 else 0.75) * to_oxygen)
    return distance > shortest and (may_be_ion or distance < 1.3 * to_oxygen)
