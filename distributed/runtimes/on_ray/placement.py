"""Where each role goes, and whether the cluster can ever have room for it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml
from ray._private.state import state as cluster_state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from distributed.options.settings import Settings
from distributed.resources import gigabytes, replay_bytes
from distributed.runtimes.roles import Role
from flappy_core.errors import InputError
from flappy_core.task import Task

_HEAD = "node:__internal_head__"
_MARKET = "ray.io/market-type"


def stable_nodes() -> list[dict[str, Any]]:
    """The head, then the nodes that say that they are on demand. Any other node might be pre-empted."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    stable = [n for n in nodes if _HEAD in n["Resources"] or n["Labels"].get(_MARKET, "").lower() == "on-demand"]
    return sorted(stable, key=lambda node: (_HEAD not in node["Resources"], node["NodeID"]))


@dataclass(frozen=True)
class Placement:
    settings: Settings
    local: bool
    gpus: int
    parallelism: int

    def options(self, role: Role) -> dict[str, Any]:
        gpus = self.gpus if role.kind == "learner" else 0
        if self.local:
            return {"num_cpus": 0, "num_gpus": gpus}  # so that 8 actors start on 2 cores
        if role.kind == "actor":
            return {"num_cpus": 1, "scheduling_strategy": "SPREAD"}  # an unmet request makes the autoscaler add a node
        nodes = stable_nodes()
        fitting = [node for node in nodes if node["Resources"].get("GPU", 0) >= gpus] or nodes
        node = fitting[role.index % len(fitting)]
        # Only a learner may go elsewhere, to wherever the GPU is.
        strategy = NodeAffinitySchedulingStrategy(node["NodeID"], soft=bool(gpus), _spill_on_unavailable=bool(gpus))
        return {"num_cpus": 0, "num_gpus": gpus, "scheduling_strategy": strategy}


def place(settings: Settings, task: Task, local: bool, notify: Callable[[str], None]) -> Placement:
    present, free = ray.cluster_resources(), ray.available_resources()

    def most(resource: str) -> float:
        return present.get(resource, 0) if local else max(present.get(resource, 0), _autoscaler_limit(resource))

    if settings.device == "cuda" and most("GPU") < 1:
        raise InputError("--device cuda needs 1 GPU, and Ray has 0. Use --device cpu or auto.")
    gpus = int(settings.device == "cuda" or (settings.device == "auto" and free.get("GPU", 0) >= 1))
    if settings.device == "auto" and not gpus and present.get("GPU"):
        notify("Every GPU is in use, so the learner takes the CPU. With --device cuda it would wait for one.")
    if local:
        settings = settings.model_copy(update={"actors": settings.local_actors})
        return Placement(settings, local, gpus, max(int(present.get("CPU", 1)), 1))

    actors = settings.actors or min(int(free.get("CPU", 0)), settings.actors_copies)
    if not actors:
        raise InputError(
            f"each actor needs a CPU, and none of the cluster's {present.get('CPU', 0):g} is free. "
            "Give --actors to wait for some, or to make the autoscaler add them."
        )
    if actors > most("CPU"):
        raise InputError(
            f"{actors} actors need {actors} CPUs, and the cluster has at most {most('CPU'):g}. Lower --actors."
        )
    _check_memory(settings, task)
    if actors > free.get("CPU", 0):
        notify(f"{actors} actors need a CPU each and {free.get('CPU', 0):g} are free. The rest join as CPUs come.")
    return Placement(settings.model_copy(update={"actors": actors}), local, gpus, actors)


def _check_memory(settings: Settings, task: Task) -> None:
    nodes = stable_nodes()
    for number, node in enumerate(nodes):
        shards = len(range(number, settings.shards, len(nodes)))
        needed, there = replay_bytes(settings, task) * shards / settings.shards, node["Resources"].get("memory", 0)
        if needed > there:
            raise InputError(
                f"replay.capacity ({settings.replay.capacity:,}) needs {gigabytes(needed)} on node "
                f"{node['NodeManagerAddress']}, which has {gigabytes(there)}. Lower it, or add on-demand nodes."
            )


def _autoscaler_limit(resource: str) -> float:
    """The most of a resource that the cluster can grow to; 0 if it has no autoscaler."""
    if (limits := cluster_state.get_max_resources_from_cluster_config()) is not None:
        return limits.get(resource, 0)
    path = Path.home() / "ray_bootstrap_config.yaml"  # the older autoscaler reports nothing, but leaves its file here
    config = yaml.safe_load(path.read_text()) if path.is_file() else {}
    if sum(node["Alive"] for node in ray.nodes()) > config.get("max_workers", 0):
        return 0
    total = 0.0
    for name, kind in config.get("available_node_types", {}).items():
        count, resources = kind.get("max_workers", 0) + (name == config.get("head_node_type")), kind.get("resources")
        total += count and count * (resources.get(resource, 0) if resources else math.inf)
    return total
