"""Stable-Baselines3 on the pictures that our own network gets. As a program, it searches for each peer's settings.

The search runs on seed 1. Every candidate gets a short run, and the best few then get the whole time.
"""

import argparse
import copy
import json
import random
import time
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import psutil
import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from benchmarks import pixels
from benchmarks.harness import in_fresh_process
from benchmarks.peers.sb3 import EngineVecEnv, own_terms
from distributed.options.resolve import resolve

TUNED = Path(__file__).with_name("tuned_pixels.json")
SHARED = {
    "games": [16, 8, 32, 64],
    "threads": [2, 1],
    "centred": [True, False],
    "layers": [[128], [256], [128, 128]],
    "gamma": [0.99, 0.97],
}
CHOICES = {
    "DQN": SHARED
    | {
        "learning_rate": [1e-3, 2e-3, 5e-4, 2.5e-4],
        "batch_size": [256, 64, 128, 512],
        "samples_per_insert": [4, 1, 2, 8],
        "n_steps": [3, 1, 5, 10],
        "target_updates": [50, 20, 250, 1000],
        "decay_steps": [400_000, 100_000, 2_000_000],
        "final_rate_share": [0.2, 1],
        "exploration_final_eps": [0.01, 0.05],
        "buffer_size": [100_000, 300_000],
        "learning_starts": [5000],
    },
    # The first of each is RL Zoo's on Atari.
    "PPO": SHARED
    | {
        "learning_rate": [2.5e-4, 1e-3, 2.5e-3],
        "n_steps": [128, 32],
        "batch_size": [256, 128],
        "n_epochs": [4, 2],
        "clip_range": [0.1, 0.2],
        "ent_coef": [0.01, 0.001],
    },
}


def like_ours(task):
    """Those of our own defaults that the library's DQN has too."""
    ours = resolve(pixels.TASKS[task].settings)
    return {
        "games": ours.actor.games * pixels.game_of(task).actors,
        "layers": list(ours.network.layers),
        "gamma": ours.actor.discount,
        "learning_rate": ours.learner.learning_rate,
        "batch_size": ours.learner.batch_size,
        "samples_per_insert": ours.flow.samples_per_insert,
        "n_steps": ours.actor.n_step,
        "target_updates": round(1 / ours.learner.target_rate),
    }


def tuned():
    return json.loads(TUNED.read_text()) if TUNED.exists() else {}


class PictureVecEnv(EngineVecEnv):
    """Channels first, and with Atari's rewards clipped."""

    def __init__(self, game, games, seed):
        task, self.clips = game.task(), game.defaults(False, None).get("actor.clip_rewards")
        self.layout = task.pictures[0].layout(task.spec)
        self.engine, self.lengths = game.engine(games, np.random.SeedSequence(seed)), np.zeros(games, np.int64)
        self.time_limit = game.defaults(False, None).get("actor.time_limit", 1000) or np.inf
        space = gymnasium.spaces.Box(0, 255, self.reset().shape[1:], np.uint8)
        super(EngineVecEnv, self).__init__(games, space, gymnasium.spaces.Discrete(task.actions))

    def features(self, observations):
        pictures = observations.reshape(-1, *self.layout).transpose(0, 1, 4, 2, 3)
        return pictures.reshape(len(pictures), -1, *self.layout[1:3]) * np.uint8(255 if pictures.dtype == bool else 1)

    def step_wait(self):
        observations, rewards, ended, infos = super().step_wait()
        return observations, rewards.clip(-1, 1) if self.clips else rewards, ended, infos


class Cnn(BaseFeaturesExtractor):
    """Our own shapes, since the library's default is too large for these pictures. `examples` centre and scale them."""

    def __init__(self, space, layers, examples):
        super().__init__(space, layers[-1])
        channels, side, _ = space.shape
        small = [nn.Conv2d(channels, 16, 3), nn.ReLU()]
        medium = [nn.Conv2d(channels, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 32, 3, 2, 1), nn.ReLU()]
        self.layers = nn.Sequential(*small if side <= 16 else medium, nn.Flatten())
        count = self.layers(torch.zeros(1, *space.shape)).shape[1]
        for inputs, units in pairwise([count, *layers]):
            self.layers.extend([nn.Linear(inputs, units), nn.LayerNorm(units), nn.ReLU()])
        self.mean, self.scale = (0, 1) if examples is None else (examples.mean(0), 8 / (examples - examples[0]).max())

    def forward(self, pictures):
        return self.layers((pictures - self.mean) * self.scale)


class Snapshots(BaseCallback):
    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.kept, self.began = seconds, [], psutil.Process().create_time()

    def _on_step(self):
        if (now := time.time() - self.began) >= (len(self.kept) + 1) * self.seconds / 10:
            self.kept.append((now, copy.deepcopy(self.model.policy.state_dict())))
        return now < self.seconds


def train(task, algorithm, seed, seconds, settings, scored=10):
    """In a fresh process, whose start is the clock's. Gives the best of the last `scored` of ten snapshots."""
    settings = dict(settings)
    games, threads, centred, layers = (settings.pop(name) for name in ("games", "threads", "centred", "layers"))
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    env, rng = PictureVecEnv(pixels.game_of(task), games, seed), np.random.default_rng(seed)
    seen = [env.step(rng.integers(env.action_space.n, size=games))[0] for _ in range(100 * centred)]
    extractor = {"layers": layers, "examples": torch.tensor(np.concatenate(seen)) / 255 if centred else None}
    settings = own_terms(steps := 10**9, games, **settings)
    settings["policy_kwargs"] = {
        "features_extractor_class": Cnn,
        "features_extractor_kwargs": extractor,
        "net_arch": [],
    }
    model = getattr(stable_baselines3, algorithm)("CnnPolicy", env, seed=seed, device="cpu", **settings)
    model.learn(steps, snapshots := Snapshots(seconds), log_interval=None)
    player = SimpleNamespace(
        act=lambda observations, _: model.predict(env.features(observations), deterministic=True)[0]
    )
    scores = {}
    for when, weights in snapshots.kept[-scored:]:
        model.policy.load_state_dict(weights)
        scores[when] = pixels.score(task, player)
    trained = model._n_updates * model.batch_size if algorithm == "DQN" else model.num_timesteps * model.n_epochs
    best = max(scores, key=scores.get)
    return {"score": scores[best], "seconds": best, "steps": model.num_timesteps, "trained/s": trained / seconds}


def search(task, algorithm, candidates, finalists, short_seconds):
    def score(settings, seconds):
        result = in_fresh_process(train, task, algorithm, 1, seconds, settings, 2)
        print(task, algorithm, result, settings, flush=True)
        return result["score"]

    rng, choices = random.Random(0), CHOICES[algorithm]
    drawn = [
        {name: rng.choice(values) if n else values[0] for name, values in choices.items()} for n in range(candidates)
    ]
    drawn += [drawn[0] | like_ours(task)] * (algorithm == "DQN")
    ranked = sorted(drawn, key=lambda settings: -score(settings, short_seconds))
    return max(ranked[:finalists], key=lambda settings: score(settings, pixels.PEER_SECONDS))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=pixels.RACED, default=pixels.RACED)
    parser.add_argument("--algorithms", nargs="+", choices=list(CHOICES), default=list(CHOICES))
    parser.add_argument("--candidates", type=int, default=8)
    parser.add_argument("--finalists", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=60, help="Of a short run.")
    options = parser.parse_args()
    for task in options.tasks:
        for algorithm in options.algorithms:
            best = search(task, algorithm, options.candidates, options.finalists, options.seconds)
            TUNED.write_text(json.dumps(tuned() | {task: tuned().get(task, {}) | {algorithm: best}}, indent=1) + "\n")


if __name__ == "__main__":
    main()
