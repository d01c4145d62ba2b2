"""A model as an ASE calculator."""

import os
import warnings
from typing import Any

from ase import Atoms
from ase.calculators import calculator

from molmill.errors import MolmillError, suggestion
from molmill.models.dipoles import dipole_vectors
from molmill.models.model import Model, load_model
from molmill.structures import as_structures

ENERGIES = ("energy", "total_energy", "U0", "free_energy")  # the targets that are taken for the energy, in this order


class Calculator(calculator.Calculator):
    """The energy, the charges, and the dipole of those charges, as far as a model has them. It has no forces.

    `energy` and `charges` name the targets, where the model's own names do not tell. `results` also holds every other
    target, and `flag`. A structure that is unlike the training set raises a warning. A model that is given as a path
    predicts on the CPU, which is the faster for one small structure.
    """

    def __init__(self, model: Model | str | os.PathLike[str], energy: str | None = None, charges: str | None = None):
        super().__init__()
        self.model = model = model if isinstance(model, Model) else load_model(model, device="cpu")
        whole = [name for name in model.targets if name not in model.atom_targets]
        for name, choices in (energy, whole), (charges, model.atom_targets):
            if name and name not in choices:
                raise MolmillError(f'the model has no such target as "{name}"{suggestion(name, choices)}')
        self._energy = energy or next((n for n in ENERGIES if n in whole and model.units.get(n) == "eV"), None)
        if energy and model.units.get(energy, "eV") != "eV":
            raise MolmillError(f'"{energy}" is in {model.units[energy]}, and ASE takes energies in eV')
        self._charges = charges or next(iter(model.charges), None)
        self.implemented_properties = ["energy"] * bool(self._energy) + ["charges", "dipole"] * bool(self._charges)
        if not self.implemented_properties:
            raise MolmillError(
                f"none of {', '.join(model.targets)} is known to be a charge or an energy in eV; "
                "name one with energy= or charges="
            )

    def check_state(self, atoms: Atoms, tol: float = 1e-15) -> list[str]:
        """ASE does not look at `info`, where the total charge and the multiplicity are."""
        changed = self.atoms is not None and repr(self.atoms.info) != repr(atoms.info)
        return super().check_state(atoms, tol) + ["info"] * changed

    def calculate(self, atoms: Atoms | None = None, *options: Any, **named: Any) -> None:
        """Fill `results` for one structure, with energies in eV, charges in e and the dipole in e Å."""
        super().calculate(atoms, *options, **named)
        assert self.atoms is not None
        structures = as_structures(self.atoms.copy())
        assessed, model = self.model.assess(structures), self.model
        found = {t: assessed.values[t] if t in model.atom_targets else assessed.values[t].item() for t in model.targets}
        self.results = {name: value for name, value in found.items() if name not in calculator.all_properties}
        if flag := self.results.setdefault("flag", assessed.flags[0]):
            warnings.warn(f"this structure is unlike the training set: {flag}", stacklevel=2)
        if self._energy:
            self.results["energy"] = found[self._energy]
        if self._charges:
            self.results["charges"] = found[self._charges]
        if self._charges and not self.atoms.pbc.any():
            self.results["dipole"] = dipole_vectors(structures, found[self._charges])[0]
