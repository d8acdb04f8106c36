"""Refuses, before anything starts, a run that cannot fit in memory or that its game cannot support."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from distributed.control.flow import Sizes
from distributed.options.settings import Settings
from flappy_core.errors import InputError
from flappy_core.messages import row_size
from flappy_core.task import Task

_PROCESS_BYTES = 110 << 20
_TREE_BYTES = 9  # for each transition


def machine_memory() -> int:
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):  # a container's limit, which is "max" where there is none
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def replay_bytes(settings: Settings, task: Task) -> int:
    return settings.replay.capacity * (4 * row_size(task.observation_size) + _TREE_BYTES)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def admit(settings: Settings, task: Task, on_cluster: bool) -> None:
    network, sizes = settings.network, Sizes.fit(settings)
    if network.convolutions and task.grid is None:
        raise InputError("network.convolutions needs a game whose features form a grid: env bars with bars_view grid")
    if on_cluster:
        return  # its nodes are checked once they are known
    row, actors, batch = 4 * row_size(task.observation_size), settings.actors or 1, settings.learner.batch_size
    cells = task.grid[0] * task.grid[1] if task.grid else 1
    widths = [
        task.features,
        *(channels * -(-cells // 4**depth) for depth, channels in enumerate(network.convolutions, 1)),
        *network.layers,
        (task.actions + 1) * network.atoms,
    ]
    process = 0 if settings.serial else _PROCESS_BYTES
    window = (sizes.steps + settings.actor.n_step) * sizes.games
    needs = {
        f"replay.capacity ({settings.replay.capacity:,})": replay_bytes(settings, task),
        f"actors ({actors:,}), with flow.message and actor.games,": actors * (process + 3 * window * row),
        f"shards ({settings.shards:,})": settings.shards * process,
        "network.layers": 80 * sum(a * b for a, b in pairwise(widths)) + 20 * batch * sum(widths),
        "flow.round times learner.batch_size": (sizes.prefetch + 5) * sizes.round * batch * (row + 8 * task.features),
    }
    if (total := sum(needs.values())) > (memory := machine_memory()):
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"{largest} needs {gigabytes(needs[largest])} of memory and the whole run {gigabytes(total)}, "
            f"but this machine has {gigabytes(memory)}. Lower it."
        )
