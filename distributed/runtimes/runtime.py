"""Where roles run. The coordinator sees only this interface, so Ray and --serial share all of its logic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from distributed.runtimes.roles import Role
from flappy_core.roles import Payload


class RoleDiedError(Exception):
    """The role's process is gone, or no longer answers."""


class PayloadLostError(Exception):
    """A payload went down with its node. The role that was to receive it is fine."""


class Reply(NamedTuple):
    ticket: Hashable
    result: Any = None
    error: BaseException | None = None


class Runtime(ABC):
    parallelism = 0
    """Actors that can play at the same moment; 0 where nothing overlaps."""
    elastic = False
    """Whether actors may have to wait for nodes that are still to come."""
    dashboard: str | None = None

    @abstractmethod
    def start(self, role: Role) -> Hashable:
        """Start a role, in place of any with its name. The reply's result is its `pid` and `node`."""

    @abstractmethod
    def call(self, name: str, method: Callable[..., Any], arguments: Sequence[Any]) -> Hashable:
        """Queue a call of one of the methods in `flappy_core.roles`."""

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
