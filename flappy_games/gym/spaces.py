"""From a Gymnasium space to an observation spec with the encoding of each column, or to numbered actions."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from flappy_core.codec import DTYPES
from flappy_core.errors import InputError
from flappy_core.masks import MASK_KEY
from flappy_core.pictures import Picture
from flappy_core.policy.features import Encoding, OneHot, Scaling
from flappy_core.spec import Column, ObservationSpec

_MOST_CATEGORIES = MOST_COMBINATIONS = 16_384
_LEAST_SIDE, _TOO_LONG_FOR_A_TABLE = 8, 32


def _is_a_row_of_discretes(space: Space) -> bool:
    return isinstance(space, Tuple) and len(space) > 0 and all(isinstance(part, Discrete) for part in space)


def leaves(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Column, Any]]:
    """Each column, with its own space. A tuple of `Discrete` is one column, as a `MultiDiscrete` is."""
    if _is_a_row_of_discretes(space):
        row = MultiDiscrete([part.n for part in space], start=[part.start for part in space])
        yield Column(path, row.shape, "<i8", from_tuple=True), row
    elif isinstance(space, Tuple) and len(space):
        for place, part in enumerate(space):
            yield from leaves(part, (*path, place))
    elif isinstance(space, Dict) and len(space) and all(isinstance(key, str) for key in space):
        for key, part in space.items():
            yield from leaves(part, (*path, key))
    elif isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete) and 0 not in (space.shape or ()):
        dtype = np.dtype(space.dtype).str
        yield Column(path, tuple(map(int, space.shape or ())), dtype if dtype in DTYPES else "<f8"), space
    else:
        wrapper = "FilterObservation to leave it out" if path else "TransformObservation to give it as numbers"
        where = f" at {'.'.join(map(str, path))}" * bool(path)
        raise InputError(
            f"its observations have {space!r:.60}{where}. Supported are Box, Discrete, MultiBinary and MultiDiscrete, "
            f"alone or in a Tuple or a Dict with text keys, and none of them empty. Use gymnasium.wrappers.{wrapper}."
        )


def spec_of(space: Space) -> ObservationSpec:
    columns = tuple(column for column, _ in leaves(space))
    for name, count in Counter(column.name for column in columns).items():
        if count > 1:
            raise InputError(f"two parts of its observation are called {name}. Rename the key that has a dot in it.")
    return ObservationSpec(columns)


def readable(space: Any) -> Space:
    """Without a dictionary's texts that can have only one value, such as MiniGrid's mission. They tell nothing."""

    def is_one_text(part: Space) -> bool:
        if isinstance(part, Box | Discrete | MultiBinary | MultiDiscrete | Dict | Tuple):
            return False
        with suppress(NotImplementedError):
            return isinstance(first := part.sample(), str) and all(part.sample() == first for _ in range(100))
        return False

    if not isinstance(space, Dict):
        return space
    kept = [(key, readable(part)) for key, part in space.items() if not is_one_text(part)]
    return Dict(kept) if kept else space


def pictures_of(space: Space) -> tuple[Picture, ...]:
    """Arrays of numbers with two sides of 8 or more. Others may be channels, and before those frames."""
    found = []
    for place, (column, leaf) in enumerate(leaves(space)):
        if not (isinstance(leaf, Box | MultiBinary) and 2 <= len(column.shape) <= 4) or MASK_KEY in column.path[:1]:
            continue
        *_, first, second, third = (0, *column.shape)
        last = len(column.shape) > 2 and (first == second or (second != third and third <= first))
        if min((first, second) if last else (second, third)) >= _LEAST_SIDE and not _is_a_table(leaf):
            found.append(Picture(place, last))
    return tuple(found)


def _is_a_table(space: Any) -> bool:
    """Its rows or columns have units of their own, unless all have the same finite bounds or both are many."""
    if not isinstance(space, Box) or len(space.shape) > 2 or min(space.shape) >= _TOO_LONG_FOR_A_TABLE:
        return False
    return any(bound.min() != bound.max() or abs(float(bound.flat[0])) > 1e9 for bound in (space.low, space.high))


def actions_of(space: Space) -> tuple[int, int, np.ndarray | None]:
    """How many there are, the number of the first, and for `MultiDiscrete` the combination that each stands for."""
    if isinstance(space, Discrete):
        return int(space.n), int(space.start), None
    if not isinstance(space, MultiDiscrete):
        wrapper = "gymnasium.wrappers.DiscretizeAction" if isinstance(space, Box) else "a gymnasium.ActionWrapper"
        raise InputError(
            f"it has {type(space).__name__} actions, and only Discrete and MultiDiscrete ones are supported. "
            f"Make them so with {wrapper}."
        )
    counts = space.nvec.ravel().tolist()
    if (count := math.prod(counts)) > MOST_COMBINATIONS:
        raise InputError(
            f"its MultiDiscrete actions have {count:,} combinations, and at most {MOST_COMBINATIONS:,} are supported. "
            "Offer fewer with a gymnasium.ActionWrapper."
        )
    choices = np.array(list(product(*map(range, counts)))).reshape(count, *space.nvec.shape) + space.start
    return count, 0, choices.astype(space.dtype)


def draw_seed(rng: np.random.Generator) -> int:
    """Small enough for `np.random.seed` and for a C int, also with a game's number added."""
    return int(rng.integers(2**31 - 2**21))


def encodings_of(space: Space) -> tuple[Encoding, ...]:
    """Discrete values become one-hot. Others start from their bounds, until the learner has measured them."""
    return tuple(
        _one_hot(leaf) if isinstance(leaf, Discrete | MultiDiscrete) else _scaling(column, leaf)
        for column, leaf in leaves(space)
    )


def discrete_bounds(space: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """The least and the greatest value of each part."""
    if isinstance(space, Discrete | MultiDiscrete):
        return np.asarray(space.start, np.int64), np.asarray(space.start + _counts(space) - 1, np.int64)
    return (np.array(0), np.array(1)) if isinstance(space, MultiBinary) else None


def _counts(space: Discrete | MultiDiscrete) -> np.ndarray:
    return np.asarray(space.n if isinstance(space, Discrete) else space.nvec, np.int64)


def _one_hot(space: Discrete | MultiDiscrete) -> OneHot:
    counts = _counts(space).ravel()
    if (total := sum(counts.tolist())) > _MOST_CATEGORIES:
        raise InputError(
            f"it has {total:,} discrete observation values, and at most {_MOST_CATEGORIES:,} are supported. "
            "Give its parts as a MultiDiscrete or a Box, with gymnasium.wrappers.TransformObservation."
        )
    categories = [np.arange(count) + int(start) for start, count in zip(np.ravel(space.start), counts, strict=True)]
    return OneHot(np.concatenate(categories), np.repeat(np.arange(len(counts)), counts))


def _scaling(column: Column, space: Any) -> Scaling:
    """Bounds that are far out only stand for "unbounded"."""
    low, high = (
        np.resize(getattr(space, *bound), column.size).astype(np.float64) for bound in (("low", 0), ("high", 1))
    )
    bounded = (np.abs(low) < 1e18) & (np.abs(high) < 1e18) & (high > low + 1e-18)
    low, high = np.where(bounded, low, -2), np.where(bounded, high, 2)
    exact = np.result_type(column.dtype, np.float32)
    return Scaling((-(low + high) / 2).astype(exact), (4 / (high - low)).astype(exact))


def stacked_space(space: Any, frames: int) -> Space:
    """In the shapes of `ObservationSpec.stacked`."""
    if frames == 1:
        return space
    spec, own = spec_of(space).stacked(frames), [leaf for _, leaf in leaves(space)]
    parts = [_stacked_leaf(leaf, column.shape) for leaf, column in zip(own, spec.columns, strict=True)]
    return _as_space(spec.nest(parts))


def with_stacked_frames(env: Env, space: Space, frames: int) -> Env:
    """`space` is the readable part of the environment's."""
    if frames == 1:
        return env
    spec = spec_of(space)
    pairs = list(zip(spec.columns, spec.stacked(frames).columns, strict=True))

    def reshaped(stack: Any) -> Any:
        return spec.nest([np.reshape(frame.pick(stack), stacked.shape) for frame, stacked in pairs])

    return TransformObservation(FrameStackObservation(env, frames), reshaped, stacked_space(space, frames))


def _stacked_leaf(space: Any, shape: tuple[int, ...]) -> Space:
    if isinstance(space, Box):
        return Box(np.resize(space.low, shape), np.resize(space.high, shape), shape, np.dtype(space.dtype).type)
    if isinstance(space, MultiBinary):
        return MultiBinary(shape)
    return MultiDiscrete(np.resize(_counts(space), shape), space.dtype, start=np.resize(space.start, shape))


def _as_space(nested: Any) -> Space:
    if isinstance(nested, dict):
        return Dict([(key, _as_space(part)) for key, part in nested.items()])
    return Tuple(map(_as_space, nested)) if isinstance(nested, tuple) else nested
