"""Each option does its job, and composes with Ray and with a resume."""

import json
import sys

import numpy as np
import pytest

import flappy_apex
from distributed.options.resolve import resolve
from flappy_core.messages import Progress
from flappy_core.policy.policy import Policy
from tests.actors.test_actor import flappy_actor, rows_of
from tests.learner.test_learner import make
from tests.support import DISCOUNT, RETURN, TINY, a_game, random_policy, run, saved_tensors, seed, starts_ray

SHORT = {"max_updates": 60, "evaluation.episodes": 2, "evaluation.every": 40, "serial": True, "seed": 1}
OPTIONS = {
    "bailey": SHORT | {"recipe": "bailey", "network.layers": [8, 8]},
    "ben-salem": SHORT | {"recipe": "ben-salem", "network.convolutions": [3, 4]},
    "rainbow": TINY | {"recipe": "rainbow"},
    "bars": TINY | {"env": "bars", "frame_stack": 2, "curriculum_steps": 600},
    "hard target by episodes": TINY
    | {"learner.target_update": "hard", "learner.target_unit": "episodes", "learner.target_period": 3}
    | {"exploration.schedule": "linear", "exploration.horizon": 700, "network.dueling": "none"},
    "hard target by updates": TINY | {"learner.target_update": "hard", "learner.target_period": 7},
    "shaping and stacking": TINY
    | {"actor.survival_bonus": 0.1, "actor.centring_bonus": 1, "actor.reward_scale": 2, "frame_stack": 3},
    "levels": TINY | {"widths": [250, 400], "pipe_gaps": [80, 120], "curriculum_steps": 600, "actor.time_limit": 9},
}


@pytest.mark.parametrize("values", OPTIONS.values(), ids=OPTIONS)
def test_resumes_exactly(values):
    whole = flappy_apex.train(quiet=True, **values | {"max_updates": 100})
    halves = flappy_apex.train(
        quiet=True, resume=flappy_apex.train(quiet=True, **values | {"max_updates": 51}), max_updates=100
    )
    np.testing.assert_equal(saved_tensors(halves), saved_tensors(whole))
    assert flappy_apex.evaluate(halves, 3).episodes == 3


@starts_ray
@pytest.mark.slow
def test_all_work_on_ray_inside_the_callers_session_which_stays_open():
    script = """
import json, sys, ray, flappy_apex
ray.init(include_dashboard=False)
for values in json.loads(sys.argv[1]):
    summary = flappy_apex.train(quiet=True, **values | {"serial": False, "actors": 1, "shards": 1}).summary
    print(summary["updates"], summary["restarts"], len({w["pid"] for w in summary["workers"].values()}))
print(ray.get(ray.put("open")), ray.util.list_named_actors(all_namespaces=True))
"""
    together = (
        OPTIONS["rainbow"] | OPTIONS["shaping and stacking"] | OPTIONS["levels"] | OPTIONS["hard target by episodes"]
    )
    runs = [
        OPTIONS["bailey"],
        OPTIONS["ben-salem"] | OPTIONS["hard target by updates"] | {"curriculum_steps": 99},
        together,
    ]
    lines = run([sys.executable, "-c", script, json.dumps(runs)]).stdout.splitlines()
    assert lines == ["60 0 4", "40 0 4", "40 0 4", "open []"]


def test_the_recipes_have_the_published_settings():
    bailey, ben_salem = resolve({"recipe": "bailey"}), resolve({"recipe": "ben-salem"})
    assert (bailey.width, bailey.height, bailey.view, bailey.network.layers) == (
        256,
        256,
        "raw",
        (64, 128, 256, 512, 512),
    )
    assert (bailey.network.dueling, bailey.learner.double, bailey.learner.amsgrad) == ("max", False, True)
    assert (ben_salem.actor.discount, ben_salem.replay.capacity, ben_salem.learner.target_rate) == (0.8, 1000, 0.1)
    assert resolve({"recipe": "bailey", "width": 300}).width == 300


@pytest.mark.parametrize("recipe", ["bailey", "ben-salem"])
def test_the_recipes_make_one_update_a_step(recipe):
    summary = flappy_apex.train(quiet=True, **OPTIONS[recipe] | {"max_updates": 320}).summary
    assert summary["steps"] == pytest.approx(320, abs=32)


def test_a_noisy_network_explores_without_epsilon():
    weights = Policy.unpack(make(network={"noise": 0.5}).weights())
    observations, rng = np.float32(np.random.default_rng(0).normal(size=(500, 4))), np.random.default_rng(0)
    draws = [weights.with_noise(rng) for _ in range(1000)]
    assert (draws[0](observations) != draws[1](observations)).any()
    spread = np.std([draw.layers[1].matrix for draw in draws], axis=0)
    factor = np.sqrt(2 / np.pi)  # the variance of sign(x) * sqrt(|x|)
    np.testing.assert_allclose(spread[:, :-1], factor * 0.5 / np.sqrt(20), rtol=0.12)
    np.testing.assert_allclose(spread[:, -1], np.sqrt(factor) * 0.5 / np.sqrt(20), rtol=0.12)
    assert np.linalg.matrix_rank((draws[0].layers[1].matrix - weights.layers[1].matrix)[:, :-1], 1e-5) == 1


def test_shaping_changes_the_returns_and_never_the_scores():
    plain, shaped = (
        flappy_actor(n_step=1, **bonus)
        for bonus in ({}, {"survival_bonus": 0.25, "centring_bonus": 2, "reward_scale": 3})
    )
    before, after = rows_of(plain), rows_of(shaped)
    alive, potential = before[:, DISCOUNT] > 0, a_game().potential
    pull = before[:, DISCOUNT] * potential(before[:, 8:16]) - potential(before[:, :8])
    np.testing.assert_allclose(after[:, RETURN], 3 * before[:, RETURN] + 0.25 * alive + 2 * pull, atol=1e-4)
    assert potential(np.array([[188, 0, 9, 150, 250, 0, 0, 0], [88, 0, 9, 150, 250, 0, 0, 0]])).tolist() == [0, -1]
    reports = [actor.play(random_policy().pack(), Progress())[0] for actor in (plain, shaped)]
    assert reports[0] == reports[1] and reports[0].episodes


def test_stacked_frames_never_reach_into_the_episode_before():
    engine = a_game(frame_stack=3).engine(2, seed())
    for _ in range(2):
        engine.step(np.array([0, 0]))
    engine.reset(np.array([False, True]))
    assert engine.observations[:, ::8].tolist() == [[256, 248, 240], [256, 256, 256]]


@pytest.mark.parametrize(("steps", "gap"), [(0, 150), (500, 125), (5000, 100)])
def test_the_curriculum_narrows_the_gaps_in_training_only(steps, gap):
    rows = rows_of(flappy_actor(game={"curriculum_steps": 1000}), random_policy(), Progress(steps))
    assert set(rows[-16:, 4] - rows[-16:, 3]) == {gap}
    shown = a_game(curriculum_steps=1000).engine(1, seed()).observations[0]
    assert shown[4] - shown[3] == 100


def test_the_curriculum_speeds_the_bars_up():
    engine, steps = (
        a_game(env="bars", bar_probability=1, curriculum_steps=9, curriculum_ease=2).engine(1, seed(), True),
        [],
    )
    for difficulty in (0, 1):
        engine.set_difficulty(difficulty)
        engine.reset(np.array([True]))
        steps.append(0)
        while engine.bars[0, 0, 0] < 10 or not engine.state[0, 3]:
            steps[-1] += bool(engine.state[0, 3])
            engine.step(np.array([0]))
    assert steps == [20, 10]


def test_random_levels_come_from_their_ranges():
    engine = a_game(widths=(250, 275), pipe_gaps=(80, 90)).engine(500, seed())
    assert set(map(tuple, engine.state[:, :3].tolist())) == {(w, 512, g) for w in (250, 260, 270) for g in (80, 90)}
