"""Moves transitions from actors to shards to the learner, and priorities and weights back, as the limiter allows.

It handles payloads only by reference, and its work grows with messages, not with actors.
"""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np

from distributed.control.flow import Limiter, Sizes
from distributed.control.supervisor import Supervisor
from distributed.options.settings import Settings
from distributed.runtimes.roles import Role, seed_of
from distributed.runtimes.runtime import Payload, PayloadLostError
from flappy_core.messages import LearnReport, PlayReport, Progress, ShardReport
from replay_server.sampling import split_batch

_SNAPSHOT_SECONDS = 1.0


@dataclass
class Counts:
    steps: int = 0
    episodes: int = 0
    updates: int = 0
    transitions_inserted: int = 0
    transitions_trained: int = 0


@dataclass
class ShardView:
    name: str
    open: bool = False
    report: ShardReport = field(default_factory=ShardReport)
    priorities: list[Payload] = field(default_factory=list)
    """Waiting to ride along with the next call."""


@dataclass
class _Round:
    shards: list[int]
    """Those that were asked, and have not yet answered."""
    updates: int
    samples: dict[int, Payload] = field(default_factory=dict)
    spoiled: bool = False


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        played: Callable[[int, PlayReport, int], None],
        learned: Callable[[LearnReport], None],
    ) -> None:
        self._settings, self._supervisor, self._played, self._learned = settings, supervisor, played, learned
        self.sizes = Sizes.fit(settings)
        self._round_samples = self.sizes.round * settings.learner.batch_size
        self._overlaps = supervisor.runtime.parallelism > 0
        ratio = settings.flow.samples_per_insert
        self.limiter = Limiter(ratio, settings.replay.warmup, self._round_samples)
        self.counts = Counts()
        self.shards = [ShardView(f"replay-{index}") for index in range(settings.shards)]
        self.starts: deque[bytes] = deque(maxlen=settings.actor.rehearsal_checks)
        """States for actors to rehearse from, packed, for each of the latest checks."""
        self.learner_state: bytes | None = None
        """The latest snapshot, from which a new learner goes on."""
        self._rng = np.random.default_rng(seed_of(settings, "coordinator"))
        self._idle: deque[int] = deque()
        self._actors: set[int] = set()
        self._turns = 0
        self._weights: Payload | None = None
        self._version = 0
        self._learner_open = False
        self._rounds = self._promised = 0  # rounds in flight, and their updates
        self._unfinished: _Round | None = None
        self._snapshot_due = 0.0

    @property
    def stored(self) -> int:
        return sum(shard.report.size for shard in self.shards)

    @property
    def busy(self) -> bool:
        return bool(self._rounds or self.limiter.inserting)

    @property
    def started(self) -> bool:
        return self._weights is not None

    @property
    def mid_round(self) -> bool:
        return self._unfinished is not None

    def join(self, role: Role) -> None:
        """Put a role to work."""
        if role.kind == "actor":
            self._actors.add(role.index)
            self._idle.append(role.index)
            self._size_headroom()
        elif role.kind == "replay":
            self.shards[role.index].open = True
        elif role.kind == "learner":
            if self.learner_state is not None:
                self._supervisor.call("learner", "set_state", self.learner_state)
            self._supervisor.call("learner", "go_on_from", self.counts.updates, payloads=1, done=self._learner_ready)

    def leave(self, role: Role) -> None:
        if role.kind == "actor":
            self._actors.discard(role.index)
            if role.index in self._idle:
                self._idle.remove(role.index)
            self._size_headroom()
        elif role.kind == "replay":
            self.shards[role.index] = ShardView(role.name)
        elif role.kind == "learner":
            self._learner_open, self._unfinished = False, None

    def _size_headroom(self) -> None:
        """Room for a message from each actor that can play at once, within half of the replay."""
        playing = min(len(self._actors), self._supervisor.runtime.parallelism) - 1
        transitions = min(max(playing, 0) * self.sizes.message, self._settings.replay.capacity // 2)
        self.limiter.headroom = self._round_samples + transitions * self._settings.flow.samples_per_insert

    def _learner_ready(self, _: None, weights: Payload) -> None:
        self._weights, self._learner_open = weights, True

    def dispatch(self) -> None:
        """Start all the work that the limiter allows; where nothing overlaps, one piece."""
        while (self._start_round() or self._start_playing()) and self._overlaps:
            pass

    def _start_playing(self) -> bool:
        settings, granted = self._settings, self.sizes.message
        if not (self._idle and self.started and self.limiter.may_insert(self.stored)):
            return False
        if settings.max_steps and self.counts.steps + self.limiter.inserting >= settings.max_steps:
            return False
        if not any(shard.open for shard in self.shards):
            return False
        actor = self._idle.popleft()
        self.limiter.grant_insert(granted)
        starts = self.starts[self._rng.integers(len(self.starts))] if self.starts else None
        arguments = (self._weights, Progress(self.counts.steps, self.counts.episodes), starts)
        done, lost = partial(self._store, actor), partial(self._play_lost, actor)
        self._supervisor.call(f"actor-{actor}", "play", *arguments, payloads=1, done=done, lost=lost)
        return True

    def _play_lost(self, actor: int) -> None:
        self.limiter.settle_insert(self.sizes.message)
        if actor in self._actors:  # it is alive, so it was the weights that got lost
            self._idle.append(actor)

    def _store(self, actor: int, report: PlayReport, transitions: Payload) -> None:
        self._idle.append(actor)
        self.counts.steps += report.transitions
        self.counts.episodes += report.episodes
        self._played(actor, report, max(self._version - report.weights_version, 0))
        # Skipping a shard after each lap of the actors keeps any actor from always feeding the same one.
        shards = [shard for shard in self.shards if shard.open] or self.shards
        lap, place = divmod(self._turns, max(len(self._actors), len(shards)))
        shard, self._turns = shards[(lap + place) % len(shards)], self._turns + 1

        def stored(shard_report: ShardReport) -> None:
            self.limiter.settle_insert(self.sizes.message, report.transitions, self.stored)
            self.counts.transitions_inserted += report.transitions
            shard.report = shard_report

        lost = partial(self.limiter.settle_insert, self.sizes.message)
        if shard.open:
            self._supervisor.call(shard.name, "insert", transitions, done=stored, lost=lost)
        else:
            lost()

    def _start_round(self) -> bool:
        settings = self._settings
        allowed = (settings.max_updates or np.inf) - self.counts.updates - self._promised
        if not self._learner_open or allowed <= 0 or self._rounds > self.sizes.prefetch:
            return False
        if (round_ := self._unfinished) is not None:
            self._unfinished = None
            self._learn(round_, self._promise(min(round_.updates, allowed)))
            return True
        masses = [shard.report.mass * shard.open for shard in self.shards]
        if not (self.limiter.may_sample(self.stored) and any(masses)):
            return False
        rows, shares = split_batch(masses, settings.learner.batch_size, self._rng)
        round_ = _Round(np.flatnonzero(rows).tolist(), self.sizes.round)
        limit = self._promise(min(round_.updates, allowed))
        self.limiter.grant_sample(self._round_samples)
        for index in list(round_.shards):
            shard, answered = self.shards[index], partial(self._sampled, round_, limit, index)
            arguments = (self.sizes.round, int(rows[index]), float(shares[index]), *shard.priorities)
            shard.priorities = []
            self._supervisor.call(shard.name, "sample", *arguments, payloads=1, done=answered, lost=answered)
        return True

    def _promise(self, updates: float) -> int:
        self._rounds += 1
        self._promised += int(updates)
        return int(updates)

    def _end_round(self, limit: int, unused: int = 0) -> None:
        self._rounds -= 1
        self._promised -= limit
        self.limiter.refund_sample(unused * self._settings.learner.batch_size)

    def _sampled(
        self, round_: _Round, limit: int, index: int, report: ShardReport | None = None, sample: Payload = None
    ) -> None:
        round_.shards.remove(index)
        round_.samples[index] = sample
        if report is None:
            round_.spoiled = True
        else:
            self.shards[index].report = report
        if round_.shards:
            return
        if round_.spoiled or not self._learner_open:
            self._end_round(limit, unused=round_.updates)
        else:
            self._learn(round_, limit, *round_.samples.values())

    def _learn(self, round_: _Round, limit: int, *samples: Payload) -> None:
        def done(report: LearnReport, weights: Payload, *priorities: Payload) -> None:
            self._end_round(limit)
            self._weights, self._version = weights, report.version
            self.counts.updates += report.updates
            self.counts.transitions_trained += report.updates * self._settings.learner.batch_size
            self._unfinished = None
            if report.updates < round_.updates:
                self._unfinished = _Round([], round_.updates - report.updates, dict.fromkeys(round_.samples))
            elif self._settings.replay.prioritized:
                for index, payload in zip(round_.samples, priorities, strict=True):
                    self.shards[index].priorities.append(payload)
            self._learned(report)
            if time.monotonic() > self._snapshot_due:
                self.snapshot_learner()

        progress, lost = (
            Progress(self.counts.steps, self.counts.episodes),
            partial(self._end_round, limit, round_.updates),
        )
        payloads = 1 + len(round_.samples)
        self._supervisor.call("learner", "train", limit, progress, *samples, payloads=payloads, done=done, lost=lost)

    def snapshot_learner(self, then: Callable[[], None] = lambda: None) -> None:
        """Refresh `learner_state`. `then` follows whether or not that worked."""

        def done(_: None, state: Payload) -> None:
            with suppress(PayloadLostError):
                self.learner_state = self._supervisor.runtime.fetch(state)
            then()

        self._snapshot_due = time.monotonic() + _SNAPSHOT_SECONDS
        if self._learner_open:
            self._supervisor.call("learner", "get_state", payloads=1, done=done, lost=then)
        else:
            then()

    def get_state(self) -> dict[str, Any]:
        unfinished = self._unfinished
        return {
            "counts": asdict(self.counts),
            "learner": self.learner_state,
            "starts": list(self.starts),
            "credit": self.limiter.credit + self._promised * self._settings.learner.batch_size,
            "rng": self._rng.bit_generator.state,
            "priorities": [list(shard.priorities) for shard in self.shards] if self._settings.serial else None,
            "turns": self._turns,
            "next_actor": self._idle[0] if self._idle else 0,
            "unfinished": unfinished and [unfinished.updates, list(unfinished.samples)],
        }

    def set_state(self, state: dict[str, Any], exact: bool) -> None:
        """`exact` says that the roles, the sizes and the shards' keys are those that were saved."""
        self.counts, self.learner_state = Counts(**state["counts"]), state["learner"]
        self.starts.extend(state["starts"])
        self._rng.bit_generator.state, self._turns = state["rng"], state["turns"]
        if exact:
            self.limiter.credit = state["credit"]
            for shard, waiting in zip(self.shards, state["priorities"], strict=True):
                shard.priorities = waiting
            if state["unfinished"]:
                self._unfinished = _Round([], state["unfinished"][0], dict.fromkeys(state["unfinished"][1]))

    def go_on_from(self, actor: int) -> None:
        self._idle.rotate(-actor)
