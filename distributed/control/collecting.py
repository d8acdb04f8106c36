"""Keeps the actors playing, as the limiter allows, and passes their transitions to the shards."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distributed.control.flow import Limiter, Sizes
from distributed.control.shards import Shards
from distributed.control.supervisor import Supervisor
from distributed.options.settings import Settings
from distributed.runtimes.roles import actor_name
from flappy_core.messages import PlayLimits, PlayReport, Progress
from flappy_core.roles import ActorRole, Payload

_LEAST_MESSAGE, _MESSAGE_SHARE, _STEPS_A_GAME = 4, 1 / 8, 500  # of an actor's steps so far
_LONGEST_CALL = 1.0  # seconds; under --serial the clock must have no say


class Collector:
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        shards: Shards,
        limiter: Limiter,
        rng: np.random.Generator,
        played: Callable[[int, PlayReport], None],
    ) -> None:
        self._supervisor, self._shards, self._limiter, self._rng, self._played = (
            supervisor,
            shards,
            limiter,
            rng,
            played,
        )
        self._settings, self._sizes = settings, Sizes.fit(settings)
        self._starts: deque[bytes] = deque(maxlen=settings.actor.rehearsal_checks)
        self._actors: set[int] = set()
        self._idle: deque[int] = deque()
        self.progress, self.inserted = Progress(), 0

    @property
    def actors(self) -> int:
        return len(self._actors)

    def join(self, actor: int) -> None:
        self._actors.add(actor)
        self._idle.append(actor)

    def leave(self, actor: int) -> None:
        self._actors.discard(actor)
        if actor in self._idle:
            self._idle.remove(actor)

    def rehearse(self, starts: bytes) -> None:
        """Add one check's packed states to those that actors restart from."""
        self._starts.append(starts)

    def _limits(self, deadline: float) -> PlayLimits | None:
        """They follow from the run's count of steps, so they suit a slow environment and yet repeat."""
        if not self._settings.flow.ramp:
            return None
        own_steps, sizes = self.progress.steps / max(self.actors, 1), self._sizes
        transitions = min(max(int(own_steps * _MESSAGE_SHARE), _LEAST_MESSAGE), sizes.message)
        seconds = deadline - time.monotonic()
        seconds = seconds if self._settings.serial else min(seconds, _LONGEST_CALL)
        return PlayLimits(transitions, min(1 + int(own_steps / _STEPS_A_GAME), sizes.games), seconds)

    def start(self, weights: Payload | None, deadline: float) -> bool:
        """Set one actor playing, if any may."""
        limiter, max_steps = self._limiter, self._settings.max_steps
        limiter.follow(self.progress.steps)
        if not self._idle or weights is None or not limiter.may_insert(self._shards.stored) or not self._shards.open:
            return False
        if max_steps and self.progress.steps + limiter.inserting >= max_steps:
            return False
        actor, limits = self._idle.popleft(), self._limits(deadline)
        limiter.grant_insert(granted := limits.transitions if limits else self._sizes.message)
        starts = self._starts[self._rng.integers(len(self._starts))] if self._starts else None
        call = self._supervisor.call(actor_name(actor), ActorRole.play, weights, self.progress, starts, limits)
        call.then(partial(self._store, actor, granted), partial(self._lost, actor, granted))
        return True

    def _lost(self, actor: int, granted: int) -> None:
        self._limiter.settle_insert(granted)
        if actor in self._actors:  # it is alive, so it was the weights that got lost
            self._idle.append(actor)

    def _store(self, actor: int, granted: int, answer: tuple[PlayReport, Payload]) -> None:
        report, transitions = answer
        self._idle.append(actor)
        self.progress = Progress(self.progress.steps + report.transitions, self.progress.episodes + report.episodes)
        self._played(actor, report)

        def stored(before: int) -> None:
            self._limiter.settle_insert(granted, report.transitions, before)
            self.inserted += report.transitions

        self._shards.insert(transitions, self.actors, stored, partial(self._limiter.settle_insert, granted))

    def get_state(self) -> dict[str, Any]:
        return {"starts": list(self._starts), "next_actor": self._idle[0] if self._idle else 0}

    def set_state(self, state: dict[str, Any]) -> None:
        counts = state["counts"]
        self.progress, self.inserted = Progress(counts["steps"], counts["episodes"]), counts["transitions_inserted"]
        self._starts.extend(state["starts"])

    def resume_turns(self, state: dict[str, Any]) -> None:
        """Once all actors have joined: the one whose turn it was goes first."""
        self._idle.rotate(-state["next_actor"])
