"""Keeps a recent copy of the learner's state in the driver, for a restarted learner and for checkpoints."""

import time
from collections.abc import Callable
from contextlib import suppress

from distributed.control.supervisor import Supervisor, nothing
from distributed.runtimes.roles import LEARNER
from distributed.runtimes.runtime import PayloadLostError
from flappy_core.roles import LearnerRole, Payload

_SECONDS, _LONGEST_SECONDS = 1.0, 10.0
_BYTES_A_SECOND = 2e6  # so that copying a large network takes little of its learner's time


class LearnerSnapshots:
    def __init__(self, supervisor: Supervisor, latest: bytes | None) -> None:
        self._supervisor, self.latest, self._due = supervisor, latest, 0.0

    def restore(self) -> None:
        """Call first whenever the learner has started."""
        if self.latest is not None:
            self._supervisor.call(LEARNER, LearnerRole.set_state, self.latest)

    def refresh_if_due(self) -> None:
        if time.monotonic() > self._due:
            self.refresh()

    def refresh(self, then: Callable[[], None] = nothing) -> None:
        """`then` follows whether or not that worked."""

        def done(state: Payload) -> None:
            with suppress(PayloadLostError):
                self.latest = self._supervisor.runtime.fetch(state)
            then()

        self._due = time.monotonic() + min(max(len(self.latest or b"") / _BYTES_A_SECOND, _SECONDS), _LONGEST_SECONDS)
        self._supervisor.call(LEARNER, LearnerRole.get_state).then(done, then)
