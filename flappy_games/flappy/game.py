"""PLE's Flappy Bird as a game: two engines, random levels, scripted courses and a proof."""

from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flappy_core.errors import InputError
from flappy_core.policy.features import Features
from flappy_core.policy.layers import LayerStack
from flappy_core.policy.policy import Policy
from flappy_core.spec import ObservationSpec
from flappy_core.task import Task
from flappy_games.engine import Engine
from flappy_games.flappy.features import flappy_features, gap_offset
from flappy_games.flappy.level import OBSERVATION_NAMES, Course, Level
from flappy_games.flappy.ple_check import require_ple
from flappy_games.game import Game, Scoring

if TYPE_CHECKING:
    import pygame
    from gymnasium import Space

    from flappy_games.flappy.engine import FlappyEngine
    from flappy_games.flappy.proof.check import Proof
    from flappy_games.rendering import Colour

_SPEC = ObservationSpec.vector(len(OBSERVATION_NAMES))
_LARGEST_SOLVED = 2000  # a larger screen would hold the start up for minutes
# Real PLE steps one game at a time, so messages are small and each transition is used more.
_REAL_PLE = {"actor.games": 1, "flow.message": 2048, "flow.samples_per_insert": 8, "replay.warmup": 10_000}
# Without Ray a call costs nothing, so weights and priorities can be fresher, and fewer updates are needed.
_SERIAL = {"flow.message": 4096, "flow.round": 32}
# With no goal to detect, evaluations need not take a core from training.
_TO_A_BUDGET = {"evaluation.every": 4096}
# A bird that already flies has only rare crashes left to learn from. So it plays nearer to its policy, spends more
# of its games and its batches on what the checks find, and does not train far ahead of them.
_FINE_TUNING = {
    "exploration.base": 0.1,
    "actor.rehearsal": 0.5,
    "replay.alpha": 1,
    "replay.beta": 0,
    "learner.average_rate": 0.004,
    "evaluation.lead": 512,
}


class Flappy(Game):
    kind = "flappy"
    own_settings = ("engine", "width", "height", "pipe_gap", "view", "widths", "heights", "pipe_gaps", "level_step")
    action_names = ("glide", "flap")

    @property
    def level(self) -> Level:
        return Level(self.settings.width, self.settings.height, self.settings.pipe_gap)

    @property
    def _spans(self) -> tuple[tuple[int, ...], ...]:
        """The least and the greatest width, height and gap of an episode."""
        given = (self.settings.widths, self.settings.heights, self.settings.pipe_gaps)
        return tuple(span or (size, size) for span, size in zip(given, self.level, strict=True))

    @property
    def _random_levels(self) -> bool:
        return bool(self.settings.widths or self.settings.heights or self.settings.pipe_gaps)

    @property
    def has_potential(self) -> bool:
        return True

    def __str__(self) -> str:
        return f"flappy at {self.level}"

    def check_settings(self) -> None:
        settings = self.settings
        self.level.checked()
        if not (self._random_levels or settings.curriculum_steps):
            return
        if settings.engine == "ple":
            raise InputError("real PLE plays one level, so random levels and a curriculum need --engine fast")
        for name, (low, high) in zip(("widths", "heights", "pipe_gaps"), self._spans, strict=True):
            if low > high:
                raise InputError(f"{name} ({low},{high}) must go from low to high")
        widths, heights, gaps = self._spans
        widest = int(gaps[1] * settings.first_ease(training=True))
        for width in [*range(widths[0], min(widths[1], 120), settings.level_step), widths[1]]:
            Level(width, heights[0], widest).checked()

    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        """The settings' own defaults are this game's, on Ray and until a proof."""
        cases = (_SERIAL, serial), (_TO_A_BUDGET, until == "budget"), (_REAL_PLE, self.settings.engine == "ple")
        return {name: value for values, applies in cases if applies for name, value in values.items()}

    def fine_tuning_defaults(self) -> dict[str, Any]:
        return super().fine_tuning_defaults() | _FINE_TUNING

    @property
    def scoring(self) -> Scoring:
        return Scoring(max_score=1000, max_steps=None, target=990)

    def _task(self) -> Task:
        settings = self.settings
        if settings.engine == "ple":
            require_ple()
        gaps_vary = bool(settings.pipe_gaps or settings.curriculum_steps)
        features = Features(layers=(flappy_features(self.level, settings.view, gaps_vary),))
        return Task(_SPEC, features, actions=2, names=OBSERVATION_NAMES)

    def _observation_space(self) -> "Space":
        from gymnasium.spaces import Box

        # Resets can compound an upward velocity without limit, so neither it nor y has a useful lower bound.
        (_, width), (_, height), _ = self._spans
        pipe = [(0, 2 * width + 104), (0, height), (0, height)]
        low, high = np.array([(-(2**25), height + 20), (-(2**25), 10), *pipe, *pipe], np.float32).T
        return Box(low, high)

    def _engine(self, games: int, seed: np.random.SeedSequence, training: bool) -> Engine:
        if self.settings.engine == "ple":
            from flappy_games.flappy.ple_engine import PleEngine

            return PleEngine(self.level, games, seed)
        return self._fast_engine(games, seed, training)

    def _fast_engine(self, games: int, seed: np.random.SeedSequence, training: bool) -> "FlappyEngine":
        from flappy_games.flappy.engine import FlappyEngine

        ease = self.settings.first_ease(training)
        levels = partial(self._draw_levels, ease) if self._random_levels or ease > 1 else None
        return FlappyEngine(self.level, games, seed, levels)

    def _draw_levels(self, ease: float, draws: np.ndarray, difficulty: np.ndarray) -> np.ndarray:
        (low, high), step = np.array(self._spans).T, self.settings.level_step
        levels = low + np.floor(draws * ((high - low) // step + 1)) * step
        levels[:, 2] = np.floor(levels[:, 2] * (1 + (ease - 1) * (1 - difficulty)))
        return levels

    def render(self, scene: np.ndarray, colour: "Colour") -> "pygame.Surface":
        from flappy_games.flappy.rendering import render

        return render(scene, colour)

    def for_evaluation(self) -> Self:
        """The engines agree step for step, and real PLE would take minutes over each evaluation."""
        return self._with(engine="fast")

    def precompile(self) -> None:
        super().precompile()
        engine = self._fast_engine(1, np.random.SeedSequence(0), training=False)
        engine.start(np.ones(1, np.bool_), engine.scene(0)[None])

    def potential(self, observations: np.ndarray) -> np.ndarray:
        """0 in the middle of the next gap, and -1 for each hundred pixels away from it."""
        return -np.abs(observations[..., -_SPEC.size :] @ gap_offset()[:-1] + gap_offset()[-1]) / 100

    def read_course(self, path: Course | Path | str) -> tuple[Course, dict[str, Any]]:
        course = path if isinstance(path, Course) else Course.load(path)
        return course, course.level._asdict()

    def why_unprovable(self, plain_stack: bool) -> str | None:
        if self.settings.frame_stack > 1:
            return "a proof needs a policy without memory, and this one stacks frames"
        if self._random_levels:
            return "a proof is for one level, and these levels are random"
        if not plain_stack:
            return "a proof needs a plain stack of linear layers, and this network has an encoder or LayerNorm"
        return None

    def can_be_survived(self) -> bool:
        """A level too large to solve gets the benefit of the doubt."""
        from flappy_games.flappy.proof.solve import TooLargeError, survivable

        try:
            return max(self.level.width, self.level.height) > _LARGEST_SOLVED or survivable(self.level)
        except TooLargeError:
            return True

    def check(
        self, policy: Policy, max_states: int, rng: np.random.Generator | None = None
    ) -> Generator[float, None, "Proof"]:
        from flappy_games.flappy.proof.check import check

        if reason := self.why_unprovable(isinstance(policy.network, LayerStack)):
            raise InputError(f"this policy cannot be checked: {reason}")
        if (policy.spec, policy.actions) != (_SPEC, 2) or (policy.features and policy.features.encodings):
            raise InputError("this policy cannot be checked: it does not take PLE's eight values to two actions")
        return check(policy, self.level, max_states, rng)
