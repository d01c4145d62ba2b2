"""One structure alone, as a reader fills it in and a writer takes it apart."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from molmill.errors import MolmillError

if TYPE_CHECKING:
    from ase import Atoms

READ_FROM = "read_from"  # the tag that names a record's file and its place there
READ_AS = "read_as"  # the tag that is "test" for a record of data.test
AROMATIC = 4  # as a bond order, the number that SDF uses
CHARGE_KEYS = ("charge", "total_charge", "net_charge", "pubchem_total_charge")
MULTIPLICITY_KEYS = ("multiplicity", "spin_multiplicity", "mult")
STATE_KEYS = frozenset(("name", *CHARGE_KEYS, *MULTIPLICITY_KEYS))
_CALCULATOR_UNITS = {"energy": "eV", "free_energy": "eV", "energies": "eV", "charges": "e"}
_NO_NUMBERS, _NO_POSITIONS = np.empty(0, np.uint8), np.empty((0, 3))


class RecordError(MolmillError):
    """One record is unusable. The others are kept."""


@dataclass(slots=True)
class Record:
    """One molecule or periodic structure with its properties, which a reader fills in step by step.

    Its attributes are those of `Structures`, which joins many records into a batch. Lengths are in Å and charges in e.
    """

    numbers: np.ndarray = field(default_factory=lambda: _NO_NUMBERS)
    positions: np.ndarray = field(default_factory=lambda: _NO_POSITIONS)  # (atoms, 3), Å
    name: str = ""
    charge: float = 0.0
    multiplicity: int = 0  # 0 where the input does not say
    cell: Any = (0.0,) * 9
    pbc: Any = (False,) * 3
    bonds: np.ndarray | None = None  # (bonds, 3) int32: two 0-based atoms, and the order 1, 2, 3 or AROMATIC
    formal_charges: np.ndarray | None = None
    fields: dict[str, float] = field(default_factory=dict)
    atom_fields: dict[str, np.ndarray] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    vectors: tuple[str, ...] = ()
    notation: str = ""  # a SMILES or a molfile: what a geometry can be built from, with its stereochemistry
    drawn: bool = False  # its file calls the coordinates 2D
    unitless: bool = False  # neither its format nor its file says that lengths are in Å

    def state(self, key: str, value: float | str) -> None:
        """Store a value that the input gives for the whole structure.

        A key of STATE_KEYS, in any case, sets the name, the charge or the multiplicity. Under any other key, a number
        becomes a field and a text becomes a tag.
        """
        lower = key.lower()
        if lower not in STATE_KEYS:
            if isinstance(value, str):
                self.tags[key] = value
            else:
                self.fields[key] = value
        elif lower == "name":
            self.name = value if isinstance(value, str) else f"{value:.15g}"
        elif isinstance(value, str):
            raise RecordError(f"its {key} is {value[:40]!r}, which is not a number")
        elif lower in CHARGE_KEYS:
            self.charge = value
        elif value in range(1000):
            self.multiplicity = int(value)
        else:
            raise RecordError(f"its {key} is {value:g}, where 1 is a singlet, 2 a doublet and so on")

    def charge_from(self, partial: np.ndarray) -> None:
        """Set the total charge from (atoms,) partial charges in e, if their sum is within 0.1 of a whole number."""
        if np.abs(partial).max(initial=0) < 100:
            total = float(partial.sum())
            if abs(total - round(total)) < 0.1:
                self.charge = float(round(total))

    @classmethod
    def from_ase(cls, atoms: Atoms) -> Record:
        """Convert an `ase.Atoms`. Numbers in `info`, `arrays` and a calculator's current results become fields."""
        numbers = np.where((atoms.numbers > 0) & (atoms.numbers <= 118), atoms.numbers, 0).astype(np.uint8)
        record = cls(numbers, atoms.positions.copy(), cell=atoms.cell.array.flatten(), pbc=atoms.pbc.copy())
        if "initial_charges" in atoms.arrays:  # ASE's own way to state a total charge
            record.charge_from(atoms.arrays["initial_charges"])
        results = getattr(atoms.calc, "results", {})
        if results and atoms.calc.check_state(atoms):  # the atoms have moved since
            results = {}
        record.units = {name: unit for name, unit in _CALCULATOR_UNITS.items() if name in results}
        columns = {name: values for name, values in atoms.arrays.items() if name not in ("numbers", "positions")}
        columns |= {name: results[name] for name in ("charges", "energies", "magmoms") if name in results}
        whole = {name: value for name, value in results.items() if name not in columns}
        for name, values in columns.items():
            if values.size != len(atoms):
                record.vectors += (name,)
            elif values.dtype.kind in "fiu":
                record.atom_fields[name] = values.ravel().astype(np.float64)
        for name, value in {**atoms.info, **whole}.items():
            record._take_ase_value(str(name), value)
        return record

    def _take_ase_value(self, name: str, value: Any) -> None:
        """Store one value from ASE if it is a text or a single number. Of an array, only the name is noted."""
        if isinstance(value, str):
            self.state(name, value)
            return
        try:
            values = np.asarray(value)
        except ValueError:  # a ragged list
            return
        if values.dtype.kind not in "fiub":
            return
        if values.size == 1:
            self.state(name, float(values.item()))
        else:
            self.vectors += (name,)

    def to_ase(self) -> Atoms:
        """Convert to an `ase.Atoms`, with the fields, tags and charge in `info` and the atom fields in `arrays`."""
        from ase import Atoms

        atoms = Atoms(self.numbers, self.positions, cell=np.reshape(self.cell, (3, 3)), pbc=self.pbc)
        stated = {key: value for key, value in (("name", self.name), ("multiplicity", self.multiplicity)) if value}
        atoms.info.update({**self.fields, **self.tags, **stated, "charge": self.charge})
        atoms.arrays.update({name: values.copy() for name, values in self.atom_fields.items()})
        return atoms
