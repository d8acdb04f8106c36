"""Compiles the numba kernels that a run needs, so that they are cached. `make setup` runs it as a program."""

import fcntl
from collections.abc import Collection
from contextlib import closing, suppress
from importlib import import_module

import numpy as np

from distributed.options.settings import Settings
from distributed.runtimes.roles import Kind
from flappy_core.kernels import cache_folder
from flappy_core.messages import Priorities, Progress, Transitions, row_size
from flappy_core.policy.policy import Layer, Policy
from flappy_core.task import Task

_SEED = np.random.SeedSequence(0)
_PACKAGES = ("flappy_core", "flappy_games", "actors", "replay_server", "learner")


def compile_kernels(
    settings: Settings, task: Task, kinds: Collection[Kind] = ("actor", "replay", "learner", "evaluator")
) -> None:
    """Put a few transitions through the kernels of these kinds of role, which loads those that are cached."""
    policy = Policy((*task.fixed, Layer.of(np.zeros((task.actions, task.features + 1)))))
    if "actor" in kinds:
        _play(settings, task, policy)
    if "replay" in kinds:
        _store(row_size(task.observation_size))
    if "learner" in kinds and settings.device != "cuda" and settings.learner.fits_tiles:
        import_module("learner.compiled.tiles")
    if "evaluator" in kinds:
        policy(np.zeros(task.observation_size))
        if settings.until == "proof":
            _check(settings, policy)


def _play(settings: Settings, task: Task, policy: Policy) -> None:
    from actors.actor import Actor

    task.register_env()
    game = settings.game().model_copy(update={"engine": "fast"})
    actor = Actor(game, settings.actor, settings.exploration, index=0, actors=1, games=2, steps=2, seed=_SEED)
    with closing(actor):
        actor.play(policy.pack(), Progress())


def _store(columns: int) -> None:
    from replay_server.shard import Shard

    shard, one = Shard(8, columns, 0.5, 0, _SEED), np.ones(1, np.float32)
    shard.insert(Transitions(np.zeros((1, columns), np.float32), one).pack())
    shard.sample(1, 1, 1.0, Priorities(0, np.zeros(1, np.int64), one).pack())


def _check(settings: Settings, policy: Policy) -> None:
    from flappy_games.flappy.engine import FlappyEngine
    from flappy_games.flappy.proof.check import check

    engine = FlappyEngine(settings.level, 1, _SEED)
    engine.place(np.ones(1, np.bool_), engine.state)
    with suppress(StopIteration):
        next(check(policy, settings.level, max_states=1))


def compile_once_here(settings: Settings, task: Task) -> None:
    """Fill this machine's cache, unless that was done. One process compiles while any others wait."""
    folders = [folder for package in _PACKAGES if (folder := cache_folder(package))]
    if len(folders) < len(_PACKAGES):
        return
    with (folders[0] / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        markers = [folder / f"compiled-{settings.kind}-{settings.until}" for folder in folders]
        if not all(marker.exists() for marker in markers):
            compile_kernels(settings, task)
            with suppress(OSError):
                for marker in markers:
                    marker.touch()


if __name__ == "__main__":
    from distributed.options.resolve import resolve
    from flappy_games.catalog import make_task
    from flappy_games.flappy.proof.solve import survivable

    defaults = resolve({})
    survivable(defaults.level)
    compile_once_here(defaults, make_task(defaults))
