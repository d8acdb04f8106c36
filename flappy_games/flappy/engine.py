"""The fast engine: many games of PLE's Flappy Bird, stepped in one compiled call."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from flappy_core.kernels import kernel
from flappy_games.engine import ArrayEngine, Engine, Step
from flappy_games.flappy import rules
from flappy_games.flappy.level import OBSERVATION_NAMES, Course, Level, top_range
from flappy_games.streams import new_streams, uniform

# A game's state is one row: its level, bird, pipe centres and gap tops, three values each.
LEVEL, BIRD, XS, TOPS, STATE_SIZE = 0, 3, 6, 9, 12
VELOCITY = BIRD + 1

LevelSource = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From (N, 3) uniform draws and (N,) difficulties to (N, 3) levels."""

_top_range = kernel(top_range, inline="always")


class FlappyStarts(Engine):
    """Both engines can start on a scripted course, or in states such as the proof's check gives."""

    unscored_terminal_reward = rules.CRASH_REWARD

    def start(self, games: np.ndarray, starts: Course | np.ndarray) -> None:
        if isinstance(starts, Course):
            self.follow(starts, games)
        else:
            self.place(games, starts)

    @abstractmethod
    def follow(self, course: Course, games: np.ndarray | None = None) -> None:
        """Start each game of a boolean mask, or all of them, on the course."""

    @abstractmethod
    def place(self, games: np.ndarray, states: np.ndarray) -> None:
        """Put each game of a boolean mask into one of `states`."""


class FlappyEngine(FlappyStarts, ArrayEngine):
    def __init__(self, level: Level, games: int, seed: np.random.SeedSequence, levels: LevelSource | None = None):
        self.state = np.zeros((games, STATE_SIZE))
        self.state[:, LEVEL:BIRD] = level
        self.observations = np.empty((games, len(OBSERVATION_NAMES)), np.float32)
        self.streams = new_streams(games, seed)
        self._levels = levels
        self._difficulty = np.ones(games) if levels is None else np.zeros(games)
        self._scripts = np.empty((games, 0))  # each game's scripted tops, last first
        self._scripted = np.zeros(games, np.int64)  # gaps of the script that each game has still to draw
        self._result = Step(np.empty(games, np.float32), np.empty(games, np.bool_))
        self.reset(np.ones(games, np.bool_))

    def step(self, actions: np.ndarray) -> Step:
        rewards, crashed = self._result[:2]
        _step(self.state, self.streams, self._scripts, self._scripted, actions, self.observations, rewards, crashed)
        return self._result

    def reset(self, games: np.ndarray) -> None:
        self._scripted[games] = 0
        if self._levels is not None:
            draws = _draw(self.streams, np.flatnonzero(games), 3)
            self.state[games, LEVEL:BIRD] = self._levels(draws, self._difficulty[games])
        _reset(self.state, self.streams, self._scripts, self._scripted, games, self.observations)

    def follow(self, course: Course, games: np.ndarray | None = None) -> None:
        games = np.ones(len(self.state), np.bool_) if games is None else games
        count = len(course.gaps)
        self._scripts = np.pad(self._scripts, ((0, 0), (0, max(count - self._scripts.shape[1], 0))))
        self._scripts[games, :count], self._scripted[games] = course.gaps[::-1], count
        self.state[games, VELOCITY] = course.velocity
        _reset(self.state, self.streams, self._scripts, self._scripted, games, self.observations)

    def set_difficulty(self, difficulty: float) -> None:
        self._difficulty[:] = difficulty

    def scene(self, game: int) -> np.ndarray:
        return self.state[game]

    def place(self, games: np.ndarray, states: np.ndarray) -> None:
        self.state[games] = states
        _observe_games(self.state, games, self.observations)

    def arrays(self) -> dict[str, np.ndarray]:
        played = {"state": self.state, "observations": self.observations, "streams": self.streams}
        return played | {"difficulty": self._difficulty, "scripts": self._scripts, "scripted": self._scripted}


@kernel(inline="always")
def _triple(state: np.ndarray, game: int, first: int) -> rules.Triple:
    return state[game, first], state[game, first + 1], state[game, first + 2]


@kernel(inline="always")
def _store(state: np.ndarray, game: int, first: int, values: rules.Triple) -> None:
    state[game, first], state[game, first + 1], state[game, first + 2] = values


@kernel(inline="always")
def _observe(state: np.ndarray, game: int, observations: np.ndarray) -> None:
    level, bird = _triple(state, game, LEVEL), _triple(state, game, BIRD)
    rules.observe(level, bird, _triple(state, game, XS), _triple(state, game, TOPS), observations, game)


@kernel
def draw_top(height: float, gap: float, streams: np.ndarray, game: int) -> float:
    low, high = _top_range(height, gap)
    return low + np.floor(uniform(streams, game) * (high - low + 1))


@kernel
def _next_top(state: np.ndarray, streams: np.ndarray, scripts: np.ndarray, scripted: np.ndarray, game: int) -> float:
    if scripted[game]:
        scripted[game] -= 1
        return scripts[game, scripted[game]]
    return draw_top(state[game, LEVEL + 1], state[game, LEVEL + 2], streams, game)


@kernel
def _step(
    state: np.ndarray,
    streams: np.ndarray,
    scripts: np.ndarray,
    scripted: np.ndarray,
    actions: np.ndarray,
    observations: np.ndarray,
    rewards: np.ndarray,
    crashed: np.ndarray,
) -> None:
    for game in range(len(state)):
        level, tops = _triple(state, game, LEVEL), _triple(state, game, TOPS)
        bird, xs, rewards[game], crashed[game], recycled = rules.step(
            level, _triple(state, game, BIRD), _triple(state, game, XS), tops, actions[game] == 1
        )
        _store(state, game, BIRD, bird)
        _store(state, game, XS, xs)
        if recycled >= 0:
            state[game, TOPS + recycled] = _next_top(state, streams, scripts, scripted, game)
        rules.observe(level, bird, xs, _triple(state, game, TOPS), observations, game)


@kernel
def _reset(
    state: np.ndarray,
    streams: np.ndarray,
    scripts: np.ndarray,
    scripted: np.ndarray,
    games: np.ndarray,
    observations: np.ndarray,
) -> None:
    for game in range(len(state)):
        if games[game]:
            bird, xs = rules.start(_triple(state, game, LEVEL), state[game, VELOCITY])
            _store(state, game, BIRD, bird)
            _store(state, game, XS, xs)
            for pipe in range(3):
                state[game, TOPS + pipe] = _next_top(state, streams, scripts, scripted, game)
    _observe_games(state, games, observations)


@kernel
def _observe_games(state: np.ndarray, games: np.ndarray, observations: np.ndarray) -> None:
    for game in range(len(state)):
        if games[game]:
            _observe(state, game, observations)


@kernel
def _draw(streams: np.ndarray, games: np.ndarray, count: int) -> np.ndarray:
    draws = np.empty((len(games), count))
    for row, game in enumerate(games):
        for column in range(count):
            draws[row, column] = uniform(streams, game)
    return draws
