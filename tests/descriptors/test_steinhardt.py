from dataclasses import replace
from itertools import product

import freud
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.cluster import Icosahedron
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

import molmill
from molmill.descriptors.fingerprints import CUTOFFS, DEGREES, PAPER_SELECTION, Fingerprint


def paper_weights(a, r):
    def normalised(weight):
        return weight / weight.sum()

    rest = [a, a / r, a**1.5 / r, a**1.5 * r, *(a * np.exp(-4 * (r - c) ** 2) for c in (1.5, 2.0, 2.5))]
    pairs = [form for weight in rest for form in (weight, normalised(weight))]
    return np.array([r**0, normalised(r**0), r, normalised(1 / r), *pairs])


def reference(atoms, degrees=DEGREES, cutoffs=CUTOFFS):
    """The definition, in float64, with scipy's harmonics and ASE's neighbours."""
    centres, others, vectors = neighbor_list("ijD", atoms, max(cutoffs))
    values = np.zeros((len(atoms), len(degrees), len(cutoffs), 18))
    for atom, (d, degree), (c, cutoff) in product(range(len(atoms)), enumerate(degrees), enumerate(cutoffs)):
        near = (centres == atom) & (np.linalg.norm(vectors, axis=1) < cutoff)
        if near.any():
            x, y, z = vectors[near].T
            orders = np.arange(-degree, degree + 1)[:, None]
            harmonics = sph_harm_y(degree, orders, np.arctan2(np.hypot(x, y), z), np.arctan2(y, x))
            q = paper_weights(atoms.numbers[others[near]].astype(float), np.sqrt(x * x + y * y + z * z)) @ harmonics.T
            values[atom, d, c] = np.sqrt(4 * np.pi / (2 * degree + 1) * (np.abs(q) ** 2).sum(axis=1))
    return values.reshape(len(atoms), -1)


def assert_agree(ours, theirs):
    assert ours.shape == theirs.shape
    assert (np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))).max() < 1e-5


def test_all_columns_agree_with_the_definition_on_qm9(sample):
    chosen = sample[::80]
    assert_agree(molmill.steinhardt(chosen), np.vstack([reference(atoms) for atoms in chosen.to_ase()]))


@pytest.mark.parametrize("name", ["CO2", "CS2", "C2H2", "C6H6", "CCl4", "SiF4"])
def test_symmetric_sites_cancel_to_the_same_accuracy(name):
    atoms = molecule(name)
    atoms.rotate(37, (1, 2, 3))
    assert_agree(molmill.steinhardt(atoms), reference(atoms))


def slab():
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1)
    atoms.pbc, atoms.cell[2] = (True, True, False), 0
    return atoms


def triclinic():
    positions = [[0.1, 0.2, 0.3], [7.9, -3.3, 1.5]]
    return Atoms("SiO", positions, cell=[[2.3, 0, 0], [1.9, 2.2, 0], [0.4, -1.1, 2.6]], pbc=True)


@pytest.mark.parametrize("atoms", [bulk("Au"), bulk("Mg"), slab(), triclinic()], ids=str)
def test_periodic_cells_and_other_settings_agree_with_the_definition(atoms):
    settings = {"degrees": (3, 0, 1, 6, 35), "cutoffs": (4.3, 3.0)}
    assert_agree(molmill.steinhardt(atoms, **settings), reference(atoms, **settings))


def test_a_large_structure_among_small_ones_agrees_with_the_definition():
    cluster = bulk("C", cubic=True).repeat(4)
    cluster.pbc = False
    cluster.rattle(0.05)
    batch, settings = [molecule("H2O"), cluster, molecule("NH3")], {"degrees": (6,), "cutoffs": (2.0,)}
    assert_agree(molmill.steinhardt(batch, **settings), np.vstack([reference(atoms, **settings) for atoms in batch]))


def test_normalised_weights_agree_with_freud(sample):
    for atoms, cutoff in product(sample[::500].to_ase(), CUTOFFS):
        i, j, vectors, r = neighbor_list("ijDd", atoms, cutoff)
        ours = molmill.steinhardt(atoms, cutoffs=[cutoff]).reshape(len(atoms), len(DEGREES), 18)
        for weight in range(1, 18, 2):
            weights = paper_weights(atoms.numbers[j].astype(float), r)[weight]
            near = freud.locality.NeighborList.from_arrays(len(atoms), len(atoms), i, j, vectors, weights)
            theirs = freud.order.Steinhardt(list(DEGREES), weighted=True)
            theirs.compute((freud.box.Box.cube(40), atoms.positions), near)
            np.testing.assert_allclose(ours[:, :, weight], np.nan_to_num(theirs.particle_order), atol=5e-4)  # float32


@pytest.mark.parametrize(
    ("atoms", "cutoff", "q4", "q6"),
    [
        (bulk("Cu", "fcc", a=3.6), 3.0, 0.19094, 0.57452),
        (bulk("Fe", "bcc", a=2.87), 3.2, 0.03637, 0.51069),
        (bulk("Mg", "hcp", a=3.2, covera=np.sqrt(8 / 3)), 3.8, 0.09722, 0.48476),
        (Icosahedron("Cu", 2), 3.0, 0.0, 0.66332),
    ],
    ids=["fcc", "bcc", "hcp", "icosahedron"],
)
def test_textbook_shells(atoms, cutoff, q4, q6):
    np.testing.assert_allclose(molmill.steinhardt(atoms, (4, 6), [cutoff], [2])[0], [q4, q6], atol=1e-5)


@given(st.integers(0, 1999), st.integers(0, 2**32 - 1))
def test_rotation_translation_and_permutation_change_nothing(sample, index, seed):
    random, one = np.random.default_rng(seed), sample[index]
    order = random.permutation(len(one.numbers))
    positions = Rotation.random(rng=random).apply(one.positions)[order] + random.uniform(-50, 50, 3)
    moved = replace(one, numbers=one.numbers[order], positions=positions)
    assert_agree(molmill.steinhardt(moved), molmill.steinhardt(one)[order])


def test_an_isolated_atom_gives_zeros():
    values = molmill.steinhardt([Atoms("Ar"), Atoms("Ar2", [[0, 0, 0], [0, 0, 9]])])
    assert values.shape == (3, 504) and not values.any()
    assert molmill.steinhardt([]).shape == (0, 504)


def test_chosen_columns_are_bit_identical_to_the_full_table_in_any_batch(sample):
    names, full = molmill.steinhardt_names(), molmill.steinhardt(sample)
    assert len(set(names)) == 504 and full.dtype == np.float32 and "q12_r175_f13" in names
    assert len(set(PAPER_SELECTION)) == 60
    chosen = molmill.steinhardt(sample[1500:], columns=PAPER_SELECTION)
    np.testing.assert_array_equal(chosen, full[sample.offsets[1500] :, [names.index(n) for n in PAPER_SELECTION]])


@given(st.integers(1000, 100_000))
def test_a_name_gives_back_its_cutoff(thousandths):
    fingerprint = Fingerprint(6, thousandths / 10_000, 2)
    assert Fingerprint.parse(fingerprint.name) == fingerprint


@pytest.mark.parametrize(
    ("atoms", "settings", "cause"),
    [
        (Atoms("H2"), {}, "same place"),
        (Atoms("H", [[np.nan, 0, 0]]), {}, "not a finite number"),
        (Atoms("H", pbc=True), {}, "cell vectors are missing"),
        (Atoms("H", cell=[0.01] * 3, pbc=True), {}, "more than 2000 atoms"),
        (Atoms("H"), {"cutoffs": [-1]}, "a cutoff must"),
        (Atoms("H"), {"degrees": [2.5]}, "a degree must"),
        (Atoms("H"), {"weights": [19]}, "a weight must"),
    ],
)
def test_bad_input_is_refused_with_its_cause(atoms, settings, cause):
    with pytest.raises(molmill.MolmillError, match=cause):
        molmill.steinhardt(atoms, **settings)
