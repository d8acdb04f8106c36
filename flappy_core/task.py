"""What the learner has to know about a game."""

from dataclasses import dataclass, field
from typing import Any

from flappy_core.policy import Layer


@dataclass(frozen=True, eq=False)
class Task:
    features: Layer
    actions: int
    names: tuple[str, ...] = ()
    game: dict[str, Any] = field(default_factory=dict)
    grid: tuple[int, int] | None = None
    """Rows and columns, where the features form a picture that can be convolved."""

    @property
    def observation_size(self) -> int:
        return self.features.inputs
