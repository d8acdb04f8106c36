"""What the roles have to know about a game."""

from dataclasses import dataclass, field
from typing import Any

from flappy_core.policy.policy import Layer


@dataclass(frozen=True, eq=False)
class Task:
    fixed: tuple[Layer, ...]
    """The layers that turn an observation into features. One is enough for all but discrete observations."""
    actions: int
    names: tuple[str, ...] = ()
    game: dict[str, Any] = field(default_factory=dict)
    grid: tuple[int, int] | None = None
    """Rows and columns, where the features form a picture that can be convolved."""
    first_action: int = 0
    env_spec: Any = None
    """A Gymnasium environment's registration, for processes that have not seen it made."""

    @property
    def observation_size(self) -> int:
        return self.fixed[0].inputs

    @property
    def features(self) -> int:
        return len(self.fixed[-1].matrix)

    def register_env(self) -> None:
        if self.env_spec is not None:
            import gymnasium

            gymnasium.registry[self.env_spec.id] = self.env_spec
