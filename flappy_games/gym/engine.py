"""A vector environment of Gymnasium's as an engine, in any of its autoreset modes."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv

from flappy_core.errors import FlappyError, InputError
from flappy_core.spec import Column, ObservationSpec
from flappy_games.engine import Engine, Step
from flappy_games.gym.spaces import spec_of

Wrapper = Callable[[gymnasium.Env], Any]
_REWARD = Column((), (), "<f4")


def make_vector(spec: EnvSpec, games: int, keywords: dict[str, Any], wrappers: Sequence[Wrapper]) -> VectorEnv:
    """The environment's native vector form, where it has one and nothing has to be wrapped."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if spec.vector_entry_point and not spec.additional_wrappers and not wrappers:
            return gymnasium.make_vec(spec, games, "vector_entry_point", **keywords)
        options = {"autoreset_mode": AutoresetMode.DISABLED, "copy": False}
        return gymnasium.make_vec(replace(spec, disable_env_checker=True), games, "sync", options, wrappers, **keywords)


class GymEngine(Engine):
    def __init__(self, name: str, envs: VectorEnv, seed: np.random.SeedSequence) -> None:
        self._name, self.envs = name, envs
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if not isinstance(actions := envs.single_action_space, Discrete):
            raise InputError(f"it has {type(actions).__name__} actions, and only Discrete ones are supported")
        self.actions, self._spec = actions, spec_of(envs.single_observation_space)
        # Gymnasium seeds game i with the seed plus i, so seeds must be far apart.
        self.observations = self._read(envs.reset(seed=int(seed.generate_state(1, np.uint64)[0] >> 2))[0])
        self._ended, self._after_reset = np.zeros(envs.num_envs, np.bool_), self.observations

    @property
    def spec(self) -> ObservationSpec:
        return self._spec

    def _read(self, observations: Any, single: bool = False) -> np.ndarray:
        columns = [self._checked(column, column.pick(observations), "an observation") for column in self._spec.columns]
        return self._spec.join([column[None] for column in columns] if single else columns)

    def _checked(self, column: Column, values: Any, what: str) -> np.ndarray:
        try:
            return column.convert(values)
        except ValueError as error:
            raise FlappyError(f"{self._name} gave {what} of {error}") from None

    def step(self, actions: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, info = self.envs.step(actions + self.actions.start)
        self.observations = self._read(observations)
        rewards = self._checked(_REWARD, rewards, "a reward").copy()
        terminated, truncated = np.array(terminated, np.bool_), np.array(truncated, np.bool_)
        idle, self._ended = self._ended if self._mode is AutoresetMode.NEXT_STEP else None, terminated | truncated
        if self._mode is AutoresetMode.SAME_STEP:
            self._after_reset = self.observations.copy()
            for game in np.flatnonzero(self._ended):
                self.observations[game] = self._read(info["final_obs"][game], single=True)[0]
        return Step(rewards, terminated, truncated, idle)

    def reset(self, games: np.ndarray) -> None:
        """An environment that resets itself cannot be made to; an episode cut short here then simply goes on."""
        if self._mode is AutoresetMode.DISABLED:
            self.observations = self._read(self.envs.reset(options={"reset_mask": games.copy()})[0])
        elif self._mode is AutoresetMode.SAME_STEP:
            self.observations[games] = self._after_reset[games]

    def scene(self, game: int) -> np.ndarray:
        frames = self.envs.render()
        if not frames or frames[game] is None:
            raise InputError("this environment cannot be drawn: it has no rgb_array render mode")
        return np.asarray(frames[game])

    def close(self) -> None:
        self.envs.close()
