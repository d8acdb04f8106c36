"""Greedy games, played to their end: all at once, or in turn on a few copies of an environment."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flappy_core.policy.policy import Policy
from flappy_core.transitions import TERMINATED
from flappy_games.engine import Engine
from flappy_games.episodes import Episodes
from flappy_games.game import MOST_COPIES, SLOW_STEP, Game

_SLICE_SECONDS = 0.05
_BEYOND = 10  # times the usual limit, for which one game may go on to find out whether it ends by itself


@dataclass
class Results:
    """Of a sequence of games, in its order. One that ends early waits for those before it, so any start is unbiased."""

    returns: list[float] = field(default_factory=list)
    steps: int = 0
    terminations: int = 0
    cut: int = 0
    """Games that the limit on steps stopped."""
    mean: float = 0.0
    _squares: float = 0.0

    def __len__(self) -> int:
        return len(self.returns)

    def add(self, score: float, length: int, terminated: bool, cut: bool) -> None:
        self.returns.append(score)
        self.steps, self.terminations, self.cut = self.steps + length, self.terminations + terminated, self.cut + cut
        change = score - self.mean
        self.mean += change / len(self)
        self._squares += change * (score - self.mean)

    @property
    def error(self) -> float:
        """The standard error of the mean."""
        return math.sqrt(self._squares) / max(len(self), 1)

    def statistics(self) -> dict[str, Any]:
        measures = {"mean": np.mean, "std": np.std, "median": np.median, "min": np.min, "max": np.max}
        figures = {name: float(measure(self.returns)) for name, measure in measures.items()}  # type: ignore[operator]
        return figures | {"episodes": len(self), "crashes": self.terminations}


def play_games(
    policy: Policy,
    engine: Engine,
    results: Results,
    max_score: float | None,
    max_steps: int | None,
    needed: float | None = None,
) -> Iterator[float]:
    """Play one episode in each game, yielding the share done now and then.

    Games are stopped where they stand once a `needed` mean is out of reach.
    """
    games = len(engine.observations)
    episodes = Episodes(games, engine.unscored_terminal_reward, max_steps, max_score)
    finished, scores = episodes.uncounted, episodes.final_scores
    lengths, terminated = np.zeros(games, np.int64), np.zeros(games, np.bool_)
    left, steps, added = games, 0, 0
    while left:
        pause = time.monotonic() + _SLICE_SECONDS
        with engine.playing():
            while left:
                steps += 1
                if episodes.record(engine.step(policy.act(engine.observations, engine.masks))):
                    new = episodes.ended & ~finished
                    lengths[new], terminated[new] = steps, episodes.endings[new] == TERMINATED
                    finished |= new
                    left = games - int(episodes.totals[0])
                    engine.reset(episodes.ended)  # finished games play on, unscored, since the engine steps them all
                if needed and max_score and steps % 32 == 0 and scores.sum() + left * max_score < needed * games:
                    scores[~finished], lengths[~finished], left = episodes.scores[~finished], steps, 0
                elif time.monotonic() > pause:
                    break
        whole = int(finished.argmin()) if left else games
        for score, length, ended in zip(*(x[added:whole].tolist() for x in (scores, lengths, terminated)), strict=True):
            results.add(score, length, ended, length == max_steps and not ended)
        added = whole
        if left:
            by_score = episodes.scores[~finished].mean() / max_score if max_score else 0.0
            yield max(1 - left / games, by_score, steps / max_steps if max_steps else 0.0)


@dataclass(frozen=True)
class Match:
    """Which games to play."""

    seed: np.random.SeedSequence
    games: int
    max_score: float | None = None
    max_steps: int | None = None
    """In place of the game's own limit."""
    enough: Callable[[Results], bool] | None = None
    """Ends it before `games`. It is asked after each game, or each `batch` where they are played at once."""
    batch: int | None = None
    needed: float | None = None
    start: Any = None
    """A scripted one, for `Engine.start`."""


class Scorer:
    """Keeps its copies of an environment from one match to the next, since making one may be slow."""

    def __init__(self, game: Game, seed: np.random.SeedSequence, copies: int = MOST_COPIES) -> None:
        self._game = game
        # More copies of a slow one would only leave more games unfinished when time is up.
        self._copies = 1 if game.pace.step > SLOW_STEP else min(copies, game.settings.env_copies or copies)
        self._open_ended = game.scoring.open_ended
        self._engine = game.sleeping_engine(self._copies, seed)
        self.lost = 0
        """Games in turn that are passed over, since the environment failed during them."""

    def play(self, policy: Policy, match: Match, results: Results, in_turn: bool = False) -> Iterator[float]:
        """Adds to `results`, so that a match that is dropped or fails keeps the games that were finished."""
        play = self._at_once if self._engine is None or (self._game.steps_together and not in_turn) else self._in_turn
        limit = match.max_steps or self._game.scoring.max_steps
        if self._open_ended and limit and not match.max_steps:
            enough = match.enough or (lambda _: False)
            scouting = replace(match, enough=lambda results: results.cut > 0 or enough(results))
            yield from play(policy, scouting, results, _BEYOND * limit)
            if not results.cut:
                return
            self._open_ended = False
            vars(results).update(vars(Results()))
        yield from play(policy, match, results, limit)

    def _at_once(self, policy: Policy, match: Match, results: Results, limit: int | None) -> Iterator[float]:
        while len(results) < match.games and not (results and match.enough and match.enough(results)):
            seed = child_seed(match.seed, len(results), self.lost) if results or self.lost else match.seed
            games = min(match.batch or match.games, self._game.games_at_once or match.games, match.games - len(results))
            with closing(self._game.engine(games, seed)) as engine:
                if match.start:
                    engine.start(np.ones(len(engine.observations), np.bool_), match.start)
                yield from play_games(policy, engine, results, match.max_score, limit, match.needed)

    def _in_turn(self, policy: Policy, match: Match, results: Results, limit: int | None) -> Iterator[float]:
        """A game has its own seed, so the results do not depend on how many copies play."""
        engine = self._engine
        assert engine is not None
        episodes = Episodes(self._copies, engine.unscored_terminal_reward, limit, match.max_score)
        playing: dict[int, tuple[int, int]] = {}  # for each copy, its game's number and the step at which that began
        waiting: dict[int, tuple[float, int, bool, bool]] = {}
        dealt, steps, first_seed = len(results), 0, int(match.seed.generate_state(1)[0])
        for copy in range(self._copies):
            engine.rest(copy)
        while True:
            pause = time.monotonic() + _SLICE_SECONDS
            with engine.playing():
                while time.monotonic() < pause:
                    width = min(self._copies, 1 + len(results) // 3)  # so that few are under way if the match ends
                    for copy in range(width) if len(playing) < width else ():
                        if copy not in playing and dealt < min(match.games, len(results) + 2 * width):
                            playing[copy], dealt = (dealt, steps), dealt + 1
                            engine.wake(copy, (first_seed + dealt + self.lost) % (2**31 - 1))
                    steps += 1
                    if not episodes.record(engine.step(policy.act(engine.observations, engine.masks))):
                        continue
                    for copy in np.flatnonzero(episodes.ended).tolist():
                        (number, began), terminated = playing.pop(copy), bool(episodes.endings[copy] == TERMINATED)
                        cut = steps - began == limit and not terminated
                        waiting[number] = float(episodes.final_scores[copy]), steps - began, terminated, cut
                        engine.rest(copy)
                    while len(results) in waiting:
                        results.add(*waiting.pop(len(results)))
                        if len(results) == match.games or (match.enough and match.enough(results)):
                            return
            yield len(results) / match.games

    def close(self) -> None:
        """It can play again, with new copies."""
        if self._engine:
            self._engine.close()


def child_seed(seed: np.random.SeedSequence, *key: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))
