"""Atari and MinAtar: Gymnasium environments that each have one set of defaults for all their games."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from flappy_games.game import PICTURE_DEFAULTS, Scoring
from flappy_games.gym.game import Gym
from flappy_games.settings import GameSettings

if TYPE_CHECKING:
    from flappy_games.gym.source import Source

_SHARED = PICTURE_DEFAULTS | {
    "until": "score",
    "actor.time_limit": None,
    "exploration.spread": 4,
    "flow.round": 16,
    "replay.warmup": 5000,
    "learner.double": False,
    "learner.learning_rate": 2e-3,
    "learner.final_rate_share": 0.1,
    "network.value_min": -10,
    "network.value_max": 10,
    "evaluation.every": 256,
}


class _Arcade(Gym):
    def defaults_once_tried(self) -> dict[str, Any]:
        return {}


class MinAtar(_Arcade):
    @staticmethod
    def covers(settings: GameSettings) -> bool:
        return settings.env.rpartition(":")[2].startswith("MinAtar/") and not settings.wrappers

    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        return _SHARED | {
            "actor.games": 32,
            "actor.n_step": 3,
            "flow.message": 2048,
            "flow.ramp": True,
            "flow.samples_per_insert": 2,
            "replay.capacity": 1_000_000,
            "network.layers": (128, 128),
            "learner.batch_size": 512,
            "learner.action_gap": 0.4,
            "learner.decay_updates": 17_000,
            "learner.final_rate_share": 0.03,
            "learner.average_rate": 0.003,
            "learner.weight_decay": 0.05,
            "evaluation.share": 0.1,
        }


class Atari(_Arcade):
    """With wrappers of the user's, or from its memory, a game is an environment like any other."""

    frame_rate = 15

    @staticmethod
    def covers(settings: GameSettings) -> bool:
        name = settings.env.rpartition(":")[2]
        named = name.startswith("ALE/") or "NoFrameskip-v" in name
        return named and not settings.wrappers and settings.env_kwargs.get("obs_type") != "ram"

    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        return _SHARED | {
            "frame_stack": 4,
            "picture_size": 44,
            "actor.games": 8,
            "actor.n_step": 5,
            "actor.cut_returns": True,
            "actor.discount": 0.97,
            "actor.clip_rewards": True,
            "actor.episodic_life": True,
            "flow.message": 512,
            "flow.samples_per_insert": 8,
            "replay.capacity": 200_000,
            "replay.alpha": 0.7,
            "replay.beta": 0.3,
            "learner.decay_updates": 13_000,
            "learner.target_rate": 0.02,
            "evaluation.episodes": 10,
            "evaluation.share": 0.05,
        }

    def categorical_defaults(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _source(self) -> "Source":
        from flappy_games.gym.ale import preprocessed
        from flappy_games.gym.source import Source

        source = Source.of(self.settings, self._code)
        return replace(source, spec=preprocessed(source.spec))

    @property
    def scoring(self) -> Scoring:
        """The emulator ends a game after half an hour."""
        return Scoring(None, None, None, whole=True)

    @property
    def games_at_once(self) -> int:
        return 4
