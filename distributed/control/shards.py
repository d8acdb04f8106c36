"""The coordinator's view of the replay shards: what each holds, and where the next transitions go."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from distributed.control.supervisor import Supervisor
from distributed.options.settings import Settings
from distributed.runtimes.roles import shard_name
from flappy_core.messages import ShardReport
from flappy_core.roles import Payload, ShardRole


@dataclass
class _View:
    open: bool = False
    report: ShardReport = field(default_factory=ShardReport)
    priorities: list[Payload] = field(default_factory=list)
    """Waiting to ride along with the next sample."""


class Shards:
    def __init__(self, settings: Settings, supervisor: Supervisor) -> None:
        self._settings, self._supervisor = settings, supervisor
        self._views = [_View() for _ in range(settings.shards)]
        self._turns = 0

    @property
    def stored(self) -> int:
        return sum(view.report.size for view in self._views)

    @property
    def bytes(self) -> int:
        return sum(view.report.bytes for view in self._views)

    @property
    def are_out_of_bytes(self) -> bool:
        """Whether `replay.gigabytes` holds them below the capacity."""
        replay = self._settings.replay
        return self.bytes > 0.99e9 * (replay.gigabytes or math.inf) and self.stored < 0.99 * replay.capacity

    @property
    def open(self) -> list[int]:
        return [index for index, view in enumerate(self._views) if view.open]

    @property
    def masses(self) -> list[float]:
        return [view.report.mass * view.open for view in self._views]

    @property
    def fill(self) -> list[float]:
        replay, count = self._settings.replay, len(self._views)
        return [view.report.size / replay.shard_capacity(index, count) for index, view in enumerate(self._views)]

    def join(self, index: int) -> None:
        self._views[index].open = True

    def leave(self, index: int) -> None:
        self._views[index] = _View()

    def insert(self, transitions: Payload, actors: int, done: Callable[[int], None], lost: Callable[[], None]) -> None:
        """`done` gets the number of transitions that were stored before these."""
        if not (open_ := self.open):
            lost()
            return
        # Skipping a shard after each lap of the actors keeps any actor from always feeding the same one.
        lap, place = divmod(self._turns, max(actors, len(open_)))
        index, self._turns = open_[(lap + place) % len(open_)], self._turns + 1

        def inserted(report: ShardReport) -> None:
            done(self.stored)
            self._views[index].report = report

        self._supervisor.call(shard_name(index), ShardRole.insert, transitions).then(inserted, lost)

    def sample(self, index: int, batches: int, rows: int, share: float, then: Callable[[Payload | None], None]) -> None:
        """`then` gets None if the sample was lost."""
        view = self._views[index]

        def sampled(answer: tuple[ShardReport, Payload]) -> None:
            view.report, sample = answer
            then(sample)

        priorities, view.priorities = view.priorities, []
        call = self._supervisor.call(shard_name(index), ShardRole.sample, batches, rows, share, *priorities)
        call.then(sampled, lambda: then(None))

    def send_priorities(self, index: int, priorities: Payload) -> None:
        self._views[index].priorities.append(priorities)

    def restore(self, index: int, part: Payload, then: Callable[[], None]) -> None:
        def restored(report: ShardReport) -> None:
            self._views[index].report = report
            then()

        self._supervisor.call(shard_name(index), ShardRole.restore, part).then(restored, then)

    def get_state(self) -> dict[str, Any]:
        waiting = [list(view.priorities) for view in self._views] if self._settings.serial else None
        return {"priorities": waiting, "turns": self._turns}

    def set_state(self, state: dict[str, Any], exact: bool) -> None:
        self._turns = state["turns"]
        for view, waiting in zip(self._views, state["priorities"] if exact else (), strict=False):
            view.priorities = waiting
