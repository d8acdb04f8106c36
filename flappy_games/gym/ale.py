"""ale-py's native vector environment, with the usual preprocessing but true rewards and whole games."""

from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from flappy_core.errors import InputError

_SCREEN: dict[str, Any] = {"img_height": 210, "img_width": 160, "grayscale": False}


def preprocessed(spec: EnvSpec) -> EnvSpec:
    """An id that skips no frames leaves that to its wrappers, whose place this takes."""
    point = f"{__name__}:{AtariGames.__name__}"
    return replace(spec, entry_point=None, vector_entry_point=point, kwargs=spec.kwargs | {"frameskip": 4})


class AtariGames(VectorEnv):
    """Single frames, which are stacked once they have shrunk. `info` says only where a life was lost."""

    def __init__(
        self,
        num_envs: int,
        render_mode: str | None = None,
        obs_type: str = "grayscale",
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        from ale_py.vector_env import AtariVectorEnv

        if obs_type not in ("grayscale", "rgb"):
            raise InputError(f"obs_type ({obs_type!r}) must be grayscale, rgb or ram")
        if own := options.keys() & {"stack_num", "reward_clipping", "episodic_life", "life_loss_info"}:
            raise InputError(
                f"leave {own.pop()} out of env_kwargs. Use frame_stack, actor.clip_rewards or actor.episodic_life."
            )
        usual: dict[str, Any] = {
            "num_envs": num_envs,
            "num_threads": 1,
            "stack_num": 1,
            "grayscale": obs_type == "grayscale",
        }
        options = usual | {"reward_clipping": False} | options
        if max_episode_steps:
            options["max_num_frames_per_episode"] = max_episode_steps * options["frameskip"]
        self._games = AtariVectorEnv(**options)
        # It gives no screen beside its frames, so a twin with the same seeds and actions does.
        self._twin = AtariVectorEnv(**options | _SCREEN) if render_mode == "rgb_array" else None
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP, "render_modes": ["rgb_array"], "render_fps": 15}
        self.single_observation_space = Box(0, 255, (self._games.single_observation_space.shape or ())[1:], np.uint8)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.single_action_space, self.action_space = self._games.single_action_space, self._games.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seeds = self.np_random.integers(2**31 - 1, size=self.num_envs)
        frames, info = self._games.reset(seed=seeds)
        self._lives, self._screens = info["lives"], self._twin.reset(seed=seeds)[0] if self._twin else None
        return frames[:, 0], {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        actions = np.asarray(actions, np.int64)
        frames, rewards, terminated, truncated, info = self._games.step(actions)
        lost, self._lives = info["lives"] < self._lives, info["lives"]
        self._screens = self._twin.step(actions)[0] if self._twin else None
        return frames[:, 0], rewards, terminated, truncated, {"life_lost": lost}

    def render(self) -> Any:
        return None if self._screens is None else tuple(self._screens[:, 0])

    def close_extras(self, **_: Any) -> None:
        self._games.close()
