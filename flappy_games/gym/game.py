"""Any Gymnasium environment with discrete actions, from an id, a class or a function, with the user's wrappers."""

from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flappy_core.errors import FlappyError, InputError
from flappy_core.task import Task
from flappy_core.user_code import env_error
from flappy_games.engine import Engine
from flappy_games.game import PICTURE_DEFAULTS, Game, Pace, Scoring
from flappy_games.shrinking import Shrunk, shrunk_task

if TYPE_CHECKING:
    import pygame
    from gymnasium import Env, Space

    from flappy_games.gym.probe import Findings
    from flappy_games.gym.source import Source
    from flappy_games.rendering import Colour

_LEAST_HEIGHT = 250
_ENDLESS_STEPS = 10_000  # where an evaluation stops an environment that has no time limit


class Gym(Game):
    kind = "gymnasium"
    own_settings = ("env_kwargs", "wrappers", "env_copies", "picture_size")
    actors = 4  # each takes a second to start, which counts for an environment that is learned in a few
    must_be_closed = True
    quick_episodes = False  # an untrained policy may wander for longer than all of training takes

    def __getstate__(self) -> dict[str, Any]:
        """With what other processes may not be able to look up, and need not try again."""
        return super().__getstate__() | {"_source": self._source, "_findings": self._findings}

    def check_settings(self) -> None:
        if self.settings.curriculum_steps:
            raise InputError("curriculum_steps needs env flappy or bars")

    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        return {
            "until": "score",
            "shards": 1,  # rounds are small, and a second shard would add a call to each
            "actor.games": 8,
            "actor.time_limit": None,
            "actor.cut_returns": True,
            "actor.n_step": 12,
            "exploration.spread": 4,
            "exploration.opening": 2000,
            "exploration.persistence": 0.6,
            "flow.message": 512,
            "flow.round": 16,
            "flow.prefetch": 1,
            "flow.ramp": True,
            "flow.samples_per_insert": 16,
            "flow.early_samples": 32,
            "replay.capacity": 100_000,
            "replay.warmup": 96,
            "replay.alpha": 0.7,
            "replay.beta": 0.5,
            "network.value_min": -15,
            "network.value_max": 15,
            "learner.batch_size": 256,
            "learner.consistent": True,
            "learner.target_rate": 0.05,
            "learner.learning_rate": 3.5e-3,
            "learner.decay_updates": 8000,
            "learner.final_rate_share": 0.2,
            "learner.scale_observations": True,
            "learner.scale_returns": True,
            "evaluation.every": 128,
            "evaluation.share": 0.2,
        }

    def defaults_once_tried(self) -> dict[str, Any]:
        if not self._findings.task.pictures:
            return {}
        return PICTURE_DEFAULTS | {
            "picture_size": 48,
            "actor.games": 16,
            "actor.n_step": 5,
            "flow.samples_per_insert": 8,
            "learner.batch_size": 128,
            "learner.decay_updates": 30_000,
        }

    def categorical_defaults(self) -> dict[str, Any]:
        return {"actor.reward_scale": 0.1}

    @cached_property
    def _source(self) -> "Source":
        from flappy_games.gym.source import Source

        return Source.of(self.settings, self._code)

    @cached_property
    def _findings(self) -> "Findings":
        from flappy_games.gym.isolation import Isolation
        from flappy_games.gym.probe import probe

        source = self._source
        with Isolation(np.random.SeedSequence(0))():
            try:
                return probe(str(self), source, self.settings.action_masks)
            except (Exception, SystemExit) as error:
                cause: FlappyError = env_error(error)
                raise InputError(f"cannot play {self}: {cause}") from cause

    @property
    def scoring(self) -> Scoring:
        """An environment ends its own episodes, so a limit that it declares only has to be within reach."""
        limit = self._findings.time_limit or 0
        return Scoring(None, max(limit + 1, _ENDLESS_STEPS), self._findings.threshold, open_ended=True)

    @property
    def pace(self) -> Pace:
        return self._findings.pace

    @property
    def can_be_watched(self) -> bool:
        return self._findings.can_be_drawn

    @property
    def is_known_only_here(self) -> bool:
        from flappy_games.gym.source import is_known_everywhere

        return not is_known_everywhere(self.settings.env)

    @property
    def steps_together(self) -> bool:
        drawn = self.settings.env_kwargs.get("render_mode") == "rgb_array"
        return self._findings.native and not (self.settings.env_copies or drawn)

    def _task(self) -> Task:
        return shrunk_task(self._findings.task, self.settings.picture_size)

    def _observation_space(self) -> "Space":
        return self._findings.space

    def examples(self) -> np.ndarray:
        task, frames, examples = self._task(), self.settings.frame_stack, self._findings.examples
        if task.raw_spec:
            from flappy_core.resizing import resize

            examples = resize(task.raw_spec, task.spec, examples)
        columns = [np.stack([column] * frames, axis=1) for column in task.spec.split(examples)]
        return (task.spec.stacked(frames) if frames > 1 else task.spec).join(columns)

    def _engine(self, games: int, seed: np.random.SeedSequence, training: bool = False) -> Engine:
        from flappy_games.gym.native import NativeEngine
        from flappy_games.gym.reading import Reader

        if self.steps_together:
            reader = Reader(str(self), self._findings.space, games)
            return self._shrunk(NativeEngine(partial(self._source.make_native, games), self._task(), reader, seed))
        engine = self._copies(games, seed, first_index=0)
        for game in range(games):
            engine.wake(game)
        return engine

    def sleeping_engine(self, games: int, seed: np.random.SeedSequence, first_index: int = 0) -> Engine:
        return self._stacked(self._copies(games, seed, first_index))

    def _copies(self, games: int, seed: np.random.SeedSequence, first_index: int) -> Engine:
        from flappy_games.gym.copies import CopiesEngine
        from flappy_games.gym.reading import Reader

        found, reader = self._findings, Reader(str(self), self._findings.space, games)
        engine = CopiesEngine(
            self._source, found.task, reader, seed, first_index=first_index, seeds_every_reset=found.reseeds
        )
        return self._shrunk(engine)

    def _shrunk(self, engine: Engine) -> Engine:
        return Shrunk(engine, task.spec) if (task := self._task()).raw_spec else engine

    def environment(self) -> "Env":
        """One copy, as a user's own loop takes it."""
        from flappy_games.gym.spaces import with_stacked_frames

        return with_stacked_frames(self._source.make(0), self._findings.space, self.settings.frame_stack)

    def render(self, scene: np.ndarray, colour: "Colour") -> "pygame.Surface":
        from flappy_games.rendering import enlarged

        return enlarged(scene * 255 if scene.dtype.kind == "f" and scene.max() <= 1 else scene, _LEAST_HEIGHT)

    def for_watching(self) -> Self:
        if not self.can_be_watched:
            raise InputError(f"{self} cannot be drawn: it needs to take render_mode, and to have the mode rgb_array")
        return self._with(env_kwargs=self.settings.env_kwargs | {"render_mode": "rgb_array"})

    def precompile(self) -> None:
        """It has no kernels, and each copy of it may be costly."""
