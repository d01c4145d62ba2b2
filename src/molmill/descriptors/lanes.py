"""Twelve float64 values that numba keeps in vector registers.

numba vectorises only long loops. The fingerprint kernel has short ones, of known width, so it names its vectors.
LLVM maps them to whatever registers the processor has.
"""

import operator
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its callers leave out the first argument, which its annotation does not know

WIDTH = 12
_QUAD = ir.VectorType(ir.DoubleType(), 4)  # LLVM breaks a vector of twelve into scalars, so there are three of four
_SINGLE_QUAD = ir.VectorType(ir.FloatType(), 4)
_QUADS = ir.ArrayType(_QUAD, WIDTH // 4)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = Lanes()


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _QUADS)


def _quads(builder: Any, lanes: Any) -> list[Any]:
    return [builder.extract_value(lanes, index) for index in range(_QUADS.count)]


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, quad: Any, count: int) -> list[Any]:
    """Pointers to successive quads of the array and flat index that are the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.bitcast(builder.gep(data, [arguments[1]]), quad.as_pointer())
    return [builder.gep(first, [cgutils.intp_t(index)]) for index in range(count)]


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The values of a contiguous float64 array from flat index `start` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, _QUAD, _QUADS.count)
        return cgutils.pack_array(builder, [builder.load(address, align=8, typ=_QUAD) for address in addresses])

    return _LANES(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, start: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _addresses(context, builder, signature, arguments, _QUAD, _QUADS.count)
        for quad, address in zip(_quads(builder, arguments[2]), addresses, strict=True):
            builder.store(quad, address, align=8)

    return types.void(array, types.intp, _LANES), generate


@intrinsic
def store_roots(_: Any, array: Any, start: Any, squares: Any, scales: Any) -> Any:
    """Store sqrt(squares) and then sqrt(squares) * scales in a float32 array. Single-precision roots cost less."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        squared, factors = ([builder.fptrunc(q, _SINGLE_QUAD) for q in _quads(builder, a)] for a in arguments[2:])
        roots = [_call(builder, "llvm.sqrt.v4f32", _SINGLE_QUAD, quad) for quad in squared]
        addresses = _addresses(context, builder, signature, arguments, _SINGLE_QUAD, 2 * _QUADS.count)
        for quad, address in zip([*roots, *map(builder.fmul, roots, factors)], addresses, strict=True):
            builder.store(quad, address, align=4)

    return types.void(array, types.intp, _LANES, _LANES), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_QUAD(ir.Undefined), arguments[0], cgutils.int32_t(0))
        quad = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, 4)([0] * 4))
        return cgutils.pack_array(builder, [quad] * _QUADS.count)

    return _LANES(types.float64), generate


@intrinsic
def any_below(_: Any, values: Any, limit: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        below = map(partial(builder.fcmp_ordered, "<"), *(_quads(builder, lanes) for lanes in arguments))
        return _call(builder, "llvm.vector.reduce.or.v4i1", cgutils.bool_t, reduce(builder.or_, below))

    return types.boolean(_LANES, _LANES), generate


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit = partial(getattr(builder, instruction), flags=["contract"])
            return cgutils.pack_array(builder, list(map(emit, *(_quads(builder, lanes) for lanes in arguments))))

        return _LANES(_LANES, _LANES), generate

    @overload(operation)
    def resolve(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if left == right == _LANES else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
