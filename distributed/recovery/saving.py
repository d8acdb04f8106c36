"""Gathers a checkpoint from the roles while they go on working, and writes it from a thread.

A stored transition never changes. So a checkpoint takes over the full parts of the one that it replaces, and its cost
follows what was played since then, not the replay's size.
"""

import shutil
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from distributed.control.supervisor import Call, Supervisor
from distributed.options.settings import Settings
from distributed.recovery.snapshots import LearnerSnapshots
from distributed.runtimes.roles import actor_name, shard_name
from distributed.runtimes.runtime import PayloadLostError
from flappy_core.codec import unpack
from flappy_core.messages import ShardReport
from flappy_core.roles import ActorRole, Payload, ShardRole
from flappy_core.storage.checkpoints import CheckpointWriter

_PART_BYTES = 8 << 20
_PARTS_IN_FLIGHT, _PARTS_IN_MEMORY = 4, 32
_LARGE_BYTES, _SPARE_BYTES = 100e6, 1e9  # a write that is large has to leave the disk some room


class _Span(NamedTuple):
    """Of a shard's insertion numbers."""

    incarnation: int
    first: int
    last: int


_FullParts = dict[int, dict[_Span, int]]
"""For each shard, the number of each."""


class Saver:
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        snapshots: LearnerSnapshots,
        folder: Path,
        run_state: Callable[[], dict[str, Any]],
        notify: Callable[[str], None],
    ) -> None:
        self._settings, self._supervisor, self._snapshots = settings, supervisor, snapshots
        self._folder, self._run_state, self._notify = folder, run_state, notify
        self._kept: deque[tuple[Path, _FullParts]] = deque(maxlen=settings.checkpoint.keep)
        self._full: _FullParts = {}
        self._planned_bytes, self._short_of_room = 0.0, False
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
        self._full, self._planned_bytes = {}, 0.0
        supervisor = self._supervisor
        for index in range(self._settings.shards):
            self._await(supervisor.call(shard_name(index), ShardRole.get_state), partial(self._plan_parts, index))
        for name in map(actor_name, range(self._settings.actors or 0) if self._settings.serial else ()):
            self._await(supervisor.call(name, ActorRole.get_state), partial(self._keep_state, name))
        self._snapshots.refresh(self._capture)

    def _capture(self) -> None:
        self._state = self._run_state() | {"learner": self._snapshots.latest}

    def _await[R](self, call: Call[R], done: Callable[[R], None]) -> None:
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
        incarnation, row_bytes = (
            unpack(self._roles[shard_name(index)])["incarnation"],
            report.bytes / (report.size or 1),
        )
        self._full[index] = full = self._take_over(index, incarnation, oldest := report.inserted - report.size)
        start, rows = max([oldest, *(span.last for span in full)]), max(int(_PART_BYTES / (row_bytes or 1)), 1)
        if not self._has_room((report.inserted - start) * row_bytes):
            return
        for part, first in enumerate(range(start, report.inserted, rows), len(full)):
            self._wanted.append((part, index, first, last := min(first + rows, report.inserted)))
            if last - first == rows:
                full[_Span(incarnation, first, last)] = part
        self._wanted.sort(reverse=True)  # the oldest go first, before training overwrites them

    def _take_over(self, index: int, incarnation: int, oldest: int) -> dict[_Span, int]:
        """Full parts that follow each other from the oldest transition on."""
        assert self._writer is not None
        taken: dict[_Span, int] = {}
        path, full = self._kept[0] if self._kept else (self._folder, {})
        for span, number in full.get(index, {}).items():
            if span.incarnation == incarnation and span.last > oldest:
                if not self._writer.take_over_part(index, len(taken), path, number):
                    break
                taken[span] = len(taken)
        return taken

    def _has_room(self, size: float) -> bool:
        planned, free = self._planned_bytes + size, shutil.disk_usage(self._folder).free
        if planned < _LARGE_BYTES or planned + _SPARE_BYTES < free:
            self._planned_bytes = planned
            return True
        if not self._short_of_room:
            self._notify(f"The disk has {free / 1e9:,.1f} GB left, so checkpoints leave out some of the replay")
        self._short_of_room = True
        return False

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
        # A serial checkpoint has to be of one moment, so it copies all of its parts before training goes on.
        while self._wanted and (self._settings.serial or self._calls + len(self._writes) < _PARTS_IN_FLIGHT):
            part, shard, first, last = self._wanted.pop()
            call = self._supervisor.call(shard_name(shard), ShardRole.export, first, last)
            self._await(call, partial(self._write_part, writer, shard, part))
        if self._state is None or self._wanted or self._calls or self._writes:
            return False
        if self._committing:
            self._writer, self.took = None, time.monotonic() - self._began
            return True
        self._writes.append(self._thread.submit(self._commit, writer, self._state | {"roles": self._roles}))
        self._committing = True
        return False

    def _commit(self, writer: CheckpointWriter, state: dict[str, Any]) -> None:
        self._kept.append((writer.commit(state), self._full))

    def _write_part(self, writer: CheckpointWriter, shard: int, part: int, payload: Payload) -> None:
        def write() -> None:
            with suppress(PayloadLostError):
                writer.add_part(shard, part, self._supervisor.runtime.fetch(payload))

        self._writes.append(self._thread.submit(write))
        if len(self._writes) > _PARTS_IN_MEMORY:
            self._writes.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        if self._writer is not None:
            self._writer.discard()
