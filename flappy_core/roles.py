"""What the coordinator can ask of each role. It calls these without importing the roles, and mypy checks both sides.

A method gives a report, a payload, or a tuple of a report and payloads.
"""

from typing import Protocol

from flappy_core.messages import (
    EvaluationRequest,
    EvaluationResult,
    LearnReport,
    PlayLimits,
    PlayReport,
    Progress,
    ShardReport,
)

Payload = bytes
"""A msgpack message. On Ray the coordinator holds only a reference in its place, which `Runtime.fetch` opens."""


class ActorRole(Protocol):
    def play(
        self, weights: Payload, progress: Progress, starts: bytes | None = None, limits: PlayLimits | None = None
    ) -> tuple[PlayReport, Payload]:
        """Fill one message of transitions. `starts` are states worth rehearsing from."""

    def close(self) -> None:
        """Close its copies of the environment. If it plays again, it opens new ones."""

    def get_state(self) -> Payload: ...

    def set_state(self, data: bytes) -> None: ...


class ShardRole(Protocol):
    def insert(self, message: Payload) -> ShardReport: ...

    def sample(self, batches: int, rows: int, share: float, *priorities: Payload) -> tuple[ShardReport, Payload]:
        """Take new priorities, then draw `rows` for each batch. `share` is this shard's part of all draws."""

    def export(self, first: int, last: int) -> Payload:
        """The transitions with insertion numbers from `first` up to `last` that are still stored."""

    def restore(self, part: bytes) -> ShardReport:
        """Add what a shard exported."""

    def get_state(self) -> tuple[ShardReport, Payload]:
        """Everything but the transitions, which `export` gives in parts, and which never change."""

    def set_state(self, data: bytes) -> None:
        """On an empty shard, so that restored transitions get back their slots and keys."""


Trained = tuple[LearnReport, Payload, *tuple[Payload, ...]]


class LearnerRole(Protocol):
    def train(self, limit: int, progress: Progress, *messages: Payload) -> Trained:
        """Make up to `limit` updates from one sample a shard. Empty ones go on with the round that was cut short.

        Gives the new weights and each sample's priorities, which are empty until the round is complete.
        """

    def begin_round(self, limit: int, progress: Progress, *messages: Payload) -> None:
        """The first half of `train`. It hands the updates to a GPU, and does not wait for them."""

    def finish_round(self, *messages: Payload) -> Trained:
        """The second half, for the oldest round that was begun. It takes an empty message for each of its samples."""

    def go_on_from(self, updates: int) -> Payload:
        """Take the run's count, which is ahead of a snapshot's, and give the weights."""

    def policy(self) -> Payload:
        """The averaged weights without noise, to evaluate and to keep."""

    def get_state(self) -> Payload:
        """Plain arrays only, so that any device can take it."""

    def set_state(self, data: bytes) -> None: ...


class EvaluatorRole(Protocol):
    def begin(self, policy: bytes, request: EvaluationRequest) -> EvaluationResult | None:
        """Drop any work under way, and go on as `go_on` does."""

    def go_on(self) -> EvaluationResult | None:
        """The result, or None if it needs another call."""

    def close(self) -> None:
        """Close its copies of the environment."""
