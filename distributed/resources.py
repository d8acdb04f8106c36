"""Refuses, before anything starts, a run that cannot fit in memory."""

import math
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from distributed.control.flow import Sizes
from distributed.options.settings import Settings
from flappy_core.compression import ROW_OVERHEAD, compress, stored_bytes
from flappy_core.errors import InputError
from flappy_core.task import Task
from flappy_core.transitions import as_rows
from learner.shapes import weight_shapes

_PROCESS_BYTES = 110 << 20
_TREE_BYTES = 9  # for each transition
_MESSAGE_BYTES, _NOTABLE_BYTES = 32 << 20, 1e9


def machine_memory() -> int:
    limits = [psutil.virtual_memory().total]
    with suppress(OSError, ValueError):  # a container's limit, which is "max" where there is none
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def replay_bytes(settings: Settings, task: Task) -> int:
    """The most that it can come to."""
    capacity, row = settings.replay.capacity, task.record.itemsize
    if not task.pictures:
        return capacity * (row + _TREE_BYTES)
    most = min(capacity * (row + ROW_OVERHEAD), (settings.replay.gigabytes or math.inf) * 1e9)
    return int(most) + capacity * _TREE_BYTES


def sized_in_bytes(settings: Settings, task: Task, examples: np.ndarray) -> Settings:
    """For pictures: messages and rounds that are not too large, and a replay whose limit in bytes is known."""
    replay, flow, row = settings.replay, settings.flow, task.record.itemsize
    records = np.zeros(len(examples) - 1, task.record)
    records["observation"], records["next_observation"] = examples[:-1], examples[1:]
    compressed = float(stored_bytes(compress(as_rows(records))).mean())
    expected = replay.capacity * compressed
    most = replay.gigabytes or round(max(expected, min(max(2 * expected, 2e9), machine_memory() / 3)) / 1e9, 3)
    if (needed := 2 * replay.warmup * (row + ROW_OVERHEAD)) > most * 1e9:
        raise InputError(
            f"replay.warmup ({replay.warmup:,}) may need {needed / 1e9:.3g} GB, and replay.gigabytes is {most:g}. "
            "Lower the first or raise the second."
        )
    sizes = {
        "message": min(flow.message, max(_MESSAGE_BYTES // row, 1)),
        "round": min(flow.round, max(int(_MESSAGE_BYTES / (compressed * settings.learner.batch_size)), 1)),
    }
    replay, flow = replay.model_copy(update={"gigabytes": most}), flow.model_copy(update=sizes)
    return settings.model_copy(update={"replay": replay, "flow": flow})


def disk_notice(settings: Settings, task: Task, folder: Path) -> str | None:
    """If checkpoints can become large."""
    if (size := settings.checkpoint.keep * replay_bytes(settings, task)) < _NOTABLE_BYTES:
        return None
    return f"Checkpoints may grow to {gigabytes(size)}; the disk has {gigabytes(shutil.disk_usage(folder).free)} free"


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"


def check_memory(settings: Settings, task: Task) -> None:
    """On one machine. An encoder's own weights are left out."""
    sizes, actors, batch = Sizes.fit(settings), settings.actors or 1, settings.learner.batch_size
    row, shapes = task.record.itemsize, weight_shapes(task, settings.network)
    units = task.feature_count + sum(shape[0] for name, shape in shapes.items() if name.endswith("bias"))
    process = 0 if settings.serial else _PROCESS_BYTES
    buffered = (sizes.steps + settings.actor.n_step) * sizes.games
    in_bytes = f", or replay.gigabytes ({settings.replay.gigabytes})," * bool(task.pictures)
    needs = {
        f"replay.capacity ({settings.replay.capacity:,}){in_bytes}": replay_bytes(settings, task),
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
