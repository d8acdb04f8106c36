"""Where roles run. The coordinator sees only this interface, so Ray and --serial share all of its logic."""

import os
import socket
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from distributed.runtimes.roles import Role

_PLAYING = ("play", "begin", "go_on")

Payload = Any
"""A role's msgpack bytes, or a reference to them that the coordinator passes on unopened."""


class RoleDiedError(Exception):
    """The role's process is gone, or no longer answers."""


class PayloadLostError(Exception):
    """A payload went down with its node. The role that was to receive it is fine."""


class Reply(NamedTuple):
    ticket: Hashable
    report: Any = None
    payloads: Sequence[Payload] = ()
    error: BaseException | None = None


class Runtime(ABC):
    parallelism = 0
    """Actors that can play at the same moment; 0 where nothing overlaps."""
    elastic = False
    """Whether actors may have to wait for nodes that are still to come."""
    dashboard: str | None = None

    @abstractmethod
    def start(self, role: Role) -> Hashable:
        """Start a role, in place of any with its name. The reply's report is its `pid` and `node`."""

    @abstractmethod
    def call(self, name: str, method: str, arguments: Sequence[Any], payloads: int) -> Hashable:
        """Queue a call whose method gives a report, then this many payloads; or, if it has no report, one payload."""

    @abstractmethod
    def wait(self, seconds: float) -> list[Reply]:
        """The replies that are ready, after waiting this long at most for the first."""

    @abstractmethod
    def fetch(self, payload: Payload) -> bytes:
        """May be called from any thread."""

    def publish(self, row: dict[str, Any]) -> None:  # noqa: B027
        """Show a row of metrics wherever this runtime is monitored."""

    def take_over(self, seconds: float) -> str | None:
        """From another thread: if the main one is in a role's games within this time, go on in its place.

        Gives that role, which then counts as lost.
        """
        return None

    @abstractmethod
    def close(self) -> None: ...


def invoke(role: Any, method: str, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """A role's answer as (report, *payloads)."""
    result = getattr(role, method)(*arguments)
    return result if isinstance(result, tuple) else (None, result) if isinstance(result, bytes) else (result,)


class SerialRuntime(Runtime):
    """Makes one call at a time, in the order asked."""

    def __init__(self) -> None:
        self._roles: dict[str, Any] = {}
        self._queue: deque[tuple[object, str, Role | str, Sequence[Any]]] = deque()
        # The thread that runs the loop holds the baton, except while it is in games, whose code may never return.
        self._baton = threading.Lock()
        self._baton.acquire()
        self._in_games: tuple[object, str] | None = None
        self._lost: list[Reply] = []
        self._cleanup = ExitStack()
        # Threads would make sums depend on the machine's cores, and only slow matrices this small down.
        self._cleanup.enter_context(threadpool_limits(1, "blas"))

    def start(self, role: Role) -> Hashable:
        self._queue.append((ticket := object(), role.name, role, ()))
        return ticket

    def call(self, name: str, method: str, arguments: Sequence[Any], payloads: int) -> Hashable:
        self._queue.append((ticket := object(), name, method, arguments))
        return ticket

    def wait(self, seconds: float) -> list[Reply]:
        if self._lost:
            return [self._lost.pop()]
        if not self._queue:
            time.sleep(seconds)
            return []
        ticket, name, what, arguments = self._queue.popleft()
        try:
            if isinstance(what, Role):
                self._roles[name] = what.build()
                return [Reply(ticket, {"pid": os.getpid(), "node": socket.gethostname()})]
            with self._without_baton(ticket, name) if what in _PLAYING else nullcontext():
                report, *payloads = invoke(self._roles[name], what, arguments)
        except Exception as error:
            return [Reply(ticket, error=error)]
        return [Reply(ticket, report, payloads)]

    @contextmanager
    def _without_baton(self, ticket: object, name: str) -> Iterator[None]:
        self._in_games = ticket, name
        self._baton.release()
        try:
            yield
        except KeyboardInterrupt:
            self._baton.acquire(blocking=False)
            raise
        except BaseException:
            self._baton.acquire()
            raise
        self._baton.acquire()  # after a take-over this waits to be interrupted

    def take_over(self, seconds: float) -> str | None:
        if not (self._baton.acquire(timeout=seconds) and self._in_games):
            return None
        ticket, name = self._in_games
        del self._roles[name]
        self._queue = deque(call for call in self._queue if call[2] not in _PLAYING)
        self._lost.append(Reply(ticket, error=RoleDiedError("no answer")))
        return name

    def fetch(self, payload: Payload) -> bytes:
        return payload

    def close(self) -> None:
        for role in self._roles.values():
            if hasattr(role, "close"):
                role.close()
        self._cleanup.close()
