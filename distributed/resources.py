"""Refuses, before anything starts, a run that cannot fit in memory."""

import math
from contextlib import suppress
from pathlib import Path

import psutil

from distributed.control.flow import Sizes
from distributed.options.settings import Settings
from flappy_core.errors import InputError
from flappy_core.task import Task
from learner.shapes import weight_shapes

_PROCESS_BYTES = 110 << 20
_TREE_BYTES = 9  # for each transition


def machine_memory() -> int:
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):  # a container's limit, which is "max" where there is none
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def replay_bytes(settings: Settings, task: Task) -> int:
    return settings.replay.capacity * (task.record.itemsize + _TREE_BYTES)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def check_memory(settings: Settings, task: Task) -> None:
    """On one machine. An encoder's own weights are left out."""
    sizes, actors, batch = Sizes.fit(settings), settings.actors or 1, settings.learner.batch_size
    row, shapes = task.record.itemsize, weight_shapes(task, settings.network)
    units = task.feature_count + sum(shape[0] for name, shape in shapes.items() if name.endswith("bias"))
    process = 0 if settings.serial else _PROCESS_BYTES
    buffered = (sizes.steps + settings.actor.n_step) * sizes.games
    needs = {
        f"replay.capacity ({settings.replay.capacity:,})": replay_bytes(settings, task),
        f"actors ({actors:,}), with flow.message and actor.games,": actors * (process + 3 * buffered * row),
        f"shards ({settings.shards:,})": settings.shards * process,
        "network.layers": 80 * sum(map(math.prod, shapes.values())) + 20 * batch * units,
        "flow.round times learner.batch_size": (sizes.prefetch + 5) * sizes.round * batch * row,
    }
    if (total := sum(needs.values())) > (memory := machine_memory()):
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"{largest} needs {gigabytes(needs[largest])} of memory and the whole run {gigabytes(total)}, "
            f"but this machine has {gigabytes(memory)}. Lower it."
        )
