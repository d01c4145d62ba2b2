"""Coulomb matrices against DScribe's: agreement and speed.

    python -m venv .venv-peers && .venv-peers/bin/pip install -r envs/peers.txt
    .venv-peers/bin/python benchmarks/coulomb_dscribe.py

DScribe divides by distances in Å, so it is given coordinates in bohr.
"""

import sys
import time
from pathlib import Path

import numpy as np
from ase import units
from ase.collections import g2
from dscribe.descriptors import CoulombMatrix

# The descriptor needs only NumPy and ASE, so it runs from the source tree beside DScribe's older ASE.
sys.path.insert(0, str(Path(__file__).parents[1] / "src"))
from molmill.descriptors.coulomb import coulomb_matrix
from molmill.structures import Structures

FORMS = {"plain": "none", "sorted": "sorted_l2", "eigenvalues": "eigenspectrum"}
SIZE, COPIES = 16, 50


def main() -> None:
    random, molecules, in_bohr = np.random.default_rng(0), [], []
    for atoms in list(g2) * COPIES:
        # Distorted, because DScribe leaves the order of symmetric atoms to the rounding.
        molecules.append(atoms.copy())
        molecules[-1].positions += random.normal(0, 0.02, (len(atoms), 3))
        in_bohr.append(molecules[-1].copy())
        in_bohr[-1].positions /= units.Bohr
    structures, worst = Structures.from_ase(molecules), 0.0
    print(f"{len(molecules):,} distorted G2 molecules, one core")
    for form, permutation in FORMS.items():
        start = time.process_time()
        ours = coulomb_matrix(structures, form, SIZE).reshape(len(molecules), -1)
        middle = time.process_time()
        theirs = CoulombMatrix(SIZE, permutation).create(in_bohr)
        times = 1e6 * np.array([middle - start, time.process_time() - middle]) / len(molecules)
        worst = max(worst, difference := np.abs(ours - theirs).max())
        print(f"{form:12} largest difference {difference:.1e}; {times[0]:.1f} µs a molecule, DScribe {times[1]:.1f}")
    if worst > 1e-6:
        sys.exit("the matrices differ")


if __name__ == "__main__":
    main()
