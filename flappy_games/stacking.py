"""Frame stacking: any game, showing its last few observations, oldest first."""

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from flappy_core.spec import ObservationSpec
from flappy_games.engine import Engine, Step


class Stacked(Engine):
    """An episode begins with its first observation in every frame."""

    def __init__(self, engine: Engine, frames: int) -> None:
        self._engine, self.unscored_terminal_reward = engine, engine.unscored_terminal_reward
        self._frame_spec, self._spec, games = engine.spec, engine.spec.stacked(frames), len(engine.observations)
        self.observations = np.zeros(games, self._spec.dtype)
        columns = zip(self._spec.split(self.observations), self._frame_spec.columns, strict=True)
        self._frames = [view.reshape(games, frames, *column.shape) for view, column in columns]  # these are views
        self._refill(slice(None))

    @property
    def spec(self) -> ObservationSpec:
        return self._spec

    @property
    def masks(self) -> np.ndarray | None:  # type: ignore[override]
        return self._engine.masks

    def _with_latest(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(zip(self._frames, self._frame_spec.split(self._engine.observations), strict=True))

    def _push(self, step: Step, fresh: np.ndarray | None) -> Step:
        for frames, latest in self._with_latest():
            frames[:, :-1] = frames[:, 1:]
            frames[:, -1] = latest
        if fresh is not None:
            self._refill(fresh)
        return step

    def _refill(self, games: Any) -> None:
        for frames, latest in self._with_latest():
            frames[games] = latest[games][:, None]

    def step(self, actions: np.ndarray) -> Step:
        step = self._engine.step(actions)
        return self._push(step, step.idle)

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        return self._push(self._engine.step_or_reset(actions, games), games)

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
        state = self._engine.get_state()
        return state and {"engine": state, "frames": [frames.copy() for frames in self._frames]}

    def set_state(self, state: dict[str, Any]) -> None:
        self._engine.set_state(state["engine"])
        for frames, saved in zip(self._frames, state["frames"], strict=True):
            frames[...] = saved

    def close(self) -> None:
        self._engine.close()
