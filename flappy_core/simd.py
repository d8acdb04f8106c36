"""Vectors of float32 as values in compiled code, since numba does not keep sums in vector registers by itself.

A place is a count of floats from an array's first one, and is not checked.
"""

from typing import Any

from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

# A tile of sums, UNITS by COLUMNS, has to fit in the vector registers.
REGISTER, COLUMNS = (16, 64) if binding.get_host_cpu_features().get("avx512f") else (8, 16)
UNITS = 4


class _Lanes(types.Type):
    def __init__(self, width: int) -> None:
        super().__init__(f"lanes{width}")
        self.vector = ir.VectorType(ir.FloatType(), width)


@register_model(_Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, element: Any) -> Any:
    """To the array and the place that are a call's first arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), element.as_pointer())


@intrinsic(prefer_literal=True)
def _load(_: Any, array: Any, place: Any, width: Any) -> Any:
    lanes = _Lanes(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, lanes.vector), align=4)

    return lanes(array, types.intp, width), generate


@intrinsic
def _item(_: Any, array: Any, place: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, ir.FloatType()))

    return types.float32(array, types.intp), generate


@intrinsic
def _store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, lanes.vector), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes), generate


@intrinsic(prefer_literal=True)
def _spread(_: Any, value: Any, width: Any) -> Any:
    lanes = _Lanes(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(lanes.vector(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes.vector.count)(None))

    return lanes(types.float32, width), generate


@intrinsic
def _add_product(_: Any, sums: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(sums.vector, [sums.vector] * 3), f"llvm.fmuladd.v{sums.vector.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [*arguments[1:], arguments[0]])

    return sums(sums, sums, sums), generate


@intrinsic
def _add(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, arguments: builder.fadd(*arguments)


@intrinsic
def _subtract(_: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda _, builder, __, arguments: builder.fsub(*arguments)


@intrinsic
def _if_below(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return left(left, left, left, left), generate


@intrinsic
def _total(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, width = arguments[0], lanes.vector.count
        while width := width // 2:
            halves = (ir.VectorType(ir.IntType(32), width)(list(range(at, at + width))) for at in (0, width))
            vector = builder.fadd(*[builder.shuffle_vector(vector, vector, half) for half in halves])
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(lanes), generate


# An intrinsic is called without its first parameter, which a type checker cannot know.
load: Any = _load
item: Any = _item
store: Any = _store
spread: Any = _spread
add_product: Any = _add_product
add: Any = _add
subtract: Any = _subtract
if_below: Any = _if_below
total: Any = _total


@njit(inline="always")
def clip(values: Any, lows: Any, highs: Any) -> Any:
    """NaN stays NaN."""
    values = if_below(values, lows, lows, values)
    return if_below(highs, values, highs, values)


@njit(inline="always")
def where_between(values: Any, lows: Any, highs: Any, then: Any, otherwise: Any) -> Any:
    return if_below(lows, values, if_below(values, highs, then, otherwise), otherwise)


@njit(inline="always")
def add_products(sums: Any, weights: Any, units: Any, along: int, x: Any, width: int) -> Any:
    """Add, to each of UNITS sums, `x` times the weight that lies `along` from its unit's place."""
    return (
        add_product(sums[0], spread(item(weights, units[0] + along), width), x),
        add_product(sums[1], spread(item(weights, units[1] + along), width), x),
        add_product(sums[2], spread(item(weights, units[2] + along), width), x),
        add_product(sums[3], spread(item(weights, units[3] + along), width), x),
    )


@njit(inline="always")
def tile(
    sums: Any, weights: Any, units: Any, step: int, inputs: Any, first: int, stride: int, rows: int, width: int
) -> Any:
    """Add, to each of UNITS sums, its unit's weights times `rows` rows of `width` inputs.

    `units` are the places of each unit's first weight, and `step` leads to its next. `first` and `stride` are the same
    for the rows.
    """
    for row in range(rows):
        sums = add_products(sums, weights, units, row * step, load(inputs, first + row * stride, width), width)
    return sums
