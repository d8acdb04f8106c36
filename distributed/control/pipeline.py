"""Joins the actors' side and the learner's side of a run through the shards and one limiter.

Payloads pass through only by reference, and the work grows with messages, not with actors.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from distributed.control.collecting import Collector
from distributed.control.flow import Limiter, Sizes
from distributed.control.learning import Rounds
from distributed.control.shards import Shards
from distributed.control.supervisor import Supervisor
from distributed.options.settings import Settings
from distributed.runtimes.roles import Role, seed_of
from flappy_core.messages import LearnReport, PlayReport


class Counts(NamedTuple):
    steps: int
    episodes: int
    updates: int
    transitions_inserted: int
    transitions_trained: int


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        played: Callable[[int, PlayReport, int], None],
        learned: Callable[[LearnReport], None],
    ) -> None:
        """`played` gets the actor, its report, and the updates by which its weights were behind."""

        def with_staleness(actor: int, report: PlayReport) -> None:
            played(actor, report, max(self.rounds.version - report.weights_version, 0))

        self._settings, self._parallelism, self._sizes = settings, supervisor.runtime.parallelism, Sizes.fit(settings)
        round_samples = self._sizes.round * settings.learner.batch_size
        self._limiter = Limiter(
            settings.flow.samples_per_insert, settings.replay.warmup, round_samples, settings.flow.early_samples
        )
        self._rng = np.random.default_rng(seed_of(settings, "coordinator"))
        self.shards = Shards(settings, supervisor)
        self.collector = Collector(settings, supervisor, self.shards, self._limiter, self._rng, with_staleness)
        self.rounds = Rounds(settings, supervisor, self.shards, self._limiter, self._rng, learned)

    @property
    def counts(self) -> Counts:
        played, rounds = self.collector.progress, self.rounds
        return Counts(played.steps, played.episodes, rounds.updates, self.collector.inserted, rounds.trained)

    @property
    def ready(self) -> bool:
        return self.rounds.weights is not None and len(self.shards.open) == self._settings.shards

    @property
    def busy(self) -> bool:
        return bool(self.rounds.in_flight or self._limiter.inserting)

    def join(self, role: Role) -> None:
        """Put a role to work."""
        if role.kind == "actor":
            self.collector.join(role.index)
            self._make_room()
        elif role.kind == "replay":
            self.shards.join(role.index)
        elif role.kind == "learner":
            self.rounds.join()

    def leave(self, role: Role) -> None:
        if role.kind == "actor":
            self.collector.leave(role.index)
            self._make_room()
        elif role.kind == "replay":
            self.shards.leave(role.index)
        elif role.kind == "learner":
            self.rounds.leave()

    def _make_room(self) -> None:
        """For a message from each actor that can play at once, within half of the replay."""
        others = max(min(self.collector.actors, self._parallelism) - 1, 0)
        self._limiter.allow_ahead(min(others * self._sizes.message, self._settings.replay.capacity // 2))

    def dispatch(self, horizon: float, deadline: float, playing: bool) -> None:
        """Start all the work that the limiter allows; where nothing overlaps, one piece.

        No round starts at or after update `horizon`. A slow actor stops at `deadline`, and none starts unless
        `playing`.
        """
        collector, rounds = self.collector, self.rounds
        while (
            rounds.start(collector.progress, horizon) or (playing and collector.start(rounds.weights, deadline))
        ) and self._parallelism:
            pass

    def get_state(self) -> dict[str, Any]:
        parts = self.shards.get_state() | self.collector.get_state() | self.rounds.get_state()
        return parts | {"counts": self.counts._asdict(), "rng": self._rng.bit_generator.state}

    def set_state(self, state: dict[str, Any], exact: bool) -> None:
        """`exact` says that the roles, the sizes and the shards' keys are those that were saved."""
        self._rng.bit_generator.state = state["rng"]
        self.shards.set_state(state, exact)
        self.collector.set_state(state)
        self.rounds.set_state(state, exact)
