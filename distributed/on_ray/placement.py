"""Where each role goes."""

from dataclasses import dataclass
from typing import Any

import ray

from distributed.roles import Role
from distributed.settings import Settings
from flappy_core.errors import InputError
from flappy_core.task import Task


@dataclass(frozen=True)
class Placement:
    settings: Settings
    local: bool
    gpus: int
    parallelism: int

    def options(self, role: Role) -> dict[str, Any]:
        return {"num_cpus": 0, "num_gpus": self.gpus if role.kind == "learner" else 0}


def place(settings: Settings, task: Task, local: bool) -> Placement:
    resources = ray.cluster_resources()
    gpus = int(settings.device != "cpu" and resources.get("GPU", 0) >= 1)
    if settings.device == "cuda" and not gpus:
        raise InputError("--device cuda needs 1 GPU, and Ray has 0. Use --device cpu or auto.")
    return Placement(settings, local, gpus, max(int(resources.get("CPU", 1)), 1))
