"""Compiles the numba kernels that a run needs, so that they are cached. `make setup` runs it as a program."""

import fcntl
from contextlib import suppress
from pathlib import Path

import numpy as np

from distributed.settings import Settings
from flappy_core.messages import Priorities, Progress, row_size
from flappy_core.policy import Layer, Policy
from flappy_core.task import Task


def compile_kernels(settings: Settings, task: Task) -> None:
    """Put a few transitions through each role that has kernels."""
    from actors.actor import Actor
    from replay_server.shard import Shard

    task.register_env()
    seed = np.random.SeedSequence(0)
    game = settings.game().model_copy(update={"engine": "fast"})
    policy = Policy((*task.fixed, Layer.of(np.zeros((task.actions, task.features + 1)))))
    actor = Actor(game, settings.actor, settings.exploration, index=0, actors=1, games=2, steps=2, seed=seed)
    shard = Shard(8, row_size(task.observation_size), 0.5, 0, seed)
    shard.insert(actor.play(policy.pack(), Progress())[1])
    shard.sample(1, 1, 1.0, Priorities(0, np.zeros(1, np.int64), np.ones(1, np.float32)).pack())
    if settings.until == "proof":
        from actors.games.flappy import FlappyEngine
        from actors.proof.check import check

        engine = FlappyEngine(settings.level, 1, seed)
        engine.place(np.ones(1, np.bool_), engine.state)
        with suppress(StopIteration):
            next(check(policy, settings.level, max_states=1))


def compile_once_here(settings: Settings, task: Task) -> None:
    """On a cluster's node, where the code has just arrived: one role compiles while the others wait for the cache."""
    marker = Path(__file__).with_name("__pycache__") / f"compiled-{settings.kind}-{settings.until}"
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            compile_kernels(settings, task)
            with suppress(OSError):
                marker.parent.mkdir(exist_ok=True)
                marker.touch()


if __name__ == "__main__":
    from actors.games.catalog import make_task
    from actors.proof.solve import survivable
    from distributed.layering import resolve

    defaults = resolve({})
    survivable(defaults.level)
    compile_kernels(defaults, make_task(defaults))
