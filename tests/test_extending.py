"""What the architecture page says of a new game, loss and metric holds."""

import gymnasium
import numpy as np
import pytest
import torch

import flappy_apex
from flappy_apex import cli
from flappy_core.policy.features import Features
from flappy_core.spec import ObservationSpec
from flappy_core.task import Task
from flappy_games import catalog
from flappy_games.engine import Engine, Step
from flappy_games.game import Game, Scoring
from flappy_games.rendering import pygame
from learner.learner import Learner
from learner.losses import Fit


class SignEngine(Engine):
    def __init__(self, games, seed):
        self._rng = np.random.default_rng(seed)
        self.observations = np.ones((games, 1), np.float32)

    def step(self, actions):
        rewards = np.float32(actions == (self.observations[:, 0] > 0))
        self.observations[:] = self._rng.choice([-1, 1], self.observations.shape)
        return Step(rewards, rewards == 0)

    def reset(self, games):
        pass

    def scene(self, game):
        return self.observations[game, 0]


class Sign(Game):
    kind = "sign"
    scoring = Scoring(max_score=None, max_steps=20, target=20)

    def defaults(self, serial, until):
        return {"actor.n_step": 1}

    def _task(self):
        return Task(ObservationSpec.vector(1), Features(), actions=2)

    def _observation_space(self):
        return gymnasium.spaces.Box(-1, 1, (1,))

    def _engine(self, games, seed, training):
        return SignEngine(games, seed)

    def render(self, scene, colour):
        (surface := pygame.Surface((64, 64))).fill(colour if scene > 0 else "black")
        return surface


def test_a_new_game_needs_only_its_place_in_the_catalog(monkeypatch):
    monkeypatch.setitem(catalog.BUILT_IN, "sign", Sign)
    run = flappy_apex.train(env="sign", serial=True, seed=1, quiet=True, run_dir="run")
    assert (run.outcome, flappy_apex.evaluate(run).mean) == ("solved", 20)
    for command in ("watch run --out sign.gif --seconds 1", "export run", "report run"):
        assert cli.run(command.split()) == 0


class TowardsThree:
    def fit(self, online, target, batch):
        values = online.gather(0, batch.actions)
        gradient = torch.zeros_like(target).scatter_(0, batch.actions, (values - 3) * batch.weights)
        return gradient, Fit(values - 3, values, values - 3)

    def losses(self, residuals):
        return residuals**2 / 2


@pytest.mark.parametrize("network", [{}, {"network.split_streams": True}])
def test_a_new_loss_works_with_both_kinds_of_network_and_a_new_metric_reaches_the_rows(tiny, monkeypatch, network):
    measure = Learner._measure
    monkeypatch.setattr("learner.learner.pick_loss", lambda *_: TowardsThree())
    monkeypatch.setattr(Learner, "_measure", lambda *given: measure(*given) | {"top_q": given[1].values.max()})
    *_, last = (row for row in tiny(network, max_updates=600).metrics() if "loss" in row)
    assert last["mean_q"] == pytest.approx(3, abs=0.1) and last["top_q"] > last["mean_q"]
