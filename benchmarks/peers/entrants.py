"""The peers that race us at flappy, the settings that the search tries for each, and those that it found."""

import json
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import HAS_PLE

TUNED = Path(__file__).with_name("tuned.json")


class Entrant(NamedTuple):
    algorithm: str
    game: dict
    choices: dict
    search_seconds: float
    """The longest that the search lets one candidate train."""
    search_seeds: int = 1
    """For a candidate that looks good on the first."""


_SB3 = {
    "learning_rate": [1e-3, 3e-3, 6e-3, 1e-2],
    "final_rate_share": [0.05, 0.3, 1],
    "gamma": [0.95, 0.98, 0.99],
    "decay_steps": [200_000, 500_000, 1_000_000],
}
_DQN = _SB3 | {
    "games": [64, 256, 512],
    "batch_size": [256, 512, 1024],
    "samples_per_insert": [1, 2, 4, 8],
    "n_steps": [1, 3, 5, 8],
    "target_updates": [5, 15, 50],
    "buffer_size": [100_000, 1_000_000],
    "learning_starts": [5000],
    "exploration_initial_eps": [0.05, 0.2],
    "exploration_final_eps": [0.001, 0.01],
}
_PPO = _SB3 | {
    "games": [32, 64, 128, 256],
    "n_steps": [16, 32, 64],
    "batch_size": [256, 512, 1024],
    "n_epochs": [2, 4, 8],
    "gae_lambda": [0.8, 0.9, 0.95],
    "ent_coef": [0, 0.003, 0.01],
    "clip_range": [0.2, 0.3],
    "relu": [False, True],
}
_ON_PLE = _DQN | {"games": [16, 64], "samples_per_insert": [4, 8, 16], "n_steps": [3, 5, 8]}
_RLLIB = {
    "games": [32, 128],
    "runners": [0, 0, 1],
    "batch_size": [128, 256, 512],
    "samples_per_insert": [2, 4, 8],
    "prioritized": [False, True],
    "n_step": [3, 5],
    "lr": [3e-3, 6e-3],
    "gamma": [0.95, 0.98, 0.99],
    "target_updates": [5, 15],
    "decay_steps": [10_000, 50_000],
}
ENTRANTS = {
    "sb3-dqn": Entrant("DQN", {}, _DQN, 8, 3),
    "sb3-ppo": Entrant("PPO", {}, _PPO, 8, 3),
    "rllib": Entrant("RLlib", {}, _RLLIB, 90),
    "sb3-ple": Entrant("DQN", {"engine": "ple", "view": "raw"}, _ON_PLE, 30, 2),
    "sb3-ple-features": Entrant("DQN", {"engine": "ple"}, _ON_PLE, 30),
}


def available():
    return [name for name, entrant in ENTRANTS.items() if HAS_PLE or entrant.game.get("engine") != "ple"]


def tuned():
    return json.loads(TUNED.read_text())


def train(name, seed, seconds, settings):
    from benchmarks.peers.judging import game_of

    algorithm, game = ENTRANTS[name].algorithm, game_of(ENTRANTS[name].game)
    if algorithm == "RLlib":
        from benchmarks.peers import rllib

        return rllib.train(game, seed, seconds=seconds, **settings)
    from benchmarks.peers import sb3

    return sb3.train(algorithm, game, seed, seconds=seconds, **settings)
