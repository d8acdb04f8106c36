"""The Ray actors: each holds one role and passes calls to it."""

import gc
import os
from typing import Any

import ray
from threadpoolctl import threadpool_limits

from distributed.precompile import compile_kernels, compile_once_here
from distributed.runtimes.on_ray.shipping import settle_in
from distributed.runtimes.roles import Role
from distributed.runtimes.runtime import invoke


class Host:
    def __init__(self, role: Role) -> None:
        self._plan = role

    def __repr__(self) -> str:
        return self._plan.label

    def start(self, code: str, on_cluster: bool = False) -> dict[str, Any]:
        """Apart from the constructor, so that a role that cannot be built reports why."""
        node = ray.util.get_node_ip_address()
        settle_in(f"{self._plan.name} on {node}", code)
        if on_cluster and self._plan.kind != "learner":
            compile_once_here(self._plan.settings, self._plan.task)
        if self._plan.kind == "evaluator" and self._plan.settings.until == "budget":
            os.nice(5)  # where cores are short, the learner comes first, unless the run is waiting for a verdict
        gc.disable()  # collecting takes a fifth of the time of the imports
        self._role = self._plan.build()
        compile_kernels(
            self._plan.settings, self._plan.task, [self._plan.kind]
        )  # or its first call would hold up the rest
        gc.freeze()
        gc.enable()
        threadpool_limits(1, "blas")
        return {
            "pid": os.getpid(),
            "node": node,
            "node_id": ray.get_runtime_context().get_node_id(),
            "gpus": len(ray.get_gpu_ids()),
        }

    def show(self, line: str | None) -> None:
        if line:
            print(line, flush=True)

    def call(self, method: str, *arguments: Any) -> Any:
        answer = invoke(self._role, method, arguments)
        return answer if len(answer) > 1 else answer[0]


# The dashboard lists actors by class.
class Actor(Host):
    pass


class ReplayShard(Host):
    pass


class Learner(Host):
    pass


class Evaluator(Host):
    pass


HOSTS = {"actor": Actor, "replay": ReplayShard, "learner": Learner, "evaluator": Evaluator}
