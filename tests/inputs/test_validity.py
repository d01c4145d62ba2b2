import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list

from molmill import Structures
from molmill.inputs.validity import MIN_DISTANCE, find_invalid


def test_coincident_atoms_are_those_that_ase_finds_also_across_faces():
    random = np.random.default_rng(0)
    images = []
    for _ in range(150):
        cell = np.diag(random.uniform(1.5, 3, 3)) + np.tril(random.uniform(-1, 1, (3, 3)), -1)
        images.append(Atoms("He6", random.uniform(-1, 1, (6, 3)), cell=cell, pbc=random.random(3) < 0.7))
    expected = {index for index, atoms in enumerate(images) if len(neighbor_list("i", atoms, MIN_DISTANCE))}
    assert 15 < len(expected) < 100 and set(find_invalid(Structures.from_ase(images))) == expected
    alone = {index for index, atoms in enumerate(images) if find_invalid(Structures.from_ase(atoms))}  # few atoms
    assert alone == expected
