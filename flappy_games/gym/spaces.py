"""From a Gymnasium space to an observation spec, and to the encoding of each of its columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, Tuple

from flappy_core.codec import DTYPES
from flappy_core.errors import InputError
from flappy_core.policy.features import Encoding, OneHot, Scaling
from flappy_core.spec import Column, ObservationSpec

_MOST_CATEGORIES = 16_384


def _is_a_row_of_discretes(space: Space) -> bool:
    return isinstance(space, Tuple) and len(space) > 0 and all(isinstance(part, Discrete) for part in space)


def _leaves(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Column, Any]]:
    """Each column, with its own space. A tuple of `Discrete` is one column, as a `MultiDiscrete` is."""
    if _is_a_row_of_discretes(space):
        row = MultiDiscrete([part.n for part in space], start=[part.start for part in space])
        yield Column(path, row.shape, "<i8", from_tuple=True), row
    elif isinstance(space, Tuple) and len(space):
        for place, part in enumerate(space):
            yield from _leaves(part, (*path, place))
    elif isinstance(space, Dict) and len(space) and all(isinstance(key, str) for key in space):
        for key, part in space.items():
            yield from _leaves(part, (*path, key))
    elif isinstance(space, Box | Discrete | MultiBinary | MultiDiscrete) and 0 not in (space.shape or ()):
        dtype = np.dtype(space.dtype).str
        yield Column(path, tuple(map(int, space.shape or ())), dtype if dtype in DTYPES else "<f8"), space
    else:
        where = f" at {'.'.join(map(str, path))}" * bool(path)
        raise InputError(
            f"its observations have {space!r:.60}{where}. Supported are Box, Discrete, MultiBinary and MultiDiscrete, "
            "alone or in a Tuple or a Dict with text keys, and none of them empty."
        )


def spec_of(space: Space) -> ObservationSpec:
    return ObservationSpec(tuple(column for column, _ in _leaves(space)))


def encodings_of(space: Space, samples: np.ndarray) -> tuple[Encoding, ...]:
    """Discrete values become one-hot, and others are scaled as a batch of observations suggests."""
    pairs = zip(_leaves(space), spec_of(space).split(samples), strict=True)
    return tuple(
        _one_hot(leaf)
        if isinstance(leaf, Discrete | MultiDiscrete)
        else _scaling(values.reshape(len(values), -1), leaf)
        for (_, leaf), values in pairs
    )


def _counts(space: Discrete | MultiDiscrete) -> np.ndarray:
    return np.asarray(space.n if isinstance(space, Discrete) else space.nvec, np.int64)


def _one_hot(space: Discrete | MultiDiscrete) -> OneHot:
    counts = _counts(space).ravel()
    if (total := sum(counts.tolist())) > _MOST_CATEGORIES:
        raise InputError(
            f"it has {total:,} discrete observation values, and at most {_MOST_CATEGORIES:,} are supported"
        )
    categories = [np.arange(count) + int(start) for start, count in zip(np.ravel(space.start), counts, strict=True)]
    return OneHot(np.concatenate(categories), np.repeat(np.arange(len(counts)), counts))


def _scaling(samples: np.ndarray, space: Any) -> Scaling:
    """Centres each value and divides by its spread in `samples`.

    Random play often covers a sliver of what a good policy meets, so a space's own bounds widen the spread, unless they
    are so far out that they only stand for "unbounded".
    """
    spread = samples.std(0, dtype=np.float64)
    with np.errstate(over="ignore"):
        span = np.ravel(getattr(space, "high", 1)).astype(np.float64) - np.ravel(getattr(space, "low", 0))
    spread = np.maximum(spread, np.where(span < 2000 * np.where(spread > 0, spread, 1), span / 16, 0))
    exact = np.result_type(samples.dtype, np.float32)
    scale = np.minimum(1 / np.where(spread > 0, spread, 1), np.finfo(exact).max)
    return Scaling((-samples.mean(0, dtype=np.float64)).astype(exact), scale.astype(exact))


def stacked_space(space: Any, frames: int) -> Space:
    """In the shapes of `ObservationSpec.stacked`."""
    if frames == 1:
        return space
    spec, leaves = spec_of(space).stacked(frames), [leaf for _, leaf in _leaves(space)]
    parts = [_stacked_leaf(leaf, column.shape) for leaf, column in zip(leaves, spec.columns, strict=True)]
    return _as_space(spec.nest(parts))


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
