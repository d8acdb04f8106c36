import numpy as np
import pytest

from benchmarks.bars_ceiling import best_scores, courses, stable_scores
from flappy_games.bars import engine as bars
from tests.flappy_games.flappy.recordings import read
from tests.support import SHARED, a_game, needs_shared, seed


def engine_with(*standing, height=10, velocity=0, **game):
    """One game that holds these (age, size, on floor) bars and draws no others."""
    engine = a_game(env="bars", bar_probability=1e-300, **game).engine(1, seed())
    engine.state[0] = height, velocity, 1, 0
    add(engine, standing)
    return engine


def add(engine, standing):
    for bar in standing:
        engine.bars[0, int(engine.state[0, bars.BARS])] = bar
        engine.state[0, bars.BARS] += 1


def described(shown):
    return sorted((round((1 - left) * 20), size, float(on_floor)) for left, _, size, on_floor in shown)


@needs_shared
def test_replays_the_recordings_of_the_original():
    steps = undecidable = 0
    for episode in read(SHARED / "games/bars-traces.jsonl.gz"):
        (_, y, velocity), shown = episode["initial_observation"]
        engine = engine_with(*described(shown)[::-1], height=round(20 * y), velocity=round(20 * velocity))
        for recorded in episode["steps"]:
            step, steps = engine.step(np.array([recorded["action"]])), steps + 1
            standing = engine.bars[0, : int(engine.state[0, bars.BARS])]
            edges = [size if on_floor else 1 - size for age, size, on_floor in standing if 10 <= age <= 12]
            if episode["precision"] == "2dp" and np.isclose(edges, engine.observations[0, 1]).any():
                undecidable += 1  # the bird is level with an edge that was rounded
            else:
                assert (step.rewards[0], step.terminated[0]) == (recorded["reward"], recorded["done"])
            if not recorded["done"]:
                (_, y, velocity), shown = recorded["observation"]
                assert engine.observations[0, [1, 3]] == pytest.approx([y, velocity], abs=1e-6)
                add(engine, [bar for bar in described(shown) if bar[0] == 0])
                ours = sorted(map(tuple, engine.bars[0, : int(engine.state[0, bars.BARS])].tolist()))
                # The original's floats keep a bar at the left edge for one step more or less, where it does nothing.
                assert [bar for bar in ours if bar[0] < 21] == [bar for bar in described(shown) if bar[0] < 21]
    assert (steps, undecidable) == (1944, 5)


def test_the_stable_baseline_scores_what_the_rules_give():
    scores = stable_scores(40_000, seed=0)
    assert (scores.mean(), scores.std()) == pytest.approx((2.60, 4.30), abs=0.15)


def test_a_player_who_knows_the_course_scores_what_the_rules_give():
    assert best_scores(*courses(300, seed=0)).mean() == pytest.approx(83, abs=12)


@pytest.mark.parametrize(
    ("bar", "reward"),
    [((8, 0.6, 1), 0), ((9, 0.6, 1), -1), ((11, 0.6, 1), -1), ((11, 0.5, 1), 1), ((12, 0.6, 1), 0), ((10, 0.5, 0), -1)],
)
def test_a_bar_kills_at_ages_10_to_12_and_pays_at_12(bar, reward):
    assert engine_with(bar).step(np.array([1])).rewards[0] == reward  # the bird arrives at 0.55


@pytest.mark.parametrize(
    ("pair", "wait"), [((0.1, 1, 0.3, 1), 5), ((0.4, 0, 0.4, 0), 3), ((0.4, 0, 0.5, 1), 1), ((0.6, 0, 0.45, 1), 4)]
)
def test_waits_between_bars(pair, wait):
    assert bars.wait_between(*pair) == wait


def test_the_field_of_view_shows_the_nearest_unpassed_bars():
    engine = engine_with((11, 0.1, 1), (7, 0.25, 0), (3, 0.4, 1), field_of_view=3)
    engine.step(np.array([1]))
    expected = [[0.5, 0.55, 0.05, 0.05], [1, 0.1, 0.2, 0], [1, 0.3, -0.15, 1], [0, 0, 0, 0]]
    np.testing.assert_allclose(engine.observations.reshape(4, 4), expected, atol=1e-6)


def test_the_corridor_shows_the_free_heights_of_each_coming_step():
    engine = engine_with((9, 0.25, 0), (3, 0.4, 1), bars_view="corridor")
    engine.step(np.array([1]))
    floors, ceilings = engine.observations[0, 4:].reshape(2, 12)
    np.testing.assert_allclose(floors, [0] * 5 + [0.4] * 3 + [0] * 4)
    np.testing.assert_allclose(ceilings, [0.75] * 2 + [1] * 10)
