"""Copies of an ordinary environment as an engine. Each is made only when it is first needed."""

import sys
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import gymnasium
import numpy as np

from flappy_core.errors import EnvError, FlappyError, InputError
from flappy_core.masks import MASK_KEY, MaskSource, read_masks
from flappy_core.spec import ObservationSpec
from flappy_core.task import Task
from flappy_core.user_code import env_error
from flappy_games.engine import Engine, Step
from flappy_games.gym.isolation import Isolation
from flappy_games.gym.reading import Reader, add_numbers
from flappy_games.gym.source import INDEX_KEYWORD, Source
from flappy_games.gym.spaces import draw_seed

_SEVERAL = f"If copies cannot be open at once, give it an {INDEX_KEYWORD} argument, or set --env-copies."
_PATIENCE_SECONDS = 20


def find_mask(env: gymnasium.Env, source: MaskSource, observation: Any, info: Any) -> Any:
    """None if it is not there this time."""
    if source == "method":
        method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        return method() if callable(method) else method
    holder = observation if source == "observation" else info
    return holder.get(MASK_KEY) if isinstance(holder, dict | Mapping) else None


def reset(env: gymnasium.Env, seed: int | None) -> tuple[Any, Any]:
    result: Any = env.reset(seed=seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise InputError(f"reset must give (observation, info), and gave {result!r:.60}, as under the old Gym")
    return result


class CopiesEngine(Engine):
    def __init__(
        self,
        source: Source,
        task: Task,
        reader: Reader,
        seed: np.random.SeedSequence,
        *,
        first_index: int,
        seeds_every_reset: bool,
    ) -> None:
        """All of its games start asleep."""
        self._source, self._task, self._reader = source, task, reader
        self._first_index, self._seeds_every_reset = first_index, seeds_every_reset
        self._rng, self._isolation = np.random.default_rng(seed), Isolation(seed)
        self.observations, games = reader.observations, len(reader.observations)
        self.masks = np.ones((games, task.actions), np.bool_) if task.masked else None
        self._envs: dict[int, gymnasium.Env] = {}
        self._awake: dict[int, gymnasium.Env] = {}
        self._asleep = np.ones(games, np.bool_)
        self._info: dict[str, tuple[float, int]] = {}

    @property
    def spec(self) -> ObservationSpec:
        return self._reader.spec

    def playing(self) -> AbstractContextManager[None]:
        return self._isolation()

    def wake(self, game: int, seed: int | None = None) -> None:
        with self.playing():
            if game not in self._envs:
                self._envs[game] = self._open(self._first_index + game)
            self._awake[game], self._asleep[game] = self._envs[game], False
            self._reset(game, draw_seed(self._rng) if seed is None else seed)
        self._reader.check()

    def _open(self, index: int) -> gymnasium.Env:
        notice = f"Copy {index} of {self._reader.name} is still being made. {_SEVERAL}"
        (reminder := threading.Timer(_PATIENCE_SECONDS, print, [notice], {"file": sys.stderr})).daemon = True
        reminder.start()
        try:
            return self._source.make(index)
        except (Exception, SystemExit) as error:
            failure = env_error(error)
            if isinstance(failure, EnvError):  # the first copy was made without trouble, before the run began
                failure = EnvError(f"{failure}, while making copy {index}. {_SEVERAL}", failure.frames)
            raise failure from error
        finally:
            reminder.cancel()

    def rest(self, game: int) -> None:
        self._awake.pop(game, None)
        self._asleep[game] = True

    def reset(self, games: np.ndarray) -> None:
        with self.playing():
            for game in np.flatnonzero(games).tolist():
                self._reset(game, draw_seed(self._rng) if self._seeds_every_reset else None)
        self._reader.check()

    def _reset(self, game: int, seed: int | None) -> None:
        try:
            observation, info = reset(self._envs[game], seed)
            self._reader.write(game, observation)
            if self.masks is not None:
                self._read_mask(game, observation, info, ended=False)
        except (Exception, SystemExit) as error:
            raise env_error(error) from error

    def step(self, actions: np.ndarray) -> Step:
        reader, task, games = self._reader, self._task, len(actions)
        sent = actions + task.first_action if task.choices is None else task.choices[actions]
        rewards, (terminations, truncations) = np.zeros(games, np.float32), np.zeros((2, games), np.bool_)
        with self.playing():
            try:
                for game, env in self._awake.items():
                    observation, reward, terminated, truncated, info = env.step(sent[game])
                    reader.write(game, observation)
                    rewards[game] = reader.reward(reward)
                    if ended := bool(terminated or truncated):
                        terminations[game], truncations[game] = bool(terminated), bool(truncated)
                        add_numbers(self._info, info if isinstance(info, Mapping) else {})
                    if self.masks is not None and not terminated:
                        self._read_mask(game, observation, info, ended)
            except (Exception, SystemExit) as error:
                raise env_error(error) from error
        reader.check()
        return Step(rewards, terminations, truncations, self._asleep)

    def _read_mask(self, game: int, observation: Any, info: Any, ended: bool) -> None:
        """Where a time limit leaves no legal action to bootstrap from, the mask before it stands."""
        task, env, name = self._task, self._envs[game], self._reader.name
        assert self.masks is not None and task.masked
        given = find_mask(env, task.masked, observation, info)
        if given is None and task.masked == "info":
            given = find_mask(env, "method", observation, info)
        try:
            mask = np.full(task.actions, not ended) if given is None else read_masks(given, task.actions, task.choices)
            mask = mask.reshape(task.actions)
        except ValueError as error:
            raise FlappyError(f"{name} gave an action mask of {error}") from None
        if mask.any():
            self.masks[game] = mask
        elif not ended:
            raise FlappyError(f"{name} gave an action mask that allows no action, though its episode had not ended")

    def take_info(self) -> dict[str, tuple[float, int]]:
        info, self._info = self._info, {}
        return info

    def scene(self, game: int) -> np.ndarray:
        with self.playing():
            try:
                frame: Any = self._envs[game].render() if self._envs[game].render_mode == "rgb_array" else None
            except (Exception, SystemExit) as error:
                raise env_error(error) from error
        if frame is None:
            raise InputError("this environment cannot be drawn: it has no rgb_array render mode")
        return np.asarray(frame)

    def close(self) -> None:
        """Its games go back to sleep, and can be woken again."""
        with self.playing():
            while self._envs:
                game, env = self._envs.popitem()
                self.rest(game)
                try:
                    env.close()
                except (Exception, SystemExit) as error:  # the others still have to be closed, and the run saved
                    print(f"{self._reader.name} failed to close: {env_error(error)}", file=sys.stderr)
