"""Any Gymnasium environment with discrete actions, from an id or a function, with the user's wrappers."""

from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from flappy_core.errors import FlappyError, InputError
from flappy_core.policy.features import Features
from flappy_core.task import Task
from flappy_core.user_code import blamed_on, import_users_module, is_label
from flappy_games.engine import play_at_random
from flappy_games.game import Game, Scoring

if TYPE_CHECKING:
    import pygame
    from gymnasium import Env, Space
    from gymnasium.envs.registration import EnvSpec

    from flappy_games.gym.engine import GymEngine, Wrapper
    from flappy_games.rendering import Colour

_ENDLESS_STEPS = 10_000  # where an evaluation stops an environment that has no time limit
_TAKEN_OVER = ("reward_threshold", "max_episode_steps")  # from the spec of what a function makes
_PROBE_GAMES, _PROBE_STEPS = 8, 200


class Gym(Game):
    kind = "gymnasium"
    own_settings = ("env_kwargs", "wrappers")
    actors = 4  # each takes a second to start, which counts for an environment that is learned in a few
    quick_episodes = False  # an untrained policy may wander for longer than all of training takes

    def __getstate__(self) -> dict[str, Any]:
        """With what other processes may not be able to look up."""
        return super().__getstate__() | {"_env_spec": self._env_spec, "_wrappers": self._wrappers}

    def check_settings(self) -> None:
        if self.settings.curriculum_steps:
            raise InputError("curriculum_steps needs env flappy or bars")

    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        return {
            "until": "score",
            "actor.games": 16,
            "actor.time_limit": None,
            "actor.reward_scale": 0.1,
            "flow.message": 512,
            "flow.round": 16,
            "flow.samples_per_insert": 8,
            "replay.capacity": 200_000,
            "replay.warmup": 2000,
            "replay.alpha": 0.6,
            "replay.beta": 0.4,
            "network.value_min": -15,
            "network.value_max": 15,
            "learner.batch_size": 256,
            "learner.learning_rate": 2e-3,
            "learner.final_rate_share": 0.2,
            "evaluation.every": 256,
            "evaluation.picking_episodes": 12,
        }

    @cached_property
    def _env_spec(self) -> "EnvSpec":
        import gymnasium

        env = self.settings.env
        if is_label(env):
            factory = self._code.load("env", env)
            with blamed_on(f"cannot play {env}"), closing(factory(**self.settings.env_kwargs)) as made:
                own: dict[str, Any] = {name: getattr(made.spec, name, None) for name in _TAKEN_OVER}
            return gymnasium.envs.registration.EnvSpec(env, lambda **keywords: factory(**keywords), **own)
        module, _, name = env.rpartition(":")
        try:
            if module and name not in gymnasium.registry:
                import_users_module(module)
            return gymnasium.spec(name)
        except (gymnasium.error.Error, ImportError, ValueError, TypeError) as error:
            raise InputError(f"env ({env}) is not flappy, bars or a Gymnasium id: {error}") from None

    @cached_property
    def _wrappers(self) -> list["Wrapper"]:
        return [partial(_wrap, name, self._code.load("wrappers", name)) for name in self.settings.wrappers]

    @property
    def scoring(self) -> Scoring:
        steps = self.settings.env_kwargs.get("max_episode_steps") or self._env_spec.max_episode_steps or _ENDLESS_STEPS
        return Scoring(max_score=None, max_steps=steps, target=self._env_spec.reward_threshold)

    def _task(self) -> Task:
        return self._probed[0]

    def _observation_space(self) -> "Space":
        return self._probed[1]

    @cached_property
    def _probed(self) -> tuple[Task, "Space"]:
        """Plays a little at random, to learn the scale of the observations."""
        from flappy_games.gym.spaces import encodings_of

        failure, _ = f"cannot play {self}", (self._env_spec, self._wrappers)  # these two have errors of their own
        with blamed_on(failure):
            try:
                with closing(self._engine(_PROBE_GAMES, np.random.SeedSequence(0))) as engine:
                    space, actions = engine.envs.single_observation_space, engine.actions
                    features = Features(encodings_of(space, play_at_random(engine, _PROBE_STEPS, int(actions.n))))
            except FlappyError as error:
                raise InputError(f"{failure}: {error}") from error.__cause__
        return Task(engine.spec, features, int(actions.n), int(actions.start)), space

    def _engine(self, games: int, seed: np.random.SeedSequence, training: bool = False) -> "GymEngine":
        from flappy_games.gym.engine import GymEngine, make_vector

        return GymEngine(str(self), make_vector(self._env_spec, games, self.settings.env_kwargs, self._wrappers), seed)

    def render(self, scene: np.ndarray, colour: "Colour") -> "pygame.Surface":
        from flappy_games.rendering import pygame

        return pygame.surfarray.make_surface(scene.swapaxes(0, 1))

    def for_watching(self) -> Self:
        return self._with(env_kwargs=self.settings.env_kwargs | {"render_mode": "rgb_array"})

    def precompile(self) -> None:
        """It has no kernels, and each copy of it may be costly."""


def _wrap(name: str, wrapper: "Wrapper", env: "Env") -> "Env":
    from gymnasium import Env

    if not isinstance(wrapped := wrapper(env), Env):
        raise InputError(f"the wrapper {name} must give an environment, and gave {type(wrapped).__name__}")
    return wrapped
