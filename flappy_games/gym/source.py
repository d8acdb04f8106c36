"""From what the user named to one copy of their environment, with its arguments and its wrappers."""

import inspect
import pickle
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Self

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, load_env_creator, parse_env_id
from gymnasium.vector import VectorEnv

from flappy_core.arguments import must_be_passed, restored
from flappy_core.errors import InputError
from flappy_core.user_code import UserCode, blamed_on, hidden_note, import_users_module, is_label
from flappy_games.gym.native import OneOfVector
from flappy_games.settings import GameSettings

INDEX_KEYWORD = "env_index"
_REGISTERED_BY = {
    "ALE/|\\w+NoFrameskip-v": "ale_py",
    "MinAtar/": "minatar",
    "MiniGrid-|BabyAI-": "minigrid",
    "highway-": "highway_env",
}


@dataclass(frozen=True)
class Source:
    spec: EnvSpec
    forms: dict[str, Any]
    """The arguments as they are stored."""
    passed: dict[str, Any]
    """Those that could not be."""
    wrappers: list[tuple[str, Callable[[gymnasium.Env], Any]]]
    registry: list[bytes] = field(default_factory=list)
    """The ids of the process that this came from, since a function may ask for one that a script registered."""

    @classmethod
    def of(cls, settings: GameSettings, code: UserCode) -> Self:
        forms = settings.env_kwargs
        passed = {name: code.argument(name, form) for name, form in forms.items() if must_be_passed(form)}
        spec = _find(settings.env, code)
        return cls(spec, forms, passed, [(name, code.load("wrappers", name)) for name in settings.wrappers])

    def __getstate__(self) -> dict[str, Any]:
        registry = list(self.registry)
        for spec in () if registry else gymnasium.registry.values():
            with suppress(Exception):  # of all that are registered, only one may be needed
                registry.append(cloudpickle.dumps(_portable(spec)))
        return vars(self) | {"spec": _portable(self.spec), "registry": registry}

    @property
    def creator(self) -> Any:
        point = self.spec.entry_point
        return load_env_creator(point) if isinstance(point, str) else getattr(point, "function", point)

    @property
    def takes_index(self) -> bool:
        return _takes(self.creator, INDEX_KEYWORD)[0] and INDEX_KEYWORD not in self.forms

    @property
    def takes_render_mode(self) -> bool:
        return self.creator is None or any(_takes(self.creator, "render_mode"))

    def _keywords(self) -> dict[str, Any]:
        keywords = {name: restored(form) for name, form in self.forms.items()} | self.passed
        return keywords | ({"render_mode": None} if (self.spec.kwargs | keywords).get("render_mode") == "human" else {})

    def make(self, index: int) -> gymnasium.Env:
        keywords = self._keywords() | ({INDEX_KEYWORD: index} if self.takes_index else {})
        try:
            env = self._make(keywords)
        except gymnasium.error.UnregisteredEnv:
            for spec in self.registry:
                with suppress(Exception):
                    gymnasium.registry.setdefault((found := pickle.loads(spec)).id, found)
            env = self._make(keywords)
        for name, wrapper in self.wrappers:
            if not isinstance(env := wrapper(env), gymnasium.Env):
                raise InputError(f"the wrapper {name} must give an environment, and gave {type(env).__name__}")
        return _without_a_window(env)

    def _make(self, keywords: dict[str, Any]) -> gymnasium.Env:
        if self.spec.entry_point is None:
            return OneOfVector(self.make_native(1))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not isinstance(function := self.spec.entry_point, _Function):
                return gymnasium.make(self.spec, disable_env_checker=True, **keywords)
            return function.make(keywords)

    def make_native(self, games: int) -> VectorEnv:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return gymnasium.make_vec(self.spec, games, "vector_entry_point", **self._keywords())


@dataclass(frozen=True)
class _Function:
    """A class or a function of the user's. `gymnasium.make` would write over the spec of what it gives."""

    function: Callable[..., Any]

    def __call__(self, **keywords: Any) -> gymnasium.Env:
        return self.make(keywords)

    def make(self, keywords: dict[str, Any]) -> gymnasium.Env:
        limit, keywords = keywords.get("max_episode_steps"), dict(keywords)
        by_name, among_any = _takes(self.function, "max_episode_steps")
        if not by_name and (isinstance(self.function, type) or not among_any):
            keywords.pop("max_episode_steps", None)
        if keywords.get("render_mode") == "rgb_array" and not any(_takes(self.function, "render_mode")):
            del keywords["render_mode"]  # it may have chosen that mode itself
        if not isinstance(env := self.function(**keywords), gymnasium.Env):
            raise InputError(f"it must give a gymnasium.Env, and gave {type(env).__module__}.{type(env).__name__}")
        return gymnasium.wrappers.TimeLimit(env, limit) if limit and limit > 0 else env


def is_known_everywhere(env: str) -> bool:
    """Gymnasium's registry does not say who made an entry, so its own source is asked."""
    if ":" in env or _package_of(env) or env.startswith(("FlappyBird-PLE", "FlappyBars")):
        return True
    return f'"{env if env in gymnasium.registry else env + "-v"}' in inspect.getsource(gymnasium.envs)


def _package_of(name: str) -> str:
    return next((package for start, package in _REGISTERED_BY.items() if re.match(start, name)), "")


def _takes(function: Any, keyword: str) -> tuple[bool, bool]:
    """Whether it names this parameter, and whether it takes any."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False, False
    return keyword in parameters, any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, then the environment."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def _without_a_window(env: gymnasium.Env) -> gymnasium.Env:
    """For one whose own code chose the human mode, which would hold it to the frame rate."""
    outermost = gymnasium.Wrapper(env)
    for layer in layers(outermost)[:-1]:
        while isinstance(layer.env, gymnasium.wrappers.HumanRendering):
            layer.env = layer.env.env
    if env.unwrapped.render_mode == "human":
        with suppress(AttributeError):
            env.unwrapped.render_mode = None
    return outermost.env


def _portable(spec: EnvSpec) -> EnvSpec:
    """Another process has another `__main__`."""
    points: dict[str, Any] = {name: getattr(spec, name) for name in ("entry_point", "vector_entry_point")}
    own = {name: point for name, point in points.items() if isinstance(point, str) and point.startswith("__main__:")}
    loaded: dict[str, Any] = {name: load_env_creator(point) for name, point in own.items()}
    return replace(spec, **loaded)


def _find(env: str, code: UserCode) -> EnvSpec:
    """A registered id comes first, then a module's class or function, then the latest version of an id."""
    as_function = partial(EnvSpec, "function")
    if is_label(env) or code.was_passed(env):
        if not is_label(env):
            code.permit_call(env)
        return as_function(_Function(code.load("env", env)))
    module, _, name = env.rpartition(":")
    if name not in gymnasium.registry:
        package = _package_of(name)
        if package and not (module or find_spec(package)):
            raise InputError(f"env ({env}) needs its package. Run: pip install {package.replace('_', '-')}")
        with blamed_on(f"env ({env}) is not flappy, bars or a Gymnasium id{hidden_note(module)}"):
            imported = (module or package) and import_users_module(module or package)
            if package == "minatar" and not any(known.startswith("MinAtar/") for known in gymnasium.registry):
                import_users_module("minatar.gym").register_envs()
        if module and name not in gymnasium.registry and hasattr(imported, name.partition(".")[0]):
            code.permit_call(env)
            return as_function(_Function(code.load("env", env)))
    try:
        namespace, base, version = parse_env_id(name)
        latest = (
            find_highest_version(namespace, base) if version is None and name not in gymnasium.registry else version
        )
        return gymnasium.spec(get_env_id(namespace, base, latest))
    except gymnasium.error.Error as error:
        kinds = f"an id, class or function of {module}" if module else "flappy, bars or a Gymnasium id"
        raise InputError(f"env ({env}) is not {kinds}{hidden_note(module)}: {error}") from None
