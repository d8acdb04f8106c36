"""What a policy gets to see of PLE's eight values. A feature is written as arithmetic on unit rows."""

import numpy as np

from flappy_core.policy.layers import Layer
from flappy_games.flappy.level import Level


def gap_offset() -> np.ndarray:
    """The coefficients of how far the bird's middle is below the next gap's."""
    y, _, _, top, bottom, _, _, _, one = np.eye(9)
    return y + 12 * one - (top + bottom) / 2


def flappy_features(level: Level, view: str, gaps_vary: bool) -> Layer:
    if view == "raw":
        return Layer.identity(8)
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
    if gaps_vary:
        features.append(((bottom - top - level.pipe_gap * one) / 25, -3.0, 3.0))
    if view == "two-pipes":
        features.append(((second_top + second_bottom - top - bottom) / 2 / 60, -3.0, 3.0))
    return Layer.of_rows(features)
