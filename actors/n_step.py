"""Turns the steps of many games into n-step transitions and their first priorities."""

from typing import Any

import numpy as np

from flappy_core.kernels import kernel
from flappy_core.messages import ACTION, DISCOUNT, RETURN, Transitions, row_size

# How a step ended. An idle step is one that an environment spent resetting.
ONGOING, CRASHED, TIMED_OUT, IDLE = 0, 1, 2, 3


class Window:
    """Recent steps, as (step, game) arrays. The last n - 1 wait here for the steps that complete them."""

    def __init__(self, steps: int, games: int, observation_size: int, n: int, discount: float) -> None:
        self.n, self.discount = n, discount
        self.length = steps + n - 1
        self.filled = 0
        shape = (self.length, games)
        self.observations = np.zeros((*shape, observation_size), np.float32)
        self.next_observations = np.zeros_like(self.observations)
        self.actions = np.zeros(shape, np.int64)
        self.rewards = np.zeros(shape, np.float32)
        self.endings = np.zeros(shape, np.int32)
        self.values = np.zeros(shape, np.float32)  # Q of the action taken
        self.next_values = np.zeros(shape, np.float32)  # best Q of the next observation

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def flush(self) -> Transitions:
        """One transition for each step that has n - 1 steps after it."""
        ready = max(self.filled - (self.n - 1), 0)
        rows, priorities = _assemble(
            ready, self.n, self.discount, row_size(self.observations.shape[2]), **self._arrays()
        )
        for array in self._arrays().values():
            array[: self.filled - ready] = array[ready : self.filled]
        self.filled -= ready
        return Transitions(rows, priorities)

    def get_state(self) -> dict[str, Any]:
        return {name: array[: self.filled] for name, array in self._arrays().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.filled = len(state["actions"])
        for name, array in self._arrays().items():
            array[: self.filled] = state[name]


@kernel
def _assemble(
    ready: int,
    n: int,
    discount: float,
    width: int,
    observations: np.ndarray,
    next_observations: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    endings: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    _, games, size = observations.shape
    rows = np.empty((ready * games, width), np.float32)
    priorities = np.empty(ready * games, np.float32)
    count = 0
    for first in range(ready):
        for game in range(games):
            if endings[first, game] == IDLE:
                continue
            total, scale, last = 0.0, 1.0, first
            for last in range(first, first + n):
                total += scale * rewards[last, game]
                scale *= discount
                if endings[last, game] != ONGOING:
                    break
            if endings[last, game] == CRASHED:  # after a time limit the game could have gone on, so it bootstraps
                scale = 0.0
            for column in range(size):
                rows[count, column] = observations[first, game, column]
                rows[count, size + column] = next_observations[last, game, column]
            rows[count, ACTION], rows[count, RETURN], rows[count, DISCOUNT] = actions[first, game], total, scale
            priorities[count] = abs(total + scale * next_values[last, game] - values[first, game])
            count += 1
    return rows[:count], priorities[:count]
