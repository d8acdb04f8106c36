"""Shrinks pictures by averaging over each new pixel's area, so that a thin line or a small shift is never lost."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from flappy_core.kernels import kernel
from flappy_core.spec import Column, ObservationSpec


@dataclass(frozen=True, eq=False)
class Resizing:
    """Values as (planes, height, width, depth) become `gain * rows @ values @ columns.T`, plus a half for integers.

    The matrices hold whole numbers, so that an exported policy rounds every pixel in the same way.
    """

    rows: np.ndarray
    columns: np.ndarray
    depth: int
    gain: float

    def __call__(self, values: np.ndarray, out: np.ndarray) -> None:
        """Both are batches."""
        (height, rows), (width, columns) = self.rows.shape, self.columns.shape
        source = np.ascontiguousarray(values, np.uint8 if out.dtype == np.uint8 else np.float32)
        source = source.reshape(-1, rows, columns * self.depth)
        result = np.empty((len(source), height, width * self.depth), out.dtype)
        _resize(source, self.rows, self.columns, self.gain, 0.5 * (out.dtype == np.uint8), result)
        out[...] = result.reshape(out.shape)


@lru_cache
def resizing(raw: Column, small: Column) -> Resizing:
    """The two differ in one axis, or in two that are neighbours."""
    first = next(axis for axis, (old, new) in enumerate(zip(raw.shape, small.shape, strict=True)) if old != new)
    first = min(first, len(raw.shape) - 2)
    rows, columns = (_overlaps(raw.shape[axis], small.shape[axis]) for axis in (first, first + 1))
    gain = (255 if raw.dtype == "|b1" else 1) / (rows.shape[1] * columns.shape[1])
    return Resizing(rows, columns, math.prod(raw.shape[first + 2 :]), gain)


def resize(raw: ObservationSpec, small: ObservationSpec, observations: np.ndarray) -> np.ndarray:
    resized = np.zeros(len(observations), small.dtype)
    for old, new, values, out in zip(
        raw.columns, small.columns, raw.split(observations), small.split(resized), strict=True
    ):
        if old == new:
            out[...] = values
        else:
            resizing(old, new)(values, out)
    return resized


def _overlaps(old: int, new: int) -> np.ndarray:
    """(new, old): what each new pixel shares with each old one, along a side that is `old * new` long."""
    starts, edges = np.arange(new)[:, None] * old, np.arange(old) * new
    return (np.minimum(starts + old, edges + new) - np.maximum(starts, edges)).clip(0).astype(np.float32)


@kernel
def _resize(
    source: np.ndarray, rows: np.ndarray, columns: np.ndarray, gain: float, half: float, out: np.ndarray
) -> None:
    (height, old_height), (width, old_width) = rows.shape, columns.shape
    depth, line = source.shape[2] // old_width, np.empty(source.shape[2], np.float32)
    firsts, lasts = np.arange(width) * old_width // width, (np.arange(1, width + 1) * old_width - 1) // width + 1
    for plane in range(len(source)):
        for y in range(height):
            line[:] = 0
            for row in range(y * old_height // height, ((y + 1) * old_height - 1) // height + 1):
                weight, values = rows[y, row], source[plane, row]
                for place in range(np.uint64(len(line))):
                    line[place] += weight * np.float32(values[place])
            for x in range(np.uint64(width)):
                for channel in range(np.uint64(depth)):
                    total = 0.0
                    for column in range(np.uint64(firsts[x]), np.uint64(lasts[x])):
                        total += np.float64(columns[x, column]) * line[column * np.uint64(depth) + channel]
                    out[plane, y, x * np.uint64(depth) + channel] = total * gain + half
