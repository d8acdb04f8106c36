"""Gathers a checkpoint from the roles while they go on working, and writes it from a thread."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from distributed.control.supervisor import Call, Supervisor
from distributed.options.settings import Settings
from distributed.recovery.snapshots import LearnerSnapshots
from distributed.runtimes.roles import actor_name, shard_name
from distributed.runtimes.runtime import PayloadLostError
from flappy_core.messages import ShardReport
from flappy_core.roles import ActorRole, Payload, ShardRole
from flappy_core.storage.checkpoints import CheckpointWriter

R = TypeVar("R")
_PART_BYTES = 8 << 20
_PARTS_IN_FLIGHT = 4


class Saver:
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        snapshots: LearnerSnapshots,
        folder: Path,
        row_bytes: int,
        run_state: Callable[[], dict[str, Any]],
    ) -> None:
        self._settings, self._supervisor, self._snapshots = settings, supervisor, snapshots
        self._folder, self._run_state = folder, run_state
        self._part_rows = max(_PART_BYTES // row_bytes, 1)
        self._thread = ThreadPoolExecutor(1, "checkpoints")
        self._writer: CheckpointWriter | None = None
        self._writes: deque[Future[None]] = deque()
        self._wanted: list[tuple[int, int, int, int]] = []  # part, shard, and the part's span of insertion numbers
        self._calls = 0
        self._state: dict[str, Any] | None = None
        self._roles: dict[str, bytes] = {}
        self._committing = False
        self._began = 0.0
        self.took = 0.0
        """Seconds from the start of the last checkpoint until it was on disk."""

    @property
    def busy(self) -> bool:
        return self._writer is not None

    @property
    def due(self) -> bool:
        """Early enough to be on disk when the interval ends, so that a kill while writing loses no more than one."""
        interval = self._settings.checkpoint.seconds
        lead = min(max(2 * self.took, interval / 5), interval / 2)
        return not self.busy and time.monotonic() - self._began >= interval - lead

    def start_interval(self) -> None:
        self._began = time.monotonic()

    def begin(self) -> None:
        self.start_interval()
        self._writer = CheckpointWriter(self._folder, self._settings.checkpoint.keep)
        self._state, self._roles, self._committing = None, {}, False
        supervisor = self._supervisor
        for index in range(self._settings.shards):
            self._await(supervisor.call(shard_name(index), ShardRole.get_state), partial(self._plan_parts, index))
        for name in map(actor_name, range(self._settings.actors or 0) if self._settings.serial else ()):
            self._await(supervisor.call(name, ActorRole.get_state), partial(self._keep_state, name))
        self._snapshots.refresh(self._capture)

    def _capture(self) -> None:
        self._state = self._run_state() | {"learner": self._snapshots.latest}

    def _await(self, call: Call[R], done: Callable[[R], None]) -> None:
        def lost() -> None:
            self._calls -= 1

        def answered(result: R) -> None:
            lost()
            with suppress(PayloadLostError):
                done(result)

        self._calls += 1
        call.then(answered, lost)

    def _keep_state(self, name: str, state: Payload) -> None:
        self._roles[name] = self._supervisor.runtime.fetch(state)

    def _plan_parts(self, index: int, answer: tuple[ShardReport, Payload]) -> None:
        report, state = answer
        self._keep_state(shard_name(index), state)
        firsts = range(report.inserted - report.size, report.inserted, self._part_rows)
        self._wanted += [
            (n, index, first, min(first + self._part_rows, report.inserted)) for n, first in enumerate(firsts)
        ]
        self._wanted.sort(reverse=True)  # the oldest go first, before training overwrites them

    def skip_the_rest(self) -> bool:
        """Leave out the parts of the replay that were not yet asked for, and say whether there were any."""
        skipped, self._wanted = self._wanted, []
        return bool(skipped)

    def pump(self) -> bool:
        """Move the checkpoint along, and say whether that completed it. Raises what writing it raised."""
        if (writer := self._writer) is None:
            return False
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()
        # A serial checkpoint has to be of one moment, so it copies all of the replay before training goes on.
        while self._wanted and (self._settings.serial or self._calls + len(self._writes) < _PARTS_IN_FLIGHT):
            part, shard, first, last = self._wanted.pop()
            call = self._supervisor.call(shard_name(shard), ShardRole.export, first, last)
            self._await(call, partial(self._write_part, writer, shard, part))
        if self._state is None or self._wanted or self._calls or self._writes:
            return False
        if self._committing:
            self._writer, self.took = None, time.monotonic() - self._began
            return True
        self._writes.append(self._thread.submit(writer.commit, self._state | {"roles": self._roles}))
        self._committing = True
        return False

    def _write_part(self, writer: CheckpointWriter, shard: int, part: int, payload: Payload) -> None:
        def write() -> None:
            with suppress(PayloadLostError):
                writer.add_part(shard, part, self._supervisor.runtime.fetch(payload))

        self._writes.append(self._thread.submit(write))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        if self._writer is not None:
            self._writer.discard()
