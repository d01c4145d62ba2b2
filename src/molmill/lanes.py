"""Twelve float64 or sixteen float32 values that numba keeps in vector registers.

numba vectorises only long loops. Our kernels have short ones, of known width, so they name their vectors. LLVM maps
them to whatever registers the processor has. In arithmetic, a number stands for itself in every lane.
"""

import operator
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # its callers leave out the first argument, which its annotation does not know

DOUBLES, SINGLES = 12, 16
_SINGLE_QUAD = ir.VectorType(ir.FloatType(), 4)
_LAYOUTS = {
    types.float64: ir.ArrayType(ir.VectorType(ir.DoubleType(), 4), DOUBLES // 4),  # LLVM breaks twelve into scalars
    types.float32: ir.ArrayType(ir.VectorType(ir.FloatType(), SINGLES), 1),
}


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _LAYOUTS[kind.dtype])


def _vectors(builder: Any, lanes: Any) -> list[Any]:
    return [builder.extract_value(lanes, index) for index in range(lanes.type.count)]


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any, count: int) -> list[Any]:
    """Pointers to successive vectors of the array and flat index that are the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    first = builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())
    return [builder.gep(first, [cgutils.intp_t(index)]) for index in range(count)]


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _roots(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.sqrt.v{vector.type.count}{vector.type.element.intrinsic_name}", vector.type, vector)


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if kind == lanes:
        return value
    layout = _LAYOUTS[lanes.dtype]
    vector, number = layout.element, context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(vector(ir.Undefined), number, cgutils.int32_t(0))
    filled = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)([0] * vector.count))
    return cgutils.pack_array(builder, [filled] * layout.count)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The values of a contiguous array from flat index `start` on."""
    layout = _LAYOUTS[array.dtype]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, layout.element, layout.count)
        return cgutils.pack_array(builder, [builder.load(at, align=4, typ=layout.element) for at in addresses])

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """One value of a contiguous array, by flat index, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = _LAYOUTS[array.dtype].element.element
        value = builder.load(_addresses(context, builder, signature, arguments, number, 1)[0], typ=number)
        return _as_lanes(context, builder, value, array.dtype, signature.return_type)

    return Lanes(array.dtype)(array, types.intp), generate


def _storing(adds: bool) -> Any:
    @intrinsic
    def write(_: Any, array: Any, start: Any, values: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            vectors = _vectors(builder, arguments[2])
            addresses = _addresses(context, builder, signature, arguments, vectors[0].type, len(vectors))
            for vector, at in zip(vectors, addresses, strict=True):
                if adds:
                    vector = builder.fadd(builder.load(at, align=4, typ=vector.type), vector, flags=["contract"])
                builder.store(vector, at, align=4)

        return types.void(array, types.intp, Lanes(array.dtype)), generate

    return write


store, add_to = _storing(False), _storing(True)


@intrinsic
def store_roots(_: Any, array: Any, start: Any, squares: Any, scales: Any) -> Any:
    """Store sqrt(squares) and then sqrt(squares) * scales in a float32 array. Single-precision roots cost less."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        squared, factors = ([builder.fptrunc(q, _SINGLE_QUAD) for q in _vectors(builder, a)] for a in arguments[2:])
        roots = [_roots(builder, quad) for quad in squared]
        addresses = _addresses(context, builder, signature, arguments, _SINGLE_QUAD, 2 * len(roots))
        for quad, address in zip([*roots, *map(builder.fmul, roots, factors)], addresses, strict=True):
            builder.store(quad, address, align=4)

    return types.void(array, types.intp, squares, scales), generate


@intrinsic
def root(_: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.pack_array(builder, [_roots(builder, vector) for vector in _vectors(builder, arguments[0])])

    return values(values), generate


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = reduce(builder.fadd, _vectors(builder, arguments[0]))
        lanes = (builder.extract_element(vector, cgutils.int32_t(lane)) for lane in range(vector.type.count))
        return reduce(builder.fadd, lanes)

    return values.dtype(values), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """One value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_lanes(context, builder, arguments[0], value, signature.return_type)

    return Lanes(value)(value), generate


@intrinsic
def any_below(_: Any, values: Any, limit: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        below = map(partial(builder.fcmp_ordered, "<"), *(_vectors(builder, lanes) for lanes in arguments))
        return _call(builder, "llvm.vector.reduce.or.v4i1", cgutils.bool_t, reduce(builder.or_, below))

    return types.boolean(values, limit), generate


def _define(operations: tuple[Any, Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit = partial(getattr(builder, instruction), flags=["contract"])
            sides = (_as_lanes(context, builder, *side, lanes) for side in zip(arguments, signature.args, strict=True))
            return cgutils.pack_array(builder, list(map(emit, *(_vectors(builder, side) for side in sides))))

        return lanes(left, right), generate

    def resolve(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if isinstance(left, Lanes) or isinstance(right, Lanes) else None

    for operation in operations:
        overload(operation)(resolve)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")
