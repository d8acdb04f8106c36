"""An environment's own vector form, in any of Gymnasium's autoreset modes: as an engine, or as one environment."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from flappy_core.spec import ObservationSpec
from flappy_core.task import Task
from flappy_core.user_code import env_error
from flappy_games.engine import Engine, Step
from flappy_games.gym.isolation import Isolation
from flappy_games.gym.reading import Reader, add_numbers
from flappy_games.gym.spaces import draw_seed


def _mode(envs: VectorEnv) -> AutoresetMode:
    return AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))


def _info_of(info: Mapping[str, Any], game: int) -> dict[str, Any]:
    """A vector environment says under `_key` which games have `key`."""
    given = {key: value for key, value in info.items() if key[:1] != "_" and info.get(f"_{key}", {game: True})[game]}
    return {
        key: _info_of(value, game) if isinstance(value, Mapping) else value[game] if np.ndim(value) else value
        for key, value in given.items()
    }


class NativeEngine(Engine):
    def __init__(self, make: Callable[[], VectorEnv], task: Task, reader: Reader, seed: np.random.SeedSequence) -> None:
        self._task, self._reader, self._isolation = task, reader, Isolation(seed)
        self.observations = reader.observations
        with self._calling():
            self.envs = make()
            self._read(self.envs.reset(seed=draw_seed(np.random.default_rng(seed)))[0])
        self._mode, self._ended = _mode(self.envs), np.zeros(self.envs.num_envs, np.bool_)
        self._after_reset = self.observations.copy()
        self._info: dict[str, tuple[float, int]] = {}

    @property
    def spec(self) -> ObservationSpec:
        return self._reader.spec

    def playing(self) -> AbstractContextManager[None]:
        return self._isolation()

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with self.playing():
            try:
                yield
            except (Exception, SystemExit) as error:
                raise env_error(error) from error

    def _read(self, observations: Any) -> None:
        self._reader.write_all(observations)
        self._reader.check()

    def step(self, actions: np.ndarray) -> Step:
        task, same_step = self._task, self._mode is AutoresetMode.SAME_STEP
        with self._calling():
            sent = actions + task.first_action if task.choices is None else task.choices[actions]
            observations, rewards, terminated, truncated, info = self.envs.step(sent)
        self._read(observations)
        terminated, truncated = np.array(terminated, np.bool_), np.array(truncated, np.bool_)
        idle, self._ended = self._ended if self._mode is AutoresetMode.NEXT_STEP else None, terminated | truncated
        if same_step:
            self._after_reset = self.observations.copy()
        life_lost = info.pop("life_lost", None)
        for game in np.flatnonzero(self._ended).tolist() if info else ():
            add_numbers(self._info, _info_of(info.get("final_info", {}) if same_step else info, game))
            if same_step:
                self._reader.write(game, info["final_obs"][game])
                self._reader.check()
        return Step(self._reader.rewards(rewards), terminated, truncated, idle, life_lost)

    def reset(self, games: np.ndarray) -> None:
        """An environment that resets itself cannot be made to; an episode cut short here then simply goes on."""
        if self._mode is AutoresetMode.DISABLED:
            with self._calling():
                self._read(self.envs.reset(options={"reset_mask": games.copy()})[0])
        elif self._mode is AutoresetMode.SAME_STEP:
            self.observations[games] = self._after_reset[games]

    def take_info(self) -> dict[str, tuple[float, int]]:
        info, self._info = self._info, {}
        return info

    def close(self) -> None:
        with self._calling():
            self.envs.close()


class OneOfVector(gymnasium.Env[Any, Any]):
    """For an id that has only a vector form."""

    def __init__(self, envs: VectorEnv) -> None:
        self._envs, self.metadata, self.render_mode = envs, envs.metadata, envs.render_mode
        self.observation_space, self.action_space = envs.single_observation_space, envs.single_action_space

    def _first(self, observations: Any) -> Any:
        return next(iterate(self._envs.observation_space, observations))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observations, info = self._envs.reset(seed=seed)
        return self._first(observations), _info_of(info, 0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observations, rewards, terminated, truncated, infos = self._envs.step(np.asarray([action]))
        observation, info = self._first(observations), _info_of(infos, 0)
        if _mode(self._envs) is AutoresetMode.SAME_STEP and (terminated[0] or truncated[0]):
            observation, info = info["final_obs"], info.get("final_info", {})
        return observation, rewards[0], terminated[0], truncated[0], info

    def render(self) -> Any:
        return (self._envs.render() or [None])[0]

    def close(self) -> None:
        self._envs.close()
