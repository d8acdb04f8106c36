"""Runs each role as a named Ray actor. Payloads stay in Ray's object store and go from role to role by reference."""

import secrets
import time
from collections.abc import Hashable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError, RayTaskError, RuntimeEnvSetupError

from distributed.monitoring.display import progress_line
from distributed.runtimes.on_ray.gauges import Gauges
from distributed.runtimes.on_ray.hosts import HOSTS
from distributed.runtimes.on_ray.placement import Placement
from distributed.runtimes.on_ray.shipping import fingerprint
from distributed.runtimes.roles import Role
from distributed.runtimes.runtime import Payload, PayloadLostError, Reply, RoleDiedError, Runtime

_SHOW_SECONDS = 2.0
_FEW_CALLS = 16


class RayRuntime(Runtime):
    def __init__(self, placement: Placement, run: str, dashboard: str | None, cleanup: ExitStack) -> None:
        self._placement, self._cleanup, self._code = placement, cleanup, fingerprint()
        self._namespace = f"flappy-{secrets.token_hex(4)}"  # so that two runs can share a cluster
        self._gauges, self._shown = Gauges(run), 0.0
        self.parallelism, self.elastic, self.dashboard = placement.parallelism, not placement.local, dashboard
        self._classes: dict[str, Any] = {kind: ray.remote(host) for kind, host in HOSTS.items()}
        self._handles: dict[str, Any] = {}
        self._pending: dict[Any, tuple[str, list[Payload]]] = {}

    def start(self, role: Role) -> Hashable:
        if role.name in self._handles:
            ray.kill(self._handles.pop(role.name))
            self._pending = {ref: call for ref, call in self._pending.items() if call[0] != role.name}
        # Ray's own restarts are off: they bring a role back without its state, and its retries run a call twice.
        # Task events are off too, since hundreds of calls a second would fill the dashboard's memory.
        options = {"name": role.name, "namespace": self._namespace, "max_restarts": 0, "enable_task_events": False}
        handle = self._classes[role.kind].options(**options, **self._placement.options(role)).remote(role)
        self._handles[role.name] = handle
        self._pending[ticket := handle.start.remote(self._code, self.elastic)] = role.name, []
        return ticket

    def call(self, name: str, method: str, arguments: Sequence[Any], payloads: int) -> Hashable:
        refs = self._handles[name].call.options(name=method, num_returns=1 + payloads).remote(method, *arguments)
        ticket, *outputs = refs if payloads else [refs]
        self._pending[ticket] = name, outputs
        return ticket

    def wait(self, seconds: float) -> list[Reply]:
        if not self._pending:
            time.sleep(seconds)
            return []
        # Older calls come first, so each role's replies keep their order. A wait costs time for every pending call, so
        # with many actors it takes all that are ready.
        tickets = list(self._pending)
        ready = ray.wait(tickets, num_returns=len(tickets), timeout=0)[0] if len(tickets) > _FEW_CALLS else []
        ready = ready or ray.wait(tickets, timeout=seconds)[0]
        return [self._reply(ticket) for ticket in ready]

    def _reply(self, ticket: Any) -> Reply:
        _, payloads = self._pending.pop(ticket)
        try:
            return Reply(ticket, ray.get(ticket), payloads)
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, ObjectLostError):
                return Reply(ticket, error=PayloadLostError())
            if isinstance(error, RuntimeEnvSetupError):
                return Reply(ticket, error=error)
            return Reply(ticket, error=cause if isinstance(error, RayTaskError) else RoleDiedError(_why(error)))

    def fetch(self, payload: Payload) -> bytes:
        try:
            data: Any = ray.get(payload, timeout=30)
        except (RayError, GetTimeoutError) as error:
            raise PayloadLostError from error
        return data

    def publish(self, row: dict[str, Any]) -> None:
        self._gauges.set(row)
        if time.monotonic() - self._shown > _SHOW_SECONDS:
            # Without Prometheus the dashboard has only task names and actors' logs, so progress goes into both.
            self._shown, line = time.monotonic(), progress_line(row).strip()
            name = " ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in line.split(" | "))  # it wraps at spaces
            logged = self.dashboard and line  # a session of the caller's own would echo the log to their terminal
            self._handles["learner"].show.options(name=name, enable_task_events=True).remote(logged)

    def close(self) -> None:
        while self._handles:  # a cluster, or the caller's session, outlives the run
            with suppress(RayError):
                ray.kill(self._handles.popitem()[1])
        self._cleanup.close()


def _why(error: RayError) -> str:
    text = str(error).lower()
    if "low on memory" in text:
        return "Ray killed it because its node ran out of memory"
    if "node" in text and ("node has died" in text or "node was terminated" in text or "node died" in text):
        return "its node was lost"
    return "its process died" if "died" in text or "unavailable" in text else str(error).splitlines()[0]
