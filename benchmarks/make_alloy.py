"""Make copper-gold.extxyz.xz, the data of the bundled study `potential`.

The frames come from short runs of dynamics with ASE's effective medium theory, which stands in for DFT. They cover
several compositions, densities and temperatures, up to the melt.

python benchmarks/make_alloy.py
"""

from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin

RUNS, FRAMES_PER_RUN, STEPS_PER_FRAME = 40, 3, 30


def labelled(atoms, config_type):
    frame = Atoms(atoms.numbers, atoms.positions.round(5), cell=atoms.cell.round(5), pbc=atoms.pbc, calculator=EMT())
    labels = {"energy": round(frame.get_potential_energy(), 5), "forces": frame.get_forces().round(5)}
    if frame.pbc.any():
        labels["stress"] = frame.get_stress().round(7)
    frame.calc = SinglePointCalculator(frame, **labels)
    frame.info["config_type"] = config_type
    return frame


def one_run(random):
    gold = random.integers(0, 33)
    atoms = bulk("Cu", a=3.6 + 0.48 * gold / 32, cubic=True).repeat(2)
    atoms.numbers[random.permutation(32)[:gold]] = 79
    strain = random.uniform(-0.02, 0.05) * np.eye(3) + random.normal(0, 0.015, (3, 3))
    atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
    if random.random() < 0.3:
        del atoms[0]
    atoms.calc = EMT()
    kelvin = int(random.choice([300, 900, 2500]))
    dynamics = Langevin(atoms, 6 * units.fs, temperature_K=kelvin, friction=0.02 / units.fs, fixcm=False, rng=random)
    for _ in range(FRAMES_PER_RUN):
        dynamics.run(STEPS_PER_FRAME)
        yield labelled(atoms, f"{kelvin}K")


if __name__ == "__main__":
    random = np.random.default_rng(0)
    frames = [labelled(Atoms(symbol), "free_atom") for symbol in ("Cu", "Au")]
    frames += [frame for _ in range(RUNS) for frame in one_run(random)]
    ase.io.write(Path(__file__).parents[1] / "workflow/studies/data/copper-gold.extxyz.xz", frames)
