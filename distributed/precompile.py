"""Compiles the numba kernels that a run needs, so that they are cached. `make setup` runs it as a program."""

import fcntl
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

import numpy as np

from distributed.experiment import Experiment, make_experiment
from distributed.options.resolve import resolve
from distributed.runtimes.roles import Role
from flappy_core.kernels import cache_folder
from flappy_core.messages import Priorities, Transitions
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_core.spec import ObservationSpec
from flappy_core.transitions import as_rows, transition_dtype

_WITH_KERNELS = ("flappy_core", "flappy_games", "actors", "replay_server", "learner")


def one_of_each(experiment: Experiment) -> list[Role]:
    return [experiment.role(kind) for kind in ("actor", "replay", "learner", "evaluator")]


def precompile(roles: Iterable[Role]) -> None:
    """Put a few values through the kernels of these roles, which loads those that are cached."""
    for role in roles:
        if role.kind == "replay":
            _store()
        elif role.kind != "learner":
            _play(role)
        elif kernels := _learners_kernels(role):
            import_module(f"learner.compiled.{kernels}")


def _learners_kernels(role: Role) -> str | None:
    if role.blueprint is None or role.settings.device == "cuda":
        return None
    if role.blueprint.skips_background(role.task, role.settings.learner):
        return "sites"
    return "tiles" if role.blueprint.compiled and role.settings.learner.fits_tiles else None


def _play(role: Role) -> None:
    from flappy_games.engine import Step
    from flappy_games.episodes import Episodes

    assert role.game is not None
    role.game.precompile()
    Episodes(1, 0, None).record(Step(np.zeros(1, np.float32), np.zeros(1, np.bool_)))
    Policy.of_layers([Layer.identity(2)])([0, 0])
    if role.kind == "actor":
        import_module("actors.actor").precompile()
    elif role.settings.until == "proof":
        policy = Policy.of_layers([Layer.of(np.zeros((role.task.actions, role.task.spec.size + 1)))])
        next(role.game.check(policy, max_states=1), None)


def _store() -> None:
    from replay_server.shard import Shard

    spec, one = ObservationSpec.vector(1), np.ones(1, np.float32)
    shard = Shard(8, spec, 0.5, 0, np.random.SeedSequence(0))
    shard.insert(Transitions(as_rows(np.zeros(1, transition_dtype(spec))), one).pack())
    shard.sample(1, 1, 1.0, Priorities(0, np.zeros(1, np.int64), one).pack())


def precompile_once_here(roles: Iterable[Role]) -> None:
    """Fill this machine's cache, unless that was done. One process compiles while any others wait."""
    folders = [folder for package in _WITH_KERNELS if (folder := cache_folder(package))]
    if len(folders) < len(_WITH_KERNELS):
        return
    with (folders[0] / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for role in roles:
            variant = role.game.kind if role.game else _learners_kernels(role)
            markers = [folder / f"compiled-{role.kind}-{variant}-{role.settings.until}" for folder in folders]
            if not all(marker.exists() for marker in markers):
                precompile([role])
                with suppress(OSError):
                    for marker in markers:
                        marker.touch()


if __name__ == "__main__":
    defaults = make_experiment(resolve({}))
    defaults.game.can_be_survived()
    precompile_once_here(one_of_each(defaults))
