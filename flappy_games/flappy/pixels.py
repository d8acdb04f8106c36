"""Flappy Bird as small frames of all above the ground: drawn for the fast engine, or shrunk from PLE's screen."""

from typing import TYPE_CHECKING, Any

import numpy as np

from flappy_core.kernels import kernel
from flappy_core.resizing import resizing
from flappy_core.spec import Column, ObservationSpec
from flappy_games.flappy import rules
from flappy_games.flappy.engine import BIRD, LEVEL, TOPS, XS, FlappyEngine
from flappy_games.wrapping import ALL, EngineWrapper

if TYPE_CHECKING:
    from flappy_games.flappy.ple_engine import PleEngine

_PIPE_SHADE, _BIRD_SHADE = 100, 155  # which add up to white where they overlap


class Drawn(EngineWrapper):
    """Grey. A pixel is as bright as it is covered, so that it shows heights far finer than itself."""

    def __init__(self, engine: FlappyEngine, spec: ObservationSpec) -> None:
        super().__init__(engine, spec)
        self._state, self._numbers = engine.state, np.arange(len(engine.state))
        self._refill(ALL)

    def _refill(self, games: Any) -> None:
        _draw(self._state, self._numbers[games], self.observations)


class Filmed(EngineWrapper):
    """In colour."""

    def __init__(self, engine: "PleEngine", spec: ObservationSpec) -> None:
        super().__init__(engine, spec)
        self._screen, self._small = engine.screen, np.empty((1, *spec.columns[0].shape[:2], 4), np.uint8)
        self._resize = resizing(*(Column((), each.shape, "|u1") for each in (engine.screen(0), self._small[0])))
        self._refill(ALL)

    def _refill(self, games: Any) -> None:
        for game in np.arange(len(self.observations))[games].tolist():
            self._resize(self._screen(game), self._small)
            self.observations[game] = self._small[0, :, :, 2::-1]


@kernel(inline="always")
def _fill(frame: np.ndarray, left: float, right: float, top: float, bottom: float, shade: float) -> None:
    """A box, in the frame's own pixels."""
    for row in range(max(int(top), 0), min(int(np.ceil(bottom)), frame.shape[0])):
        covered = shade * (min(bottom, row + 1) - max(top, row))
        for column in range(max(int(left), 0), min(int(np.ceil(right)), frame.shape[1])):
            added = covered * (min(right, column + 1) - max(left, column))
            frame[row, column] = min(frame[row, column] + added + 0.5, 255)


@kernel
def _draw(state: np.ndarray, games: np.ndarray, frames: np.ndarray) -> None:
    for game in games:
        level, frame = (state[game, LEVEL], state[game, LEVEL + 1], state[game, LEVEL + 2]), frames[game]
        across, down = frame.shape[1] / level[0], frame.shape[0] / rules.ground_y(level)
        frame[:] = 0
        for pipe in range(3):
            left, top = (state[game, XS + pipe] - rules.PIPE_WIDTH / 2) * across, state[game, TOPS + pipe]
            right = left + rules.PIPE_WIDTH * across
            _fill(frame, left, right, 0.0, top * down, _PIPE_SHADE)
            _fill(frame, left, right, (top + level[2]) * down, float(frame.shape[0]), _PIPE_SHADE)
        left, top = (rules.bird_x(level) - rules.BIRD_WIDTH / 2) * across, state[game, BIRD] * down
        _fill(frame, left, left + rules.BIRD_WIDTH * across, top, top + rules.BIRD_HEIGHT * down, _BIRD_SHADE)
