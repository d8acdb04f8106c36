"""Runs every role in this process, for --serial."""

import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from threadpoolctl import threadpool_limits

from distributed.runtimes.roles import Role
from distributed.runtimes.runtime import Reply, RoleDiedError, Runtime
from flappy_core.errors import EnvError
from flappy_core.roles import ActorRole, EvaluatorRole, Payload

_PLAYING = [method.__name__ for method in (ActorRole.play, ActorRole.close, EvaluatorRole.begin, EvaluatorRole.go_on)]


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

    def call(self, name: str, method: Callable[..., Any], arguments: Sequence[Any]) -> Hashable:
        self._queue.append((ticket := object(), name, method.__name__, arguments))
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
                return [Reply(ticket, getattr(self._roles[name], what)(*arguments))]
        except Exception as error:
            self._close(name)  # before its successor opens anything
            return [Reply(ticket, error=error)]

    def _close(self, name: str) -> None:
        with suppress(AttributeError, KeyError, EnvError):  # not every role has anything to close
            self._roles[name].close()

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
        for name in self._roles:
            self._close(name)
        self._cleanup.close()
