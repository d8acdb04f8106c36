"""Lays a network out as a stack of dense matrices over one flat vector of parameters.

Convolutions and split streams are dense matrices too, with entries that share a parameter or are fixed at zero.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from flappy_core.task import Task
from learner.settings import NetworkSettings

ACTIVATIONS = {"relu": (0.0, np.inf), "relu6": (0.0, 6.0), "hardtanh": (-1.0, 1.0)}
_ZERO = -1


class Layout:
    def __init__(self, task: Task, settings: NetworkSettings) -> None:
        patterns = list(_patterns(task, settings))
        self.shapes = [pattern.shape for pattern in patterns]
        """Of each matrix, whose last column is the bias."""
        counts = [int(pattern.max()) + 1 for pattern in patterns]
        self.size = sum(counts)
        self.fan_in = np.repeat([(pattern[:, :-1] != _ZERO).sum(1).max() for pattern in patterns], counts)
        """For each parameter, the inputs of a unit that it feeds."""
        offsets = np.cumsum([0, *counts])
        index = np.concatenate(
            [np.where(p == _ZERO, self.size, p + offset).ravel() for p, offset in zip(patterns, offsets, strict=False)]
        )
        self.index = None if np.array_equal(index, np.arange(self.size)) else index
        """The parameter behind each entry, `size` for a fixed zero; None where every entry has its own."""


def _patterns(task: Task, settings: NetworkSettings) -> Iterator[np.ndarray]:
    """For each matrix, the number of the parameter behind each entry."""
    inputs = task.features
    if settings.convolutions:
        assert task.grid is not None
        shape = (1, *task.grid)
        for channels in settings.convolutions:
            pattern, shape = _convolution(shape, channels)
            inputs = len(pattern)
            yield pattern
    for depth, units in enumerate(settings.layers, 1):
        doubled = settings.split_streams and depth == len(settings.layers)
        yield _numbered(np.ones((units * (1 + doubled), inputs + 1), np.bool_))
        inputs = units * (1 + doubled)
    connected = np.ones(((task.actions + (settings.dueling != "none")) * settings.atoms, inputs + 1), np.bool_)
    if settings.split_streams:
        connected[: settings.atoms, inputs // 2 : inputs] = connected[settings.atoms :, : inputs // 2] = False
    yield _numbered(connected)


def _numbered(connected: np.ndarray) -> np.ndarray:
    return np.where(connected, connected.cumsum().reshape(connected.shape) - 1, _ZERO)


def _convolution(shape: tuple[int, int, int], channels: int) -> tuple[np.ndarray, tuple[int, int, int]]:
    """A 2 x 2 convolution of stride 2. Odd sides are padded with zeros, so that no row or column is dropped."""
    depth, height, width = shape
    rows, columns = -(-height // 2), -(-width // 2)
    kernel = np.arange(channels * depth * 4).reshape(channels, depth, 2, 2)
    weights = np.full((channels, rows, columns, depth, height, width), _ZERO)
    for y, x in product(range(height), range(width)):
        weights[:, y // 2, x // 2, :, y, x] = kernel[:, :, y % 2, x % 2]
    biases = np.repeat(kernel.size + np.arange(channels), rows * columns)
    return np.column_stack([weights.reshape(len(biases), -1), biases]), (channels, rows, columns)
