"""Builds each role in the process where it will live, importing only what that role needs."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from actors.exploration import epsilon
from distributed.control.flow import Sizes
from distributed.options.settings import Settings
from flappy_core.messages import Progress
from flappy_core.roles import ActorRole, EvaluatorRole, LearnerRole, ShardRole
from flappy_core.task import Task
from flappy_games.game import Game
from learner.blueprint import Blueprint

Kind = Literal["actor", "replay", "learner", "evaluator"]
STREAMS = ("actor", "replay", "learner", "evaluator", "coordinator")


class RoleName[T](str):
    """Tells mypy which methods can be called on the role."""


LEARNER: RoleName[LearnerRole] = RoleName("learner")
EVALUATOR: RoleName[EvaluatorRole] = RoleName("evaluator")


def actor_name(index: int) -> RoleName[ActorRole]:
    return RoleName(f"actor-{index}")


def shard_name(index: int) -> RoleName[ShardRole]:
    return RoleName(f"replay-{index}")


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
    game: Game | None = None
    blueprint: Blueprint | None = None

    @property
    def name(self) -> str:
        names = {"actor": actor_name(self.index), "replay": shard_name(self.index)}
        return str(names.get(self.kind, self.kind))

    @property
    def label(self) -> str:
        """What the Ray dashboard shows beside the name."""
        if self.kind != "actor":
            return self.name
        exploration = self.settings.exploration
        first = epsilon(exploration, self.index, self.settings.actors or 1, Progress())
        last = "" if exploration.schedule == "ladder" else f"..{exploration.end:g}"
        return f"{self.name} epsilon={first:.3g}{last}"

    def build(self) -> Any:
        settings, replay = self.settings, self.settings.replay
        seed = seed_of(settings, self.kind, self.index, self.incarnation)
        match self.kind:
            case "actor":
                from actors.actor import Actor

                assert self.game is not None
                sizes = Sizes.fit(settings)
                place: dict[str, Any] = {"index": self.index, "actors": settings.actors or 1, "games": sizes.games}
                place["first_index"] = (settings.evaluator_copies + self.index * sizes.games) * (
                    settings.env_copies != 1
                )
                place["compressed"] = bool(self.task.pictures)
                return Actor(self.game, settings.actor, settings.exploration, steps=sizes.steps, seed=seed, **place)
            case "replay":
                from replay_server.shard import Shard

                capacity = replay.shard_capacity(self.index, settings.shards)
                alpha = replay.alpha if replay.prioritized else 0.0
                most_bytes = (replay.gigabytes or math.inf) * 1e9 / settings.shards if self.task.pictures else None
                return Shard(capacity, self.task.spec, alpha, self.incarnation, seed, self.task.mask_size, most_bytes)
            case "learner":
                from learner.learner import Learner

                assert self.blueprint is not None
                device = settings.device
                return Learner(self.task, self.blueprint, settings.learner, beta=replay.beta, device=device, seed=seed)
            case "evaluator":
                from actors.evaluator import Evaluator

                assert self.game is not None
                return Evaluator(
                    self.game, settings.evaluation, seed_of(settings, "evaluator"), settings.evaluator_copies
                )
