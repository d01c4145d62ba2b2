"""A potential's compiled formulas against the same ones in float64 torch, and its parts against other programs."""

import numpy as np
import pytest
import torch
from ase.build import bulk, molecule
from ase.neighborlist import neighbor_list
from scipy.spatial.transform import Rotation
from scipy.special import eval_legendre

from molmill import Structures
from molmill.models.graph.potential import interactions
from molmill.models.graph.potential.harmonics import components, harmonics
from molmill.models.graph.potential.operations import TAPS, for_atoms, for_pairs
from molmill.models.graph.potential.pairs import ReusedPairs, find_pairs


def drawn(*shapes):
    random = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=random).requires_grad_() for shape in shapes]


def assert_same_values_and_gradients(compiled, plain, inputs):
    weights = drawn(*(result.shape for result in compiled))
    outcomes = []
    for results in compiled, plain:
        total = sum((result * weight).sum() for result, weight in zip(results, weights, strict=True))
        outcomes.append([part.float() for part in (*results, *torch.autograd.grad(total, inputs))])
    torch.testing.assert_close(*outcomes, rtol=2e-4, atol=2e-4)


def test_a_formula_for_atoms_is_compiled_and_differentiated_as_torch_does():
    inputs = drawn((16, 5, 32), (16, 5, 32), (interactions.weight_count(2), 1, 32))
    plain = interactions.products(*(list(tensor.double()) for tensor in inputs))
    assert_same_values_and_gradients(for_atoms(interactions.products, *inputs), list(map(torch.stack, plain)), inputs)


def test_a_formula_for_pairs_is_compiled_and_differentiated_as_torch_does():
    ends = np.array([[0, 1, 0], [0, 2, 3], [2, 2, 3], [1, 2, 1]])  # one pair is an atom and its own image
    inputs = features, table, geometry, start = drawn((9, 4, 32), (7, 6, 32), (4, 4), (9, 4, 32))
    first, second, knots = torch.from_numpy(ends).T
    taps = table.double()[knots[:, None] + torch.arange(TAPS)].flatten(1, 2).transpose(0, 1)
    of_pairs = features.double()[:, first], features.double()[:, second], taps, geometry.double().T[:, :, None]
    to_first, to_second = map(torch.stack, interactions.messages(*map(list, of_pairs)))
    plain = torch.cat([start.double(), torch.zeros(7, 4, 32)]).index_add(1, first, to_first)
    compiled = for_pairs(interactions.messages, ends, *inputs)
    assert_same_values_and_gradients([compiled], [plain.index_add(1, second, to_second)], inputs)


def test_harmonics_obey_the_addition_theorem():
    one, other = Rotation.random(2, rng=0).apply([0, 0, 1])
    first, second = (np.array(harmonics(*direction, 3)) for direction in (one, other))
    for degree in range(4):
        found = first[components(degree)] @ second[components(degree)]
        assert found == pytest.approx((2 * degree + 1) * eval_legendre(degree, one @ other))


@pytest.mark.parametrize("atoms", [bulk("Si"), bulk("Cu"), molecule("C6H6")], ids=["silicon", "one atom", "benzene"])
def test_each_pair_is_listed_once(atoms):
    found = np.repeat(find_pairs(Structures.from_ase(atoms), 5.0).distances, 2)
    np.testing.assert_allclose(np.sort(found), np.sort(neighbor_list("d", atoms, 5.0)))


def test_a_reused_list_of_pairs_misses_none_as_atoms_move_wrap_and_the_cell_shrinks():
    atoms, pairs_of, random = bulk("Si").repeat(2), ReusedPairs(), np.random.default_rng(0)
    for step in range(60):
        atoms.positions += random.normal(0, 0.02, atoms.positions.shape)
        atoms.set_cell(atoms.cell @ (0.997 * np.eye(3) + random.normal(0, 0.002, (3, 3))), scale_atoms=True)
        if step == 30:
            atoms.wrap()
        found = np.repeat(pairs_of(Structures.from_ase(atoms), 5.0).distances, 2)
        np.testing.assert_allclose(np.sort(found), np.sort(neighbor_list("d", atoms, 5.0)))
    assert 2 < pairs_of.searches < 15
