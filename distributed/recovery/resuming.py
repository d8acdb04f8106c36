"""Continues a run: which settings may change, and putting a checkpoint back into the roles."""

from collections import deque
from dataclasses import replace
from typing import Any

from distributed.control.flow import Sizes
from distributed.control.shards import Shards
from distributed.control.supervisor import Supervisor
from distributed.experiment import Experiment, assemble
from distributed.options.recipes import Values
from distributed.options.resolve import build, flatten, overlaid, with_aliases
from distributed.options.settings import Settings
from distributed.recovery.migration import is_format_1, observed_by, stored_settings, upgraded
from distributed.runtimes.roles import actor_name, shard_name
from flappy_core.codec import unpack
from flappy_core.errors import InputError
from flappy_core.roles import ActorRole, ShardRole
from flappy_core.storage.checkpoints import Checkpoint
from flappy_core.user_code import UserCode
from flappy_games.catalog import make_game
from flappy_games.settings import GameSettings
from learner.shapes import misfit
from replay_server.sampling import deal, up_to_date

_FIXED = {
    "the network and the replay were made for the run's game": tuple(GameSettings.model_fields.keys() - {"env_copies"}),
    "the saved weights have the run's shape": ("network",),
    "the stored transitions and priorities were made with it": (
        "actor.discount",
        "actor.reward_scale",
        "actor.clip_rewards",
        "actor.survival_bonus",
        "actor.centring_bonus",
        "replay.prioritized",
        "replay.alpha",
    ),
    "it only applies when a run starts": ("seed", "recipe", "init_from"),
}


def resumed_settings(latest: dict[str, Any], given: Values) -> Settings:
    saved = flatten(stored_settings(latest).model_dump())
    values = overlaid(saved | {"address": None, "run_dir": None}, given := with_aliases(given))
    if "replay.gigabytes" not in given and str(values["replay.capacity"]) != str(saved["replay.capacity"]):
        values["replay.gigabytes"] = None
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


def resumed_experiment(
    settings: Settings, checkpoint: Checkpoint, code: UserCode, on_cluster: bool
) -> tuple[Experiment, Checkpoint]:
    """With the features that the run began with, and its checkpoint in the current format."""
    game, (spec, features) = make_game(settings, code), observed_by(checkpoint)
    task = game.task()
    if reason := task.misfit(spec, None if settings.encoder else features, task.actions):
        raise InputError(f"the run cannot resume, since its policy no longer fits: {reason}")
    if task.spec != spec and not is_format_1(checkpoint):
        raise InputError(f"the run cannot resume: its replay holds {spec}, and {game} now gives {task.spec}")
    if (masked := checkpoint.state.get("masked")) != task.masked and None in (masked, task.masked):
        raise InputError(f"the run cannot resume: {game} now has {'no' if masked else 'an'} action mask")
    task = replace(task, features=features)
    try:
        checkpoint = upgraded(checkpoint, task)
    except ValueError:
        raise InputError(
            f"the run cannot resume: its weights do not fit the {task.actions} actions of {game}"
        ) from None
    experiment, learner = assemble(settings, game, task, code, on_cluster), checkpoint.state["learner"]
    if learner and (difference := misfit(unpack(learner)["tensors"]["online"], experiment.shapes)):
        cause = "its checkpoint has another network"
        if difference.startswith(("output", "advantage")) and not settings.encoder:
            cause = f"its weights do not fit the {task.actions} actions that {game} now has"
        raise InputError(f"the run cannot resume: {cause}. {difference}")
    return experiment, checkpoint


def _replay_layout(settings: Settings) -> Any:
    return settings.shards, settings.replay.capacity


def is_exact(saved: Settings, settings: Settings) -> bool:
    """Whether the games, the n-step buffers and the credits can go on from where they were."""

    def layout(of: Settings) -> Any:
        return of.serial, of.actors, _replay_layout(of), Sizes.fit(of), of.actor.n_step, of.learner.batch_size

    return settings.serial and layout(saved) == layout(settings)


class Restorer:
    """Refills the roles a part at a time, so that the replay is never in memory twice."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, supervisor: Supervisor, shards: Shards) -> None:
        self._checkpoint, self._settings, self._supervisor, self._shards = checkpoint, settings, supervisor, shards
        saved = stored_settings(checkpoint.state["settings"])
        self._same_shards = _replay_layout(saved) == _replay_layout(settings)
        self.exact = is_exact(saved, settings)
        self._states = dict(checkpoint.state["roles"])
        self._shard_states = {name: unpack(state) for name, state in self._states.items() if "replay" in name}
        self._parts = deque(checkpoint.parts)
        self._calls = 0

    def pump(self) -> bool:
        """Call once the shards are up, until it says that it is done."""
        if self._states:
            self._send_states()
        if self._parts and not self._calls:
            shard, part = self._parts.popleft()
            data = up_to_date(self._checkpoint.read_part(shard, part), self._shard_states.get(shard_name(shard), {}))
            shares = {shard: data} if self._same_shards else dict(enumerate(deal(data, self._settings.shards)))
            for index, share in shares.items():
                self._calls += 1
                self._shards.restore(index, share, self._answered)
        return not self._parts and not self._calls

    def _send_states(self) -> None:
        states, self._states = self._states, {}
        for shard in map(shard_name, range(self._settings.shards)):
            if self._same_shards and shard in states:
                self._supervisor.call(shard, ShardRole.set_state, states[shard])
        for actor in map(actor_name, range(self._settings.actors or 0)):
            if self.exact and actor in states:
                self._supervisor.call(actor, ActorRole.set_state, states[actor])

    def _answered(self) -> None:
        self._calls -= 1
