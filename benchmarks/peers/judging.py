"""Scores a peer as the project's evaluator scores our own policies, with the peer's clock stopped meanwhile."""

import copy
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np

from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_games.catalog import make_game
from flappy_games.scoring import Results, play_games
from flappy_games.settings import GameSettings

TIME_LIMIT = 1000


def game_of(values):
    return make_game(
        GameSettings(**{name: value for name, value in values.items() if name in GameSettings.model_fields})
    )


def features_of(game):
    """Our own features, as a function from (N, observation) to (N, features). The raw view is scaled to about ±2."""
    fixed = game.task().features.layers
    if game.kind == "flappy" and game.settings.view == "raw":
        centres, spreads = np.array([(200, 0, 150, 110, 210, 290, 110, 210), (100, 5, 75, 40, 40, 75, 40, 40)])
        fixed = (Layer.of(np.column_stack([np.diag(1 / spreads), -centres / spreads])),)
    policy = Policy.of_layers(fixed)
    return lambda observations: np.ascontiguousarray(policy.values(np.ascontiguousarray(observations, np.float32)).T)


class Referee:
    """The clock starts with `start`, at the peer's first step."""

    def __init__(self, game, seed, picking=100, episodes=100, to_target=True, max_steps=None):
        self.game, self.picking, self.episodes = game.for_evaluation(), picking, episodes
        self.limits = game.scoring._replace(max_steps=max_steps) if max_steps else game.scoring
        self.target = self.limits.target if to_target else None
        self.seeds = np.random.SeedSequence([seed, 1])
        self.curve, self.solved, self.best, self.paused = [], False, None, 0.0
        self.start()

    def start(self):
        self.began = time.monotonic()

    @property
    def seconds(self):
        return time.monotonic() - self.began - self.paused

    @property
    def due(self):
        """Often enough that the wait for an examination costs a peer at most 0.05 s or 3% of its time."""
        last = self.curve[-1]["training_seconds"] if self.curve else 0
        return self.seconds >= max(last + 0.05, last * 1.03)

    def score(self, act, model, episodes):
        with closing(self.game.engine(episodes, self.seeds.spawn(1)[0])) as engine:
            player, results = SimpleNamespace(act=lambda observations, _: act(model, observations)), Results()
            list(play_games(player, engine, results, self.limits.max_score, self.limits.max_steps, self.target))
            return results.mean

    def examine(self, act, model, steps, trained=0):
        """`act(model, observations)` gives greedy actions. Says whether the model solves the game."""
        seconds = self.seconds
        score = self.score(act, model, self.picking)
        self.curve.append({"steps": steps, "trained": trained, "training_seconds": seconds, "score": score})
        if self.target is None and score >= max(point["score"] for point in self.curve):
            self.best = act, copy.deepcopy(model)
        self.solved = (
            self.target is not None and score >= self.target and self.score(act, model, self.episodes) >= self.target
        )
        self.paused += self.seconds - seconds
        return self.solved

    def result(self):
        seconds = self.seconds
        score = (
            self.score(*self.best, self.episodes) if self.best else max((p["score"] for p in self.curve), default=None)
        )
        return {
            "outcome": "solved" if self.solved else "budget",
            "score": score,
            "seconds": seconds,
            "curve": self.curve,
            "first_step_at": self.began,
        }
