import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode

from flappy_apex import InputError
from tests.flappy_games.flappy.recordings import pilot

FLAPPY = "flappy_apex:FlappyBird-PLE-v0"


@pytest.mark.parametrize(
    ("name", "options"),
    [(FLAPPY, {}), (FLAPPY, {"width": 256, "height": 256, "pipe_gap": 80}), ("flappy_apex:FlappyBars-v0", {})],
)
def test_gymnasiums_checker_passes(name, options, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", ".*pkg_resources")
        check_env(gymnasium.make(name, **options).unwrapped)


def test_a_scripted_course_then_random_gaps():
    env, rng = gymnasium.make(FLAPPY, pipe_gap=140), np.random.default_rng(0)
    observation, _ = env.reset(seed=0, options={"gaps": [40, 150, 95, 60], "velocity": -3})
    assert observation.tolist() == [256, -3, 309, 40, 180, 453, 150, 290]
    tops = [40]
    while len(tops) < 7:
        before = observation
        observation, _, crashed, _, _ = env.step(pilot(observation[None], rng, 0)[0])
        assert not crashed
        tops += [observation[3]] * int(observation[2] > before[2])
    assert tops[:4] == [40, 150, 95, 60]
    assert len(set(tops[4:])) > 1


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_vector_form_equals_gymnasiums_own_wrapper(mode):
    native = gymnasium.make_vec(FLAPPY, 1, autoreset_mode=mode, max_episode_steps=55)
    wrapped = gymnasium.make_vec(FLAPPY, 1, "sync", {"autoreset_mode": mode}, max_episode_steps=55)
    assert type(native).__name__ == "FlappyVectorEnv"
    np.testing.assert_equal(native.reset(seed=4), wrapped.reset(seed=4))
    rng, endings = np.random.default_rng(0), np.zeros(2)
    for _ in range(1000):
        actions = np.int64(rng.random(1) < 0.03)
        (*ours, our_info), (*theirs, their_info) = native.step(actions), wrapped.step(actions)
        np.testing.assert_equal(ours, theirs)
        np.testing.assert_equal(our_info.get("final_obs", [0])[0], their_info.get("final_obs", [0])[0])
        endings += np.ravel(ours[2:])
    assert endings.all()


def test_mistakes_are_refused():
    env = gymnasium.make(FLAPPY)
    env.reset()
    for mistake in (
        lambda: env.step(119),
        lambda: env.reset(options={"gaps": [5]}),
        lambda: gymnasium.make(FLAPPY, gap=1),
    ):
        with pytest.raises(InputError):
            mistake()
