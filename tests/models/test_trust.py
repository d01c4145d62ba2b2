"""Intervals and flags."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk, molecule
from rdkit import Chem

from molmill import Structures
from molmill.models.uncertainty import domain
from molmill.models.uncertainty.intervals import Intervals


def noisy(random, count):
    """Errors that grow with the first feature. The second says nothing."""
    features = random.lognormal(0, 0.7, (count, 2))
    return np.abs(random.laplace(0, features[:, 0])), features


def test_intervals_cover_nine_tenths_at_every_width():
    random = np.random.default_rng(0)
    errors, features = noisy(random, 3000)
    errors[::9] = np.nan
    intervals = Intervals.restore(Intervals.fit([errors], [features], [np.arange(3000)], [np.zeros(3000, int)]).state())
    errors, features = noisy(random, 30_000)
    widths = intervals.half_widths(0, features, 0)
    for third in np.array_split(np.argsort(widths), 3):
        assert (errors[third] <= widths[third]).mean() == pytest.approx(0.9, abs=0.025)
    np.testing.assert_allclose(intervals.powers, [1, 0], atol=0.15)


def test_a_rare_element_with_large_errors_is_covered_as_well_as_a_common_one():
    random = np.random.default_rng(0)
    (errors, features), elements = noisy(random, 40_000), random.choice([1, 7], 40_000, p=[0.9, 0.1])
    errors[elements == 7] *= 5
    intervals = Intervals.fit([errors[:10_000]], [features[:10_000]], [np.arange(10_000)], [elements[:10_000]])
    covered = (errors <= intervals.half_widths(0, features, elements))[10_000:]
    assert [covered[elements[10_000:] == z].mean() for z in (1, 7)] == pytest.approx([0.9, 0.9], abs=0.025)
    assert intervals.scales[0, 1] < intervals.scales[0, 9] < intervals.scales[0, 7]


def test_few_labels_keep_the_guarantee_and_too_few_give_no_interval():
    random, covered = np.random.default_rng(0), []
    for _ in range(30):
        errors, same = random.random(9), np.ones((9, 1))
        intervals = Intervals.fit(
            [errors, np.append(errors[:8], np.nan)], [same] * 2, [np.arange(9)] * 2, [np.zeros(9, int)] * 2
        )
        covered.append(intervals.half_widths(0, same, 0)[0])  # for uniform errors, the half-width is the coverage
        assert covered[-1] == pytest.approx(errors.max()) and np.isnan(intervals.half_widths(1, same, 0)).all()
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


def test_a_class_that_was_held_out_is_flagged_and_few_others_are(sample):
    ring = Chem.MolFromSmarts("[r3]")
    rings = np.array([Chem.MolFromSmiles(smiles).HasSubstructMatch(ring) for smiles in sample.tags["smiles"]])
    others = sample[~rings]
    known = np.union1d(domain.domain_of(others[1::8]), domain.domain_of(others[np.arange(len(others)) % 8 > 1]))
    reasons = domain.novelties(sample[rings], known)
    assert len(reasons) > 0.95 * rings.sum() and sum("angle" in reason for reason in reasons.values()) > 0.9 * len(
        reasons
    )
    assert len(domain.novelties(others[::8], known)) < 0.06 * len(others[::8])
    assert not domain.novelties(others[1::8], known)


def test_each_reason_names_what_is_unlike(sample):
    known, longer, broken = domain.domain_of(sample), molecule("CH3CHO"), molecule("CH4")
    longer.set_distance(1, 0, 1.3 * longer.get_distance(1, 0), fix=0)
    broken.set_distance(0, 1, 1.3 * broken.get_distance(0, 1), fix=0)
    ethanol = Structures.from_ase(molecule("CH3CH2OH"))
    many = molecule("CH3CH2OH", vacuum=5).repeat(3)
    cases = {
        "the bond O0-C1 is 1.59 Å; the nearest in training is 1.": Structures.from_ase(longer),
        "an atom like H1, with 0 bonds, does not occur": Structures.from_ase(broken),
        "a molecule of charge -1 and multiplicity 2 does not": replace(ethanol, charges=np.array([-1.0])),
        "a periodic structure": Structures.from_ase(bulk("C")),
        "its size is about 245 atoms": Structures.from_ase(many),
    }
    reasons = domain.novelties(Structures.concatenate([*cases.values(), ethanol]), known)
    assert len(reasons) == len(cases)
    for index, expected in enumerate(cases):
        assert reasons[index].startswith(expected)
