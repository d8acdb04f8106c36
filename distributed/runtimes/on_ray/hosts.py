"""The Ray actors: each holds one role and passes calls to it."""

import gc
import os
import pickle
import sys
from contextlib import suppress
from typing import Any

import ray
from threadpoolctl import threadpool_limits

from distributed.precompile import precompile, precompile_once_here
from distributed.runtimes.on_ray.shipping import settle_in
from distributed.runtimes.roles import Role
from flappy_core.errors import EnvError
from flappy_core.user_code import blamed_on, note_place


class Host:
    def __init__(self, label: str) -> None:
        self._label = label

    def __repr__(self) -> str:
        return self._label

    def start(self, pickled_role: bytes, code: str, drivers_path: list[str] | None) -> dict[str, Any]:
        """Apart from the constructor, so that a role that cannot be built reports why.

        On the driver's own machine, the user's modules are found where the driver finds them.
        """
        node = ray.util.get_node_ip_address()
        who = f"{self._label.split()[0]} on {node}"
        settle_in(who, code)
        sys.path += [folder for folder in drivers_path or () if folder not in sys.path]
        gc.disable()  # collecting takes a fifth of the time of the imports
        with blamed_on(f"{who} cannot load your code"):
            role: Role = pickle.loads(pickled_role)
        if drivers_path is None:
            precompile_once_here([role])
        if role.kind == "evaluator" and role.settings.until == "budget":
            os.nice(5)  # where cores are short, the learner comes first, unless the run is waiting for a verdict
        self._role = role.build()
        precompile([role])  # or its first call would hold up the rest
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

    def close(self) -> None:
        with suppress(AttributeError, EnvError):  # not every role has anything to close
            self._role.close()

    def call(self, method: str, *arguments: Any) -> Any:
        """Ray makes an object of each part of a tuple, and the driver opens only the first."""
        try:
            result = getattr(self._role, method)(*arguments)
        except Exception as error:
            note_place(error)
            self.close()  # its process is about to be killed
            raise
        return (None, result) if isinstance(result, bytes) else result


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
