"""Picks each game's action: the best legal one, or at times a random one."""

import numpy as np

from flappy_core.kernels import kernel

_LONGEST_HOLD = 100


@kernel
def choose(
    values: np.ndarray,
    draws: np.ndarray,
    rate: float,
    cutting: bool,
    persistent: np.ndarray,
    held: np.ndarray,
    actions: np.ndarray,
    taken: np.ndarray,
    cuts: np.ndarray,
    best_values: np.ndarray,
) -> None:
    """Epsilon-greedy over (actions, games) values, of which the illegal ones are minus infinity.

    A draw below the rate is uniform below it, so it also picks the random action, and how long that is held.
    """
    for game in range(len(draws)):
        best, legal = -1, 0
        for other in range(len(values)):
            if values[other, game] != -np.inf:
                legal += 1
                if best < 0 or values[other, game] > values[best, game]:
                    best = other
        action = best = max(best, 0)
        best_values[game] = values[best, game]
        if held[game, 1] > 0 and values[held[game, 0], game] != -np.inf:
            action, held[game, 1] = held[game, 0], held[game, 1] - 1
        elif draws[game] < rate:
            place = draws[game] / rate * legal
            skipped = min(int(place), legal - 1)
            for action in range(len(values)):
                skipped -= values[action, game] != -np.inf
                if skipped < 0:
                    break
            held[game, 0], held[game, 1] = action, persistent[game] * (int(1 / max(place % 1, 1 / _LONGEST_HOLD)) - 1)
        else:
            held[game, 1] = 0
        actions[game], taken[game], cuts[game] = action, values[action, game], cutting and action != best
