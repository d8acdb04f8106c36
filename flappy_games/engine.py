"""What actors and the evaluator need from a batch of games."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from flappy_core.spec import ObservationSpec


class Step(NamedTuple):
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray | None = None
    """Games that the environment itself cut short."""
    idle: np.ndarray | None = None
    """Games that spent this step resetting or asleep, so that it is no transition."""
    life_lost: np.ndarray | None = None


class Engine(ABC):
    """Games that step together. They start reset, and stay finished until `reset` is called on them."""

    observations: np.ndarray
    """A batch of the spec's dtype. `step` and `reset` may overwrite it."""
    unscored_terminal_reward = 0.0
    """The part of a termination's reward that does not count in the score."""
    masks: np.ndarray | None = None
    """(games, actions) booleans: the legal actions, where some are not. Every game has at least one."""

    @property
    def spec(self) -> ObservationSpec:
        return ObservationSpec.vector(self.observations.shape[1])

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """The result is valid until the next call."""

    @abstractmethod
    def reset(self, games: np.ndarray) -> None:
        """Start a new episode in each game of a boolean mask."""

    def wake(self, game: int, seed: int | None = None) -> None:
        """Start an episode in one game of a `Game.sleeping_engine`."""
        raise NotImplementedError

    def rest(self, game: int) -> None:
        """Put it back to sleep."""
        raise NotImplementedError

    def playing(self) -> AbstractContextManager[object]:
        """Optional around many steps, for an engine that has something to set up for each."""
        return nullcontext()

    def take_info(self) -> dict[str, tuple[float, int]]:
        """The sum and the count of each number that episodes have ended with, since the last call."""
        return {}

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        """Reset the games of a boolean mask and step the others."""
        raise NotImplementedError

    def start(self, games: np.ndarray, starts: Any) -> None:
        """Begin the episodes of a boolean mask somewhere else than a reset does. Each game defines what it takes."""
        raise NotImplementedError

    def set_difficulty(self, difficulty: float) -> None:
        """Give later episodes a place in the curriculum, from 0 (easiest) to 1 (the real game)."""
        raise NotImplementedError

    def scene(self, game: int) -> Any:
        """What `Game.render` needs to draw one game."""
        raise NotImplementedError

    def get_state(self) -> dict[str, Any] | None:
        """Everything needed to go on exactly, or None if these games cannot be saved."""
        return None

    def set_state(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Release what the games hold."""


class ArrayEngine(Engine):
    """An engine whose whole state is arrays, each with a row for each game."""

    @abstractmethod
    def arrays(self) -> dict[str, np.ndarray]:
        """By the names that checkpoints store them under."""

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        before = {name: array[games] for name, array in self.arrays().items()}
        step = self.step(actions)
        for name, array in self.arrays().items():
            array[games] = before[name]
        step.rewards[games], step.terminated[games] = 0, False
        self.reset(games)
        return step

    def get_state(self) -> dict[str, Any]:
        return {name: array.copy() for name, array in self.arrays().items()}

    def set_state(self, state: dict[str, Any]) -> None:
        for name, array in self.arrays().items():
            array[...] = state[name]
