"""Flappy Bird from its picture: the same game and scores, with frames in place of PLE's eight values."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flappy_core.pictures import Picture
from flappy_core.policy.features import Features, Scaling
from flappy_core.spec import Column, ObservationSpec
from flappy_core.task import Task
from flappy_games.engine import Engine
from flappy_games.flappy.game import Flappy
from flappy_games.flappy.ple_check import require_ple
from flappy_games.game import PICTURE_DEFAULTS

if TYPE_CHECKING:
    from gymnasium import Space

FRAMES = 2
"""Enough to show the bird's velocity."""
_DRAWN, _FILMED = (36, 24), (36, 24, 3)


class PixelFlappy(Flappy):
    actors = 4

    @property
    def _on_ple(self) -> bool:
        return self.settings.engine == "ple"

    @property
    def _spec(self) -> ObservationSpec:
        return ObservationSpec((Column((), _FILMED if self._on_ple else _DRAWN, "|u1"),))

    @property
    def has_potential(self) -> bool:
        return False

    @property
    def games_at_once(self) -> int:
        return 2 if self._on_ple else 20

    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        values = PICTURE_DEFAULTS | {
            "frame_stack": FRAMES,
            "actor.games": 32,
            "actor.n_step": 12,
            "actor.discount": 0.97,
            "exploration.base": 0.1,
            "exploration.spread": 1,
            "flow.message": 2048,
            "flow.round": 16,
            "flow.samples_per_insert": 1,
            "replay.warmup": 5000,
            "network.layers": (128, 128, 128),
            "learner.batch_size": 512,
            "learner.double": False,
            "learner.learning_rate": 2e-3,
            "learner.decay_updates": 8000,
            "learner.weight_decay": 0.05,
            "learner.average_rate": 0.003,
            "evaluation.every": 2048,
            "evaluation.picking_episodes": 20,
        }
        on_ple = {
            "actor.games": 8,
            "actor.n_step": 8,
            "flow.message": 512,
            "flow.samples_per_insert": 2,
            "network.layers": (128, 128),
            "learner.batch_size": 128,
            "learner.learning_rate": 1e-3,
            "learner.decay_updates": 18_000,
            "learner.average_rate": 0.005,
            "evaluation.every": 512,
            "evaluation.episodes": 10,  # real PLE takes many seconds over a game of 1,000 pipes
            "evaluation.share": 0.1,
        }
        return values | on_ple if self._on_ple else values

    def fine_tuning_defaults(self) -> dict[str, Any]:
        """No check finds its crashes."""
        return super(Flappy, self).fine_tuning_defaults()

    def _task(self) -> Task:
        if self._on_ple:
            require_ple()
        scaling = Scaling(*(np.full(self._spec.size, value, np.float32) for value in (0, 4 / 255)))
        return Task(self._spec, Features((scaling,)), actions=2, pictures=(Picture(0, channels_last=self._on_ple),))

    def _observation_space(self) -> "Space":
        from gymnasium.spaces import Box

        return Box(0, 255, self._spec.columns[0].shape, np.uint8)

    def _engine(self, games: int, seed: np.random.SeedSequence, training: bool) -> Engine:
        from flappy_games.flappy.pixels import Drawn, Filmed

        if not self._on_ple:
            return Drawn(self._fast_engine(games, seed, training), self._spec)
        from flappy_games.flappy.ple_engine import PleEngine

        return Filmed(PleEngine(self.level, games, seed, screens=True), self._spec)

    def for_evaluation(self) -> Self:
        """The engines look different, so a policy plays only on its own."""
        return self

    def why_unprovable(self, plain_stack: bool) -> str:
        return "a proof needs a policy that takes PLE's eight values, and this one sees pixels"
