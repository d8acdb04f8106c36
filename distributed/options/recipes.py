"""The recipes: settings of published set-ups."""

from typing import Any

Values = dict[str, Any]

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
