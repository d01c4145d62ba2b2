"""A model as an ASE calculator."""

import os
import warnings
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator

from molmill.errors import MolmillError, suggestion
from molmill.models.dipoles import dipole_vectors
from molmill.models.model import Assessment, Model, load_model
from molmill.quantities import ENERGY, FORCES, STRESS
from molmill.record import STATE_KEYS
from molmill.structures import as_structures

ENERGIES = ("energy", "total_energy", "U0", "free_energy")  # the targets that are taken for the energy, in this order
ASE_UNITS = {ENERGY: "eV", FORCES: "eV/Å", STRESS: "eV/Å³"}


class Calculator(calculator.Calculator):
    """A potential's energy, forces and stress, or another model's energy, charges, and the dipole of those charges.

    `energy` and `charges` name the targets, where the model's own names do not tell. `results` also holds every other
    target, `flag`, and for a potential `forces_uncertainty`. The first structure that is unlike the training set raises
    a warning. A model that is given as a path predicts on the CPU, which is the faster for one small structure.
    """

    def __init__(self, model: Model | str | os.PathLike[str], energy: str | None = None, charges: str | None = None):
        super().__init__()
        self.model = model = model if isinstance(model, Model) else load_model(model, device="cpu")
        self._moving = model.for_one_run()
        self._has_warned = False
        whole = [name for name in model.targets if name not in model.atom_targets]
        for name, choices in (energy, whole), (charges, model.atom_targets):
            if name and name not in choices:
                raise MolmillError(f'the model has no such target as "{name}"{suggestion(name, choices)}')

        self._energy = energy or next((n for n in ENERGIES if n in whole and model.units.get(n) == "eV"), None)
        self._charges = charges or next(iter(model.charges), None)
        self.implemented_properties = ["energy"] * bool(self._energy) + ["charges", "dipole"] * bool(self._charges)
        needed_units = {energy: "eV"} if energy else {}
        if model.description.is_potential:
            self._energy, needed_units = ENERGY, ASE_UNITS
            self.implemented_properties = [ENERGY, "free_energy", FORCES, STRESS]
        for name, unit in needed_units.items():
            if model.units.get(name, unit) != unit:
                raise MolmillError(f'"{name}" is in {model.units[name]}, and ASE takes it in {unit}')
        if not self.implemented_properties:
            raise MolmillError(
                f"none of {', '.join(model.targets)} is known to be a charge or an energy in eV; "
                "name one with energy= or charges="
            )

    def check_state(self, atoms: Atoms, tol: float | None = None) -> list[str]:
        """ASE does not look at `info`, where the total charge and the multiplicity are.

        Without a tolerance the arrays must be equal, which is much the faster to find out.
        """
        changed = self.atoms is not None and _stated(self.atoms) != _stated(atoms)
        return super().check_state(atoms, tol) + ["info"] * changed

    def calculate(self, atoms: Atoms | None = None, *options: Any, **named: Any) -> None:
        """Fill `results` for one structure, in ASE's units of eV, Å and e."""
        super().calculate(atoms, *options, **named)
        assert self.atoms is not None
        structures = as_structures(self.atoms.copy())
        assessed, model = self._moving.assess(structures), self.model
        found = {t: assessed.values[t] if t in model.atom_targets else assessed.values[t][0] for t in model.targets}
        self.results = {name: value for name, value in found.items() if name not in calculator.all_properties}
        flag = self.results.setdefault("flag", assessed.flags[0])
        if flag and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f'this structure is unlike the training set: {flag}. From now on only results["flag"] tells',
                stacklevel=2,
            )
        if self._energy:
            self.results["energy"] = float(assessed.values[self._energy][0])
        if model.description.is_potential:
            self.results |= _derivatives(assessed)
        if self._charges:
            self.results["charges"] = found[self._charges]
        if self._charges and not self.atoms.pbc.any():
            self.results["dipole"] = dipole_vectors(structures, found[self._charges])[0]


def _stated(atoms: Atoms) -> str:
    return repr({key: value for key, value in atoms.info.items() if str(key).lower() in STATE_KEYS})


def _derivatives(assessed: Assessment) -> dict[str, Any]:
    """The rest of a potential's results. ASE calls the energy whose derivatives these are the free energy."""
    results = {"free_energy": float(assessed.values[ENERGY][0]), FORCES: assessed.values[FORCES]}
    if FORCES in assessed.upper:
        results["forces_uncertainty"] = assessed.half_widths(FORCES)
    if np.isfinite(assessed.values[STRESS]).all():
        results[STRESS] = assessed.values[STRESS][0]
    return results
