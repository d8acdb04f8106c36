"""A new run that starts from a stored policy: the settings that it takes from there, and the weights."""

import os
from dataclasses import replace
from typing import Any

from distributed.options.settings import ARCHITECTURE, Settings
from flappy_core.errors import InputError
from flappy_core.policy.graph import Graph
from flappy_core.policy.policy import Policy, load_policy
from flappy_core.storage.run_folder import lasting
from flappy_core.task import Task
from flappy_games.catalog import BUILT_IN, stored_game
from learner.shapes import Weights, from_stack

_OF_THE_FEATURES = ("view", "bars_view", "field_of_view", "frame_stack", "picture_size")


def source_path(given: Any) -> str:
    """Absolute, so that it means the same file from any folder. A Ray job's earlier runs lie in the home folder."""
    path = os.path.expanduser(str(given))
    return os.path.abspath(path if os.path.exists(path) else lasting(path))


def read_source(given: Any) -> Policy:
    try:
        return load_policy(source_path(given))
    except InputError as error:
        raise InputError(f"init_from: {error}") from None


def inherited_settings(source: Policy, env: Any = None) -> dict[str, Any]:
    """Its network, and its game unless `env` is another."""
    game = stored_game(source) if env in (None, source.game.get("env")) else {}
    return game | {name: value for name, value in source.architecture.items() if name in ARCHITECTURE}


def initial_weights(source: Policy, settings: Settings, task: Task) -> tuple[Task, Weights]:
    """The task keeps the policy's features, which its weights were learned on."""
    where, env = f"init_from ({settings.init_from})", source.game.get("env", "flappy")
    if env != settings.env and (env in BUILT_IN or settings.env in BUILT_IN):
        raise InputError(f"{where} plays {env}, and this run's env is {settings.env}")
    if reason := task.misfit(source.spec, source.features, source.actions):
        raise InputError(f"{where} does not fit: {reason}")
    ours = task.game | settings.architecture()
    theirs = {name: source.game[name] for name in _OF_THE_FEATURES if name in source.game} | source.architecture
    unused = {"network.value_min", "network.value_max"} if source.atoms == 1 else set()
    for name, value in theirs.items():
        # An encoder may have moved to another module, so only its weights have to fit.
        same = bool(ours.get(name)) == bool(value) if name == "encoder" else ours.get(name, value) == value
        if not (same or name in unused):
            raise InputError(f"{where} has {name} {value}, and this run has {ours[name]}. Leave that setting out.")
    network = source.network
    weights = network.weights if isinstance(network, Graph) else from_stack(network, settings.network)
    return replace(task, features=source.features or task.features), weights
