"""What the roles have to know about a game."""

from dataclasses import dataclass, field
from typing import Any

from flappy_core.policy.features import Features
from flappy_core.spec import ObservationSpec


@dataclass(frozen=True, eq=False)
class Task:
    spec: ObservationSpec
    features: Features
    actions: int
    first_action: int = 0
    """The game's number for the first action."""
    names: tuple[str, ...] = ()
    """The keys of a vector's values, where the game can also give it as a dictionary."""
    game: dict[str, Any] = field(default_factory=dict)
    """The game's settings."""
    grid: tuple[int, int] | None = None
    """Rows and columns, where the features form a picture that can be convolved."""

    @property
    def feature_count(self) -> int:
        return self.features.count(self.spec)

    def misfit(self, spec: ObservationSpec, features: Features | None, actions: int) -> str | None:
        """Why a policy with these cannot play this game, if it cannot."""
        if not self.spec.has_the_shapes_of(spec) or self.actions != actions:
            return f"it takes {spec} to {actions} actions, and this game has {self.spec} and {self.actions} actions"
        if features and not features.covers(self.features, spec):
            return "this game has discrete values that the policy has no feature for"
        return None
