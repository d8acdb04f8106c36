from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import flappy_apex
from actors.actor import Actor
from distributed.options.resolve import resolve
from flappy_core.messages import EvaluationRequest, Progress, Transitions
from flappy_core.policy.layers import Layer, LayerStack
from flappy_core.policy.policy import Policy
from flappy_core.transitions import as_records
from flappy_games.catalog import make_game
from tests.support import evaluated, seed

needs_atari = pytest.mark.skipif(not find_spec("ale_py"), reason="needs the atari extra")
needs_minatar = pytest.mark.skipif(not find_spec("minatar"), reason="needs the minatar extra")


@needs_atari
def test_training_clips_rewards_and_ends_returns_with_a_life_but_scores_whole_games():
    settings = resolve({"env": "ALE/SpaceInvaders-v5", "picture_size": 8, "actor.n_step": 1, "exploration.base": 1})
    task = (game := make_game(settings)).task()
    actor = Actor(game, settings.actor, settings.exploration, index=0, actors=1, games=1, steps=1300, seed=seed())
    policy = Policy(task.spec, task.features, LayerStack((Layer.of(np.zeros((6, task.spec.size + 1))),)))
    report, message = actor.play(policy.pack(), Progress())
    records = as_records(Transitions.unpack(message).rows, task.record)
    whole_games = records[: report.length_sum]
    assert report.episodes and (whole_games["discount"] == 0).sum() >= 3 * report.episodes
    assert set(records["return"]) == {0, 1} and report.score_sum >= 5 * whole_games["return"].sum() > 0


@needs_atari
def test_even_the_shortest_ranking_scores_a_whole_game():
    task = (game := make_game(resolve({"env": "PongNoFrameskip-v4", "picture_size": 8}))).task()
    idle = Policy(task.spec, task.features, LayerStack((Layer.of(np.zeros((6, task.spec.size + 1))),)), dueling="none")
    assert evaluated(idle, game, EvaluationRequest("rank", steps=16)).scores["mean"] == -21


@needs_atari
def test_an_atari_policy_takes_the_usual_frames_and_can_be_watched(tiny):
    run = tiny(env="PongNoFrameskip-v4", env_kwargs={"max_episode_steps": 30}, actors=1, max_updates=4)
    env = flappy_apex.make_env(run)
    observation, _ = env.reset(seed=0)
    assert (observation.shape, observation.dtype) == ((4, 84, 84), np.uint8)
    assert any(env.step(run.policy(observation))[3] for _ in range(30))
    flappy_apex.watch(run, "pong.gif", seconds=0.2)
    assert Image.open("pong.gif").size == (320 + 4 + 420, 420)


@needs_minatar
def test_minatar_works_as_typed(tiny):
    run = tiny(env="MinAtar/Breakout-v1", max_updates=4)
    observation, _ = flappy_apex.make_env(run).reset(seed=0)
    assert observation.shape == (10, 10, 4) and run.policy(observation) in range(3)
    flappy_apex.watch(run, "breakout.gif", seconds=0.1)
    assert Image.open("breakout.gif").size == (250 + 4 + 250, 250)
