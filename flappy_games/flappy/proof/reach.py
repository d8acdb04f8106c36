"""Every state that a way of playing can reach, over every sequence of gaps, explored to a fixed point."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from flappy_core.kernels import kernel
from flappy_games.flappy import rules
from flappy_games.flappy.level import OBSERVATION_NAMES, Course, Level
from flappy_games.flappy.proof.timeline import Stretch, timeline

# A state within a stretch: the bird, its row in a table of gap tops, and the entry to the stretch that led to it.
_Y, _VELOCITY, _WING, _GAPS, _ENTRY = range(5)
# An entry: the bird, then the entry before it, the stretch that it enters, and the tops during the stretch before.
_PARENT, _STRETCH, _TOPS = 3, 4, 5
_UNKNOWN = -1

_REMEMBERED_BYTES = 256 << 20  # for states inside stretches; beyond it they may be explored, and counted, again
_ENTRY_BYTES = 1 << 30
_MOST_AT_ONCE = 1 << 21


class OutOfMemoryError(Exception):
    """The level has more states than the search may hold."""


@dataclass(frozen=True)
class Crash:
    entry: int
    tops: tuple[int, ...]


class Search:
    def __init__(
        self, level: Level, pipes_seen: int, velocities: Sequence[int], moves: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """`moves` gives, for each observation, the actions to follow: bit 0 to glide and bit 1 to flap."""
        self._level, self._moves = level, moves
        self._timeline = timeline(level, pipes_seen)
        self._slowest = min(velocities) - 8
        self._heights = int(rules.ground_y(level.floats)) + 2
        self._words = (max(*velocities, 10) - self._slowest + 1) * 2 * self._heights // 64 + 1
        self._entered: dict[int, np.ndarray] = {}
        self._remembered: dict[tuple[int, ...], np.ndarray] = {}
        self._held = {"entries": 0, "remembered": 0}
        self._entries = np.empty((1024, _TOPS + 3), np.int32)
        self._count = 0
        self._waiting: list[list[np.ndarray]] = [[] for _ in self._timeline.stretches]
        birds = np.array([rules.start(level.floats, float(velocity))[0] for velocity in velocities])
        self._enter(0, birds, np.full(len(birds), _UNKNOWN), np.full((len(birds), 3), _UNKNOWN))
        self.states = 0
        self.crashes: list[Crash] = []

    def run(self) -> Generator[float, None, None]:
        """Yields after each step a rough share of the work done. Crashes gather in `crashes` as it goes."""
        stretches, index, visits = self._timeline.stretches, 0, 0
        while any(self._waiting):
            if self._waiting[index]:
                entries = np.concatenate(self._waiting[index])
                self._waiting[index] = []
                for share in self._explore(index, entries):
                    done = (visits + share) / len(stretches)  # later laps hold only what the first one missed
                    yield 0.8 * done if done <= 1 else 1 - 0.2 / done**2
            index, visits = self._timeline.after(index), visits + 1

    def _explore(self, index: int, entries: np.ndarray) -> Generator[float, None, None]:
        """Fly through a stretch in groups that differ only in the newest gap, which bounds the memory."""
        stretch, choices = self._timeline.stretches[index], self._level.tops
        carried = self._entries[entries, _TOPS:][:, stretch.pipes[: stretch.carried]]
        order = np.argsort(self._rank(carried), kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self._rank(carried[order]))) + 1)
        fresh = len(stretch.pipes) - stretch.carried
        total = len(groups) * len(choices) ** max(fresh - 1, 0)
        for done, (group, drawn) in enumerate(product(groups, product(choices, repeat=max(fresh - 1, 0)))):
            known = (*carried[group[0]].tolist(), *drawn)
            tops = np.full((len(choices) if fresh else 1, 3), _UNKNOWN, np.int32)
            tops[:, stretch.pipes[: len(known)]] = known
            if fresh:
                tops[:, stretch.pipes[-1]] = choices
            seen = self._seen(index, known, len(tops))
            for part in np.array_split(entries[group], -(-len(group) * len(tops) // _MOST_AT_ONCE)):
                for step in self._fly(index, part, tops, seen):
                    yield (done + step / len(stretch.xs)) / total

    def _fly(
        self, index: int, entries: np.ndarray, tops: np.ndarray, seen: np.ndarray | None
    ) -> Generator[int, None, None]:
        stretch, after = self._timeline.stretches[index], self._timeline.after(index)
        following = self._timeline.stretches[after]
        states: np.ndarray = np.empty((len(tops), len(entries), 5), np.int32)
        states[:, :, :_GAPS] = self._entries[entries, :_GAPS]
        states[:, :, _GAPS], states[:, :, _ENTRY] = np.arange(len(tops))[:, None], entries
        states = states.reshape(-1, 5)
        level, table = self._level.floats, tops.astype(np.float64)
        for step, xs in enumerate(stretch.xs):
            self.states += len(states)
            moves = self._moves(_observe(level, xs, table, states))
            if step + 1 == len(stretch.xs):
                marks, rows = self._entry_marks(after), self._rank(tops[:, following.pipes[: following.carried]])
            else:
                marks = np.zeros((len(tops), self._words), np.uint64) if seen is None else seen[step]
                rows = np.arange(len(tops))
            states, crashed = _advance(level, xs, table, states, moves, marks, rows, self._slowest, self._heights)
            sample = crashed[:: len(crashed) // 256 + 1]
            self.crashes += [Crash(entry, tuple(tops[gaps].tolist())) for gaps, entry in sample[:, _GAPS:].tolist()]
            yield step
            if not len(states):
                return
        self._enter(after, states[:, :_GAPS], states[:, _ENTRY], tops[states[:, _GAPS]])

    def _rank(self, tops: np.ndarray) -> np.ndarray:
        """A number for each combination of (N, pipes) tops."""
        choices = self._level.tops
        return (tops - choices[0]) @ len(choices) ** np.arange(tops.shape[1])

    def _seen(self, index: int, known: tuple[int, ...], rows: int) -> np.ndarray | None:
        """Marks of the states that earlier laps reached inside a stretch, while there is room for them."""
        shape = (len(self._timeline.stretches[index].xs), rows, self._words)
        key, size = (index, *known), 8 * shape[0] * rows * self._words
        if 8 * rows * self._words > _ENTRY_BYTES:
            raise OutOfMemoryError
        if index >= self._timeline.loop and key not in self._remembered:
            if self._held["remembered"] + size > _REMEMBERED_BYTES:
                return None
            self._held["remembered"] += size
            self._remembered[key] = np.zeros(shape, np.uint64)
        return self._remembered.get(key)

    def _entry_marks(self, index: int) -> np.ndarray:
        if index not in self._entered:
            rows = len(self._level.tops) ** self._timeline.stretches[index].carried
            self._hold(8 * rows * self._words)
            self._entered[index] = np.zeros((rows, self._words), np.uint64)
        return self._entered[index]

    def _hold(self, size: int) -> None:
        self._held["entries"] += size
        if self._held["entries"] > _ENTRY_BYTES:
            raise OutOfMemoryError

    def _enter(self, index: int, birds: np.ndarray, parents: np.ndarray, tops: np.ndarray) -> None:
        first, self._count = self._count, self._count + len(birds)
        if self._count > len(self._entries):
            self._hold((2 * self._count - len(self._entries)) * self._entries[0].nbytes)
            self._entries = np.resize(self._entries, (2 * self._count, self._entries.shape[1]))
        self._entries[first : self._count] = np.column_stack([birds, parents, np.full(len(birds), index), tops])
        self._waiting[index].append(np.arange(first, self._count))

    def _history(self, crash: Crash) -> Iterator[tuple[list[int], Stretch, Sequence[int]]]:
        """From the crash back to the start: the bird as it entered each stretch, the stretch, and its tops."""
        number, tops = crash.entry, crash.tops
        while number != _UNKNOWN:
            entry = self._entries[number].tolist()
            yield entry[:_PARENT], self._timeline.stretches[entry[_STRETCH]], tops
            number, tops = entry[_PARENT], entry[_TOPS:]

    def course(self, crash: Crash) -> tuple[Course, int]:
        """The course that leads to a crash, and the most steps that it takes."""
        history = list(self._history(crash))[::-1]
        gaps = [tops[pipe] for _, stretch, tops in history for pipe in stretch.pipes[stretch.carried :]]
        steps = sum(len(stretch.xs) for _, stretch, _ in history)
        return Course(self._level, gaps, history[0][0][_VELOCITY]), steps

    def run_ups(self, crash: Crash, rng: np.random.Generator) -> list[list[float]]:
        """The fast engine's states at the start of the crash's stretch, and of each one back to the pipe before."""
        filled = rng.integers(self._level.tops.start, self._level.tops.stop, 3).tolist()
        states, steps = [], 0
        for bird, stretch, tops in self._history(crash):
            filled = [later if top == _UNKNOWN else top for top, later in zip(tops, filled, strict=True)]
            states.append([*self._level, *bird, *stretch.xs[0], *filled])
            steps += len(stretch.xs)
            if steps > 50:
                break
        return states


_OBSERVATION_SIZE = len(OBSERVATION_NAMES)


@kernel(inline="always")
def _unpack(states: np.ndarray, item: int, table: np.ndarray) -> tuple[rules.Triple, rules.Triple]:
    row = states[item, _GAPS]
    bird = np.float64(states[item, _Y]), np.float64(states[item, _VELOCITY]), np.float64(states[item, _WING])
    return bird, (table[row, 0], table[row, 1], table[row, 2])


@kernel
def _observe(level: rules.Triple, xs: rules.Triple, table: np.ndarray, states: np.ndarray) -> np.ndarray:
    observations = np.empty((len(states), _OBSERVATION_SIZE), np.float32)
    for item in range(len(states)):
        bird, tops = _unpack(states, item, table)
        rules.observe(level, bird, xs, tops, observations, item)
    return observations


@kernel
def _advance(
    level: rules.Triple,
    xs: rules.Triple,
    table: np.ndarray,
    states: np.ndarray,
    moves: np.ndarray,
    marks: np.ndarray,
    rows: np.ndarray,
    slowest: int,
    heights: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Make each state's moves. Gives the states not marked before, which it marks, and those that crashed."""
    reached, crashes = np.empty((2 * len(states), 5), np.int32), np.zeros(len(states), np.bool_)
    count = 0
    for item in range(len(states)):
        bird, tops = _unpack(states, item, table)
        for flap in range(1 - (moves[item] & 1), 1 + (moves[item] >> 1)):
            (y, velocity, wing), _, _, crashed, _ = rules.step(level, bird, xs, tops, flap == 1)
            if crashed:
                crashes[item] = True
                continue
            # Birds off the screen share a mark, since each of them crashes in its next step.
            bit = ((int(velocity) - slowest) * 2 + int(wing)) * heights + min(max(int(y), 0), heights - 1)
            row, mask = rows[states[item, _GAPS]], np.uint64(1) << np.uint64(bit & 63)
            word = marks[row, bit >> 6]
            marks[row, bit >> 6] = word | mask
            reached[count, _Y], reached[count, _VELOCITY], reached[count, _WING] = y, velocity, wing
            reached[count, _GAPS], reached[count, _ENTRY] = states[item, _GAPS], states[item, _ENTRY]
            count += (word & mask) == 0
    return reached[:count], states[np.flatnonzero(crashes)]
