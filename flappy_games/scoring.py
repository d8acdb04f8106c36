"""Greedy games, played to their end."""

from collections.abc import Generator
from typing import Any

import numpy as np

from flappy_core.policy.policy import Policy
from flappy_games.engine import Engine
from flappy_games.episodes import Episodes


def play_games(
    policy: Policy, engine: Engine, max_score: float | None, max_steps: int | None, needed: float | None = None
) -> Generator[float, None, dict[str, Any]]:
    """Play one episode in each game, yielding the share done now and then, and return the scores' statistics.

    Games are stopped where they stand once a `needed` mean is out of reach.
    """
    games = len(engine.observations)
    episodes = Episodes(games, engine.unscored_terminal_reward, max_steps, max_score)
    finished, scores = episodes.uncounted, episodes.final_scores
    left, steps = games, 0
    while left:
        steps += 1
        if episodes.record(engine.step(policy.act(engine.observations))):
            finished |= episodes.ended
            left = games - int(episodes.totals[0])
            engine.reset(episodes.ended)  # finished games play on, unscored, since the engine steps them all
        if left and steps % 32 == 0:
            if needed and max_score and scores.sum() + left * max_score < needed * games:
                scores[~finished] = episodes.scores[~finished]
                break
            by_score = episodes.scores[~finished].mean() / max_score if max_score else 0.0
            yield max(1 - left / games, by_score, steps / max_steps if max_steps else 0.0)
    return {
        "mean": float(scores.mean()),
        "std": float(scores.std()),
        "median": float(np.median(scores)),
        "min": float(scores.min()),
        "max": float(scores.max()),
        "episodes": games,
        "crashes": int(episodes.totals[3]),
    }
