"""The network's three matrix products, compiled for one CPU core. They need no torch.

Rows of activations and gradients must be contiguous, and their length a multiple of `simd.COLUMNS`. A tile that
overhangs a matrix's last row computes that row again.
"""

from typing import Any

import numpy as np
from numba import float32, njit, void

from flappy_core.kernels import kernel
from flappy_core.simd import (
    COLUMNS,
    REGISTER,
    UNITS,
    add_product,
    clip,
    load,
    spread,
    store,
    tile,
    total,
    where_between,
)

_MATRIX = float32[:, :]


@njit(inline="always")
def _rows(matrix: np.ndarray, first: int) -> tuple[int, int, int, int]:
    """The places of UNITS rows."""
    last, stride = len(matrix) - 1, matrix.strides[0] // 4
    return (
        first * stride,
        min(first + 1, last) * stride,
        min(first + 2, last) * stride,
        min(first + 3, last) * stride,
    )


@njit(inline="always")
def _product(matrix: np.ndarray, inputs: np.ndarray, unit: int, column: int) -> Any:
    zero, step, stride = spread(0.0, COLUMNS), matrix.strides[1] // 4, inputs.strides[0] // 4
    return tile(
        (zero, zero, zero, zero), matrix, _rows(matrix, unit), step, inputs, column, stride, len(inputs), COLUMNS
    )


@kernel(signature=void(_MATRIX, _MATRIX, _MATRIX, float32, float32))
def activate(matrix: np.ndarray, inputs: np.ndarray, out: np.ndarray, low: float, high: float) -> None:
    """out = clip(matrix @ inputs, low, high)"""
    for column in range(0, out.shape[1], COLUMNS):
        for unit in range(0, len(out), UNITS):
            sums, places = _product(matrix, inputs, unit, column), _rows(out, unit)
            for row in range(UNITS):
                store(out, places[row] + column, clip(sums[row], spread(low, COLUMNS), spread(high, COLUMNS)))


@kernel(signature=void(_MATRIX, _MATRIX, _MATRIX, _MATRIX, float32, float32))
def pass_back(
    matrix: np.ndarray, gradient: np.ndarray, units: np.ndarray, out: np.ndarray, low: float, high: float
) -> None:
    """out = matrix @ gradient where low < units < high, and 0 elsewhere"""
    zero, lows, highs = spread(0.0, COLUMNS), spread(low, COLUMNS), spread(high, COLUMNS)
    for column in range(0, out.shape[1], COLUMNS):
        for unit in range(0, len(out), UNITS):
            sums, places, gates = _product(matrix, gradient, unit, column), _rows(out, unit), _rows(units, unit)
            for row in range(UNITS):
                gate = load(units, gates[row] + column, COLUMNS)
                store(out, places[row] + column, where_between(gate, lows, highs, sums[row], zero))


@njit(inline="always")
def _add_three(sums: Any, left: Any, right: Any) -> Any:
    return (
        add_product(sums[0], left, right[0]),
        add_product(sums[1], left, right[1]),
        add_product(sums[2], left, right[2]),
    )


@kernel(signature=void(_MATRIX, _MATRIX, _MATRIX))
def correlate(gradient: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
    """out = gradient @ inputs.T, in tiles of UNITS by 3"""
    zero = spread(0.0, REGISTER)
    for unit in range(0, len(gradient), UNITS):
        left = _rows(gradient, unit)
        for first in range(0, len(inputs), 3):
            right = _rows(inputs, first)
            a = b = c = d = zero, zero, zero
            for column in range(0, gradient.shape[1], REGISTER):
                x = (
                    load(inputs, right[0] + column, REGISTER),
                    load(inputs, right[1] + column, REGISTER),
                    load(inputs, right[2] + column, REGISTER),
                )
                a = _add_three(a, load(gradient, left[0] + column, REGISTER), x)
                b = _add_three(b, load(gradient, left[1] + column, REGISTER), x)
                c = _add_three(c, load(gradient, left[2] + column, REGISTER), x)
                d = _add_three(d, load(gradient, left[3] + column, REGISTER), x)
            sums = a, b, c, d
            for row in range(UNITS):
                for place in range(3):
                    at = np.uint64(min(unit + row, len(gradient) - 1)), np.uint64(min(first + place, len(inputs) - 1))
                    out[at] = total(sums[row][place])
