"""Keeps every role alive: routes replies, notices deaths and hangs, and restarts. It never repeats a call."""

import time
from collections import Counter, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, Concatenate

from distributed.options.settings import SupervisionSettings
from distributed.runtimes.roles import Role, RoleName
from distributed.runtimes.runtime import PayloadLostError, Reply, RoleDiedError, Runtime
from flappy_core.errors import EnvError, FlappyError
from flappy_core.user_code import described

_FORGIVEN_AFTER = 60.0  # seconds without an exception
_SET_UP = {
    "set_state",
    "restore",
    "go_on_from",
    "get_state",
    "close",
}  # calls whose success says nothing about real work


def nothing(*_: Any) -> None:
    pass


class Call[R]:
    """A call to a role. Its answer never comes before the next poll, so there is time to say what follows."""

    def __init__(self, method: str, refused: bool = False) -> None:
        self.method, self._refused = method, refused
        self.done: Callable[[R], object] = nothing
        self.lost: Callable[[], object] = nothing

    def then(self, done: Callable[[R], object], lost: Callable[[], object] = nothing) -> None:
        """Exactly one of the two follows: `lost` at once, if the role is down."""
        self.done, self.lost = done, lost
        if self._refused:
            lost()


@dataclass(eq=False)
class _Worker:
    role: Role
    timeout: float
    calls: dict[Hashable, Call[Any]] = field(default_factory=dict)
    ready: bool = False
    quiet_since: float = 0.0
    deaths: int = 0  # since it last did real work
    errors: deque[float] = field(default_factory=deque)


class Supervisor:
    def __init__(
        self,
        runtime: Runtime,
        settings: SupervisionSettings,
        failed: Callable[[str, BaseException], None],
        slack: float = 0.0,
    ) -> None:
        """`failed` gets what to tell the user of each failure. `slack` is added to the time-out of roles that play."""
        self.runtime, self._settings, self._failed, self._slack = runtime, settings, failed, slack
        self._workers: dict[str, _Worker] = {}
        self._owners: dict[Hashable, _Worker] = {}
        self._hooks: dict[str, tuple[Callable[[Role], None], Callable[[Role], None]]] = {}
        self._clock, self._last_tick, self._last_sweep = 0.0, time.monotonic(), 0.0
        self.restarts: Counter[str] = Counter()
        self.places: dict[str, dict[str, Any]] = {}
        self.incarnations = 0
        """More than any incarnation so far."""
        self._restarting = True

    def start(self, role: Role, up: Callable[[Role], None], down: Callable[[Role], None]) -> None:
        """`up` is called each time that the role is ready, and `down` each time that it is lost."""
        self._hooks[role.name] = up, down
        self._workers[role.name] = _Worker(role, self._settings.timeout + self._slack * bool(role.game))
        self._launch(self._workers[role.name])

    def is_up(self, name: str) -> bool:
        return self._workers[name].ready

    @property
    def idle(self) -> bool:
        return not self._owners

    def call[T, **P, R](
        self, name: RoleName[T], method: Callable[Concatenate[T, P], R], /, *arguments: P.args, **_: P.kwargs
    ) -> Call[R]:
        """Arguments go by position."""
        worker = self._workers[name]
        call: Call[R] = Call(method.__name__, refused=not worker.ready)
        if worker.ready:
            self._track(worker, self.runtime.call(name, method, arguments), call)
        return call

    def poll(self, seconds: float) -> None:
        replies = self.runtime.wait(seconds)
        # Time in which this process was itself stopped, or busy, is not held against the roles.
        now = time.monotonic()
        self._clock, self._last_tick = self._clock + min(now - self._last_tick, 0.5), now
        for reply in replies:
            self._route(reply)
        if self.runtime.parallelism and self._clock - self._last_sweep > 0.25:
            self._last_sweep = self._clock
            self._look_for_hangs()

    def forgive(self, name: str) -> None:
        """The role has got somewhere, so its earlier exceptions are not in a row with the next."""
        self._workers[name].errors.clear()

    def stop_restarting(self) -> None:
        self._restarting = False

    def get_state(self) -> dict[str, Any]:
        return {"restarts": dict(self.restarts), "incarnations": self.incarnations}

    def set_state(self, state: dict[str, Any]) -> None:
        self.restarts.update(state["restarts"])
        self.incarnations = state["incarnations"]

    def give_up(self) -> None:
        """Stop waiting for every role that still owes an answer."""
        self.stop_restarting()
        for worker in set(self._owners.values()):
            self._fail(worker, RoleDiedError("no answer"))

    def _launch(self, worker: _Worker) -> None:
        role = worker.role
        self.incarnations = max(self.incarnations, role.incarnation + 1)

        def ready(place: dict[str, Any]) -> None:
            worker.ready, self.places[role.name] = True, place
            self._hooks[role.name][0](role)

        call: Call[dict[str, Any]] = Call("start")
        call.then(ready)
        self._track(worker, self.runtime.start(role), call)

    def _track(self, worker: _Worker, ticket: Hashable, call: Call[Any]) -> None:
        if not worker.calls:
            worker.quiet_since = self._clock
        worker.calls[ticket], self._owners[ticket] = call, worker

    def _route(self, reply: Reply) -> None:
        if (worker := self._owners.get(reply.ticket)) is None:
            return  # from an incarnation that was already given up
        if reply.error is not None and not isinstance(reply.error, PayloadLostError):
            self._fail(worker, reply.error)
            return
        del self._owners[reply.ticket]
        call, worker.quiet_since = worker.calls.pop(reply.ticket), self._clock
        if reply.error is not None:
            call.lost()
            return
        if worker.ready and call.method not in _SET_UP:
            worker.deaths = 0
        call.done(reply.result)

    def _look_for_hangs(self) -> None:
        for worker in set(self._owners.values()):
            may_wait = not worker.ready and worker.role.kind == "actor" and self.runtime.elastic
            limit = worker.timeout if worker.ready else self._settings.start_timeout
            if self._clock - worker.quiet_since <= limit:
                continue
            if may_wait and any(other.ready for other in self._workers.values() if other.role.kind == "actor"):
                continue
            if not worker.ready and worker.role.name not in self.places:
                raise FlappyError(
                    f"{worker.role.name} did not start within {limit:g} s: no node has room for it. "
                    "Free or add nodes, or raise supervision.start_timeout."
                )
            worker.timeout *= 2  # in case it was only slow
            self._fail(worker, RoleDiedError(f"no answer for {limit:g} s"))

    def _fail(self, worker: _Worker, error: BaseException) -> None:
        role, calls = worker.role, worker.calls
        worker.ready, worker.calls = False, {}
        for ticket in calls:
            del self._owners[ticket]
        self._hooks[role.name][1](role)
        for call in calls.values():
            call.lost()
        if not self._restarting:
            return
        if isinstance(error, FlappyError) and not isinstance(error, EnvError):
            raise error
        if isinstance(error, RoleDiedError):
            cause = str(error)
        else:
            cause = described(error)
            if worker.errors and self._clock - worker.errors[-1] > _FORGIVEN_AFTER:
                worker.errors.clear()
            worker.errors.append(self._clock)
        worker.deaths += 1
        if (failures := max(worker.deaths, len(worker.errors))) >= self._settings.failures:
            raise FlappyError(f"{role.name} failed {failures} times in a row: {cause}") from error
        self.restarts[role.name] += 1
        self._failed(f"restarting {role.name}: {cause}", error)
        worker.role = replace(role, incarnation=self.incarnations)
        self._launch(worker)
