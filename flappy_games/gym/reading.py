"""Takes in what an environment gives: observations, rewards and the numbers of an `info`, each checked."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Space

from flappy_core.errors import FlappyError
from flappy_core.spec import Column
from flappy_games.gym.spaces import discrete_bounds, leaves, spec_of

_REWARD = Column((), (), "<f4")
_MOST_NUMBERS = 100


class Reader:
    """Fills one batch of observations."""

    def __init__(self, name: str, space: Space, games: int) -> None:
        self.name, self.spec = name, spec_of(space)
        self.observations = np.zeros(games, self.spec.dtype)
        self._views = list(zip(self.spec.columns, self.spec.split(self.observations), strict=True))
        self._floats = [(column, view) for column, view in self._views if view.dtype.kind == "f"]
        self._discrete = []
        for (column, view), (_, leaf) in zip(self._views, leaves(space), strict=True):
            if bounds := discrete_bounds(leaf):
                view[:] = bounds[0]
                self._discrete.append((column, view, leaf, *bounds))

    def write(self, game: int, observation: Any) -> None:
        for column, view in self._views:
            value = self._pick(column, observation) if column.path else observation
            kind = type(value)
            fits = kind is np.ndarray and value.dtype == view.dtype and value.shape == column.shape
            if fits or (kind is int and not column.shape and view.dtype == np.int64):
                view[game] = value
            else:
                view[game] = self._converted(column, value, column.shape)

    def write_all(self, observations: Any) -> None:
        """From a vector environment."""
        for column, view in self._views:
            view[:] = self._converted(column, self._pick(column, observations), view.shape)

    def _pick(self, column: Column, observation: Any) -> Any:
        try:
            return column.pick(observation)
        except FlappyError as error:
            raise FlappyError(f"in {self.name}, {error}") from None

    def _converted(self, column: Column, value: Any, shape: tuple[int, ...], what: str = "an observation") -> Any:
        try:
            if value is None:
                raise ValueError("None")
            if (array := column.convert(value)).shape != shape and np.squeeze(array).shape != _squeezed(shape):
                raise ValueError(f"shape {array.shape}, where {column.name if column.path else 'it'} must be {shape}")
        except (ValueError, TypeError, OverflowError) as error:
            raise FlappyError(f"{self.name} gave {what} of {error}") from None
        return array.reshape(shape)

    def check(self) -> None:
        """What `write` lets through, for the whole batch at once."""
        for column, view in self._floats:
            if not np.isfinite(view).all():
                self._converted(column, view, view.shape)
        for column, view, space, low, high in self._discrete:
            if (outside := (view < low) | (view > high)).any():
                value, where = view[np.nonzero(outside)[0][0]].tolist(), f" as {column.name}" * bool(column.path)
                span = f"{low.tolist()} to {high.tolist()}"
                raise FlappyError(f"{self.name} gave {value!s:.60}{where}, but {space!r:.60} goes from {span:.120}")

    def reward(self, value: Any) -> float:
        if type(value) in (float, int, np.float64, np.float32) and abs(value) < 3e38:
            return value
        return float(self._converted(_REWARD, value, (), "a reward"))

    def rewards(self, values: Any) -> np.ndarray:
        return self._converted(_REWARD, values, self.observations.shape[:1], "a reward").copy()


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)


def add_numbers(totals: dict[str, tuple[float, int]], info: Mapping[Any, Any], prefix: str = "") -> None:
    """To the sum and the count of each. Anything that is not one finite number is left out."""
    for key, value in info.items():
        name = f"{prefix}{key}"
        if isinstance(value, np.ndarray | np.bool_) and value.size == 1:
            value = value.item()
        if isinstance(value, Real) and math.isfinite(value) and (name in totals or len(totals) < _MOST_NUMBERS):
            total, count = totals.get(name, (0.0, 0))
            totals[name] = total + float(value), count + 1
        elif isinstance(value, Mapping) and not prefix:
            add_numbers(totals, value, f"{name}/")
