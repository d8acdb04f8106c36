"""The bars game: a point in the unit square, y upward, that dodges bars on the floor and the ceiling.

Heights and velocities of the bird are whole numbers of 0.05, and a bar's place is its age, so no float is ever compared
with a threshold that it should equal.
"""

import math

import numpy as np

from flappy_core.kernels import kernel
from flappy_games.bars.features import BARS_AHEAD, observation_size
from flappy_games.engine import ArrayEngine, Step
from flappy_games.settings import GameSettings
from flappy_games.streams import new_streams, uniform

UNITS = 20  # of height in the unit square
DANGER_FROM, PASSED_AT, GONE_AT = 10, 12, 22  # ages of a bar

HEIGHT, VELOCITY, SPEED, BARS = range(4)  # a game's state, with how many bars it has
AGE, SIZE, ON_FLOOR = range(3)  # a bar, oldest first; an age of -1 marks the lack of one


class BarsEngine(ArrayEngine):
    def __init__(self, game: GameSettings, games: int, seed: np.random.SeedSequence, training: bool = False) -> None:
        self._game = game
        self._ease = game.first_ease(training)
        self._view = 0 if game.bars_view == "corridor" else game.field_of_view
        self.state = np.zeros((games, 4))
        self.bars = np.zeros((games, GONE_AT + 1, 3))
        self.queue = np.zeros((games, 2, 3))  # the bar that entered last, and the one that waits to
        self.streams = new_streams(games, seed)
        self.observations = np.zeros((games, observation_size(game)), np.float32)
        self._speeds = np.full(games, 1 / self._ease)
        self._result = Step(np.empty(games, np.float32), np.empty(games, np.bool_))
        self.reset(np.ones(games, np.bool_))

    def step(self, actions: np.ndarray) -> Step:
        _move(self.state, self.bars, actions, self._result.rewards, self._result.terminated)
        _spawn(self.state, self.bars, self.queue, self.streams, self._game.bar_probability, self._game.max_height)
        _observe(self.state, self.bars, self._view, self.observations)
        return self._result

    def reset(self, games: np.ndarray) -> None:
        self.state[games] = UNITS // 2, 0, 0, 0
        self.state[games, SPEED], self.queue[games, :, AGE] = self._speeds[games], -1
        _observe(self.state, self.bars, self._view, self.observations)

    def set_difficulty(self, difficulty: float) -> None:
        self._speeds[:] = 1 / (1 + (self._ease - 1) * (1 - difficulty))

    def scene(self, game: int) -> tuple[np.ndarray, np.ndarray]:
        return self.state[game], self.bars[game]

    def arrays(self) -> dict[str, np.ndarray]:
        played = {"state": self.state, "bars": self.bars, "queue": self.queue, "streams": self.streams}
        return played | {"observations": self.observations, "speeds": self._speeds}


@kernel(inline="always")
def blocks(size: float, on_floor: float, height: float) -> bool:
    """Whether a dangerous bar kills a bird at this height."""
    y = height / UNITS
    return y < size if on_floor else y > 1 - size


@kernel
def _move(state: np.ndarray, bars: np.ndarray, actions: np.ndarray, rewards: np.ndarray, crashed: np.ndarray) -> None:
    for game in range(len(state)):
        state[game, VELOCITY] += 2 * actions[game] - 1
        state[game, HEIGHT] += state[game, VELOCITY]
        height, speed = state[game, HEIGHT], state[game, SPEED]
        crash, points, kept = not 0 < height < UNITS, 0, 0
        for bar in range(int(state[game, BARS])):
            before, size, on_floor = bars[game, bar, AGE], bars[game, bar, SIZE], bars[game, bar, ON_FLOOR]
            age = before + speed
            crash |= age >= DANGER_FROM and before < PASSED_AT and blocks(size, on_floor, height)
            points += before < PASSED_AT <= age
            bars[game, kept, AGE], bars[game, kept, SIZE], bars[game, kept, ON_FLOOR] = age, size, on_floor
            kept += age < GONE_AT
        state[game, BARS], crashed[game], rewards[game] = kept, crash, -1 if crash else points


@kernel
def wait_between(last_size: float, last_on_floor: float, size: float, on_floor: float) -> float:
    """The steps that a bar has to leave after the one before it."""
    if on_floor != last_on_floor and size + last_size <= 1:
        return 1
    climb = abs(size - last_size) if on_floor == last_on_floor else size + last_size - 1
    return 3 + round(math.sqrt(climb * UNITS))


@kernel
def _spawn(
    state: np.ndarray, bars: np.ndarray, queue: np.ndarray, streams: np.ndarray, probability: float, tallest: float
) -> None:
    for game in range(len(state)):
        last, waiting, speed = queue[game, 0], queue[game, 1], state[game, SPEED]
        if last[AGE] >= 0:
            last[AGE] += speed
        if waiting[AGE] < 0 and uniform(streams, game) < probability * speed:
            waiting[AGE], waiting[SIZE] = 0, uniform(streams, game) * tallest
            waiting[ON_FLOOR] = uniform(streams, game) < 0.5
        if waiting[AGE] < 0:
            continue
        if last[AGE] < 0 or last[AGE] >= wait_between(last[SIZE], last[ON_FLOOR], waiting[SIZE], waiting[ON_FLOOR]):
            for field in range(3):
                bars[game, int(state[game, BARS]), field] = last[field] = waiting[field]
            state[game, BARS] += 1
            waiting[AGE] = -1


@kernel
def _observe(state: np.ndarray, bars: np.ndarray, field_of_view: int, observations: np.ndarray) -> None:
    """A row for the bird, then one for each of the nearest bars; or with no field of view, the corridor that they
    leave.
    """
    observations[:] = 0
    for game in range(len(state)):
        out, y, speed = observations[game], state[game, HEIGHT] / UNITS, state[game, SPEED]
        out[0], out[1], out[2], out[3] = 0.5, y, speed / UNITS, state[game, VELOCITY] / UNITS
        if not field_of_view:
            out[4 + BARS_AHEAD :] = 1
        shown = 0
        for bar in range(int(state[game, BARS])):
            age, size, on_floor = bars[game, bar, AGE], bars[game, bar, SIZE], bars[game, bar, ON_FLOOR]
            edge = size if on_floor else 1 - size
            if age >= PASSED_AT:
                continue
            if shown < field_of_view:
                shown += 1
                out[4 * shown], out[4 * shown + 1] = 1, 0.5 - age / UNITS
                out[4 * shown + 2], out[4 * shown + 3] = edge - y, on_floor
            elif not field_of_view:
                for ahead in range(max(DANGER_FROM - 1 - int(age), 0), PASSED_AT - int(age)):
                    if on_floor:
                        out[4 + ahead] = max(out[4 + ahead], edge)
                    else:
                        out[4 + BARS_AHEAD + ahead] = min(out[4 + BARS_AHEAD + ahead], edge)


def stable_actions(observations: np.ndarray) -> np.ndarray:
    """The study's baseline, which ignores the bars: push when at or below the middle and not rising."""
    return ((observations[:, 1] <= 0.5) & (observations[:, 3] <= 0)).astype(np.int64)
