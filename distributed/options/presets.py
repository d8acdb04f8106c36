"""Defaults that depend on the game or the engine, and the recipes."""

from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from flappy_games.settings import kind_of

Values = dict[str, Any]

# Real PLE steps one game at a time, so messages are small and each transition is used more.
_REAL_PLE: Values = {"actor.games": 1, "flow.message": 2048, "flow.samples_per_insert": 8, "replay.warmup": 10_000}

# Without Ray a call costs nothing, so weights and priorities can be fresher, and fewer updates are needed.
_SERIAL_FLAPPY: Values = {"flow.message": 4096, "flow.round": 32}
# With no goal to detect, evaluations need not take a core from training.
_FLAPPY_TO_BUDGET: Values = {"evaluation.every": 4096}

_GAMES: dict[str, Values] = {
    "flappy": {},
    "bars": {
        "until": "budget",
        "max_seconds": 100,
        "bars_view": "corridor",
        "actor.games": 256,
        "actor.n_step": 1,
        "actor.discount": 0.97,
        "exploration.base": 0.2,
        "replay.alpha": 0.6,
        "replay.beta": 0.4,
        "network.layers": (96, 96),
        "learner.learning_rate": 3e-3,
        "learner.decay_updates": 40_000,
        "evaluation.every": 4096,
        "evaluation.episodes": 1000,
    },
    "gymnasium": {
        "until": "score",
        "actor.games": 16,
        "actor.time_limit": None,
        "actor.reward_scale": 0.1,
        "flow.message": 512,
        "flow.round": 16,
        "flow.samples_per_insert": 8,
        "replay.capacity": 200_000,
        "replay.warmup": 2000,
        "replay.alpha": 0.6,
        "replay.beta": 0.4,
        "learner.batch_size": 256,
        "learner.learning_rate": 2e-3,
        "learner.final_rate_share": 0.2,
        "evaluation.every": 256,
        "evaluation.picking_episodes": 12,
    },
}

# Both studies use plain one-step DQN in one game, and make one update for each step.
_ONE_GAME: Values = {
    "actors": 1,
    "until": "budget",
    "max_seconds": None,
    "actor.games": 1,
    "actor.n_step": 1,
    "replay.prioritized": False,
    "replay.warmup": 32,
    "flow.samples_per_insert": 32,
    "flow.prefetch": 0,
    "learner.batch_size": 32,
    "learner.final_rate_share": 1,
    "learner.average_rate": 1,
}

RECIPES: dict[str, Values] = {
    "bailey": _ONE_GAME
    | {
        "width": 256,
        "height": 256,
        "view": "raw",
        "max_episodes": 12_000,
        "actor.discount": 0.99,
        "actor.time_limit": None,
        "exploration.schedule": "exponential",
        "exploration.start": 1,
        "exploration.decay": 0.999995,
        "exploration.end": 0.05,
        "replay.capacity": 100_000,
        "flow.message": 32,
        "flow.round": 32,
        "network.layers": (64, 128, 256, 512, 512),
        "network.activation": "relu6",
        "network.dueling": "max",
        "learner.double": False,
        "learner.learning_rate": 1e-4,
        "learner.weight_decay": 0.01,
        "learner.amsgrad": True,
        "learner.target_rate": 0.005,
        "evaluation.every": 20_000,
    },
    "ben-salem": _ONE_GAME
    | {
        "env": "bars",
        "bars_view": "grid",
        "field_of_view": 4,
        "max_episodes": 1000,
        "actor.discount": 0.8,
        "actor.time_limit": 100,
        "exploration.schedule": "linear",
        "exploration.unit": "episodes",
        "exploration.start": 0.99,
        "exploration.end": 0.01,
        "exploration.horizon": 1000,
        "replay.capacity": 1000,
        "flow.message": 1,
        "flow.round": 1,
        "network.convolutions": (32, 64),
        "network.layers": (64,),
        "network.split_streams": True,
        "learner.loss": "squared",
        "learner.learning_rate": 3e-4,
        "learner.target_rate": 0.1,
        "evaluation.every": 250,
        "evaluation.episodes": 100,
    },
    # The other four ingredients (double, dueling, priorities and n-step returns) are on by default.
    "rainbow": {"network.atoms": 51, "network.noise": 0.5, "exploration.base": 0},
}

# The returns that a categorical head has to cover, under each game's default discount and reward scale.
_RETURNS = {"flappy": (-5, 5), "bars": (-1, 9), "gymnasium": (-15, 15)}


def with_presets(given: Values) -> Values:
    """The game's defaults, then the recipe, then what the user gave."""
    chosen = RECIPES.get(str(given.get("recipe")), {}) | given
    kind = kind_of(chosen.get("env", "flappy"))
    values = _GAMES[kind] | dict(zip(("network.value_min", "network.value_max"), _RETURNS[kind], strict=True))
    if kind == "flappy":
        values |= _SERIAL_FLAPPY if _is_true(chosen.get("serial")) else {}
        values |= _FLAPPY_TO_BUDGET if chosen.get("until") == "budget" else {}
    values |= (_REAL_PLE if chosen.get("engine") == "ple" else {}) | chosen
    if ("until" not in given and values.get("target_score") is not None) or (
        "until" not in values and not _is_provable(values)
    ):
        values["until"] = "score"
    return values


def _is_true(value: Any) -> bool:
    """As the settings will read it. They also report a value that is neither."""
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(value)
    return False


def _is_provable(values: Values) -> bool:
    """A proof covers one level and a policy without memory, and a categorical head's rounding bound is too loose."""
    plain = all(str(values.get(name, 1)) == "1" for name in ("frame_stack", "network.atoms"))
    return plain and not any(values.get(name) for name in ("widths", "heights", "pipe_gaps"))
