"""An engine that shows another's games in its own way: stacked, shrunk or drawn."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from flappy_core.spec import ObservationSpec
from flappy_games.engine import Engine, Step

ALL = slice(None)


class EngineWrapper(Engine):
    def __init__(self, engine: Engine, spec: ObservationSpec) -> None:
        self._engine, self._spec, self.unscored_terminal_reward = engine, spec, engine.unscored_terminal_reward
        self.observations = np.zeros(len(engine.observations), spec.dtype)

    @abstractmethod
    def _refill(self, games: Any) -> None:
        """Observe these games as if their episodes had just begun. `games` is any index."""

    def _after_step(self, fresh: np.ndarray | None) -> None:
        """`fresh` are the games that were reset in place of it."""
        self._refill(ALL)

    @property
    def spec(self) -> ObservationSpec:
        return self._spec

    @property
    def masks(self) -> np.ndarray | None:  # type: ignore[override]
        return self._engine.masks

    def step(self, actions: np.ndarray) -> Step:
        step = self._engine.step(actions)
        self._after_step(step.idle)
        return step

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        step = self._engine.step_or_reset(actions, games)
        self._after_step(games)
        return step

    def reset(self, games: np.ndarray) -> None:
        self._engine.reset(games)
        self._refill(games)

    def wake(self, game: int, seed: int | None = None) -> None:
        self._engine.wake(game, seed)
        self._refill([game])

    def rest(self, game: int) -> None:
        self._engine.rest(game)

    def playing(self) -> AbstractContextManager[object]:
        return self._engine.playing()

    def take_info(self) -> dict[str, tuple[float, int]]:
        return self._engine.take_info()

    def start(self, games: np.ndarray, starts: Any) -> None:
        self._engine.start(games, starts)
        self._refill(games)

    def set_difficulty(self, difficulty: float) -> None:
        self._engine.set_difficulty(difficulty)

    def scene(self, game: int) -> Any:
        return self._engine.scene(game)

    def get_state(self) -> dict[str, Any] | None:
        return self._engine.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self._engine.set_state(state)
        self._refill(ALL)

    def close(self) -> None:
        self._engine.close()
