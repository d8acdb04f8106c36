"""Every setting of a run, and the checks that span more than one role."""

import sys
from typing import Any, Literal, Self

from pydantic import model_validator

from actors.settings import ActorSettings, EvaluationSettings, ExplorationSettings
from flappy_core.errors import InputError
from flappy_core.section import Reference, Section, Whole, setting
from flappy_games.catalog import make_game
from flappy_games.game import MOST_COPIES
from flappy_games.settings import GameSettings
from learner.settings import LearnerSettings, NetworkSettings
from replay_server.settings import ReplaySettings

Goal = Literal["score", "proof", "budget"]
PLACES = ("run_dir", "address", "mirror")
"""Settings that say where a run happens. config.yaml leaves them out, so that it can start another run."""

BUDGETS = {
    "max_seconds": "wall_seconds",
    "max_updates": "updates",
    "max_steps": "steps",
    "max_episodes": "episodes",
}
"""Each budget, and the counter that it limits."""
ARCHITECTURE = ("encoder", *(f"network.{name}" for name in NetworkSettings.model_fields if name != "noise"))
"""The settings that a policy's weights were made for. Noise only explores, and is not stored."""


class FlowSettings(Section):
    samples_per_insert: float = setting(2.0, "Transitions trained on for each one played.", ge=0.001, le=100_000)
    early_samples: float = setting(
        0.0, "Further samples per insert at the start. They fade as 1,000 / (1,000 + steps).", ge=0, le=100_000
    )
    ramp: bool = setting(False, "Start with tiny messages and one game an actor, and let both grow with the run.")
    message: Whole = setting(8192, "Transitions that an actor sends at once.", ge=1, le=10**7)
    round: Whole = setting(64, "Batches that the learner gets at once. Weights go out after each round.", ge=1, le=4096)
    prefetch: Whole = setting(2, "Rounds drawn ahead of the one being learned.", ge=0, le=64)


class CheckpointSettings(Section):
    seconds: float = setting(
        30.0, "The most training that a kill may lose. Checkpoints come a little more often.", ge=0.1
    )
    keep: Whole = setting(2, "Checkpoints kept.", ge=2, le=1000)


class SupervisionSettings(Section):
    timeout: float = setting(30.0, "Seconds without an answer after which a role counts as hung.", ge=0.5)
    start_timeout: float = setting(300.0, "Seconds that a role may take to start.", ge=1)
    failures: Whole = setting(5, "Failures in a row of one role that end the run.", ge=1, le=1000)


class Settings(GameSettings):
    """Build one with `distributed.options.resolve.resolve`, which also applies each game's defaults and the recipe."""

    recipe: Literal["bailey", "ben-salem", "rainbow"] | None = setting(None, "Start from a published set-up.")
    encoder: Reference | None = setting(
        None, "nature, or your own: called with the observation space, it gives a module."
    )
    loss: Reference | None = setting(None, "Your own loss: from a batch and both networks to losses and priorities.")
    init_from: str | None = setting(None, "Start from the weights of this run folder or policy file.", min_length=1)
    actors: Whole | None = setting(
        None, "Actors: 8, or 4 for pixels or Gymnasium; on a cluster, one for each free CPU.", ge=1, le=4096
    )
    shards: Whole = setting(2, "Replay shards.", ge=1, le=256)
    seed: Whole | None = setting(None, "Seed of every random stream; drawn at random if not given.", ge=0, lt=2**63)
    device: Literal["auto", "cpu", "cuda"] = setting(
        "auto", "Where the learner trains; auto takes a GPU if there is one."
    )
    serial: bool = setting(False, "Run every role in this process, without Ray and repeatably.")
    address: str | None = setting(
        None, "Join this Ray cluster (auto finds it). RAY_ADDRESS does the same.", min_length=1
    )
    run_dir: str | None = setting(None, "The run's folder; a new one under runs/ by default.", min_length=1)
    mirror: str | None = setting(None, "Storage URL to keep a copy of the run folder at, such as s3://bucket/run.")
    until: Goal = setting("proof", "What ends the run, besides the budgets.")
    target_score: float | None = setting(None, "The mean score that counts as solved; the game's own by default.")
    max_seconds: float | None = setting(600.0, "Budget: seconds, over the whole run.", gt=0)
    max_updates: Whole | None = setting(None, "Budget: learner updates.", ge=1, le=10**15)
    max_steps: Whole | None = setting(None, "Budget: steps played.", ge=1, le=10**18)
    max_episodes: Whole | None = setting(None, "Budget: episodes played.", ge=1, le=10**15)
    metrics_seconds: float = setting(
        0.5, "Time between rows of metrics. They come faster in the first seconds.", ge=0.01
    )

    actor: ActorSettings = ActorSettings.model_construct()
    exploration: ExplorationSettings = ExplorationSettings.model_construct()
    replay: ReplaySettings = ReplaySettings.model_construct()
    network: NetworkSettings = NetworkSettings.model_construct()
    learner: LearnerSettings = LearnerSettings.model_construct()
    flow: FlowSettings = FlowSettings.model_construct()
    evaluation: EvaluationSettings = EvaluationSettings.model_construct()
    checkpoint: CheckpointSettings = CheckpointSettings.model_construct()
    supervision: SupervisionSettings = SupervisionSettings.model_construct()

    @property
    def local_actors(self) -> int:
        return self.actors or min(make_game(self).actors, self.actors_copies)

    @property
    def evaluator_copies(self) -> int:
        return min(max((self.env_copies or sys.maxsize) // 4, 1), MOST_COPIES)

    @property
    def actors_copies(self) -> int:
        """Those of the environment that are left for all actors. A single one goes back and forth."""
        return max((self.env_copies or sys.maxsize) - self.evaluator_copies, 1)

    def why_unprovable(self) -> str | None:
        return make_game(self).why_unprovable(self.network.plain_stack and self.encoder is None)

    def architecture(self) -> dict[str, Any]:
        values = {f"network.{name}": value for name, value in self.network.model_dump(mode="json").items()}
        return {name: (values | {"encoder": self.encoder})[name] for name in ARCHITECTURE}

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        replay, network, exploration = self.replay, self.network, self.exploration
        until = self.until if "until" in self.model_fields_set else None  # left unset, it follows the other settings
        obstacle = self.why_unprovable()
        contradictions = {
            f"replay.capacity ({replay.capacity:,}) is below replay.warmup ({replay.warmup:,}), so learning would "
            "never start. Raise the capacity.": replay.capacity < replay.warmup,
            f"replay.capacity ({replay.capacity:,}) is below learner.batch_size ({self.learner.batch_size:,}). "
            "Raise the capacity.": replay.capacity < self.learner.batch_size,
            f"replay.capacity ({replay.capacity:,}) cannot be split over {self.shards} shards. "
            "Use fewer shards.": replay.capacity < self.shards,
            "serial runs without Ray, so it cannot join the cluster at address. Leave one of them out.": self.serial
            and self.address is not None,
            f"until proof is out of reach: {obstacle}. Use until score.": until == "proof" and obstacle is not None,
            "network.convolutions and encoder both come before the layers. Leave one of them out.": bool(
                network.convolutions and self.encoder
            ),
            "network.cnn and encoder both come before the layers. Leave one of them out.": bool(
                network.cnn != "none" and self.encoder
            ),
            "picture_size cannot go with an encoder, which gets the environment's own shapes. Leave it out, or use "
            "a wrapper.": bool(self.picture_size and self.encoder),
            f"target_score applies to until score, and until is {self.until}. Leave one of them out.": self.target_score
            is not None
            and until not in ("score", None),
            "until budget needs max_seconds, max_updates, max_steps or max_episodes.": self.until == "budget"
            and not (self.max_seconds or self.max_updates or self.max_steps or self.max_episodes),
            f"network.value_min ({network.value_min:g}) must be below network.value_max "
            f"({network.value_max:g}).": network.value_min >= network.value_max,
            "network.split_streams needs a dueling head and at least one hidden layer.": network.split_streams
            and (network.dueling == "none" or not network.layers),
            f"exploration.end ({exploration.end:g}) is above exploration.start "
            f"({exploration.start:g}).": exploration.schedule != "ladder" and exploration.end > exploration.start,
            f"env_copies ({self.env_copies}) leaves {self.actors_copies} for the actors, and there are {self.actors}. "
            "Use fewer actors.": (self.actors or 0) > self.actors_copies,
            "actor.centring_bonus needs env flappy, in a view other than pixels.": self.actor.centring_bonus > 0
            and not make_game(self).has_potential,
        }
        for message, found in contradictions.items():
            if found:
                raise InputError(message)
        return self
