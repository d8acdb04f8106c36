"""What the rest of the project asks of a game. Making one is cheap: its engine and its drawing load on demand."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from flappy_core.errors import InputError
from flappy_core.task import Task
from flappy_core.user_code import UserCode
from flappy_games.engine import Engine
from flappy_games.settings import GameSettings
from flappy_games.stacking import Stacked

if TYPE_CHECKING:
    import pygame
    from gymnasium import Space

    from flappy_core.policy.policy import Policy
    from flappy_games.flappy.proof.check import Proof
    from flappy_games.rendering import Colour


MOST_COPIES = 8
"""Of an environment, for scoring."""
SLOW_STEP = 0.002
"""Seconds, from which a step costs far more than choosing its action."""


PICTURE_DEFAULTS = {
    "shards": 1,
    "flow.prefetch": 1,
    "network.cnn": "auto",
    "network.layers": (128,),
    "network.layer_norm": True,
    "replay.gigabytes": 2,
    "replay.alpha": 0.6,
    "replay.beta": 0.4,
    "learner.batch_size": 256,
    "learner.learning_rate": 1e-3,
    "learner.scale_observations": True,
    "learner.scale_returns": True,
}
"""What every game that shows pictures starts from."""


class Scoring(NamedTuple):
    """Where an evaluation game stops, and the mean score that counts as solved."""

    max_score: float | None
    max_steps: int | None
    target: float | None
    open_ended: bool = False
    """Whether the game may have a later limit of its own, which `max_steps` only stands in for."""
    whole: bool = False
    """Whether even a short ranking plays each game to its end, since a part of one would flatter a losing policy."""


class Pace(NamedTuple):
    """Seconds, as measured on one game. Nothing that is learned under --serial may depend on them."""

    step: float = 0.0
    start: float = 0.0
    """To make a game and reset it."""


class Game(ABC):
    kind: ClassVar[str]
    own_settings: ClassVar[tuple[str, ...]] = ()
    """The fields of `GameSettings` that no other kind of game may change."""
    actors: ClassVar[int] = 8
    """How many a run on one machine has by default."""
    quick_episodes: ClassVar[bool] = True
    """Whether even an untrained policy is soon scored."""
    must_be_closed: ClassVar[bool] = False
    """Whether its engines may hold something that outlives their process."""
    action_names: ClassVar[tuple[str, ...]] = ()
    """With two, a person can play too: a key chooses the second."""
    frame_rate: ClassVar[int] = 30

    def __init__(self, settings: GameSettings, code: UserCode | None = None) -> None:
        self.settings, self._code = settings, code or UserCode()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_code": UserCode()}  # an encoder would bring torch into every actor

    def __str__(self) -> str:
        return self.settings.env

    def check_settings(self) -> None:  # noqa: B027
        """Raises InputError for those that cannot be played."""

    @abstractmethod
    def defaults(self, serial: bool, until: str | None) -> dict[str, Any]:
        """The settings that a run on this game starts from, by their dotted names."""

    def defaults_once_tried(self) -> dict[str, Any]:
        """Further ones, which follow from what the game turns out to show. This may run the user's code."""
        return {}

    def fine_tuning_defaults(self) -> dict[str, Any]:
        """Further ones, for a run that starts from a trained policy."""
        # A fresh Adam's first steps are large enough to undo the policy, and so is another scale of its inputs.
        return {"learner.warmup_updates": 200, "learner.scale_observations": False}

    def categorical_defaults(self) -> dict[str, Any]:
        """Further ones, for a head whose returns have a fixed range."""
        return {}

    @property
    @abstractmethod
    def scoring(self) -> Scoring: ...

    def task(self) -> Task:
        """The observation spec, the features and the actions."""
        task, frames = replace(self._task(), game=self.settings.model_dump(mode="json")), self.settings.frame_stack
        if frames == 1:
            return task
        spec, features = task.spec.stacked(frames), task.features.stacked(task.spec, frames)
        grid = task.grid and (frames * task.grid[0], task.grid[1])
        raw_spec = task.raw_spec and task.raw_spec.stacked(frames)
        return replace(task, spec=spec, features=features, names=(), grid=grid, raw_spec=raw_spec)

    @abstractmethod
    def _task(self) -> Task:
        """For a single frame."""

    def observation_space(self) -> "Space":
        from flappy_games.gym.spaces import stacked_space

        return stacked_space(self._observation_space(), self.settings.frame_stack)

    @abstractmethod
    def _observation_space(self) -> "Space": ...

    def engine(self, games: int, seed: np.random.SeedSequence, training: bool = False) -> Engine:
        """The curriculum applies only in training."""
        return self._stacked(self._engine(games, seed, training))

    def sleeping_engine(self, games: int, seed: np.random.SeedSequence, first_index: int = 0) -> Engine | None:
        """One whose games cost nothing until `Engine.wake`, if the game has that. They are numbered from an index."""
        return None

    @property
    def steps_together(self) -> bool:
        """Whether `engine` steps many games faster than `sleeping_engine` does."""
        return True

    @property
    def games_at_once(self) -> int | None:
        """The most that are scored together, where a step costs so much that time may be up before many end."""
        return None

    @property
    def has_potential(self) -> bool:
        """Whether `potential` can shape its rewards."""
        return False

    @property
    def pace(self) -> Pace:
        return Pace()

    @property
    def can_be_watched(self) -> bool:
        return True

    @property
    def is_known_only_here(self) -> bool:
        """Whether its name means nothing to another process, as that of an id which a script has registered."""
        return False

    def examples(self) -> np.ndarray:
        """A few real observations, since an encoder may fail on made-up ones."""
        with closing(self.for_evaluation().engine(2, np.random.SeedSequence(0))) as engine:
            seen = [engine.observations.copy()]
            for step in range(3):
                engine.reset(engine.step(np.arange(2) * (step % 2)).terminated)
                seen.append(engine.observations.copy())
        return np.concatenate(seen)

    def _stacked(self, engine: Engine) -> Engine:
        return engine if self.settings.frame_stack == 1 else Stacked(engine, self.settings.frame_stack)

    @abstractmethod
    def _engine(self, games: int, seed: np.random.SeedSequence, training: bool) -> Engine: ...

    @abstractmethod
    def render(self, scene: Any, colour: "Colour") -> "pygame.Surface":
        """Draw what `Engine.scene` gave. `colour` tells players apart."""

    def for_evaluation(self) -> Self:
        """The same game on its quickest engine."""
        return self

    def for_watching(self) -> Self:
        """The same game, able to give scenes."""
        return self

    def with_defaults_of(self, settings: GameSettings) -> Self:
        """The same game, with settings that `defaults_once_tried` went into. It need not be tried again."""
        game = self._with(**{name: getattr(settings, name) for name in GameSettings.model_fields})
        vars(game).update(vars(self) | {"settings": game.settings})
        return game

    def _with(self, **changes: Any) -> Self:
        return type(self)(self.settings.model_copy(update=changes), self._code)

    def precompile(self) -> None:
        """Run each of the engine's kernels once."""
        engine = self.for_evaluation().engine(2, np.random.SeedSequence(0), training=True)
        engine.step(np.zeros(2, np.int64))

    def potential(self, observations: np.ndarray) -> np.ndarray:
        """How promising each observation is."""
        raise NotImplementedError

    def read_course(self, path: Path | str) -> tuple[Any, dict[str, Any]]:
        """A scripted start for `Engine.start`, and the settings that it was written for."""
        raise InputError(f"only Flappy Bird has scripted courses, and this game is {self}")

    def why_unprovable(self, plain_stack: bool) -> str | None:
        """None if a policy for these settings can be checked. `plain_stack` says whether its network is one."""
        return f"only Flappy Bird can be proved, and the game is {self}"

    def can_be_survived(self) -> bool:
        """For ever, by some player. Only for a game that can be proved."""
        raise NotImplementedError

    def check(
        self, policy: "Policy", max_states: int, rng: np.random.Generator | None = None
    ) -> Generator[float, None, "Proof"]:
        """Whether the policy can ever crash. With `rng` the proof also has states worth rehearsing from."""
        raise InputError(f"this policy cannot be checked: {self.why_unprovable(plain_stack=True)}")
