"""A numba type for 64 bytes of floats, so that a kernel handles 8 or 16 cases an instruction.

Kernels keep cases on an array's last axis and read them with `load(array, (i, j, first_case))`.
The value supports `+ - * /` and the functions below; scalars are broadcast. LLVM maps it to whatever
vector registers the processor has, and every element gets the same arithmetic, so a case's result never
depends on its neighbours. Nothing checks bounds: the last axis must be contiguous and padded.

Beyond arithmetic, three functions are here for their measured gain in CPU time: `decay` saves a fifth of a
fit or a decision against LLVM's exp, `copy_transposed` 10 to 25% of `solve` against a plain loop, and
`prefetch` up to 30% of `solve` on small MDPs.

numba's cache does not notice edits to this file. Delete the `__pycache__` folders after one.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

intrinsic: Any = extending.intrinsic  # its annotations count the typing context as an argument

WIDTH = 16
"""The float32 numbers in a vector, and a multiple of the float64 ones."""


def padded(array: np.ndarray, dtype: Any = None) -> np.ndarray:
    """A contiguous array whose last axis is filled up to a multiple of WIDTH with its last entry."""
    n = array.shape[-1]
    if n % WIDTH:
        array = array.take(np.arange(n + -n % WIDTH), axis=-1, mode="clip")
    return np.ascontiguousarray(array, dtype)


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector lies across two."""
    room = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % 64)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype, self.count = dtype, 512 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(
            manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.count)
        )


def _address(context: Any, builder: Any, kinds: Any, arguments: Any, vector: Any, shift: Any = (0, 0)) -> Any:
    """Where `array[index]`, the first two arguments, lies; `shift` is an axis and steps along it."""
    array_type, index_type = kinds[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    given = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index[shift[0]] = builder.add(index[shift[0]], context.get_constant(types.intp, shift[1]))
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, array_type, array, index), vector.as_pointer()
    )


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, like: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    vector = context.get_value_type(like)
    one = builder.insert_element(
        vector(None), context.cast(builder, value, kind, like.dtype), ir.IntType(32)(0)
    )
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), vector.count)(None))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    vector = values[-1].type
    suffix = f"v{vector.count}f{32 if isinstance(vector.element, ir.FloatType) else 64}"
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, values, fastmath=("reassoc",) if "reduce" in name else ())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The vector that starts at `array[index]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature.args, arguments, vector), align=4)

    return Vector(array.dtype)(array, index), build


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector from `array[index]` on."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _broadcast(context, builder, arguments[2], value, Vector(array.dtype))
        builder.store(vector, _address(context, builder, signature.args, arguments, vector.type), align=4)

    return types.void(array, index, value), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing `array[index]` into the outer caches. It may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, whole = _address(context, builder, signature.args, arguments, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, whole, whole, whole])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, whole(0), whole(2), whole(1)])

    return types.void(array, index), build


@intrinsic
def spread(_: Any, like: Any, value: Any) -> Any:
    """`value` in every element, with the precision of the array `like`."""
    vector = Vector(like.dtype)
    return vector(like, value), lambda context, builder, _, given: _broadcast(
        context, builder, given[1], value, vector
    )


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of a vector's elements."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        scalar = given[0].type.element
        return _call(builder, "vector.reduce.fadd", scalar, scalar(-0.0), given[0])

    return value.dtype(value), build


@intrinsic
def totals(_: Any, array: Any, index: Any) -> Any:
    """One vector of the sums of a square of vectors: `array[index]` and those after it on the first axis."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        count, whole = vector.count, ir.VectorType(ir.IntType(32), vector.count)
        places = (_address(context, builder, signature.args, given, vector, (0, k)) for k in range(count))
        rows = [builder.load(place, align=4) for place in places]
        halves = [whole(list(range(first, 2 * count, 2))) for first in (0, 1)]
        while len(rows) > 1:  # each round adds neighbouring elements
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(*(builder.shuffle_vector(a, b, half) for half in halves)) for a, b in pairs]
        return rows[0]

    return Vector(array.dtype)(array, index), build


@intrinsic
def copy_transposed(_: Any, source: Any, index: Any, target: Any, place: Any) -> Any:
    """Copy a square of vectors, so that `source[index]`'s first axis becomes `target[place]`'s last."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> None:
        vector = context.get_value_type(Vector(source.dtype))
        count, whole = vector.count, ir.VectorType(ir.IntType(32), vector.count)

        def address(first: int, axis: int, step: int) -> Any:
            return _address(context, builder, signature.args[first:], given[first:], vector, (axis, step))

        rows = [builder.load(address(0, 0, k), align=4) for k in range(count)]
        halves = [whole([half + k // 2 + k % 2 * count for k in range(count)]) for half in (0, count // 2)]
        for _ in range(count.bit_length() - 1):  # each round is a perfect shuffle
            pairs = zip(rows[: count // 2], rows[count // 2 :], strict=True)
            rows = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for k, row in enumerate(rows):
            builder.store(row, address(2, -2, k), align=4)

    return types.void(source, index, target, place), build


def _elementwise(emit: Callable[..., Any], *kinds: Any) -> Any:
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def build(context: Any, builder: Any, _: Any, given: Any) -> Any:
        return emit(
            builder, *(_broadcast(context, builder, v, k, vector) for v, k in zip(given, kinds, strict=True))
        )

    return vector(*kinds), build


@intrinsic
def where_above(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes if a > b else no`, element by element."""
    return _elementwise(
        lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered(">", a, b), yes, no), a, b, yes, no
    )


@intrinsic
def root(_: Any, value: Any) -> Any:
    return _elementwise(lambda builder, v: _call(builder, "sqrt", v.type, v), value)


@intrinsic
def decay(_: Any, value: Any) -> Any:
    """exp(value) for float32 elements that are at most 0, to a relative 1e-5; never below exp(-40)."""

    def emit(builder: Any, v: Any) -> Any:
        def every(number: float, kind: Any = v.type) -> Any:
            return kind([number] * kind.count)

        whole = ir.VectorType(ir.IntType(32), v.type.count)
        v = builder.select(builder.fcmp_ordered(">", v, every(-40.0)), v, every(-40.0))
        twos = builder.fmul(v, every(1 / np.log(2)))
        power = builder.fptosi(builder.fsub(twos, every(0.5)), whole)
        rest, series = builder.fsub(twos, builder.sitofp(power, v.type)), every(0.0)
        for coefficient in (np.log(2) ** np.arange(6) / [1, 1, 2, 6, 24, 120])[::-1]:
            series = _call(builder, "fmuladd", v.type, series, rest, every(float(coefficient)))
        exponent = builder.shl(builder.add(power, every(127, whole)), every(23, whole))
        return builder.fmul(series, builder.bitcast(exponent, v.type))

    return _elementwise(emit, value)


def _define(instruction: str, *operators: Any) -> None:
    """Emit the instruction in place. An overload would be compiled anew for each pair of types."""

    def result(a: Any, b: Any) -> Any:
        return a if isinstance(a, Vector) else b if isinstance(b, Vector) else None

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=("contract",))

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return _elementwise(emit, *signature.args)[1](context, builder, signature, given)

    for symbol in operators:
        extending.type_callable(symbol)(lambda _: result)
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            extending.lower_builtin(symbol, *kinds)(build)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
_define("fdiv", operator.truediv, operator.itruediv)
