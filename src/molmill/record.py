"""One structure alone, as a reader fills it in and a writer takes it apart."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from molmill.errors import MolmillError

if TYPE_CHECKING:
    from ase import Atoms

READ_FROM = "read_from"  # the tag that names a record's file and its place there
READ_AS = "read_as"  # the tag that is "test" for a record of data.test
MOVE_MASK = "move_mask"  # the atoms' tag that says which may move, as "T", or which coordinates, as "F F T"
AROMATIC = 4  # as a bond order, the number that SDF uses
CHARGE_KEYS = ("charge", "total_charge", "net_charge", "pubchem_total_charge")
MULTIPLICITY_KEYS = ("multiplicity", "spin_multiplicity", "mult")
STATE_KEYS = frozenset(("name", *CHARGE_KEYS, *MULTIPLICITY_KEYS))
MAX_COMPONENTS = 1000  # numbers in a structure's vector; a longer list is kept as text
VOIGT_PLACES = [0, 4, 8, 5, 2, 1]  # where xx, yy, zz, yz, xz and xy stand among a tensor's nine numbers
TENSOR_PLACES = [0, 5, 4, 5, 1, 3, 4, 3, 2]  # and where those nine stand among the six
# The attributes that hold named values: those with a value for the structure, and those with one for each atom.
STRUCTURE_VALUES = ("fields", "vector_fields", "tags")
ATOM_VALUES = ("atom_fields", "atom_vector_fields", "atom_tags")
_MULTIPLICITIES = {"singlet": 1, "doublet": 2, "triplet": 3, "quartet": 4, "quintet": 5, "sextet": 6}
_CALCULATOR_UNITS = {
    **dict.fromkeys(["energy", "free_energy", "energies"], "eV"),
    **{"charges": "e", "forces": "eV/Å", "stress": "eV/Å³", "stresses": "eV/Å³", "dipole": "e Å"},
}
_CALCULATOR_COLUMNS = ("charges", "energies", "magmoms", "forces", "stresses", "born_effective_charges")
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
    vector_fields: dict[str, np.ndarray] = field(default_factory=dict)  # each (components,)
    atom_vector_fields: dict[str, np.ndarray] = field(default_factory=dict)  # each (atoms, components)
    atom_tags: dict[str, np.ndarray] = field(default_factory=dict)  # each (atoms,) str objects
    notation: str = ""  # a SMILES or a molfile: what a geometry can be built from, with its stereochemistry
    drawn: bool = False  # its file calls the coordinates 2D
    # What is known of its unit of length. Most formats are in Å by a custom that a file may break. Some state no unit
    # at all, and the programs that write the others leave no doubt.
    length_unit: Literal["customary", "unknown", "certain"] = "customary"
    kept_sites: np.ndarray | None = None  # a mask of the atoms among its file's sites, if some of those are massless

    @property
    def vectors(self) -> list[str]:
        """The names of the vector fields, of the structure or of its atoms."""
        return [*self.vector_fields, *self.atom_vector_fields]

    @property
    def numeric_names(self) -> tuple[str, ...]:
        """The names of all the fields, scalar or vector. They are what can have a unit."""
        return (*self.fields, *self.atom_fields, *self.vector_fields, *self.atom_vector_fields)

    def copy(self) -> Record:
        """Return a record that can be changed without changing this one.

        The two share their arrays, as reading replaces an array and never writes into it.
        """
        other = Record(*_ATTRIBUTES(self))
        other.fields, other.atom_fields = self.fields.copy(), self.atom_fields.copy()
        other.vector_fields, other.atom_vector_fields = self.vector_fields.copy(), self.atom_vector_fields.copy()
        other.tags, other.atom_tags, other.units = self.tags.copy(), self.atom_tags.copy(), self.units.copy()
        return other

    def state(self, key: str, value: float | str) -> None:
        """Store a value that the input gives for the whole structure.

        A key of STATE_KEYS, in any case, sets the name, the charge or the multiplicity. Under any other key, a number
        becomes a field and a text becomes a tag. So does a word such as "neutral" under the key of the charge, if the
        record's formal charges or SMILES have settled the charge already.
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
            if lower in MULTIPLICITY_KEYS and value.lower() in _MULTIPLICITIES:
                self.multiplicity = _MULTIPLICITIES[value.lower()]
            elif self.formal_charges is not None or self.notation:
                self.tags[key] = value
            else:
                raise RecordError(f"its {key} is {value[:40]!r}, which is not a number")
        elif lower in CHARGE_KEYS and value % 1 and (self.formal_charges is not None or self.notation):
            self.fields[key] = value  # such as a mean charge in water, which no structure with formal charges has
        elif lower in CHARGE_KEYS:
            self.charge = value
        elif value in range(1000):
            self.multiplicity = int(value)
        else:
            raise RecordError(f"its {key} is {value:g}, where 1 is a singlet, 2 a doublet and so on")

    def state_array(self, key: str, values: np.ndarray) -> None:
        """Store numbers of any shape that the input gives for the whole structure.

        One number is a field, and several are a vector field, row after row. A symmetric `stress` always has the six
        components of VOIGT_PLACES, however its file wrote it.
        """
        flat = np.asarray(values, np.float64).ravel()
        if len(flat) == 1:
            self.state(key, float(flat[0]))
        elif len(flat) > MAX_COMPONENTS:
            self.tags[key] = " ".join(map(repr, flat.tolist()))
        elif key == "stress" and len(flat) == 9 and np.allclose(flat[[1, 2, 5]], flat[[3, 6, 7]], rtol=1e-6, atol=1e-9):
            self.vector_fields[key] = flat[VOIGT_PLACES]
        elif len(flat):
            self.vector_fields[key] = flat

    def state_atom_array(self, key: str, values: np.ndarray) -> None:
        """Store an array with a row for each atom: text as a tag, one number as a field and several as a vector."""
        rows = values.reshape(len(values), -1) if values.size else np.empty((len(values), 0))
        if rows.dtype.kind == "b":
            rows = np.where(rows, "T", "F")
        if rows.dtype.kind not in "fiu":
            self.atom_tags[key] = np.array([" ".join(map(str, row)) for row in rows.tolist()], object)
        elif rows.shape[1] == 1:
            self.atom_fields[key] = rows[:, 0].astype(np.float64)
        elif rows.size:
            self.atom_vector_fields[key] = rows.astype(np.float64)

    def take_atoms(self, places: np.ndarray) -> None:
        """Give the atoms' fields and tags a new row for each of these 0-based atoms. A place of -1 has no values."""
        for kind in ATOM_VALUES:
            taken = {name: values[places] for name, values in getattr(self, kind).items()}
            for values in taken.values():
                values[places < 0] = "" if values.dtype == object else np.nan
            setattr(self, kind, taken)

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
        record.units = {name: unit for name, unit in _CALCULATOR_UNITS.items() if results.get(name) is not None}
        columns = {name: values for name, values in atoms.arrays.items() if name not in ("numbers", "positions")}
        columns |= {name: results[name] for name in _CALCULATOR_COLUMNS if results.get(name) is not None}
        columns = {name: values for name, values in columns.items() if np.shape(values)[:1] == (len(atoms),)}
        whole = {name: value for name, value in results.items() if name not in columns}
        for name, values in columns.items():
            record.state_atom_array(name, np.asarray(values))
        for name, value in {**atoms.info, **whole}.items():
            record._take_ase_value(str(name), value)
        return record

    def _take_ase_value(self, name: str, value: Any) -> None:
        """Store one value from ASE if it is a text, a number or an array of numbers."""
        if isinstance(value, str):
            self.state(name, value)
            return
        try:
            values = np.asarray(value)
        except ValueError:  # a ragged list
            return
        if values.dtype.kind in "fiub":
            self.state_array(name, values)

    def to_ase(self) -> Atoms:
        """Convert to an `ase.Atoms`, with the fields, tags and charge in `info` and the atom fields in `arrays`."""
        from ase import Atoms

        atoms = Atoms(self.numbers, self.positions, cell=np.reshape(self.cell, (3, 3)), pbc=self.pbc)
        stated = {key: value for key, value in (("name", self.name), ("multiplicity", self.multiplicity)) if value}
        atoms.info.update({name: values.copy() for name, values in self.vector_fields.items()})
        atoms.info.update({**self.fields, **self.tags, **stated, "charge": self.charge})
        for kind in ATOM_VALUES:
            atoms.arrays.update({name: values.copy() for name, values in getattr(self, kind).items()})
        return atoms


# Gives a record's attributes in the order of its constructor, several times as fast as the module `copy` does.
_ATTRIBUTES = attrgetter(*(attribute.name for attribute in fields(Record)))
