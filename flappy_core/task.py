"""What the roles have to know about a game."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flappy_core.masks import MaskSource
from flappy_core.pictures import Picture
from flappy_core.policy.features import Features
from flappy_core.spec import ObservationSpec
from flappy_core.transitions import transition_dtype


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
    choices: np.ndarray | None = None
    """For `MultiDiscrete` actions, the combination that each action stands for."""
    masked: MaskSource | None = None
    """Where the game says which actions are legal, if it does."""
    pictures: tuple[Picture, ...] = ()
    """With any, transitions are compressed."""
    raw_spec: ObservationSpec | None = None
    """What the environment gives, where its pictures are shrunk to fit `spec`."""

    @property
    def mask_size(self) -> int:
        return self.actions * bool(self.masked)

    @property
    def record(self) -> np.dtype:
        """Of a transition."""
        return transition_dtype(self.spec, self.mask_size)

    @property
    def feature_count(self) -> int:
        return self.features.count(self.spec)

    def has_the_actions_of(self, first_action: int, choices: np.ndarray | None) -> bool:
        return self.first_action == first_action and np.array_equal(np.asarray(self.choices), np.asarray(choices))

    def misfit(self, spec: ObservationSpec, features: Features | None, actions: int) -> str | None:
        """Why a policy with these cannot play this game, if it cannot."""
        if not self.spec.has_the_shapes_of(spec) or self.actions != actions:
            return f"it takes {spec} to {actions} actions, and this game has {self.spec} and {self.actions} actions"
        if features and not features.covers(self.features, spec):
            return "this game has discrete values that the policy has no feature for"
        return None
