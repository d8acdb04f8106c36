"""Keeps the learner fed with rounds of batches, as the limiter allows, and passes their priorities back."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from distributed.control.flow import Limiter, Sizes
from distributed.control.shards import Shards
from distributed.control.supervisor import Supervisor
from distributed.options.settings import Settings
from distributed.runtimes.roles import LEARNER
from flappy_core.messages import LearnReport, Progress
from flappy_core.roles import LearnerRole, Payload, Trained
from replay_server.sampling import split_batch


@dataclass
class _Round:
    asked: list[int]
    """The shards that have not yet answered."""
    updates: int
    samples: dict[int, Payload] = field(default_factory=dict)
    spoiled: bool = False


def _remainder(updates: int, shards: list[int]) -> _Round:
    """Of a round that a budget cut short. The learner still has its samples."""
    return _Round([], updates, dict.fromkeys(shards, b""))


class Rounds:
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        shards: Shards,
        limiter: Limiter,
        rng: np.random.Generator,
        learned: Callable[[LearnReport], None],
    ) -> None:
        self._settings, self._supervisor, self._shards = settings, supervisor, shards
        self._limiter, self._rng, self._learned = limiter, rng, learned
        self._sizes, self._batch_size = Sizes.fit(settings), settings.learner.batch_size
        self._learner_open = False
        self._unfinished: _Round | None = None
        self._in_halves = False  # so that a GPU has the next round while the host packs the last one's results
        self._beginning, self._begun = 0, deque[Callable[[], None]]()
        self.in_flight = self._promised = 0  # rounds, and their updates
        self.weights: Payload | None = None
        self.version = self.updates = self.trained = 0

    @property
    def mid_round(self) -> bool:
        return self._unfinished is not None

    def join(self) -> None:
        def ready(weights: Payload) -> None:
            self.weights, self._learner_open = weights, True

        self._supervisor.call(LEARNER, LearnerRole.go_on_from, self.updates).then(ready)

    def leave(self) -> None:
        self._learner_open, self._unfinished = False, None
        while self._begun:
            self._begun.popleft()()  # which is lost at once

    def start(self, progress: Progress, horizon: float) -> bool:
        """Set one round going, if one may."""
        allowed = (self._settings.max_updates or np.inf) - self.updates - self._promised
        if not self._learner_open or allowed <= 0 or self.in_flight > self._sizes.prefetch:
            return False
        if self.updates + self._promised >= horizon:
            return False
        if (round_ := self._unfinished) is not None:
            self._unfinished = None
            self._learn(round_, self._promise(min(round_.updates, allowed)), progress)
            return True
        if not (self._limiter.may_sample(self._shards.stored) and any(masses := self._shards.masses)):
            return False
        rows, shares = split_batch(masses, self._batch_size, self._rng)
        round_ = _Round(np.flatnonzero(rows).tolist(), self._sizes.round)
        limit = self._promise(min(round_.updates, allowed))
        self._limiter.grant_sample(round_.updates * self._batch_size)
        for index in list(round_.asked):
            answered = partial(self._sampled, round_, limit, progress, index)
            self._shards.sample(index, round_.updates, int(rows[index]), float(shares[index]), answered)
        return True

    def _promise(self, updates: float) -> int:
        self.in_flight += 1
        self._promised += int(updates)
        return int(updates)

    def _end(self, limit: int, unused: int = 0) -> None:
        self.in_flight -= 1
        self._promised -= limit
        self._limiter.refund_sample(unused * self._batch_size)

    def _sampled(self, round_: _Round, limit: int, progress: Progress, index: int, sample: Payload | None) -> None:
        round_.asked.remove(index)
        if sample is None:
            round_.spoiled = True
        else:
            round_.samples[index] = sample
        if round_.asked:
            return
        if round_.spoiled or not self._learner_open:
            self._end(limit, unused=round_.updates)
        else:
            self._learn(round_, limit, progress)

    def _learn(self, round_: _Round, limit: int, progress: Progress) -> None:
        def done(answer: Trained) -> None:
            report, self.weights, *priorities = answer
            self._end(limit)
            self.version, self._unfinished = report.version, None
            self.updates += report.updates
            self.trained += report.updates * self._batch_size
            if report.updates < round_.updates:
                self._unfinished = _remainder(round_.updates - report.updates, list(round_.samples))
            elif self._settings.replay.prioritized:
                for index, payload in zip(round_.samples, priorities, strict=True):
                    self._shards.send_priorities(index, payload)
            self._in_halves = report.device != "CPU" and self._supervisor.runtime.parallelism > 0
            self._learned(report)

        def finish() -> None:
            self._supervisor.call(LEARNER, LearnerRole.finish_round, *[b""] * len(messages)).then(done, lost)

        def answered(begun: bool) -> None:
            self._beginning -= 1
            if begun:
                self._begun.append(finish)
            else:
                lost()

        messages, lost = list(round_.samples.values()), partial(self._end, limit, round_.updates)
        if self._in_halves:
            self._beginning += 1
            call = self._supervisor.call(LEARNER, LearnerRole.begin_round, limit, progress, *messages)
            call.then(lambda _: answered(True), partial(answered, False))
        else:
            self._supervisor.call(LEARNER, LearnerRole.train, limit, progress, *messages).then(done, lost)

    def finish_begun(self) -> None:
        """Call before each wait. A round's results are fetched after the next has begun, if one is on its way."""
        while self._begun and (self._beginning or len(self._begun) > 1 or self.in_flight == 1):
            self._begun.popleft()()

    def get_state(self) -> dict[str, Any]:
        unfinished = self._unfinished
        return {
            "credit": self._limiter.credit + self._promised * self._batch_size,
            "unfinished": unfinished and [unfinished.updates, list(unfinished.samples)],
        }

    def set_state(self, state: dict[str, Any], exact: bool) -> None:
        self.updates, self.trained = state["counts"]["updates"], state["counts"]["transitions_trained"]
        if exact:
            self._limiter.restore(state["credit"])
            self._unfinished = state["unfinished"] and _remainder(*state["unfinished"])
