"""What a policy gets to see of the bars. A feature is written as arithmetic on unit rows."""

import numpy as np

from flappy_core.policy.layers import Layer
from flappy_games.settings import GameSettings

BARS_AHEAD = 12  # steps from a bar's entry to its last dangerous one


def observation_size(game: GameSettings) -> int:
    return 4 + (2 * BARS_AHEAD if game.bars_view == "corridor" else 4 * game.field_of_view)


def bars_features(game: GameSettings) -> Layer:
    if game.bars_view == "grid":
        return Layer.identity(observation_size(game))
    _, y, _, velocity, *rest, one = np.eye(observation_size(game) + 1)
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
    return Layer.of_rows(features)
