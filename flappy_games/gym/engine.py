"""Any Gymnasium environment with discrete actions and vector or discrete observations."""

import importlib.util
import sys
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space, Tuple
from gymnasium.vector import AutoresetMode

from flappy_core.errors import FlappyError, InputError
from flappy_core.task import Task
from flappy_games.engine import Engine, Step
from flappy_games.features import one_hot, standardised
from flappy_games.settings import GameSettings

_FACTORIES = "factory"
_MOST_CATEGORIES = 1024
_PROBE_GAMES, _PROBE_STEPS = 8, 200


def register_factory(factory: Callable[..., gymnasium.Env]) -> str:
    """Give a function that makes an environment an id. The same name gives the same id, so that a run can resume."""
    name = getattr(getattr(factory, "func", factory), "__name__", "env").strip("<>")
    spec = EnvSpec(f"{_FACTORIES}/{name}", entry_point=lambda **kwargs: factory(**kwargs), disable_env_checker=True)
    gymnasium.registry[spec.id] = spec
    return spec.id


def find_spec(env: str) -> EnvSpec:
    module, _, name = env.rpartition(":")
    if name.startswith(f"{_FACTORIES}/") and name not in gymnasium.registry:
        raise InputError(f"{env} was made by a Python function. Pass that function as env= through the Python API.")
    try:
        if module and name not in gymnasium.registry:
            if not importlib.util.find_spec(module.partition(".")[0]):
                sys.path.append("")  # `python -m` looks in the current folder, and `flappy` should too
            import_module(module)
        return gymnasium.spec(name)
    except (gymnasium.error.Error, ImportError, ValueError, TypeError) as error:
        raise InputError(f"env ({env}) is not flappy, bars or a Gymnasium id: {error}") from None


class GymEngine(Engine):
    def __init__(self, game: GameSettings, games: int, seed: np.random.SeedSequence) -> None:
        self._name, spec = game.env, find_spec(game.env)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if spec.vector_entry_point and not spec.additional_wrappers:
                self.envs = gymnasium.make_vec(spec, games, "vector_entry_point", **game.env_kwargs)
            else:
                options = {"autoreset_mode": AutoresetMode.DISABLED, "copy": False}
                self.envs = gymnasium.make_vec(
                    replace(spec, disable_env_checker=True), games, "sync", options, **game.env_kwargs
                )
        self._mode = AutoresetMode(self.envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self.actions = _discrete_actions(game.env, self.envs.single_action_space)
        self.categories = _categories(game.env, self.envs.single_observation_space)
        # Gymnasium seeds game i with the seed plus i, so seeds must be far apart.
        self._show(self.envs.reset(seed=int(seed.generate_state(1, np.uint64)[0] >> 2))[0])
        self._ended, self._after_reset = np.zeros(games, np.bool_), self.observations

    def _show(self, observations: Any) -> None:
        array = np.stack(observations, axis=1) if isinstance(observations, tuple) else observations
        self.observations = self._finite(array, "an observation").reshape(self.envs.num_envs, -1)

    def _finite(self, values: Any, what: str) -> np.ndarray:
        with np.errstate(over="ignore"):
            array = np.array(values, np.float32)
        if not (finite := np.isfinite(array)).all():
            value = np.asarray(values)[~finite].flat[0]
            raise FlappyError(f"{self._name} gave {what} of {value}, which is NaN or infinite as a float32")
        return array

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, crashed, timed_out, info = self.envs.step(actions + self.actions.start)
        self._show(observations)
        rewards = self._finite(rewards, "a reward")
        idle, self._ended = self._ended if self._mode is AutoresetMode.NEXT_STEP else None, crashed | timed_out
        if self._mode is AutoresetMode.SAME_STEP:
            self._after_reset = self.observations.copy()
            for game in np.flatnonzero(self._ended):
                self.observations[game] = np.ravel(info["final_obs"][game])
        return Step(rewards, np.array(crashed, np.bool_), np.array(timed_out, np.bool_), idle)

    def reset(self, games: np.ndarray) -> None:
        """An environment that resets itself cannot be made to; an episode cut short here then simply goes on."""
        if self._mode is AutoresetMode.DISABLED:
            self._show(self.envs.reset(options={"reset_mask": games.copy()})[0])
        elif self._mode is AutoresetMode.SAME_STEP:
            self.observations[games] = self._after_reset[games]

    def scene(self, game: int) -> np.ndarray | None:
        frames = self.envs.render()
        return None if not frames or frames[game] is None else np.asarray(frames[game])

    def close(self) -> None:
        self.envs.close()


def _discrete_actions(env: str, space: Space) -> Discrete:
    if not isinstance(space, Discrete):
        raise InputError(f"{env} has {type(space).__name__} actions, and only Discrete ones are supported")
    return space


def _categories(env: str, space: Space) -> list[range] | None:
    """The values of each part of a discrete observation; None for a vector."""
    if isinstance(space, Box | MultiBinary) and len(space.shape) <= 1:
        return None
    parts: list[tuple[Any, Any]] = []
    if isinstance(space, MultiDiscrete) and len(space.shape) == 1:
        parts = list(zip(space.start, space.nvec, strict=True))
    else:
        spaces: Any = space.spaces if isinstance(space, Tuple) else [space]
        if all(isinstance(part, Discrete) for part in spaces):
            parts = [(part.start, part.n) for part in spaces]
    if not parts:
        shape = f" of shape {space.shape}" if space.shape else ""
        raise InputError(
            f"{env} has {type(space).__name__} observations{shape}. Only vectors and discrete ones are supported."
        )
    if (total := sum(int(count) for _, count in parts)) > _MOST_CATEGORIES:
        raise InputError(
            f"{env} has {total:,} discrete observation values, and at most {_MOST_CATEGORIES:,} are supported"
        )
    return [range(start, start + count) for start, count in parts]


def gym_task(game: GameSettings) -> Task:
    """Builds the environment once, and plays a little at random to learn the scale of its observations."""
    spec = find_spec(game.env)
    try:
        with closing(GymEngine(game, _PROBE_GAMES, np.random.SeedSequence(0))) as engine:
            actions, space = engine.actions, engine.envs.single_observation_space
            fixed = one_hot(engine.categories) if engine.categories else (standardised(_random_play(engine), space),)
        if spec.namespace == _FACTORIES:  # whatever the function's own environment says about itself
            with closing(spec.entry_point(**game.env_kwargs)) as made:  # type: ignore[operator, misc]
                own = made.spec or spec
                spec.reward_threshold, spec.max_episode_steps = own.reward_threshold, own.max_episode_steps
    except FlappyError as error:
        raise InputError(str(error)) from error.__cause__
    except Exception as error:
        raise InputError(
            f"cannot play {game.env}: {type(error).__name__}: {str(error).splitlines()[0] if str(error) else ''}"
        ) from error
    return Task(fixed, int(actions.n), first_action=int(actions.start), env_spec=spec)


def _random_play(engine: GymEngine) -> np.ndarray:
    rng, seen = np.random.default_rng(0), []
    for _ in range(_PROBE_STEPS):
        seen.append(engine.observations.copy())
        step = engine.step(rng.integers(engine.actions.n, size=_PROBE_GAMES))
        if (ended := step.crashed | step.timed_out).any():
            engine.reset(ended)
    return np.concatenate(seen)
