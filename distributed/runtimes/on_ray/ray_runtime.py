"""Runs each role as a named Ray actor. Payloads stay in Ray's object store and go from role to role by reference."""

import secrets
import sys
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, get_args, get_origin

import ray
from ray.exceptions import GetTimeoutError, ObjectLostError, RayError, RayTaskError, RuntimeEnvSetupError

from distributed.monitoring.display import progress_line
from distributed.runtimes.on_ray.gauges import Gauges
from distributed.runtimes.on_ray.hosts import HOSTS
from distributed.runtimes.on_ray.placement import Placement
from distributed.runtimes.on_ray.shipping import fingerprint
from distributed.runtimes.roles import Role
from distributed.runtimes.runtime import PayloadLostError, Reply, RoleDiedError, Runtime
from flappy_core.roles import Payload
from flappy_core.user_code import blamed_on

_SHOW_SECONDS, _CLOSING_SECONDS = 2.0, 3.0
_FEW_CALLS = 16


class _Pending(NamedTuple):
    role: str
    payloads: list[Payload]
    bare: bool
    """Whether the method gives a payload alone, so that its report is empty."""


def payload_count(method: Callable[..., Any], arguments: int) -> int:
    """Ray has to know it before the call. A method that takes any number of payloads gives one more for each."""
    returned = method.__annotations__["return"]
    parts = get_args(returned) if get_origin(returned) is tuple else (returned,)
    if get_origin(parts[-1]) is tuple:
        return parts.count(Payload) + arguments + 1 - method.__code__.co_argcount
    return parts.count(Payload)


class RayRuntime(Runtime):
    def __init__(self, placement: Placement, run: str, dashboard: str | None, cleanup: ExitStack) -> None:
        self._placement, self._cleanup, self._code = placement, cleanup, fingerprint()
        self._namespace = f"flappy-{secrets.token_hex(4)}"  # so that two runs can share a cluster
        self._gauges, self._shown = Gauges(run), 0.0
        self.parallelism, self.elastic, self.dashboard = placement.parallelism, not placement.local, dashboard
        self._classes: dict[str, Any] = {kind: ray.remote(host) for kind, host in HOSTS.items()}
        self._handles: dict[str, Any] = {}
        self._playing: set[str] = set()
        self._pending: dict[Any, _Pending] = {}

    def start(self, role: Role) -> Hashable:
        with blamed_on(f"cannot send {role.name} its part of your code"):
            pickled = ray.cloudpickle.dumps(role)
        if role.name in self._handles:
            ray.kill(self._handles.pop(role.name))
            self._pending = {ref: call for ref, call in self._pending.items() if call.role != role.name}
        # Ray's own restarts are off: they bring a role back without its state, and its retries run a call twice.
        # Task events are off too, since hundreds of calls a second would fill the dashboard's memory.
        options = {"name": role.name, "namespace": self._namespace, "max_restarts": 0, "enable_task_events": False}
        handle = self._classes[role.kind].options(**options, **self._placement.options(role)).remote(role.label)
        self._handles[role.name] = handle
        self._playing |= {role.name} if role.game and role.game.must_be_closed else set()
        ticket = handle.start.remote(pickled, self._code, None if self.elastic else sys.path)
        self._pending[ticket] = _Pending(role.name, [], bare=False)
        return ticket

    def call(self, name: str, method: Callable[..., Any], arguments: Sequence[Any]) -> Hashable:
        payloads = payload_count(method, len(arguments))
        remote = self._handles[name].call.options(name=method.__name__, num_returns=1 + payloads)
        refs = remote.remote(method.__name__, *arguments)
        ticket, *outputs = refs if payloads else [refs]
        self._pending[ticket] = _Pending(name, outputs, bare=method.__annotations__["return"] is Payload)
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
        call = self._pending.pop(ticket)
        try:
            report = ray.get(ticket)
        except RayError as error:
            cause = error.cause if isinstance(error, RayTaskError) else error
            if isinstance(cause, ObjectLostError):
                return Reply(ticket, error=PayloadLostError())
            if isinstance(error, RuntimeEnvSetupError):
                return Reply(ticket, error=error)
            return Reply(ticket, error=cause if isinstance(error, RayTaskError) else RoleDiedError(_why(error)))
        if call.bare:
            return Reply(ticket, call.payloads[0])
        return Reply(ticket, (report, *call.payloads) if call.payloads else report)

    def fetch(self, payload: Any) -> bytes:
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
        with suppress(RayError):
            if closing := [self._handles[name].close.remote() for name in self._playing]:
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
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
