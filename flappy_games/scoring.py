"""Greedy games, played to their end."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

import numpy as np

from flappy_core.policy.policy import Policy
from flappy_games.engine import Engine

T = TypeVar("T")


def play_games(
    policy: Policy, engine: Engine, max_score: float | None, max_steps: int | None, needed: float | None = None
) -> Generator[float, None, dict[str, Any]]:
    """Play one episode in each game, yielding the share done now and then, and return the scores' statistics.

    Games are stopped where they stand once a `needed` mean is out of reach.
    """
    games = len(engine.observations)
    totals, scores = np.zeros(games), np.zeros(games)
    playing, crashes = np.ones(games, np.bool_), np.zeros(games, np.bool_)
    left, steps = games, 0
    while left:
        step = engine.step(policy.act(engine.observations))
        steps += 1
        totals += step.rewards
        over = step.crashed if step.timed_out is None else step.crashed | step.timed_out
        if np.count_nonzero(over):
            engine.reset(over)  # finished games play on, unscored, since the engine steps them all
        stopped = over if max_score is None else over | (totals >= max_score)
        stopped = playing.copy() if steps == max_steps else stopped & playing
        if count := np.count_nonzero(stopped):
            crashes |= stopped & step.crashed
            scores[stopped] = (totals - engine.unscored_crash_reward * crashes)[stopped]
            playing &= ~stopped
            left -= int(count)
        if left and steps % 32 == 0:
            if needed and max_score and scores.sum() + left * max_score < needed * games:
                scores[playing] = totals[playing]
                break
            by_score = totals[playing].mean() / max_score if max_score else 0.0
            yield max(1 - left / games, by_score, steps / max_steps if max_steps else 0.0)
    return {
        "mean": float(scores.mean()),
        "std": float(scores.std()),
        "median": float(np.median(scores)),
        "min": float(scores.min()),
        "max": float(scores.max()),
        "episodes": games,
        "crashes": int(crashes.sum()),
    }


def finish(work: Generator[float, None, T], progress: Callable[[float], None] | None = None) -> T:
    """Run work that yields its progress to its end."""
    try:
        while True:
            share = next(work)
            if progress:
                progress(share)
    except StopIteration as finished:
        return finished.value
