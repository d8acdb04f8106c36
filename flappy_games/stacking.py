"""Frame stacking: any game, showing its last few observations, oldest first."""

from typing import Any

import numpy as np

from flappy_games.engine import Engine
from flappy_games.wrapping import ALL, EngineWrapper


class Stacked(EngineWrapper):
    """An episode begins with its first observation in every frame."""

    def __init__(self, engine: Engine, frames: int) -> None:
        super().__init__(engine, engine.spec.stacked(frames))
        self._frame_spec, games = engine.spec, len(engine.observations)
        columns = zip(self._spec.split(self.observations), self._frame_spec.columns, strict=True)
        self._frames = [view.reshape(games, frames, *column.shape) for view, column in columns]  # these are views
        self._refill(ALL)

    def _with_latest(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(zip(self._frames, self._frame_spec.split(self._engine.observations), strict=True))

    def _after_step(self, fresh: np.ndarray | None) -> None:
        for frames, latest in self._with_latest():
            frames[:, :-1] = frames[:, 1:]
            frames[:, -1] = latest
        if fresh is not None:
            self._refill(fresh)

    def _refill(self, games: Any) -> None:
        for frames, latest in self._with_latest():
            frames[games] = latest[games][:, None]

    def get_state(self) -> dict[str, Any] | None:
        state = self._engine.get_state()
        return state and {"engine": state, "frames": [frames.copy() for frames in self._frames]}

    def set_state(self, state: dict[str, Any]) -> None:
        self._engine.set_state(state["engine"])
        for frames, saved in zip(self._frames, state["frames"], strict=True):
            frames[...] = saved
