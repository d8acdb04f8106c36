"""The bars game of Ben Salem et al."""

from typing import TYPE_CHECKING, Any

import numpy as np

from flappy_core.policy.features import Features
from flappy_core.spec import ObservationSpec
from flappy_core.task import Task
from flappy_games.bars.features import bars_features, observation_size
from flappy_games.engine import Engine
from flappy_games.game import Game, Scoring

if TYPE_CHECKING:
    import pygame
    from gymnasium import Space

    from flappy_games.rendering import Colour


class Bars(Game):
    kind = "bars"
    own_settings = ("bar_probability", "max_height", "field_of_view", "bars_view")
    action_names = ("glide", "flap")
    frame_rate = 10

    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        return {
            "until": "budget",
            "max_seconds": 100,
            "bars_view": "corridor",
            "actor.games": 256,
            "actor.n_step": 1,
            "actor.discount": 0.97,
            "exploration.base": 0.2,
            "replay.alpha": 0.6,
            "replay.beta": 0.4,
            "network.layers": (96, 96),
            "network.value_min": -1,
            "network.value_max": 9,
            "learner.learning_rate": 3e-3,
            "learner.decay_updates": 40_000,
            "evaluation.every": 4096,
            "evaluation.episodes": 1000,
        }

    @property
    def scoring(self) -> Scoring:
        return Scoring(max_score=None, max_steps=1000, target=None)

    def _task(self) -> Task:
        settings = self.settings
        spec, features = ObservationSpec.vector(observation_size(settings)), Features(layers=(bars_features(settings),))
        grid = (1 + settings.field_of_view, 4) if settings.bars_view == "grid" else None
        return Task(spec, features, actions=2, grid=grid)

    def _observation_space(self) -> "Space":
        from gymnasium.spaces import Box

        return Box(-2, 2, (observation_size(self.settings),))

    def _engine(self, games: int, seed: np.random.SeedSequence, training: bool) -> Engine:
        from flappy_games.bars.engine import BarsEngine

        return BarsEngine(self.settings, games, seed, training)

    def render(self, scene: tuple[np.ndarray, np.ndarray], colour: "Colour") -> "pygame.Surface":
        from flappy_games.bars.rendering import render

        return render(*scene, colour)
