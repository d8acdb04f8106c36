"""What an observation is: named columns, each with a shape and a dtype of its own.

A batch of observations is always one numpy array. A lone column is a plain (N, *shape) array, and several are a
structured array with a field for each. So code that only moves observations need not know what they hold.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from flappy_core.codec import DTYPES
from flappy_core.errors import InputError


@dataclass(frozen=True)
class Column:
    path: tuple[str | int, ...]
    """The keys and places that lead to it in the environment's dictionaries and tuples."""
    shape: tuple[int, ...]
    dtype: str
    from_tuple: bool = False
    """Whether the environment gives its values as a tuple of numbers, and so a batch as a tuple of arrays."""

    @property
    def name(self) -> str:
        return ".".join(map(str, ("observation", *self.path)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.name} {self.shape} {np.dtype(self.dtype)}"

    def pick(self, observation: Any) -> Any:
        """This column's part of one observation, of a vector environment's batch, or of a list of dictionaries."""
        if self.path and isinstance(self.path[0], str) and isinstance(observation, list):
            return [self.pick(each) for each in observation]
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise InputError(f"the observation lacks {self.name.partition('.')[2]}") from None
        if self.from_tuple and isinstance(observation, tuple) and all(map(np.ndim, observation)):
            return np.stack(observation, axis=-1)
        return observation

    def convert(self, values: Any) -> np.ndarray:
        """To this column's dtype. Raises ValueError, with the first value that it cannot hold."""
        given = np.asarray(values)
        if given.dtype == self.dtype:
            if given.dtype.kind != "f":
                return given
            array = given
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                array = given.astype(self.dtype)
        if not (held := np.isfinite(array) if array.dtype.kind == "f" else array == given).all():
            problem = "is NaN or infinite as" if array.dtype.kind == "f" else "is not"
            raise ValueError(f"{given[~held].flat[0]}, which {problem} a {array.dtype}")
        return array


@dataclass(frozen=True)
class ObservationSpec:
    columns: tuple[Column, ...]

    @classmethod
    def vector(cls, size: int) -> Self:
        return cls((Column((), (size,), "<f4"),))

    @cached_property
    def nested(self) -> bool:
        return bool(self.columns[0].path)

    @cached_property
    def size(self) -> int:
        """How many values an observation has."""
        return sum(column.size for column in self.columns)

    @cached_property
    def dtype(self) -> np.dtype:
        """Of one observation: `np.zeros(n, spec.dtype)` is a batch."""
        if not self.nested:
            return np.dtype((self.columns[0].dtype, self.columns[0].shape))
        return np.dtype([(column.name, column.dtype, column.shape) for column in self.columns], align=True)

    def __str__(self) -> str:
        return ", ".join(map(str, self.columns))

    def has_the_shapes_of(self, other: "ObservationSpec") -> bool:
        """A number and a vector of one value count as the same."""
        ours, theirs = ([(column.path, column.shape or (1,)) for column in spec.columns] for spec in (self, other))
        return ours == theirs

    def split(self, observations: np.ndarray) -> list[np.ndarray]:
        """A view of each column."""
        return [observations[column.name] for column in self.columns] if self.nested else [observations]

    def join(self, columns: Sequence[np.ndarray]) -> np.ndarray:
        """A new batch from an array for each column."""
        observations = np.zeros(len(columns[0]), self.dtype)
        for view, values in zip(self.split(observations), columns, strict=True):
            view[...] = values.reshape(view.shape)
        return observations

    def nest(self, parts: Sequence[Any]) -> Any:
        """Something for each column, in the environment's own dictionaries and tuples."""
        return _nest([(column.path, part) for column, part in zip(self.columns, parts, strict=True)])

    def read(self, observation: Any) -> tuple[np.ndarray, bool]:
        """What an environment gives, checked and as a batch; and whether it was a single observation."""
        arrays, counts = [], set()
        for column in self.columns:
            picked = column.pick(observation)
            try:
                array = column.convert(picked)
            except (ValueError, TypeError, OverflowError) as error:
                raise InputError(f"cannot read {column.name}: {error}") from None
            counts.add(count := _count(column, array.shape))
            arrays.append(array.reshape(1 if count is None else count, *column.shape))
        if len(counts) > 1:
            raise InputError("the parts of the observation are batches of different sizes")
        return self.join(arrays), counts == {None}

    def stacked(self, frames: int) -> Self:
        """Numbers and vectors go side by side, and anything larger gains a first axis."""

        def stack(column: Column) -> Column:
            shape = (frames * column.size,) if len(column.shape) <= 1 else (frames, *column.shape)
            return replace(column, shape=shape, from_tuple=False)

        return replace(self, columns=tuple(map(stack, self.columns)))

    def to_fields(self) -> list[dict[str, Any]]:
        return [vars(column) for column in self.columns]

    @classmethod
    def from_fields(cls, fields: list[dict[str, Any]]) -> Self:
        spec = cls(tuple(Column(tuple(f["path"]), tuple(f["shape"]), f["dtype"], f["from_tuple"]) for f in fields))
        for column in spec.columns:
            sides = all(type(side) is int and side > 0 for side in column.shape)
            if not (sides and column.dtype in DTYPES and (column.path or len(spec.columns) == 1)):
                raise ValueError(f"{column.name} is not a column")
        if not spec.dtype.itemsize:
            raise ValueError("an observation needs a column")
        return spec


def _count(column: Column, shape: tuple[int, ...]) -> int | None:
    """How many observations an array of this shape holds; None for a single one with no batch axis."""
    if shape == column.shape or (column.size == 1 and not shape):
        return None
    if shape[1:] == column.shape or (column.size == 1 and shape[1:] in ((), (1,))):
        return shape[0]
    batch = ", ".join(map(str, ("N", *column.shape)))
    raise InputError(f"expected {column.name} of shape {column.shape} or a batch of ({batch}), and got {shape}")


def _nest(parts: list[tuple[tuple[str | int, ...], Any]]) -> Any:
    if not parts[0][0]:
        return parts[0][1]
    keys = dict.fromkeys(path[0] for path, _ in parts)
    inner: Mapping[Any, Any] = {key: _nest([(p[1:], part) for p, part in parts if p[0] == key]) for key in keys}
    return inner if isinstance(parts[0][0][0], str) else tuple(inner.values())
