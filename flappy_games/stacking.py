"""Frame stacking: any game, showing its last few observations side by side, oldest first."""

from dataclasses import replace
from typing import Any

import numpy as np

from flappy_core.policy.policy import Layer
from flappy_core.task import Task
from flappy_games.engine import Engine, Step
from flappy_games.flappy.level import Course


def stacked_task(task: Task, frames: int) -> Task:
    def repeated(layer: Layer) -> Layer:
        matrix = np.column_stack([np.kron(np.eye(frames), layer.matrix[:, :-1]), np.tile(layer.matrix[:, -1], frames)])
        return Layer.of(matrix, np.tile(layer.low, frames), np.tile(layer.high, frames))

    grid = task.grid and (frames * task.grid[0], task.grid[1])
    return replace(task, fixed=tuple(map(repeated, task.fixed)), names=(), grid=grid)


class Stacked(Engine):
    """An episode begins with its first observation in every frame."""

    def __init__(self, engine: Engine, frames: int) -> None:
        self.engine, self.unscored_crash_reward = engine, engine.unscored_crash_reward
        self._frames = np.repeat(engine.observations[:, None], frames, axis=1)
        self.observations = self._frames.reshape(len(self._frames), -1)

    def _push(self, step: Step, fresh: np.ndarray | None) -> Step:
        self._frames[:, :-1] = self._frames[:, 1:]
        self._frames[:, -1] = self.engine.observations
        if fresh is not None:
            self._refill(fresh)
        return step

    def _refill(self, games: Any) -> None:
        self._frames[games] = self.engine.observations[games][:, None]

    def step(self, actions: np.ndarray) -> Step:
        step = self.engine.step(actions)
        return self._push(step, step.idle)

    def step_or_reset(self, actions: np.ndarray, games: np.ndarray) -> Step:
        return self._push(self.engine.step_or_reset(actions, games), games)

    def reset(self, games: np.ndarray) -> None:
        self.engine.reset(games)
        self._refill(games)

    def follow(self, course: Course, games: np.ndarray | None = None) -> None:
        self.engine.follow(course, games)
        self._refill(slice(None) if games is None else games)

    def set_difficulty(self, difficulty: float) -> None:
        self.engine.set_difficulty(difficulty)

    def get_state(self) -> dict[str, Any] | None:
        state = self.engine.get_state()
        return state and {"engine": state, "frames": self._frames.copy()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.engine.set_state(state["engine"])
        self._frames[:] = state["frames"]

    def close(self) -> None:
        self.engine.close()
