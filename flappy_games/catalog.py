"""From a game's settings to its engine, its features and the way it is scored. Engines load on demand."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from flappy_core.task import Task
from flappy_games.engine import Engine
from flappy_games.features import bars_features, flappy_features, gap_offset
from flappy_games.flappy.level import OBSERVATION_NAMES
from flappy_games.flappy.ple_check import require_ple
from flappy_games.settings import GameSettings
from flappy_games.stacking import Stacked, stacked_task

_ENDLESS_STEPS = 10_000  # where an evaluation stops an environment that has no time limit


class Protocol(NamedTuple):
    """Where an evaluation game stops, and the mean score that counts as solved."""

    max_score: float | None
    max_steps: int | None
    target: float | None


def protocol(game: GameSettings) -> Protocol:
    if game.kind == "flappy":
        return Protocol(max_score=1000, max_steps=None, target=990)
    if game.kind == "bars":
        return Protocol(max_score=None, max_steps=1000, target=None)
    from flappy_games.gym.engine import find_spec

    spec = find_spec(game.env)
    steps = game.env_kwargs.get("max_episode_steps") or spec.max_episode_steps or _ENDLESS_STEPS
    return Protocol(max_score=None, max_steps=steps, target=spec.reward_threshold)


def make_task(game: GameSettings) -> Task:
    if game.kind == "flappy":
        if game.engine == "ple":
            require_ple()
        task = Task((flappy_features(game),), 2, OBSERVATION_NAMES)
    elif game.kind == "bars":
        task = Task((bars_features(game),), 2, grid=(1 + game.field_of_view, 4) if game.bars_view == "grid" else None)
    else:
        from flappy_games.gym.engine import gym_task

        task = gym_task(game)
    task = replace(task, game=game.game().model_dump(mode="json"))
    return task if game.frame_stack == 1 else stacked_task(task, game.frame_stack)


def make_engine(game: GameSettings, games: int, seed: np.random.SeedSequence, training: bool = False) -> Engine:
    """The curriculum applies only in training."""
    engine: Engine
    if game.kind == "gymnasium":
        from flappy_games.gym.engine import GymEngine

        engine = GymEngine(game, games, seed)
    elif game.kind == "bars":
        from flappy_games.bars.engine import BarsEngine

        engine = BarsEngine(game, games, seed, training)
    elif game.engine == "ple":
        from flappy_games.flappy.ple_engine import PleEngine

        engine = PleEngine(game.level, games, seed)
    else:
        from flappy_games.flappy.engine import FlappyEngine

        ease = game.curriculum_ease if training and game.curriculum_steps else 1.0
        levels = partial(_draw_levels, game, ease) if game.random_levels or ease > 1 else None
        engine = FlappyEngine(game.level, games, seed, levels)
    return engine if game.frame_stack == 1 else Stacked(engine, game.frame_stack)


def _draw_levels(game: GameSettings, ease: float, draws: np.ndarray, difficulty: np.ndarray) -> np.ndarray:
    low, high = np.array(game.spans).T
    levels = low + np.floor(draws * ((high - low) // game.level_step + 1)) * game.level_step
    levels[:, 2] = np.floor(levels[:, 2] * (1 + (ease - 1) * (1 - difficulty)))
    return levels


def potential(observations: np.ndarray) -> np.ndarray:
    """For shaping PLE's game: 0 in the middle of the next gap, and -1 for each hundred pixels away from it."""
    return -np.abs(observations[..., -8:] @ gap_offset()[:-1] + gap_offset()[-1]) / 100
