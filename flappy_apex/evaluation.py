"""Scores a saved policy."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from distributed.options.resolve import build, overlaid
from flappy_core.errors import InputError
from flappy_core.policy.policy import Policy, load_policy
from flappy_core.user_code import UserCode
from flappy_games.catalog import make_game, stored_game
from flappy_games.flappy.level import Course
from flappy_games.game import Game
from flappy_games.scoring import Match, Results, Scorer
from flappy_games.settings import GameSettings

_MOST_EPISODES = 1_000_000


@dataclass(frozen=True)
class Scores:
    mean: float
    std: float
    median: float
    min: float
    max: float
    episodes: int
    crashes: int
    """Games that the game itself ended, before any limit."""
    returns: list[float] = field(repr=False)
    """Each game's score."""


def game_of(policy: Policy, changes: dict[str, Any], code: UserCode | None = None) -> Game:
    """The game that a policy is scored on. None of its code is loaded yet."""
    code, stored = code or UserCode(), stored_game(policy)
    changes = code.adopt(changes)
    if "env" in changes:
        changes["env"] = code.stand_in(changes["env"], stored.get("env", "flappy"))
    return make_game(build(GameSettings, overlaid(stored, changes)), code)


def prepare(policy: Policy | Path | str, changes: dict[str, Any], course: Any) -> tuple[Policy, Game, Any]:
    """Load what was given as a file, and make sure that the policy fits the game."""
    policy, code = policy if isinstance(policy, Policy) else load_policy(policy), UserCode()
    game = game_of(policy, changes, code)
    if course is not None:
        course, level = game.read_course(course)
        if clash := [name for name in changes if name in level]:
            raise InputError(f"a course has its own level, so leave out {', '.join(clash)}")
        game = game_of(policy, changes | level, code)
    code.permit(dict(game.settings))
    if reason := (task := game.task()).misfit(policy.spec, policy.features, policy.actions):
        raise InputError(f"the policy does not fit: {reason}")
    if not task.has_the_actions_of(policy.first_action, policy.choices):
        raise InputError(f"the policy does not fit: {game} has as many actions, but numbers them otherwise")
    return policy, game, course


def evaluate(
    policy: Policy | Path | str,
    episodes: int | None = None,
    seed: int = 0,
    *,
    max_score: float | None = None,
    max_steps: int | None = None,
    course: Course | Path | str | None = None,
    progress: Callable[[float], None] | None = None,
    **game: Any,
) -> Scores:
    """Play greedy games, 100 by default. Keywords such as `engine` and `pipe_gap` change the policy's own game."""
    policy, played, course = prepare(policy, game, course)
    episodes = (1 if course else 100) if episodes is None else episodes
    if not 1 <= episodes <= _MOST_EPISODES:
        raise InputError(f"episodes ({episodes:,}) must be from 1 to {_MOST_EPISODES:,}")
    max_score = max_score or (None if max_steps else played.scoring.max_score)
    match, results = Match(np.random.SeedSequence(seed), episodes, max_score, max_steps, start=course), Results()
    with closing(Scorer(played, match.seed)) as scorer:
        for share in scorer.play(policy, match, results):
            if progress:
                progress(share)
    return Scores(**results.statistics(), returns=results.returns)
