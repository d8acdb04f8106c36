"""From a game's settings to its engine, its features and the way it is scored. Engines load on demand."""

from functools import partial
from typing import NamedTuple

import numpy as np

from actors.games.engine import Engine
from actors.games.features import flappy_features, gap_offset
from actors.games.level import OBSERVATION_NAMES
from actors.games.settings import GameSettings
from flappy_core.task import Task


class Protocol(NamedTuple):
    """Where an evaluation game stops, and the mean score that counts as solved."""

    max_score: float | None
    max_steps: int | None
    target: float | None


def protocol(game: GameSettings) -> Protocol:
    return Protocol(max_score=1000, max_steps=None, target=990)


def make_task(game: GameSettings) -> Task:
    if game.engine == "ple":
        from actors.games.ple_check import require_ple

        require_ple()
    return Task(flappy_features(game.level, game.view), 2, OBSERVATION_NAMES, game.game().model_dump(mode="json"))


def make_engine(game: GameSettings, games: int, seed: np.random.SeedSequence, training: bool = False) -> Engine:
    """Random levels and the curriculum apply only in training."""
    if game.engine == "ple":
        from actors.games.ple_engine import PleEngine

        return PleEngine(game.level, games, seed)
    from actors.games.flappy import FlappyEngine

    return FlappyEngine(game.level, games, seed, partial(_draw_levels, game) if training and game.varies else None)


def _draw_levels(game: GameSettings, draws: np.ndarray, difficulty: np.ndarray) -> np.ndarray:
    low, high = np.array(game.spans).T
    levels = low + np.floor(draws * ((high - low) // game.level_step + 1)) * game.level_step
    if game.curriculum_steps:
        levels[:, 2] = np.floor(levels[:, 2] * (1 + (game.curriculum_ease - 1) * (1 - difficulty)))
    return levels


def potential(game: GameSettings, observations: np.ndarray) -> np.ndarray:
    """For shaping: 0 in the middle of the next gap, and -1 for each hundred pixels away from it."""
    return -np.abs(observations[..., -8:] @ gap_offset()[:-1] + gap_offset()[-1]) / 100
