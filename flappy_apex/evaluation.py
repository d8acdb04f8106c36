"""Scores a saved policy."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distributed.options.resolve import build
from flappy_core.errors import InputError
from flappy_core.policy.policy import Policy, load_policy
from flappy_core.user_code import permit
from flappy_games.catalog import make_engine, make_task, protocol
from flappy_games.flappy.level import Course, Level
from flappy_games.scoring import finish, play_games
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


def game_of(policy: Policy, changes: dict[str, Any]) -> GameSettings:
    """The game that a policy is scored on: real PLE only when asked for, and none of training's changing levels."""
    training_only = ("engine", "widths", "heights", "pipe_gaps", "level_step", "curriculum_steps")
    return build(GameSettings, {k: v for k, v in policy.game.items() if k not in training_only} | named_env(changes))


def named_env(values: dict[str, Any]) -> dict[str, Any]:
    """With an id in place of an `env` that is a function."""
    if not callable(values.get("env")):
        return values
    from flappy_games.gym.engine import register_factory

    return values | {"env": register_factory(values["env"])}


def prepare(
    policy: Policy | Path | str, changes: dict[str, Any], course: Course | Path | str | None
) -> tuple[Policy, GameSettings, Course | None]:
    """Load what was given as a file, and make sure that the policy fits the game."""
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    if course is not None:
        course = course if isinstance(course, Course) else Course.load(course)
        if clash := [name for name in changes if name in Level._fields]:
            raise InputError(f"a course has its own level, so leave out {', '.join(clash)}")
        changes = changes | course.level._asdict()
    game = game_of(policy, changes)
    permit(game.env, named="env" in changes)
    task = make_task(game)
    if (task.observation_size, task.actions) != (policy.layers[0].inputs, policy.actions):
        raise InputError(
            f"the policy takes {policy.layers[0].inputs} values to one of {policy.actions} actions, "
            f"and this game has {task.observation_size} and {task.actions}"
        )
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
    policy, settings, course = prepare(policy, game, course)
    episodes = (1 if course else 100) if episodes is None else episodes
    if not 1 <= episodes <= _MOST_EPISODES:
        raise InputError(f"episodes ({episodes:,}) must be from 1 to {_MOST_EPISODES:,}")
    limits = protocol(settings)
    with closing(make_engine(settings, episodes, np.random.SeedSequence(seed))) as engine:
        if course:
            engine.follow(course)
        max_score = max_score or (None if max_steps else limits.max_score)
        return Scores(**finish(play_games(policy, engine, max_score, max_steps or limits.max_steps), progress))
