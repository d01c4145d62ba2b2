"""Formulas applied to every atom or to every pair of atoms, as torch operations with gradients.

Features are float32 tensors of (rows, atoms, channels), and a formula sees the rows of one atom and one channel.
Nothing is stored for a pair. A kernel is compiled for each program, and is given the addresses of the tensors' memory.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from molmill.formulas import Formula, record_gradients, record_values, result_rows
from molmill.kernels import kernel
from molmill.lanes import SINGLES, element, load, run_program, splat, store, total

TAPS = 4  # rows of a cubic spline's table that make up its value at one distance
GEOMETRY = 4  # numbers that describe a pair: its direction, and how far its length lies past its knot

# The rows of a layout, which tells a kernel where each of a program's arrays lies. The first three are in bytes.
_START, _ROW_STRIDE, _ITEM_STRIDE, _CHOSEN_BY = range(4)
# What chooses an array's item for a pair: a column of `ends`.
_FIRST, _SECOND, _KNOT = range(3)
_PAIR_INPUTS = (_FIRST, _SECOND, _KNOT, _KNOT)  # the geometry has one item, which the kernel fills for each pair
_PAIR_RESULTS = (_FIRST, _SECOND)


def for_atoms(formula: Formula, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Apply a formula to each atom. All atoms share an input that is (rows, 1, channels), which is not the first."""
    return _ForAtoms.apply(formula, *inputs)


def for_pairs(
    formula: Formula, ends: np.ndarray, features: Tensor, table: Tensor, geometry: Tensor, start: Tensor
) -> Tensor:
    """Sum up what a formula sends to the two atoms of each pair, on top of the first rows in `start`.

    `ends` is (pairs, 3) int64, with the two atoms and the knot. `table` is (knots, filters, channels), and `geometry`
    is (pairs, GEOMETRY). The formula is given the two atoms' features, TAPS rows of the table and the geometry.
    """
    return _ForPairs.apply(formula, ends, features, table, geometry, start)


class _ForAtoms(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, formula: Formula, *inputs: Tensor) -> tuple[Tensor, ...]:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        context.program = formula, tuple(len(tensor) for tensor in inputs)
        context.save_for_backward(*inputs)
        _, atoms, channels = inputs[0].shape
        results = [torch.zeros(rows, atoms, channels) for rows in _result_rows(*context.program)]
        _atom_kernel(*context.program)(_layout([*inputs, *results]), atoms, channels)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        inputs, by_results = context.saved_tensors, [tensor.contiguous() for tensor in given]
        gradients = [torch.zeros(tensor.shape) for tensor in inputs]
        _, atoms, channels = inputs[0].shape
        layout = _layout([*inputs, *by_results, *gradients])
        _atom_kernel(*context.program, context.needs_input_grad[1:])(layout, atoms, channels)
        return None, *gradients


class _ForPairs(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, formula: Formula, ends: np.ndarray,
        features: Tensor, table: Tensor, geometry: Tensor, start: Tensor,
    ) -> Tensor:  # fmt: skip
        features, table, geometry = features.contiguous(), table.contiguous(), geometry.contiguous()
        context.program = formula, (len(features), len(features), TAPS * table.shape[1], GEOMETRY)
        context.ends, context.start_rows = ends, len(start)
        context.save_for_backward(features, table, geometry)

        sums = torch.zeros(_result_rows(*context.program)[0], *features.shape[1:])
        sums[: len(start)] = start
        scratch = torch.empty(2, GEOMETRY, 1, features.shape[2])
        arrays = [features, features, table.transpose(0, 1), scratch[0], sums, sums]
        layout = _layout(arrays, chosen_by=_PAIR_INPUTS + _PAIR_RESULTS)
        _pair_kernel(*context.program)(layout, ends, geometry.numpy(), scratch.numpy(), np.empty((0, 0), np.float32))
        return sums

    @staticmethod
    def backward(context: Any, by_sums: Tensor) -> tuple[Tensor | None, ...]:
        features, table, geometry = context.saved_tensors
        _, _, _, wants_table, wants_geometry, _ = context.needs_input_grad
        by_sums, by_features, by_table = by_sums.contiguous(), torch.zeros(features.shape), torch.zeros(table.shape)
        by_geometry = torch.empty(len(geometry) * wants_geometry, GEOMETRY)

        scratch = torch.empty(2, GEOMETRY, 1, features.shape[2])
        inputs = [features, features, table.transpose(0, 1), scratch[0]]
        gradients = [by_features, by_features, by_table.transpose(0, 1), scratch[1]]
        layout = _layout([*inputs, by_sums, by_sums, *gradients], chosen_by=_PAIR_INPUTS + _PAIR_RESULTS + _PAIR_INPUTS)
        compiled = _pair_kernel(*context.program, (True, True, wants_table, wants_geometry))
        compiled(layout, context.ends, geometry.detach().numpy(), scratch.numpy(), by_geometry.numpy())
        return None, None, by_features, by_table, by_geometry if wants_geometry else None, by_sums[: context.start_rows]


def _layout(arrays: Sequence[Tensor], chosen_by: Sequence[int] | None = None) -> np.ndarray:
    """Each array is (rows, items, channels). One with a single item gives it to every atom or pair."""
    if any(array.dtype != torch.float32 or array.shape[2] % SINGLES for array in arrays):
        raise TypeError(f"the kernels take float32 features with a multiple of {SINGLES} channels")
    return np.array(
        [
            [array.data_ptr() for array in arrays],
            [4 * array.stride(0) for array in arrays],
            [4 * array.stride(1) * (array.shape[1] > 1) for array in arrays],
            chosen_by or [0] * len(arrays),
        ]
    )


_result_rows = cache(result_rows)


@cache
def _atom_kernel(formula: Formula, rows: tuple[int, ...], wanted: tuple[bool, ...] = ()) -> Callable[..., None]:
    """The kernel of a formula's values or, if any inputs are `wanted`, of the gradients by those."""
    program = record_gradients(formula, rows, wanted) if wanted else record_values(formula, rows)

    def over_atoms(layout: np.ndarray, atoms: int, channels: int) -> None:
        starts, strides = layout[_START].copy(), layout[_ROW_STRIDE].copy()
        for _ in range(atoms):
            for channel in range(0, channels, SINGLES):
                run_program(program, starts, strides, channel)
            for array in range(len(starts)):
                starts[array] += layout[_ITEM_STRIDE, array]

    return _compiled(over_atoms, program)


@cache
def _pair_kernel(formula: Formula, rows: tuple[int, ...], wanted: tuple[bool, ...] = ()) -> Callable[..., None]:
    """As `_atom_kernel`. `scratch` holds a pair's geometry in every channel, and then the gradient by that."""
    program = record_gradients(formula, rows, wanted) if wanted else record_values(formula, rows)

    def over_pairs(
        layout: np.ndarray, ends: np.ndarray, geometry: np.ndarray, scratch: np.ndarray, by_geometry: np.ndarray
    ) -> None:
        starts, strides, channels = layout[_START].copy(), layout[_ROW_STRIDE].copy(), scratch.shape[3]
        zero = splat(np.float32(0))
        for pair in range(len(ends)):
            for array in range(len(starts)):
                item = ends[pair, layout[_CHOSEN_BY, array]]
                starts[array] = layout[_START, array] + item * layout[_ITEM_STRIDE, array]
            for row in range(GEOMETRY):
                for channel in range(0, channels, SINGLES):
                    store(scratch, row * channels + channel, element(geometry, GEOMETRY * pair + row))
                    store(scratch, (GEOMETRY + row) * channels + channel, zero)
            for channel in range(0, channels, SINGLES):
                run_program(program, starts, strides, channel)
            for row in range(GEOMETRY if len(by_geometry) else 0):
                sums = zero
                for channel in range(0, channels, SINGLES):
                    sums += load(scratch, (GEOMETRY + row) * channels + channel)
                by_geometry[pair, row] = total(sums)

    return _compiled(over_pairs, program)


def _compiled(function: Callable[..., None], program: str) -> Callable[..., None]:
    """numba names a kernel's symbols and cache files after the function, so each program needs a name of its own."""
    function.__name__ = function.__qualname__ = f"{function.__name__}_{program}"
    return kernel(function)
