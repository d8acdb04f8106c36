"""Whether any player can survive a level for ever: value iteration on the true game, against the worst gaps.

A state's value is one bit, safe or doomed. All states start safe, and sweeps backward through the pipes' loop remove
those with no safe move until nothing changes. Training never sees the result.
"""

from itertools import product

import numpy as np

from flappy_core.errors import InputError
from flappy_core.kernels import kernel
from flappy_games.flappy import rules
from flappy_games.flappy.level import Level
from flappy_games.flappy.proof.timeline import Stretch, timeline
from flappy_games.flappy.proof.velocities import inherited_velocities

_MOST_WORDS = 1 << 27
_ALL, _NONE = np.uint64(2**64 - 1), np.uint64(0)


class TooLargeError(InputError):
    """The level's table of values would not fit in a gibibyte."""


def survivable(level: Level) -> bool:
    # Knowing the second gap can only help, and costs a hundred times more.
    return survivable_seeing(level, 1) or survivable_seeing(level, 2)


def narrowest_gap(width: int, height: int) -> int | None:
    """A gap's tops include those of every wider gap, so whatever survives it survives the wider ones too."""
    gaps = [gap for gap in range(1, height + 1) if Level(width, height, gap).tops]
    if not gaps or not survivable(Level(width, height, gaps[-1])):
        return None
    low, high = 0, gaps[-1]
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if survivable_seeing(Level(width, height, middle), 1) else (middle, high)
    while high > 1 and survivable_seeing(Level(width, height, high - 1), 2):
        high -= 1
    return high


def survivable_seeing(level: Level, pipes_seen: int) -> bool:
    """For a player who knows the bird's whole state and the next `pipes_seen` gaps, from every inherited velocity."""
    if level.pipe_gap <= rules.BIRD_HEIGHT:
        return False
    line, game = timeline(level, pipes_seen), _Game(level)
    stretches = line.stretches
    if max(len(level.tops) ** max(s.carried - 1, 0) for s in stretches) * len(game.ys) * game.words > _MOST_WORDS:
        raise TooLargeError(f"{level} has too many states to solve")

    def back(values: np.ndarray, indices: range) -> np.ndarray:
        for index in reversed(indices):
            if not values.any():
                break
            values = game.back(stretches[index], stretches[line.after(index)].carried, values)
        return values

    shape = (len(level.tops),) * (stretches[line.loop].carried - 1) + (len(game.ys), game.words)
    values = np.broadcast_to(game.every_top, shape)
    while not np.array_equal(values, earlier := back(values, range(line.loop, len(stretches)))):
        values = earlier
    values = back(values, range(line.loop))
    return bool(values.any() and values[: game.starts, 0].all())


class _Game:
    """Values are (older gaps..., bird, words): one bit for each top of the newest gap that matters."""

    def __init__(self, level: Level) -> None:
        self._tops = len(level.tops)
        self.words = -(-self._tops // 64)
        self.every_top = self._pack(np.ones(self._tops, np.bool_))
        velocities = inherited_velocities(level).velocities
        self.starts = len(velocities)
        self.ys, self._moves = _flights(level.floats, np.array(velocities, np.float64))
        self._clear = _clearances(level.floats, level.tops[0], self._tops, int(self.ys.max()) + 1)
        self._clear_bits = self._pack(self._clear)

    def _pack(self, bits: np.ndarray) -> np.ndarray:
        padded = np.zeros((*bits.shape[:-1], 64 * self.words), np.bool_)
        padded[..., : self._tops] = bits
        return np.packbits(padded, axis=-1, bitorder="little").view(np.uint64)

    def back(self, stretch: Stretch, kept: int, values: np.ndarray) -> np.ndarray:
        """From the values at a stretch's end, where `kept` gaps still matter, to those at its start."""
        older, carried = len(stretch.pipes) - 1, stretch.carried
        touching = stretch.touching[:, stretch.pipes]
        shape = (self._tops,) * (carried - 1) + (len(self.ys), self.words)
        result = np.broadcast_to(self.every_top, shape).copy()
        for tops in product(range(self._tops), repeat=older):
            end = values[tops[older - (kept - 1) :] if kept > 1 else ()]
            clear = self._clear[:, tops].T.copy()
            safe = _sweep(end.copy(), self.ys, self._moves, touching, clear, self._clear_bits)
            if carried == len(stretch.pipes):
                result[tops] = safe
                continue
            doomed = (safe != self.every_top).any(1)  # by some choice of the newest gap
            if carried:
                word, bit = divmod(tops[carried - 1], 64)
                result[tops[: carried - 1]][doomed, word] &= ~np.uint64(1 << bit)
            else:
                result[doomed] = 0
        return result


@kernel(nogil=True)
def _flights(level: rules.Triple, velocities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the birds that can occur, starts first. Gives each one's y, and the bird after each action or -1."""
    xs = rules.start(level, 0.0)[1]
    birds = [rules.start(level, velocity)[0] for velocity in velocities]
    numbers = {bird: number for number, bird in enumerate(birds)}
    moves: list[int] = []
    while len(moves) < 2 * len(birds):
        after, _, _, crashed, _ = rules.step(level, birds[len(moves) // 2], xs, xs, len(moves) % 2 == 1)
        if not crashed and after not in numbers:
            numbers[after] = len(birds)
            birds.append(after)
        moves.append(-1 if crashed else numbers[after])
    return np.array([max(int(bird[0]), 0) for bird in birds]), np.array(moves).reshape(-1, 2)


@kernel(nogil=True)
def _clearances(level: rules.Triple, first_top: int, tops: int, heights: int) -> np.ndarray:
    """(y, top): whether a bird inside a pipe is clear of it."""
    clear = np.empty((heights, tops), np.bool_)
    xs = (rules.bird_x(level), np.inf, np.inf)
    for y in range(heights):
        for top in range(tops):
            bird = (float(y), 0.0, rules.GLIDING)
            clear[y, top] = not rules.step(level, bird, xs, (float(first_top + top), 0.0, 0.0), False)[3]
    return clear


@kernel(nogil=True)
def _sweep(
    safe: np.ndarray, ys: np.ndarray, moves: np.ndarray, touching: np.ndarray, clear: np.ndarray, newest: np.ndarray
) -> np.ndarray:
    """Back through a stretch's steps. `clear` is (older pipe, y), and `newest` is (y, words)."""
    earlier = np.empty_like(safe)
    for step in range(len(touching) - 1, -1, -1):
        for bird in range(len(ys)):
            y, glide, flap = ys[bird], moves[bird, 0], moves[bird, 1]
            alive = glide >= 0
            for pipe in range(len(clear)):
                alive &= clear[pipe, y] or not touching[step, pipe]
            for word in range(safe.shape[1]):
                fits = newest[y, word] if touching[step, len(clear)] else _ALL
                earlier[bird, word] = (safe[glide, word] | safe[flap, word]) & fits if alive else _NONE
        safe, earlier = earlier, safe
    return safe
