"""Tries one copy of an environment for a few steps before a run: its spaces, its masks, its limit and its pace."""

import random
import re
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, get_args

import gymnasium
import numpy as np
from gymnasium import Space

from flappy_core.errors import InputError
from flappy_core.masks import MaskSource, read_masks
from flappy_core.policy.features import Features
from flappy_core.task import Task
from flappy_games.game import Pace
from flappy_games.gym.copies import find_mask, reset
from flappy_games.gym.reading import Reader
from flappy_games.gym.source import Source, layers
from flappy_games.gym.spaces import actions_of, encodings_of, pictures_of, readable

_STEPS, _SECONDS = 16, 0.2
_LIMIT_NAMES = ("_max_episode_steps", "max_episode_steps", "max_steps", "horizon", "time_limit")
_STATISTICS = re.compile("rms|mean|var|std|running|stat(s|istic)|norm|scale|(^|_)(min|max|low|high)", re.IGNORECASE)


@dataclass(frozen=True)
class Findings:
    task: Task
    space: Space
    """Without the parts that are left out."""
    examples: np.ndarray
    pace: Pace
    time_limit: int | None
    """The longest that any of its layers declares."""
    threshold: float | None
    can_be_drawn: bool
    reseeds: bool
    """Whether a reset with no seed takes one from the system, so that only seeded ones can be repeated."""
    native: bool
    """Whether it has a vector form that plays the same game."""


def probe(name: str, source: Source, use_masks: bool) -> Findings:
    began = time.monotonic()
    with closing(source.make(0)) as env:
        space, (count, first, choices) = readable(env.observation_space), actions_of(env.action_space)
        reader, (observation, info) = Reader(name, space, _STEPS + 1), reset(env, 0)
        start, statistics = time.monotonic() - began, _statistics(env)
        sources: tuple[MaskSource, ...] = get_args(MaskSource) if use_masks else ()
        masked, rng, seen = None, np.random.default_rng(0), 0
        seconds: list[float] = []
        while True:
            reader.write(seen, observation)
            seen += 1
            found = ((each, mask) for each in sources if (mask := find_mask(env, each, observation, info)) is not None)
            where, mask = next(found, (None, np.ones(count)))
            masked = masked or (where if seen <= 2 else None)  # later steps depend on the clock
            if seen > _STEPS or sum(seconds) > _SECONDS:
                break
            action, began = rng.choice(_legal(mask, count, choices if where else None)), time.monotonic()
            observation, reward, terminated, truncated, info = env.step(
                action + first if choices is None else choices[action].copy()
            )
            seconds.append(time.monotonic() - began)
            reader.reward(reward)
            if terminated or truncated:
                reader.write(seen, observation)
                reader.check()
                observation, info = reset(env, seen)
        reader.check()
        reseeds = _reseeds(env)
        _refuse_running_statistics(env, statistics, reader)
        spec = env.spec if source.spec.id == "function" else source.spec
        limits = [vars(layer).get(name) for layer in layers(env) for name in _LIMIT_NAMES] + [
            spec and spec.max_episode_steps
        ]
        can_be_drawn = env.render_mode == "rgb_array" or (
            "rgb_array" in env.metadata.get("render_modes", ()) and source.takes_render_mode
        )
    if not isinstance(source.creator, type) and source.spec.entry_point:
        _refuse_one_instance(source, env)
    task = Task(reader.spec, Features(encodings_of(space)), count, first, choices=choices, masked=masked)
    return Findings(
        replace(task, pictures=pictures_of(space)),
        space,
        np.resize(reader.observations[:seen], reader.observations.shape),
        Pace(float(np.mean(seconds)), start),
        max((int(limit) for limit in limits if isinstance(limit, int | np.integer)), default=None),
        spec.reward_threshold if spec else None,
        can_be_drawn,
        reseeds,
        not masked and _has_a_native_form(source, env),
    )


def _legal(mask: Any, count: int, choices: np.ndarray | None) -> np.ndarray:
    try:
        legal = np.flatnonzero(read_masks(mask, count, choices).reshape(count))
    except ValueError as error:
        raise InputError(f"its action mask has {error}. To ignore it, set action_masks to false.") from None
    if not len(legal):
        raise InputError("its action mask allows no action, though the episode has not ended")
    return legal


def _reseeds(env: gymnasium.Env) -> bool:
    def generators() -> list[Any]:
        kinds = (np.random.Generator, np.random.RandomState, random.Random)
        return [value for layer in layers(env) for value in vars(layer).values() if isinstance(value, kinds)]

    def keys() -> tuple[Any, ...]:
        state: Any = np.random.get_state()
        return state[1].tolist(), random.getstate()[1][:-1]

    for seed, draw in ((np.random.seed, np.random.random), (random.seed, random.random)):
        seed(0)
        draw()  # after which a Mersenne twister's key stands for 600 draws
    before = generators(), keys()
    reset(env, None)
    return keys() != before[1] or any(old is not new for old, new in zip(before[0], generators(), strict=False))


def _statistics(env: gymnasium.Env) -> list[str]:
    """What each wrapper holds under a name that suggests it."""

    def text(value: Any) -> str:
        held = getattr(value, "__dict__", {"": value}).values()
        return repr([np.asarray(part).tobytes() for part in held if _is_numeric(part)])

    return [
        repr([text(v) for name, v in vars(layer).items() if _STATISTICS.search(name)]) for layer in layers(env)[:-1]
    ]


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.ndarray)


def _refuse_running_statistics(env: gymnasium.Env, before: list[str], reader: Reader) -> None:
    """Each copy would keep its own, so that a policy would meet other numbers in every game."""
    if _statistics(env) == before:
        return
    first, observation = reader.observations[0].tobytes(), reset(env, 0)[0]
    reader.write(0, observation)
    for layer, old, new in zip(layers(env), before, _statistics(env), strict=False):
        on_rewards = isinstance(layer, gymnasium.RewardWrapper | gymnasium.wrappers.NormalizeReward)
        if old != new and (on_rewards or reader.observations[0].tobytes() != first):
            raise InputError(
                f"the wrapper {type(layer).__name__} keeps running statistics, which would differ between copies and "
                "be missing from the policy. Leave it out: training scales observations and returns by itself."
            )


def _refuse_one_instance(source: Source, first: gymnasium.Env) -> None:
    with closing(source.make(0)) as second:
        if second.unwrapped is first.unwrapped:
            raise InputError(
                "it gives the same environment each time, and games need one each. Make a new one inside it."
            )


def _has_a_native_form(source: Source, env: gymnasium.Env) -> bool:
    if not source.spec.vector_entry_point or source.spec.additional_wrappers or source.wrappers or source.takes_index:
        return False
    try:
        with closing(source.make_native(1)) as envs:
            return (envs.single_observation_space, envs.single_action_space) == (
                env.observation_space,
                env.action_space,
            )
    except Exception:  # it takes other arguments
        return False
