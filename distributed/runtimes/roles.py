"""Builds each role in the process where it will live, importing only what that role needs."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from actors.exploration import epsilon
from distributed.control.flow import Sizes
from distributed.options.settings import Settings
from flappy_core.messages import Progress, row_size
from flappy_core.task import Task

Kind = Literal["actor", "replay", "learner", "evaluator"]
STREAMS = ("actor", "replay", "learner", "evaluator", "coordinator")


def seed_of(settings: Settings, stream: str, *key: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(settings.seed, spawn_key=(STREAMS.index(stream), *key))


@dataclass(frozen=True)
class Role:
    kind: Kind
    index: int
    incarnation: int
    """Differs at each restart, and with it the role's random stream."""
    settings: Settings
    task: Task

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.index}" if self.kind in ("actor", "replay") else self.kind

    @property
    def label(self) -> str:
        """What the Ray dashboard shows beside the name."""
        if self.kind != "actor":
            return self.name
        exploration = self.settings.exploration
        first = epsilon(exploration, self.index, self.settings.actors or 1, Progress())
        return f"{self.name} epsilon={first:.3g}" + (
            "" if exploration.schedule == "ladder" else f"..{exploration.end:g}"
        )

    def build(self) -> Any:
        settings, replay = self.settings, self.settings.replay
        seed = seed_of(settings, self.kind, self.index, self.incarnation)
        self.task.register_env()
        match self.kind:
            case "actor":
                from actors.actor import Actor

                sizes = Sizes.fit(settings)
                place = {
                    "index": self.index,
                    "actors": settings.actors or 1,
                    "games": sizes.games,
                    "steps": sizes.steps,
                }
                return Actor(settings.game(), settings.actor, settings.exploration, seed=seed, **place)
            case "replay":
                from replay_server.shard import Shard

                capacity = replay.shard_capacity(self.index, settings.shards)
                alpha = replay.alpha if replay.prioritized else 0.0
                return Shard(capacity, row_size(self.task.observation_size), alpha, self.incarnation, seed)
            case "learner":
                from learner.learner import Learner

                network, device = settings.network, settings.device
                return Learner(self.task, network, settings.learner, beta=replay.beta, device=device, seed=seed)
            case "evaluator":
                from actors.evaluator import Evaluator

                return Evaluator(settings.game(), settings.evaluation, seed_of(settings, "evaluator"))
