"""Ape-X DQN on Ray. Importing this package registers its Gymnasium environments, and loads neither Ray nor torch."""

import signal
from importlib import import_module
from typing import TYPE_CHECKING, Any

# numpy starts threads as it loads. With signals blocked in those, `flappy train` can take them in a thread of its own.
_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
try:
    import gymnasium

    from flappy_core.errors import FlappyError, InputError
    from flappy_core.packages import refuse_shadowing
    from flappy_core.policy.policy import Policy, load_policy
finally:
    signal.pthread_sigmask(signal.SIG_SETMASK, _mask)

if TYPE_CHECKING:
    from distributed.options.settings import Settings
    from flappy_apex.environments import make_env
    from flappy_apex.evaluation import Scores, evaluate
    from flappy_apex.runs import Run, train
    from flappy_apex.watching import watch

__all__ = [
    "FlappyError",
    "InputError",
    "Policy",
    "Run",
    "Scores",
    "Settings",
    "evaluate",
    "load_policy",
    "make_env",
    "train",
    "watch",
]

_HOMES = {
    "Settings": "distributed.options.settings",
    "Run": "flappy_apex.runs",
    "train": "flappy_apex.runs",
    "Scores": "flappy_apex.evaluation",
    "evaluate": "flappy_apex.evaluation",
    "make_env": "flappy_apex.environments",
    "watch": "flappy_apex.watching",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    refuse_shadowing()
    return getattr(import_module(_HOMES[name]), name)


for _id, _name, _limit in (("FlappyBird-PLE-v0", "Flappy", None), ("FlappyBars-v0", "Bars", 1000)):
    gymnasium.register(
        _id,
        entry_point=f"flappy_apex.environments:{_name}Env",
        vector_entry_point=f"flappy_apex.environments:{_name}VectorEnv",
        max_episode_steps=_limit,
    )
