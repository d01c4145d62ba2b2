"""Each operation on lanes, compiled in a small kernel and compared with numpy.

A release of numba or llvmlite that changes their low-level API fails here first. The kernels are not cached, because
numba's cache does not notice a change to lanes.py.
"""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from molmill.lanes import (
    DOUBLES,
    SINGLES,
    add_to,
    any_below,
    element,
    load,
    root,
    splat,
    store,
    store_roots,
    total,
    trailing_zeros,
)

both_precisions = pytest.mark.parametrize(("dtype", "width"), [(np.float64, DOUBLES), (np.float32, SINGLES)])


def positive_numbers(shape, dtype):
    return np.random.default_rng(0).uniform(1, 2, shape).astype(dtype)


@both_precisions
def test_reads_and_writes_touch_only_their_own_lanes_at_any_offset(dtype, width):
    @numba.njit
    def move(source, out):
        row = out.shape[1]
        store(out, 1, load(source, 3))
        add_to(out, row + 1, load(source, 3))
        store(out, 2 * row + 1, element(source, 5))
        store(out, 3 * row + 1, splat(source[7]))

    source = positive_numbers(width + 3, dtype)
    out = np.ones((4, width + 2), dtype)
    expected = out.copy()
    expected[0, 1:-1] = source[3:]
    expected[1, 1:-1] += source[3:]
    expected[2, 1:-1] = source[5]
    expected[3, 1:-1] = source[7]
    move(source, out)
    assert_array_equal(out, expected)


@both_precisions
def test_arithmetic_works_lane_by_lane_and_a_number_stands_in_every_lane(dtype, width):
    @numba.njit
    def calculate(first, second, out):
        left, right, row = load(first, 0), load(second, 0), out.shape[1]
        store(out, 0, left + right)
        store(out, row, left - right)
        store(out, 2 * row, left * right)
        store(out, 3 * row, left / right)
        store(out, 4 * row, 3 - left)
        store(out, 5 * row, left / 0.75)
        store(out, 6 * row, root(left))
        left *= right  # no sum comes next, so the compiler cannot fuse two roundings into one
        left /= 3
        left += right
        left -= 0.5
        store(out, 7 * row, left)

    left, right = positive_numbers((2, width), dtype)
    out = np.empty((8, width), dtype)
    calculate(left, right, out)
    assert_array_equal(out[:4], [left + right, left - right, left * right, left / right])
    assert_array_equal(out[4:], [3 - left, left / 0.75, np.sqrt(left), left * right / 3 + right - 0.5])


@both_precisions
def test_total_counts_every_lane_once(dtype, width):
    add_up = numba.njit(lambda values: total(load(values, 0)))
    powers_of_two = (2 ** np.arange(width)).astype(dtype)  # their sum is exact in any order
    assert add_up(powers_of_two) == powers_of_two.sum()


def test_roots_are_stored_in_single_precision_and_then_scaled():
    write = numba.njit(lambda out, squares, scales: store_roots(out, 1, load(squares, 0), load(scales, 0)))
    squares, scales = positive_numbers((2, DOUBLES), np.float64)
    out = np.zeros(2 * DOUBLES + 2, np.float32)
    write(out, squares, scales)
    roots = np.sqrt(squares.astype(np.float32))
    assert_array_equal(out, [0, *roots, *(roots * scales.astype(np.float32)), 0])


@pytest.mark.parametrize("value", [0.5, 1.0, np.nan])
def test_any_below_sees_each_lane(value):
    for lane in range(DOUBLES):
        values = np.full(DOUBLES, 2.0)
        values[lane] = value
        assert any_below_one(values) == (values < 1).any()


@numba.njit
def any_below_one(values):
    return any_below(load(values, 0), splat(1.0))


def test_trailing_zeros_finds_the_lowest_set_bit():
    count = numba.njit(lambda word: trailing_zeros(word))
    shifts = np.arange(64, dtype=np.uint64)
    assert_array_equal([count(word) for word in np.uint64(0b1011) << shifts], shifts)
