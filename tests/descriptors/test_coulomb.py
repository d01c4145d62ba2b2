from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms, units
from ase.collections import g2
from scipy import stats

from molmill.descriptors.coulomb import coulomb_matrix, refusals
from molmill.descriptors.hashing import keyed_noise
from molmill.errors import MolmillError
from molmill.structures import Structures

MOLECULES = list(g2)


def reference(atoms, size):
    matrix = np.zeros((size, size))
    for i, one in enumerate(atoms):
        for j, other in enumerate(atoms):
            distance = np.linalg.norm(one.position - other.position) / units.Bohr
            matrix[i, j] = 0.5 * int(one.number) ** 2.4 if i == j else int(one.number) * int(other.number) / distance
    return matrix


def ring():
    """Benzene with its symmetry exact, so that every row norm ties."""
    angles = np.arange(6) * np.pi / 3
    circle = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(6)])
    return Atoms("C6H6", np.vstack([1.39 * circle, 2.48 * circle]))


def test_plain_matrices_follow_the_formula():
    np.testing.assert_allclose(coulomb_matrix(MOLECULES, "plain", 16), [reference(m, 16) for m in MOLECULES], rtol=1e-8)


def test_sorted_matrices_have_falling_row_norms_and_the_same_entries():
    plain, ordered = coulomb_matrix(MOLECULES, "plain"), coulomb_matrix(MOLECULES)
    assert (np.diff(np.linalg.norm(ordered, axis=2)) < 1e-7).all()
    np.testing.assert_allclose(np.linalg.eigvalsh(ordered), np.linalg.eigvalsh(plain), atol=1e-9)


def test_eigenvalues_fall_in_absolute_value():
    expected = [sorted(np.linalg.eigvals(reference(m, 14)).real, key=abs, reverse=True) for m in MOLECULES]
    np.testing.assert_allclose(coulomb_matrix(MOLECULES, "eigenvalues"), expected, atol=1e-6)


@pytest.mark.parametrize("form", ["sorted", "eigenvalues"])
def test_order_rotation_and_translation_change_nothing(form):
    random, originals = np.random.default_rng(0), MOLECULES + [ring()] * 20
    moved = [atoms[random.permutation(len(atoms))] for atoms in originals]
    for atoms in moved:
        atoms.rotate(random.uniform(0, 360), random.normal(size=3))
        atoms.translate(random.normal(size=3))
    np.testing.assert_allclose(coulomb_matrix(moved, form), coulomb_matrix(originals, form), atol=1e-4)


def test_random_matrices_depend_on_the_seed_and_not_on_the_batch():
    batch = Structures.from_ase([ring()] * 5 + MOLECULES)
    drawn = coulomb_matrix(batch, "random", 14, seed=1)
    np.testing.assert_array_equal(coulomb_matrix(batch[[30, 3]], "random", 14, seed=1), drawn[[30, 3]])
    assert not np.allclose(drawn[0], drawn[1])
    assert not np.allclose(drawn[0], coulomb_matrix(batch, "random", 14, seed=2)[0])
    np.testing.assert_allclose(np.linalg.eigvalsh(drawn), np.linalg.eigvalsh(coulomb_matrix(batch, "plain")), atol=1e-9)


def test_two_atoms_swap_as_often_as_unit_noise_makes_them():
    batch = Structures.from_ase(g2["HCN"])[np.zeros(20_000, int)]
    batch = replace(batch, ids=np.arange(20_000), numbers=np.tile(np.uint8([1, 2, 1]), 20_000))
    norms = np.linalg.norm(coulomb_matrix(batch[0], "plain")[0], axis=1)
    noisy = norms + np.random.default_rng(0).normal(size=(200_000, 3))
    helium_first = coulomb_matrix(batch, "random")[:, 0, 0] > 1
    assert helium_first.mean() == pytest.approx((noisy.argmax(axis=1) == 1).mean(), abs=0.01)


def test_keyed_noise_is_normal_and_uncorrelated():
    noise, later = keyed_noise(np.arange(5000), 4, 0, 7), keyed_noise(np.arange(5000), 4, 0, 8)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(np.hstack([noise[1:], noise[:-1], later[1:]]).T) - np.eye(12)).max() < 0.06


def test_what_has_no_matrix_is_refused_by_name():
    crystal, doubled = Atoms("Cu", cell=[3, 3, 3], pbc=True), Atoms("OHH", [[0, 0, 0], [1, 0, 0], [1, 0, 0]])
    batch = Structures.from_ase([g2["H2O"], Atoms(ring(), info={"name": "benzene"}), crystal, doubled])
    causes = refusals(batch, 5)
    assert list(causes) == [1, 2, 3]
    assert "periodic" in causes[2]
    assert "atoms 1 and 2" in causes[3]
    with pytest.raises(MolmillError, match=r"structure 1 \(benzene\): its 12 atoms"):
        coulomb_matrix(batch, size=5)


def test_a_huge_structure_and_an_unknown_form_are_refused():
    with pytest.raises(MolmillError, match="100000 atoms"):
        coulomb_matrix(Structures.from_arrays([100_000], np.ones(100_000), np.zeros((100_000, 3))))
    with pytest.raises(MolmillError, match="eigenvalues"):
        coulomb_matrix(ring(), "eigenspectrum")


def test_no_structures_give_no_matrices():
    assert coulomb_matrix([], size=4).shape == (0, 4, 4)
