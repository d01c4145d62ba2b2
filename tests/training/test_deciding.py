"""What the training labels say of a target, and which of them look like failed calculations."""

from dataclasses import replace

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from sklearn.linear_model import LinearRegression
from training.small_fits import decided, labelling

import molmill
from molmill import Structures


def cells(count=60, **labels):
    """Rattled copper cells of one size."""
    images = [bulk("Cu", cubic=True) for _ in range(count)]
    for seed, atoms in enumerate(images):
        atoms.rattle(0.05, seed)
    return replace(Structures.from_ase(images), fields=labels)


def failed(structures, name, training=None, **options):
    training = np.ones(len(structures), bool) if training is None else training
    return sorted(labelling(structures, [name]).failed(training, **options))


def test_sizes_that_vary_tell_sums_from_means(sample):
    per_atom = replace(sample, fields={**sample.fields, "energy": sample.fields["U0"] / sample.sizes})
    found = decided(per_atom, ["U0", "alpha", "mu", "r2", "energy"])
    assert [target.pooling for target in found] == ["extensive", "extensive", "dipole", "extent", "intensive"]
    assert not any(target.pooling_is_open or target.unvaried for target in found)


def test_the_poolings_of_qm7b(data):
    qm7b = molmill.read(data / "qm7b/dsgdb7njp.xyz")[::10]
    assert [target.pooling for target in decided(qm7b, list(qm7b.fields))] == ["extensive"] * 3 + ["intensive"] * 11


@pytest.mark.parametrize(
    ("name", "pooling"),
    [("energy", "extensive"), ("REF_energy", "extensive"), ("energy_per_atom", "intensive"), ("y", "intensive")],
)
def test_one_size_cannot_tell_so_a_total_energy_is_a_sum_and_other_sizes_are_flagged(name, pooling):
    training = cells(**{name: np.random.default_rng(0).normal(0.4, 0.1, 60)})
    lone = Structures.from_ase(Atoms("Cu", cell=[20] * 3, pbc=True, info={name: 3.5}))
    [target] = decided(Structures.concatenate([training, lone]), [name])
    new = Structures.from_ase(
        [bulk("Cu", cubic=True).repeat(copies) for copies in (1, 2)] + [bulk("Cu").repeat((3, 1, 1))]
    )
    assert target.pooling == pooling and list(target.beyond_training(new, [29])) == [1, 2]
    [stated] = decided(training, [name], {name: "extensive"})
    assert not stated.beyond_training(new, [29]) and list(stated.interval_widening(new)) == [1, 8, 1]


def test_a_composition_whose_baseline_is_not_fixed_is_flagged(sample):
    formulas = np.array([atoms.get_chemical_formula() for atoms in sample.to_ase()])
    others = sample[np.isin(formulas, [formula for formula in formulas if not set(formula) & {"N", "F"}])]
    [target] = decided(sample[formulas == "C7H10O2"], ["U0"], {"U0": "extensive"})
    expected = [row for row, atoms in enumerate(others.to_ase()) if atoms.get_chemical_formula() != "C7H10O2"]
    assert list(target.beyond_training(others, [1, 6, 8])) == expected


def test_the_trivial_baseline_is_the_better_of_per_element_sums_and_the_median(sample):
    noise = np.random.default_rng(0).standard_cauchy(len(sample))
    energy, pure_noise, charge = decided(replace(sample, fields={**sample.fields, "y": noise}), ["U0", "y", "mulliken"])
    elements = [1, 6, 7, 8, 9]
    counts = np.column_stack([sample.sum_by_structure(sample.numbers == z) for z in elements])
    expected = LinearRegression(fit_intercept=False).fit(counts, sample.fields["U0"]).predict(counts)
    np.testing.assert_allclose(energy.trivial_values(sample, elements), expected, atol=1e-5)
    np.testing.assert_allclose(pure_noise.trivial_values(sample, elements), np.median(noise))
    oxygens = sample.numbers == 8
    np.testing.assert_allclose(
        charge.trivial_values(sample, elements)[oxygens], sample.atom_fields["mulliken"][oxygens].mean()
    )


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("U0", lambda value: 0),
        ("U0", lambda value: value / 27.2114),
        ("U0", lambda value: value + 60),
        ("homo", lambda value: -999),
        ("homo", lambda value: 1e300),
    ],
    ids=["zero", "hartree", "unconverged", "sentinel", "overflow"],
)
def test_failed_calculations_are_found_in_training_and_test_labels_and_nothing_else_is(sample, name, spoil):
    structures, bad = sample[np.arange(0, 2000, 5)], [3, 50, 51, 200, 390]
    assert not failed(structures, name)
    structures.fields[name][bad] = [spoil(value) for value in structures.fields[name][bad]]
    assert failed(structures, name, np.arange(400) < 320) == bad
    assert failed(structures, name, keep_outliers=True) == (bad if spoil(1) == 1e300 else [])


def test_a_failed_label_of_one_atom_is_found(sample):
    structures = sample[np.arange(200)]
    structures.atom_fields["mulliken"][structures.offsets[7] + 2] = 99
    assert failed(structures, "mulliken") == [7]


def test_rare_but_real_labels_are_no_failures(sample):
    random, count = np.random.default_rng(0), len(sample)
    labels = {
        "ic50": 10 ** random.normal(2, 0.8, count),
        "gap": (random.random(count) < 0.04) * random.uniform(1, 6, count),
    }
    assert not failed(replace(sample, fields=labels), "gap")
    assert len(failed(replace(sample, fields=labels), "ic50")) <= 1
    others = [Atoms("C", info={"U0": -1029.86}), molecule("SiH4"), molecule("C60")]
    others[1].info["U0"], others[2].info["U0"] = -7942.0, -62208.0
    assert not failed(Structures.concatenate([sample[::4], Structures.from_ase(others)]), "U0")


def test_a_test_set_of_another_kind_is_tested_whole():
    energies = np.random.default_rng(0).normal(0, 0.01, 60) + 5.0 * (np.arange(60) >= 40)
    assert not failed(cells(energy=energies), "energy", np.arange(60) < 40)
