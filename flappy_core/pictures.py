"""Which columns of an observation are pictures, and how their values are laid out."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from flappy_core.spec import Column, ObservationSpec


class Layout(NamedTuple):
    """Any picture, reshaped. Stacked frames, and channels that come first, are its planes."""

    planes: int
    height: int
    width: int
    depth: int
    """Its channels, if they come last."""

    @property
    def channels(self) -> int:
        return self.planes * self.depth


class Picture(NamedTuple):
    place: int
    """Among the observation's columns."""
    channels_last: bool = False

    def layout(self, spec: ObservationSpec) -> Layout:
        *planes, height, width, depth = spec.columns[self.place].shape + (1,) * (not self.channels_last)
        return Layout(math.prod(planes), height, width, depth)

    def _shrunk(self, column: Column, size: int) -> Column:
        first = len(column.shape) - 2 - self.channels_last
        shape = tuple(min(side, size) if axis - first in (0, 1) else side for axis, side in enumerate(column.shape))
        dtype = np.dtype(np.uint8 if column.dtype in ("|u1", "|b1") else np.float32).str
        return column if shape == column.shape else replace(column, shape=shape, dtype=dtype)


def shrunk(spec: ObservationSpec, pictures: Sequence[Picture], size: int) -> ObservationSpec:
    """With no side of a picture longer than `size`. Booleans become how much of a pixel they cover, up to 255."""
    columns = list(spec.columns)
    for picture in pictures:
        columns[picture.place] = picture._shrunk(columns[picture.place], size)
    return ObservationSpec(tuple(columns))


def can_shrink_to(raw: ObservationSpec, small: ObservationSpec) -> bool:
    """For specs from a file. Raises ValueError where they differ in their numbers of columns or axes."""

    def fits(old: Column, new: Column) -> bool:
        changed = [axis for axis, (a, b) in enumerate(zip(old.shape, new.shape, strict=True)) if a != b]
        neighbours = len(old.shape) > 1 and bool(changed) and changed[-1] - changed[0] < 2
        return old == new or (neighbours and old.path == new.path and new.dtype in ("|u1", "<f4"))

    return all(fits(*pair) for pair in zip(raw.columns, small.columns, strict=True))
