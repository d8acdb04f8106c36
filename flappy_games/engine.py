"""What actors and the evaluator need from a batch of games."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from flappy_core.errors import InputError
from flappy_games.flappy.level import Course


class Step(NamedTuple):
    rewards: np.ndarray
    crashed: np.ndarray
    timed_out: np.ndarray | None = None
    """Games that the environment itself cut short."""
    idle: np.ndarray | None = None
    """Games that spent this step resetting, so that it is no transition."""


class Engine(ABC):
    """Games that step together. They start reset, and stay finished until `reset` is called on them."""

    observations: np.ndarray
    """(games, observation size), float32. `step` and `reset` may overwrite it."""

    unscored_crash_reward = 0.0
    """The part of a crash's reward that does not count in the score."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """The result is valid until the next call."""

    @abstractmethod
    def reset(self, games: np.ndarray) -> None:
        """Start a new episode in each game of a boolean mask."""

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        """Reset the games of a boolean mask and step the others."""
        raise NotImplementedError

    def follow(self, course: Course, games: np.ndarray | None = None) -> None:
        """Start each game of a boolean mask, or all of them, on a scripted course."""
        raise InputError("only PLE's game has scripted courses")

    def set_difficulty(self, difficulty: float) -> None:
        """Give later episodes a place in the curriculum, from 0 (easiest) to 1 (the real game)."""
        raise NotImplementedError

    def place(self, games: np.ndarray, states: np.ndarray) -> None:
        """Put each game of a boolean mask into one of `states`, as the proof's check gives them."""
        raise NotImplementedError

    def scene(self, game: int) -> np.ndarray | None:
        """What to draw: a state of the fast engine, or an environment's own (height, width, 3) picture."""
        return None

    def get_state(self) -> dict[str, Any] | None:
        """Everything needed to go on exactly, or None if these games cannot be saved."""
        return None

    def set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release what the games hold."""


class ArrayEngine(Engine):
    """An engine whose whole state is its array attributes, each with a row for each game."""

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        before = {name: array[games] for name, array in self._arrays().items()}
        step = self.step(actions)
        for name, array in self._arrays().items():
            array[games] = before[name]
        step.rewards[games], step.crashed[games] = 0, False
        self.reset(games)
        return step

    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def get_state(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in self._arrays().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, array in self._arrays().items():
            array[...] = state[name]
