"""The compiled loop that runs a stack of layers. Actors, the evaluator and the proof spend most of their time here.

Observations go through all layers a few dozen at a time, so activations never leave the first-level cache. That is
about three times as fast as a matrix library called layer by layer, and gives the same bits at every batch size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# A tile of sums has to fit in the vector registers.
_UNITS = 4
_COLUMNS = 64 if binding.get_host_cpu_features().get("avx512f") else 16


def flatten(layers: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's weights, bias, low and high in one array, padded to whole tiles; and the layers' sizes."""
    parts = []
    for matrix, low, high in layers:
        part = np.zeros((len(matrix) + -len(matrix) % _UNITS, matrix.shape[1] + 2), np.float32)
        part[: len(matrix), :-2], part[: len(matrix), -2], part[: len(matrix), -1] = matrix, low, high
        parts.append(part.ravel())
    return np.concatenate(parts), np.array([layers[0][0].shape[1] - 1, *(len(layer[0]) for layer in layers)])


@intrinsic
def _tile(_: Any, weights: Any, first: Any, inputs: Any, buffer: Any, source: Any, target: Any) -> Any:
    """Compute `_UNITS` units, whose numbers start at `weights[first]`, for `_COLUMNS` observations.

    Reads `inputs` rows of `buffer` from `source` on and writes at `target`. numba does not keep sums in vector
    registers by itself, so this spells the vectors out.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers, cells = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3))
        _, first, inputs, _, source, target = arguments
        vector, index = ir.VectorType(ir.FloatType(), _COLUMNS), inputs.type
        fused_type = ir.FunctionType(vector, [vector] * 3)
        fused = cgutils.get_or_insert_function(builder.module, fused_type, f"llvm.fmuladd.v{_COLUMNS}f32")
        stride = builder.add(inputs, index(3))
        units = [builder.gep(numbers, [builder.add(first, builder.mul(stride, index(n)))]) for n in range(_UNITS)]

        def spread(unit: Any, at: Any) -> Any:
            lane = builder.insert_element(vector(None), builder.load(builder.gep(unit, [at])), ir.IntType(32)(0))
            return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), _COLUMNS)(None))

        def row(start: Any, number: Any) -> Any:
            at = builder.add(start, builder.mul(number, index(_COLUMNS)))
            return builder.bitcast(builder.gep(cells, [at]), vector.as_pointer())

        sums = [cgutils.alloca_once_value(builder, spread(unit, inputs)) for unit in units]
        with cgutils.for_range(builder, inputs) as loop:
            x = builder.load(row(source, loop.index), align=4)
            for unit, total in zip(units, sums, strict=True):
                builder.store(builder.call(fused, [spread(unit, loop.index), x, builder.load(total)]), total)
        for number, (unit, total) in enumerate(zip(units, sums, strict=True)):
            value = builder.load(total)
            for place, beyond in ((1, "<"), (2, ">")):
                bound = spread(unit, builder.add(inputs, index(place)))
                value = builder.select(builder.fcmp_ordered(beyond, value, bound), bound, value)
            builder.store(value, row(target, index(number)), align=4)
        return context.get_dummy_value()

    return types.void(weights, types.intp, types.intp, buffer, types.intp, types.intp), generate


@njit(cache=True)
def forward(weights: np.ndarray, sizes: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """From (N, inputs) observations to the last layer's (units, N)."""
    if observations.shape[1] != sizes[0]:
        raise ValueError("the observations do not have the size that the network takes")
    outputs = np.empty((sizes[-1], len(observations)), np.float32)
    half = (sizes.max() + _UNITS) * _COLUMNS
    buffer = np.empty(2 * half + 16, np.float32)
    source = np.int64(-buffer.ctypes.data % 64 // 4)  # on a cache line
    target = source + half
    for start in range(0, len(observations), _COLUMNS):
        count = min(_COLUMNS, len(observations) - start)
        buffer[source : source + sizes[0] * _COLUMNS] = 0
        for column in range(count):
            for value in range(sizes[0]):
                buffer[np.uint64(source + value * _COLUMNS + column)] = observations[np.uint64(start + column), value]
        first = 0
        for layer in range(1, len(sizes)):
            for unit in range(0, sizes[layer], _UNITS):
                at = target + unit * _COLUMNS
                _tile(weights, first, sizes[layer - 1], buffer, source, at)  # type: ignore[call-arg]
                first += _UNITS * (sizes[layer - 1] + 3)
            source, target = target, source
        for unit in range(sizes[-1]):
            for column in range(count):
                outputs[unit, np.uint64(start + column)] = buffer[np.uint64(source + unit * _COLUMNS + column)]
    return outputs
