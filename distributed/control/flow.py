"""Flow control: keeps samples per insert at its setting, and bounds the work in flight."""

from dataclasses import dataclass
from typing import Self

from distributed.options.settings import Settings

_EARLY_STEPS = 1000


@dataclass(frozen=True)
class Sizes:
    """The settings' sizes, shrunk so that no message overwrites much of a shard or outruns the replay."""

    games: int
    steps: int
    round: int
    prefetch: int

    @classmethod
    def fit(cls, settings: Settings) -> Self:
        flow, capacity, batch = settings.flow, settings.replay.capacity, settings.learner.batch_size
        message = max(min(flow.message, capacity // (4 * settings.shards), settings.max_steps or flow.message), 1)
        games = min(settings.actor.games, message, max(settings.actors_copies // (settings.actors or 1), 1))
        batches = int(capacity * flow.samples_per_insert / (4 * batch))  # that a quarter of the replay pays for
        round_ = max(min(flow.round, batches), 1)
        return cls(games, message // games, round_, min(flow.prefetch, max(batches // round_ - 1, 0)))

    @property
    def message(self) -> int:
        return self.games * self.steps


class Limiter:
    """Each transition stored after the warm-up earns `ratio` credits, and each one sampled costs one.

    Sampling waits while the credit is negative, and inserting while it is above `headroom`, so one of them can always
    go.
    """

    def __init__(self, ratio: float, warmup: int, headroom: float, early: float = 0.0) -> None:
        """`early` is added to the ratio at first, and fades."""
        if ratio <= 0 or headroom <= 0:
            raise ValueError("a limiter needs a positive ratio and headroom, or neither side could ever go")
        self._ratio = self._last_ratio = ratio
        self._warmup, self._headroom, self._early, self._ahead = warmup, headroom, early, 0
        self.credit = 0.0
        self.inserting = 0

    def allow_ahead(self, transitions: int) -> None:
        """Widen the headroom by what these earn."""
        self._ahead = transitions

    def follow(self, steps: int) -> None:
        """Of the whole run. While there are few, each has to teach more, since the environment may be slow."""
        self._ratio = self._last_ratio + self._early * _EARLY_STEPS / (_EARLY_STEPS + steps)

    def restore(self, credit: float) -> None:
        self.credit = credit

    def may_insert(self, stored: int) -> bool:
        earning = self.inserting - max(self._warmup - stored, 0)
        return earning < 0 or self.credit + earning * self._ratio < self._headroom + self._ahead * self._ratio

    def may_sample(self, stored: int) -> bool:
        return stored >= self._warmup and self.credit >= 0

    def grant_insert(self, count: int) -> None:
        self.inserting += count

    def settle_insert(self, granted: int, inserted: int = 0, stored_before: int = 0) -> None:
        """Close a grant. One that was lost in a restart settles with nothing inserted."""
        self.inserting -= granted
        self.credit += self._ratio * max(inserted - max(self._warmup - stored_before, 0), 0)

    def grant_sample(self, count: int) -> None:
        self.credit -= count

    def refund_sample(self, count: int) -> None:
        self.credit += count
