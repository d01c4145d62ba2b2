"""What is sent to a worker and back, and its limits. It holds only plain lists, so that results can be kept as JSON."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from molmill.chemistry.worker import Failure
from molmill.record import Record

MAX_LABEL_ATOMS = 20_000
MAX_RELAX_ATOMS = 1000
NEW_ATOM = -1  # the origin of a hydrogen that the input did not have


class Molecule(NamedTuple):
    """One molecule as plain lists, which is the form in which it is sent to a worker process and back."""

    numbers: list[int]
    positions: list[list[float]]  # Å
    charge: float = 0.0
    bonds: list[list[int]] | None = None  # the input's own, as `Record.bonds`
    formal_charges: list[int] | None = None
    multiplicity: int = 0  # 0 where the input does not say


class Built(NamedTuple):
    """A molecule that was made from an input, and how its atoms relate to the input's."""

    molecule: Molecule
    origins: list[int]  # for each atom, its index in the input, or NEW_ATOM
    force_field: str = ""
    removed: str = ""  # the SMILES of the counter-ions and solvents that were left out


def molecule_of(record: Record, limit: int) -> Molecule | Failure:
    """Convert a record for a worker, or give a `Failure` if it is periodic or has more than `limit` atoms."""
    if any(record.pbc):
        return Failure("it is periodic, and this method treats only molecules")
    if len(record.numbers) > limit:
        return Failure(f"it has {len(record.numbers):,} atoms, and the limit is {limit:,}")
    return Molecule(
        numbers=record.numbers.tolist(),
        positions=record.positions.tolist(),
        charge=record.charge,
        bonds=None if record.bonds is None else record.bonds.tolist(),
        formal_charges=None if record.formal_charges is None else record.formal_charges.tolist(),
        multiplicity=record.multiplicity,
    )


def stated_charges(molecule: Molecule) -> list[int]:
    """Return the input's formal charges if it has any and they add up to its total charge, or else an empty list."""
    charges = molecule.formal_charges or []
    return charges if any(charges) and sum(charges) == molecule.charge else []


def unpaired_electrons(molecule: Molecule) -> int:
    """Count the unpaired electrons that the multiplicity states, or else the fewest that the electrons allow."""
    if molecule.multiplicity:
        return molecule.multiplicity - 1
    return round(sum(molecule.numbers) - molecule.charge) % 2


def partners_by_atom(bonds: Iterable[Sequence[int]]) -> dict[int, list[int]]:
    """Map each atom to the atoms that it is bonded to. Each bond must start with its two atoms' indices."""
    partners = defaultdict(list)
    for first, second, *_ in bonds:
        partners[first].append(second)
        partners[second].append(first)
    return partners
