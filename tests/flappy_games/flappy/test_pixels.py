import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image

import flappy_apex
from flappy_games.flappy.level import Course, Level
from tests.support import FLAPPY, a_game, needs_ple, run, saved_tensors, seed

ONE = np.ones(1, np.bool_)


def test_a_frame_shows_heights_finer_than_its_pixels():
    engine, rows = a_game(view="pixels").engine(1, seed()), np.arange(36) + 0.5
    for y in range(100, 110):
        engine.start(ONE, np.array([[288, 512, 100, y, 0, 0, 200, 400, 600, 70 + y, 50, 50]], np.float64))
        frame, row_height = engine.observations[0].astype(float), 0.79 * 512 / 36
        assert np.average(rows, weights=frame[:, 4]) * row_height == pytest.approx(y + 12, abs=0.5)
        assert frame[:, :8].sum() / 155 * 12 * row_height == pytest.approx(34 * 24, rel=0.01)
        assert frame[:20, 16].sum() / 100 * row_height == pytest.approx(70 + y, abs=0.1)
        assert frame[0].sum() / 100 * 12 == pytest.approx(52, abs=0.1)


@pytest.mark.parametrize("engine", ["fast", pytest.param("ple", marks=needs_ple)])
def test_it_is_the_same_game_and_an_episode_opens_on_a_fresh_frame(engine):
    plain, seen = a_game().engine(3, seed()), a_game(view="pixels", engine=engine, frame_stack=2).engine(3, seed())
    for each in (plain, seen):
        each.start(np.ones(3, np.bool_), Course(Level(), [150, 160]))
    ended = 0
    for flaps in np.random.default_rng(0).random((200, 3)) < 0.08:
        before = seen.observations.copy()
        expected, found = (each.step(flaps.astype(np.int64)) for each in (plain, seen))
        assert (expected.rewards == found.rewards).all() and (seen.observations[:, 0] == before[:, 1]).all()
        last, over = seen.observations.copy(), expected.terminated.copy()
        for each in (plain, seen):
            each.reset(over)
        for game in np.flatnonzero(over):
            first, second = seen.observations[game]
            assert (first == second).all() and (first != last[game, 1]).any()
        assert (seen.observations[~over] == last[~over]).all()
        ended += over.sum()
    assert ended > 5


SMALL = {"view": "pixels", "network.layers": [16], "evaluation.picking_episodes": 2}


@pytest.mark.parametrize("skips", [True, False])
def test_a_pixel_run_resumes_exactly(tiny, skips):
    values = SMALL | {"learner.skip_background": skips}
    whole, half = tiny(values), tiny(values, max_updates=20)
    flappy_apex.train(resume=half, max_updates=40, quiet=True)
    np.testing.assert_equal(saved_tensors(half), saved_tensors(whole))


def test_every_command_takes_a_pixel_run(tiny):
    whole = tiny(SMALL)
    env = gymnasium.make("FlappyBird-PLE-v0", view="pixels")
    check_env(env.unwrapped, skip_render_check=True)
    assert env.observation_space == flappy_apex.make_env(whole).observation_space
    assert whole.policy(env.reset(seed=0)[0]) in (0, 1) and flappy_apex.evaluate(whole, 3).episodes == 3
    flappy_apex.watch(whole, "bird.gif", seconds=0.1)
    assert Image.open("bird.gif").size == (288 + 4 + 341, 512)
    assert "(N, 2, 36, 24) uint8" in run([*FLAPPY, "export", whole.path]).stdout
    assert "this one sees pixels" in run([*FLAPPY, "prove", whole.path], status=2).stderr
