"""Scores a peer as the project's evaluator scores our own policies, with the peer's clock stopped meanwhile."""

import copy
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np

from actors.games.catalog import make_engine, make_task, protocol
from actors.games.settings import GameSettings
from actors.scoring import play_games
from flappy_apex.evaluation import finish
from flappy_core.policy import Policy


def game_of(values):
    return GameSettings(**{name: value for name, value in values.items() if name in GameSettings.model_fields})


def features_of(game):
    """Our own features, as a function from (N, observation) to (N, features)."""
    policy = Policy(make_task(game).fixed)
    return lambda observations: np.ascontiguousarray(policy.values(np.ascontiguousarray(observations, np.float32)).T)


class Referee:
    """The clock starts with `start`, at the peer's first step."""

    def __init__(self, game, seed, picking=20, episodes=100, to_target=True):
        self.game, self.picking, self.episodes = game.model_copy(update={"engine": "fast"}), picking, episodes
        self.limits = protocol(game)
        self.target = self.limits.target if to_target else None
        self.seeds = np.random.SeedSequence([seed, 1])
        self.curve, self.solved, self.best, self.paused = [], False, None, 0.0
        self.start()

    def start(self):
        self.began = time.monotonic()

    @property
    def seconds(self):
        return time.monotonic() - self.began - self.paused

    def score(self, act, model, episodes):
        with closing(make_engine(self.game, episodes, self.seeds.spawn(1)[0])) as engine:
            player = SimpleNamespace(act=lambda observations: act(model, observations))
            return finish(play_games(player, engine, self.limits.max_score, self.limits.max_steps))["mean"]

    def examine(self, act, model, steps):
        """`act(model, observations)` gives greedy actions. Says whether the model solves the game."""
        seconds = self.seconds
        score = self.score(act, model, self.picking)
        self.curve.append({"steps": steps, "training_seconds": seconds, "score": score})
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
