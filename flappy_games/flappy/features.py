"""The fixed first layer of each game: what a policy gets to see. A feature is written as arithmetic on unit rows."""

from typing import Any

import numpy as np

from flappy_core.policy.policy import Layer
from flappy_games.settings import BARS_AHEAD, GameSettings


def identity(size: int) -> Layer:
    return Layer.of(np.eye(size, size + 1))


def stack_features(features: list[tuple[np.ndarray, float, float]]) -> Layer:
    """A layer from (row, low, high) for each feature."""
    return Layer.of(*zip(*features, strict=True))


def gap_offset() -> np.ndarray:
    """The coefficients of how far the bird's middle is below the next gap's."""
    y, _, _, top, bottom, _, _, _, one = np.eye(9)
    return y + 12 * one - (top + bottom) / 2


def flappy_features(game: GameSettings) -> Layer:
    level, view = game.level, game.view
    if view == "raw":
        return identity(8)
    y, velocity, distance, top, bottom, _, second_top, second_bottom, one = np.eye(9)
    offset = gap_offset()
    features = [
        ((y - 0.4 * level.height * one) / (0.2 * level.height), -2.0, 2.0),
        (velocity / 5, -3.2, 2.0),
        ((distance - 85 * one) / 42.5, -2.0, 2.0),
        (offset / 60, -4.0, 4.0),
        ((offset + velocity) / 20, -2.0, 2.0),
        ((distance - 36 * one) / 18, -2.0, 2.0),  # a finer scale while the bird is inside the pipe
        (-velocity - 7 * one, 0.0, 1.0),  # just after a flap, when another one stalls the bird
        (((top + bottom) / 2 - 0.28 * level.height * one) / (0.1 * level.height), -2.0, 2.0),
    ]
    if game.pipe_gaps or game.curriculum_steps:
        features.append(((bottom - top - level.pipe_gap * one) / 25, -3.0, 3.0))
    if view == "two-pipes":
        features.append(((second_top + second_bottom - top - bottom) / 2 / 60, -3.0, 3.0))
    return stack_features(features)


def bars_features(game: GameSettings) -> Layer:
    if game.bars_view == "grid":
        return identity(game.bars_observation_size)
    _, y, _, velocity, *rest, one = np.eye(game.bars_observation_size + 1)
    features = [(4 * y - 2 * one, -2.0, 2.0), (10 * velocity, -4.0, 4.0)]
    if game.bars_view == "corridor":
        for floor, ceiling in zip(rest[:BARS_AHEAD], rest[BARS_AHEAD:], strict=True):
            features += [(5 * (y - floor) - one, -3.0, 2.0), (5 * (ceiling - y) - one, -3.0, 2.0)]
    else:
        for present, distance, above, on_floor in np.reshape(rest, (-1, 4, len(one))):
            features += [
                (2 * on_floor - present, -1.0, 1.0),
                (8 * distance - 2 * present, -3.0, 3.0),
                (5 * above, -3.0, 3.0),
            ]
    return stack_features(features)


def standardised(samples: np.ndarray, space: Any) -> Layer:
    """Centres each value and divides by its spread in `samples`.

    Random play often covers a sliver of what a good policy meets, so a space's own bounds widen the spread, unless they
    are so far out that they only stand for "unbounded".
    """
    spread = samples.std(0, dtype=np.float64)
    span = np.ravel(getattr(space, "high", 1)).astype(np.float64) - np.ravel(getattr(space, "low", 0))
    spread = np.maximum(spread, np.where(span < 2000 * np.where(spread > 0, spread, 1), span / 16, 0))
    scale = 1 / np.where(spread > 0, spread, 1)
    return Layer.of(np.column_stack([np.diag(scale), -samples.mean(0) * scale]), -30, 30)


def one_hot(categories: list[range]) -> tuple[Layer, Layer]:
    """One layer can only say whether a part is at least each value; the differences of those say which it is."""
    *parts, one = np.eye(len(categories) + 1)
    at_least = [part - (value - 1) * one for part, values in zip(parts, categories, strict=True) for value in values]
    has_next = [value + 1 in values for values in categories for value in values]
    size = len(at_least)
    return Layer.of(at_least, 0, 1), Layer.of(np.eye(size, size + 1) - np.eye(size, size + 1, 1) * np.c_[has_next])
