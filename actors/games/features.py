"""The fixed first layer for PLE's game: what a policy gets to see of the eight values."""

from typing import Literal

import numpy as np

from actors.games.level import Level
from flappy_core.policy import Layer

View = Literal["one-pipe", "two-pipes", "raw"]


def identity(size: int) -> Layer:
    return Layer.of(np.eye(size, size + 1))


def stack_features(features: list[tuple[np.ndarray, float, float]]) -> Layer:
    """A layer from (row, low, high) for each feature."""
    return Layer.of(*zip(*features, strict=True))


def gap_offset() -> np.ndarray:
    """The coefficients of how far the bird's middle is below the next gap's."""
    y, _, _, top, bottom, _, _, _, one = np.eye(9)
    return y + 12 * one - (top + bottom) / 2


def flappy_features(level: Level, view: View) -> Layer:
    """Each feature is a row of coefficients, written as arithmetic on the rows that pick out one value."""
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
    if view == "two-pipes":
        features.append(((second_top + second_bottom - top - bottom) / 2 / 60, -3.0, 3.0))
    return stack_features(features)
