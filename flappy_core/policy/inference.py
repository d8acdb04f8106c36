"""The compiled loop that runs a stack of layers. Actors, the evaluator and the proof spend most of their time here.

Observations go through all layers a few dozen at a time, so activations never leave the first-level cache. That is
about three times as fast as a matrix library called layer by layer, and gives the same bits at every batch size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit

from flappy_core.kernels import kernel
from flappy_core.simd import COLUMNS, UNITS, clip, item, spread, store, tile


def flatten(layers: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's weights, bias, low and high in one array, padded to whole tiles; and the layers' sizes."""
    parts = []
    for matrix, low, high in layers:
        part = np.zeros((len(matrix) + -len(matrix) % UNITS, matrix.shape[1] + 2), np.float32)
        part[: len(matrix), :-2], part[: len(matrix), -2], part[: len(matrix), -1] = matrix, low, high
        parts.append(part.ravel())
    return np.concatenate(parts), np.array([layers[0][0].shape[1] - 1, *(len(layer[0]) for layer in layers)])


@njit(inline="always")
def _units(weights: np.ndarray, first: int, inputs: int, buffer: np.ndarray, source: int, target: int) -> None:
    """Compute the UNITS units whose numbers start at `weights[first]`, from rows at `source` into rows at `target`."""
    units = first, first + (inputs + 3), first + 2 * (inputs + 3), first + 3 * (inputs + 3)
    biases = (
        spread(item(weights, units[0] + inputs), COLUMNS),
        spread(item(weights, units[1] + inputs), COLUMNS),
        spread(item(weights, units[2] + inputs), COLUMNS),
        spread(item(weights, units[3] + inputs), COLUMNS),
    )
    sums = tile(biases, weights, units, 1, buffer, source, COLUMNS, inputs, COLUMNS)
    for unit in range(UNITS):
        low, high = item(weights, units[unit] + inputs + 1), item(weights, units[unit] + inputs + 2)
        store(buffer, target + unit * COLUMNS, clip(sums[unit], spread(low, COLUMNS), spread(high, COLUMNS)))


@kernel
def forward(weights: np.ndarray, sizes: np.ndarray, observations: np.ndarray) -> np.ndarray:
    """From (N, inputs) observations to the last layer's (units, N)."""
    if observations.shape[1] != sizes[0]:
        raise ValueError("the observations do not have the size that the network takes")
    outputs = np.empty((sizes[-1], len(observations)), np.float32)
    half = (sizes.max() + UNITS) * COLUMNS
    buffer = np.empty(2 * half + 16, np.float32)
    source: Any = np.int64(-buffer.ctypes.data % 64 // 4)  # on a cache line
    target = source + half
    for start in range(0, len(observations), COLUMNS):
        count = min(COLUMNS, len(observations) - start)
        buffer[source : source + sizes[0] * COLUMNS] = 0
        for column in range(count):
            for value in range(sizes[0]):
                buffer[np.uint64(source + value * COLUMNS + column)] = observations[np.uint64(start + column), value]
        first = 0
        for layer in range(1, len(sizes)):
            for unit in range(0, sizes[layer], UNITS):
                _units(weights, first, sizes[layer - 1], buffer, source, target + unit * COLUMNS)
                first += UNITS * (sizes[layer - 1] + 3)
            source, target = target, source
        for unit in range(sizes[-1]):
            for column in range(count):
                outputs[unit, np.uint64(start + column)] = buffer[np.uint64(source + unit * COLUMNS + column)]
    return outputs
