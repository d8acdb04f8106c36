"""The project's games as Gymnasium environments, single and natively vectorised; and any policy's environment."""

from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from distributed.options.resolve import build
from flappy_apex.evaluation import prepare
from flappy_core.errors import InputError
from flappy_core.policy.policy import Policy
from flappy_games.catalog import make_game
from flappy_games.engine import Engine
from flappy_games.flappy.game import Flappy
from flappy_games.flappy.level import Course
from flappy_games.flappy.pixel_game import FRAMES
from flappy_games.gym.game import Gym
from flappy_games.settings import GameSettings

_METADATA = {"render_modes": ["human", "rgb_array"], "render_fps": 30}


class _Games:
    """What the single and the vector form share."""

    def __init__(self, count: int, game: dict[str, Any], render_mode: str | None) -> None:
        if render_mode not in (None, "human", "rgb_array"):
            raise InputError(f"render_mode ({render_mode!r}) must be human or rgb_array")
        self._render_mode = render_mode
        self._screen: Any = None
        game = {"frame_stack": FRAMES} | game if game.get("view") == "pixels" else game
        self.game, self.count = make_game(build(GameSettings, game)), count
        self._engine: Engine | None = None
        self.observation_space = self.game.observation_space()

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        return self._engine

    def reset(self, rng: np.random.Generator, seeded: bool, options: dict[str, Any] | None) -> None:
        """A seed gives a new game object; without one the bird keeps its velocity, as in PLE."""
        options = options or {}
        games = np.array(options.get("reset_mask", np.ones(self.count)), np.bool_)
        if self._engine is None or seeded:
            self._engine = self.game.engine(self.count, np.random.SeedSequence(rng.integers(2**63)))
        else:
            self._engine.reset(games)
        if "gaps" in options or "velocity" in options:
            if not isinstance(self.game, Flappy):
                raise InputError("only Flappy Bird has scripted courses")
            level = self.game.level
            if any(options.get(name, size) != size for name, size in level._asdict().items()):
                raise InputError(f"this course is for another level than {level}")
            self._engine.start(games, Course(level, list(options.get("gaps", ())), options.get("velocity", 0)))

    def frames(self) -> list[np.ndarray] | None:
        if self._render_mode != "rgb_array":
            return None
        from flappy_games.rendering import AGENT, pixels

        return [pixels(self.game.render(self.engine.scene(game), AGENT)) for game in range(self.count)]

    def observe(self) -> np.ndarray:
        """In the human mode this also shows the first game."""
        if self._render_mode == "human":
            from flappy_games.rendering import AGENT
            from flappy_games.screen import Screen

            self._screen = self._screen or Screen(self.game.settings.env, self.game.frame_rate)
            self._screen.show(self.game.render(self.engine.scene(0), AGENT))
        return self.engine.observations.copy()

    def close(self) -> None:
        if self._screen:
            self._screen.close()
            self._screen = None

    def actions(self, actions: Any, shape: tuple[int, ...]) -> np.ndarray:
        array = np.asarray(actions)
        if array.shape != shape or not ((array == 0) | (array == 1)).all():
            raise InputError(f"an action is 0, or 1 to flap, in an array of shape {shape}; got {actions!r:.80}")
        return array.astype(np.int64).reshape(-1)


class FlappyEnv(gymnasium.Env[np.ndarray, Any]):
    """PLE's Flappy Bird. Keywords are the game's settings, such as `width`, `pipe_gap` and `engine`."""

    metadata = _METADATA
    env: ClassVar[str] = "flappy"

    def __init__(self, render_mode: str | None = None, **game: Any) -> None:
        self._games = _Games(1, game | {"env": self.env}, render_mode)
        self.observation_space, self.action_space = self._games.observation_space, Discrete(2)
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._games.reset(self.np_random, seed is not None, options)
        return self._games.observe()[0], {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._games.engine.step(self._games.actions(action, ()))
        return self._games.observe()[0], float(step.rewards[0]), bool(step.terminated[0]), False, {}

    def render(self) -> Any:
        frames = self._games.frames()
        return frames[0] if frames else None

    def close(self) -> None:
        self._games.close()


class FlappyVectorEnv(VectorEnv):
    """The vectorised engine itself. By default a finished game resets on its next step, as Gymnasium's own do."""

    env: ClassVar[str] = "flappy"

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        **game: Any,
    ) -> None:
        self._games = _Games(num_envs, game | {"env": self.env}, render_mode)
        self.num_envs, self.render_mode, self._limit = num_envs, render_mode, max_episode_steps or np.inf
        self._mode = AutoresetMode(autoreset_mode)
        self.metadata = _METADATA | {"autoreset_mode": self._mode}
        self.single_observation_space, self.single_action_space = self._games.observation_space, Discrete(2)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._lengths, self._ended = np.zeros(num_envs, np.int64), np.zeros(num_envs, np.bool_)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._games.reset(self.np_random, seed is not None, options)
        games = (options or {}).get("reset_mask", slice(None))
        self._lengths[games], self._ended[games] = 0, False
        return self._games.observe(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        engine, waiting = self._games.engine, self._ended
        actions = self._games.actions(actions, (self.num_envs,))
        self._lengths += 1
        if self._mode is AutoresetMode.NEXT_STEP and waiting.any():
            step = engine.step_or_reset(actions, waiting)
            self._lengths[waiting] = 0
        else:
            step = engine.step(actions)
        rewards, terminated, truncated = step.rewards.copy(), step.terminated.copy(), self._lengths >= self._limit
        self._ended, info = terminated | truncated, {}
        if self._mode is AutoresetMode.SAME_STEP and self._ended.any():
            info = {"final_obs": engine.observations.copy(), "_final_obs": self._ended.copy()}
            info |= {"final_info": {}, "_final_info": self._ended.copy()}
            engine.reset(self._ended)
            self._lengths[self._ended] = 0
        return self._games.observe(), rewards, terminated, truncated, info

    def render(self) -> Any:
        frames = self._games.frames()
        return frames and tuple(frames)

    def close_extras(self, **_: Any) -> None:
        self._games.close()


class BarsEnv(FlappyEnv):
    """The bars game. Keywords are its settings, such as `bar_probability` and `field_of_view`."""

    metadata = _METADATA | {"render_fps": 10}
    env = "bars"


class BarsVectorEnv(FlappyVectorEnv):
    env = "bars"


def make_env(policy: Policy | Path | str, render_mode: str | None = None, **game: Any) -> gymnasium.Env:
    """The environment whose observations a policy takes: with its wrappers, its preprocessing and its frames stacked.

    Keywords such as `env` and `pipe_gap` change the policy's own game.
    """
    played = prepare(policy, game, None)[1]
    if not isinstance(played, Gym):
        return (FlappyEnv if isinstance(played, Flappy) else BarsEnv)(render_mode, **dict(played.settings))
    env = (played.for_watching() if render_mode else played).environment()
    return gymnasium.wrappers.HumanRendering(env) if render_mode == "human" else env
