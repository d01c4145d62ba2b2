"""Short vectors for numba kernels, and molmill's one seam to the low-level API of numba and llvmlite.

A `Lanes` value is twelve float64 or sixteen float32 numbers that stay in vector registers. numba vectorises only long
loops, and our kernels have short ones of known width, so they name their vectors. LLVM maps them to whatever registers
the processor has. The operators +, -, * and / work lane by lane, and a plain number stands for itself in every lane.
The operations work only inside a kernel, and none of them checks an array's bounds.

No other module may import llvmlite, or numba's code generation and internals. What a kernel needs from there is defined
or passed on here, so that a new release of either breaks this module alone. tests/test_lanes.py compares each operation
with numpy.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.cpython.unsafe import numbers as unsafe_numbers
from numba.extending import models, overload, register_model

from molmill.formulas import PROGRAMS, Place, Term, in_order

intrinsic: Any = extending.intrinsic  # its callers leave out the first argument, which its annotation does not know

# Counts the zero bits below an integer's lowest set bit in one instruction. numba has it only in a private module.
trailing_zeros = unsafe_numbers.trailing_zeros

DOUBLES = 12  # the lanes of float64
SINGLES = 16  # the lanes of float32
_SINGLE_QUAD = ir.VectorType(ir.FloatType(), 4)
_LAYOUTS = {
    types.float64: ir.ArrayType(ir.VectorType(ir.DoubleType(), 4), DOUBLES // 4),  # LLVM breaks twelve into scalars
    types.float32: ir.ArrayType(ir.VectorType(ir.FloatType(), SINGLES), 1),
}


class Lanes(types.Type):
    """The numba type of DOUBLES float64 or SINGLES float32 numbers that are worked on together."""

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


def _call_llvm(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _roots(builder: Any, vector: Any) -> Any:
    return _call_llvm(
        builder, f"llvm.sqrt.v{vector.type.count}{vector.type.element.intrinsic_name}", vector.type, vector
    )


def _as_lanes(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """Emit code that repeats a number of numba type `kind` in every lane. Lanes are passed through as they are."""
    if kind == lanes:
        return value
    layout = _LAYOUTS[lanes.dtype]
    vector, number = layout.element, context.cast(builder, value, kind, lanes.dtype)
    first = builder.insert_element(vector(ir.Undefined), number, cgutils.int32_t(0))
    filled = builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)([0] * vector.count))
    return cgutils.pack_array(builder, [filled] * layout.count)


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Read one value into each lane from a contiguous array, from flat index `start` on."""
    layout = _LAYOUTS[array.dtype]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, signature, arguments, layout.element, layout.count)
        return cgutils.pack_array(builder, [builder.load(at, align=4, typ=layout.element) for at in addresses])

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """Read one value of a contiguous array, by flat index, into every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number = _LAYOUTS[array.dtype].element.element
        value = builder.load(_addresses(context, builder, signature, arguments, number, 1)[0], typ=number)
        return _as_lanes(context, builder, value, array.dtype, signature.return_type)

    return Lanes(array.dtype)(array, types.intp), generate


def _store_operation(adds: bool) -> Any:
    """Make the operation that writes lanes to a contiguous array, or with `adds` adds them to it."""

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


store = _store_operation(adds=False)  # store(array, start, values) overwrites the array from flat index `start` on
add_to = _store_operation(adds=True)  # add_to(array, start, values) adds to what is there


@intrinsic
def store_roots(_: Any, array: Any, start: Any, squares: Any, scales: Any) -> Any:
    """Store sqrt(squares) and then sqrt(squares) * scales in a float32 array, from flat index `start` on.

    Both arguments are float64 lanes, so 2 * DOUBLES values are written. They are rounded to float32 first, because
    single-precision roots cost less.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        squared = [builder.fptrunc(quad, _SINGLE_QUAD) for quad in _vectors(builder, arguments[2])]
        factors = [builder.fptrunc(quad, _SINGLE_QUAD) for quad in _vectors(builder, arguments[3])]
        roots = [_roots(builder, quad) for quad in squared]
        addresses = _addresses(context, builder, signature, arguments, _SINGLE_QUAD, 2 * len(roots))
        scaled = [builder.fmul(quad, factor) for quad, factor in zip(roots, factors, strict=True)]
        for quad, address in zip(roots + scaled, addresses, strict=True):
            builder.store(quad, address, align=4)

    return types.void(array, types.intp, squares, scales), generate


@intrinsic
def root(_: Any, values: Any) -> Any:
    """Take the square root of each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.pack_array(builder, [_roots(builder, vector) for vector in _vectors(builder, arguments[0])])

    return values(values), generate


@intrinsic
def total(_: Any, values: Any) -> Any:
    """Add up the lanes to one number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = reduce(builder.fadd, _vectors(builder, arguments[0]))
        lanes = (builder.extract_element(vector, cgutils.int32_t(lane)) for lane in range(vector.type.count))
        return reduce(builder.fadd, lanes)

    return values.dtype(values), generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Repeat one float32 or float64 number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_lanes(context, builder, arguments[0], value, signature.return_type)

    return Lanes(value)(value), generate


@intrinsic
def any_below(_: Any, values: Any, limit: Any) -> Any:
    """Tell whether any lane of `values` is less than the same lane of `limit`. Both must be float64 lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(_vectors(builder, arguments[0]), _vectors(builder, arguments[1]), strict=True)
        below = [builder.fcmp_ordered("<", value, bound) for value, bound in pairs]
        return _call_llvm(builder, "llvm.vector.reduce.or.v4i1", cgutils.bool_t, reduce(builder.or_, below))

    return types.boolean(values, limit), generate


@intrinsic(prefer_literal=True)
def run_program(_: Any, name: Any, starts: Any, strides: Any, channel: Any) -> Any:
    """Run a program of `formulas.PROGRAMS` on SINGLES float32 channels, from `channel` on. Its name is a constant.

    Row r of the program's array a lies at the address `starts[a] + r * strides[a]`. Both are int64 arrays, in bytes.
    """
    program = PROGRAMS[name.literal_value]
    vector = _LAYOUTS[types.float32].element

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def entry(argument: int, array: int) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, arguments[argument]).data
            return builder.load(builder.gep(data, [cgutils.intp_t(array)]), typ=cgutils.intp_t)

        offset = builder.mul(arguments[3], cgutils.intp_t(4))
        arrays = range(1 + max(place.array for place, _ in program))
        firsts = [builder.add(entry(1, array), offset) for array in arrays]
        steps = [entry(2, array) for array in arrays]

        def address(array: int, row: int) -> Any:
            number = builder.add(firsts[array], builder.mul(steps[array], cgutils.intp_t(row)))
            return builder.inttoptr(number, vector.as_pointer())

        _emit_program(builder, program, address, vector)

    return types.void(name, starts, strides, types.intp), generate


def _emit_program(builder: Any, program: list[tuple[Place, Term]], address: Callable[..., Any], vector: Any) -> None:
    """An input is read again at each use, and a result is stored at once. Few values then wait in registers."""
    computed: dict[Term, Any] = {}

    def value(operand: Term | float) -> Any:
        if not isinstance(operand, Term):
            return vector([float(operand)] * SINGLES)
        if operand.operation == "read":
            return builder.load(address(*operand.operands), align=4, typ=vector)
        return computed[operand]

    operations: dict[str, Callable[..., Any]] = {
        "add": partial(builder.fadd, flags=["contract"]),
        "multiply": partial(builder.fmul, flags=["contract"]),
        "inverse_root": lambda square: builder.fdiv(value(1), _roots(builder, square)),
    }
    places: dict[Term, list[Place]] = {}
    for place, term in program:
        places.setdefault(term, []).append(place)
    for term in in_order(list(places)):
        if term.operation != "read":
            computed[term] = operations[term.operation](*map(value, term.operands))
        for place in places.get(term, ()):
            at = address(*place)
            builder.store(operations["add"](builder.load(at, align=4, typ=vector), value(term)), at, align=4)


def _overload_arithmetic(operations: tuple[Any, Any], instruction: str) -> None:
    """Teach numba an operator and its in-place form for lanes, as one LLVM instruction on each vector."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        lanes = left if isinstance(left, Lanes) else right

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit = partial(getattr(builder, instruction), flags=["contract"])
            left_lanes = _as_lanes(context, builder, arguments[0], signature.args[0], lanes)
            right_lanes = _as_lanes(context, builder, arguments[1], signature.args[1], lanes)
            pairs = zip(_vectors(builder, left_lanes), _vectors(builder, right_lanes), strict=True)
            return cgutils.pack_array(builder, [emit(first, second) for first, second in pairs])

        return lanes(left, right), generate

    def resolve(left, right):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if isinstance(left, Lanes) or isinstance(right, Lanes) else None

    for operation in operations:
        overload(operation)(resolve)


_overload_arithmetic((operator.add, operator.iadd), "fadd")
_overload_arithmetic((operator.sub, operator.isub), "fsub")
_overload_arithmetic((operator.mul, operator.imul), "fmul")
_overload_arithmetic((operator.truediv, operator.itruediv), "fdiv")
