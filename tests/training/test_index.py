from dataclasses import replace

import numpy as np

from molmill.training.index import Index


def test_rounded_charges_add_up_and_other_small_numbers_do_not(sample):
    charges = sample.atom_fields["mulliken"]
    labels = dict(zip("abcd", [charges, charges.round(3), 1e-4 * np.abs(charges), charges + 0.01], strict=True))
    index = Index.of(replace(sample, atom_fields=labels), sample.sizes, list(labels), list(labels), [1, 6, 7, 8, 9])
    shares = index.adds_up_to_charge.mean(axis=0)
    assert list(shares) == [1, 1, 0, 0]
