"""Continues a run: which settings may change, and putting a checkpoint back into the roles."""

from collections import deque
from typing import Any

from distributed.control.flow import Sizes
from distributed.control.pipeline import Pipeline
from distributed.control.supervisor import Supervisor
from distributed.options.presets import Values
from distributed.options.resolve import build, flatten
from distributed.options.settings import Settings
from flappy_core.errors import InputError
from flappy_core.messages import ShardReport
from flappy_core.storage.checkpoints import Checkpoint
from flappy_games.settings import GameSettings
from replay_server.sampling import deal

_FIXED = {
    "the network and the replay were made for the run's game": tuple(GameSettings.model_fields),
    "the saved weights have the run's shape": ("network",),
    "the stored transitions and priorities were made with it": (
        "actor.discount",
        "actor.reward_scale",
        "actor.survival_bonus",
        "actor.centring_bonus",
        "replay.prioritized",
        "replay.alpha",
    ),
    "it only applies when a run starts": ("seed", "recipe"),
}


def saved_settings(checkpoint: Checkpoint) -> Settings:
    return build(Settings, flatten(checkpoint.state["settings"]))


def resumed_settings(latest: dict[str, Any], given: Values) -> Settings:
    saved = flatten(build(Settings, flatten(latest)).model_dump())
    values = saved | {"address": None, "run_dir": None} | given
    if "until" in given and "target_score" not in given:
        values["target_score"] = saved["target_score"] if given["until"] == "score" else None
    elif given.get("target_score") is not None:
        values["until"] = given.get("until", "score")
    settings = build(Settings, values)
    for name, value in flatten(settings.model_dump()).items():
        for reason, names in _FIXED.items():
            if value != saved[name] and (name in names or name.partition(".")[0] in names):
                raise InputError(f"{name} cannot change from {saved[name]} to {value} on a resume: {reason}")
    return settings


def _replay_layout(settings: Settings) -> Any:
    return settings.shards, settings.replay.capacity


def is_exact(saved: Settings, settings: Settings) -> bool:
    """Whether the games, the n-step windows and the credits can go on from where they were."""

    def layout(of: Settings) -> Any:
        return of.serial, of.actors, _replay_layout(of), Sizes.fit(of), of.actor.n_step, of.learner.batch_size

    return settings.serial and layout(saved) == layout(settings)


class Restorer:
    """Refills the roles a part at a time, so that the replay is never in memory twice."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, supervisor: Supervisor, pipeline: Pipeline) -> None:
        self._checkpoint, self._supervisor, self._pipeline = checkpoint, supervisor, pipeline
        saved = saved_settings(checkpoint)
        self._same_shards = _replay_layout(saved) == _replay_layout(settings)
        self.exact = is_exact(saved, settings)
        self._states = {
            name: state
            for name, state in checkpoint.state["roles"].items()
            if (self.exact if name.startswith("actor") else self._same_shards)
        }
        self._parts = deque(checkpoint.parts)
        self._calls = 0

    def pump(self) -> bool:
        """Call once the shards are up, until it says that it is done."""
        while self._states:
            name, state = self._states.popitem()
            self._supervisor.call(name, "set_state", state)
        if self._parts and not self._calls:
            shard, part = self._parts.popleft()
            data = self._checkpoint.read_part(shard, part)
            shares = {shard: data} if self._same_shards else dict(enumerate(deal(data, len(self._pipeline.shards))))
            for index, share in shares.items():
                self._send(index, share)
        return not self._parts and not self._calls

    def _send(self, index: int, part: bytes) -> None:
        def answered(report: ShardReport | None = None) -> None:
            self._calls -= 1
            if report is not None:
                self._pipeline.shards[index].report = report

        self._calls += 1
        self._supervisor.call(f"replay-{index}", "restore", part, done=answered, lost=answered)
