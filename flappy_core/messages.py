"""What the roles send each other, as msgpack, and the small reports that they give the coordinator."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from flappy_core.codec import pack_with_rows, unpack_with_rows
from flappy_core.errors import EnvError, InputError

_ROW_TYPES = (np.dtype(np.uint8), np.dtype(object))


@dataclass(frozen=True, eq=False)
class Message:
    def __post_init__(self) -> None:
        if not self._is_consistent():
            raise ValueError(f"the fields of this {type(self).__name__} do not fit together")

    def _is_consistent(self) -> bool:
        raise NotImplementedError

    def pack(self) -> bytes:
        fields = dict(vars(self))
        plain = "rows" in fields and fields["rows"].dtype == np.uint8
        return pack_with_rows(fields, fields.pop("rows") if plain else np.empty(0, np.uint8))

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        try:
            fields, rows = unpack_with_rows(data)
            return cls(**({"rows": rows} if "rows" in cls.__dataclass_fields__ else {}) | fields)
        except (TypeError, ValueError, AttributeError):
            raise InputError(f"not a well-formed {cls.__name__} message") from None


@dataclass(frozen=True, eq=False)
class Transitions(Message):
    """From an actor to a shard."""

    rows: np.ndarray  # (N, bytes) records of `flappy_core.transitions`, which may be compressed
    priorities: np.ndarray  # (N,)

    def _is_consistent(self) -> bool:
        return self.rows.ndim == 2 and self.rows.dtype in _ROW_TYPES and self.priorities.shape == self.rows.shape[:1]


@dataclass(frozen=True, eq=False)
class Sample(Message):
    """From a shard to the learner: its part of each batch of a round."""

    incarnation: int
    keys: np.ndarray  # (batches, rows) insertion numbers
    probabilities: np.ndarray  # (batches, rows), as if all shards were one buffer
    rows: np.ndarray  # (batches, rows, bytes)

    def _is_consistent(self) -> bool:
        shapes = self.rows.ndim == 3 and self.keys.shape == self.probabilities.shape == self.rows.shape[:2]
        return shapes and self.rows.dtype in _ROW_TYPES


@dataclass(frozen=True, eq=False)
class Priorities(Message):
    """From the learner back to a shard."""

    incarnation: int
    keys: np.ndarray  # (N,)
    priorities: np.ndarray  # (N,)

    def _is_consistent(self) -> bool:
        return self.keys.ndim == 1 and self.keys.dtype == np.int64 and self.keys.shape == self.priorities.shape


@dataclass(frozen=True)
class Progress:
    """The whole run's counts, which schedules follow."""

    steps: int = 0
    episodes: int = 0


@dataclass(frozen=True)
class PlayReport:
    transitions: int
    episodes: int
    score_sum: float
    length_sum: int
    epsilon: float
    weights_version: int
    info: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The sum and the count of each number in the last `info` of the episodes that ended."""


@dataclass(frozen=True)
class PlayLimits:
    """Makes a message smaller than a whole one."""

    transitions: int
    games: int
    seconds: float


@dataclass(frozen=True)
class ShardReport:
    size: int = 0
    mass: float = 0.0
    inserted: int = 0
    bytes: int = 0
    """That its transitions take."""


@dataclass(frozen=True)
class LearnReport:
    updates: int
    version: int
    learning_rate: float
    metrics: dict[str, float] = field(default_factory=dict)
    """Means over these updates. Each goes into the run's metrics under its name."""
    seconds: dict[str, float] = field(default_factory=dict)
    """Time spent waiting, preparing, updating and sending."""
    device: str = "CPU"
    notices: tuple[str, ...] = ()
    """What the user should know, each said once."""


@dataclass(frozen=True)
class EvaluationRequest:
    """What the evaluator is asked about one policy."""

    purpose: Literal["rank", "check", "report"]
    """Score it in the games that all policies play, check it for crashes, or score it in games that picked nothing."""
    cap: float | None = None
    """The score at which the games that rank it stop."""
    target: float | None = None
    """A mean score that, met in two sets of whole games, counts as solved."""
    steps: int | None = None
    """Ranking plays games until they have taken this many steps, in place of a fixed number."""
    games: int = 0
    """The least that a report rests on, time allowing."""
    seconds: float = math.inf
    """For a report, or for confirming the target."""
    batch: int | None = None
    """The most games of a report that are played at once. Any under way when time is up count for nothing."""


@dataclass(frozen=True)
class EvaluationResult:
    """The evaluator's answer."""

    updates: int
    scores: dict[str, Any] = field(default_factory=dict)
    solved: bool = False
    proof: dict[str, Any] | None = None
    starts: bytes = b""
    """Game states shortly before the crashes that the check found, packed."""
    seconds: float = 0.0
    returns: list[float] = field(default_factory=list)
    """Of the games that rank it, in their order."""
    steps: int = 0
    """Played for it, in all."""
    confirming_steps: int = 0
    """Those of `steps` that went to finding out whether the target is met."""
    errors: list[EnvError] = field(default_factory=list)
    """What the environment raised in games that were then played anew."""
    cut_at: int | None = None
    """The steps after which a short ranking stopped a game that would have gone on."""
