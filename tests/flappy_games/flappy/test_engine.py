import numpy as np
import pytest

from flappy_core.errors import InputError
from flappy_games.flappy.engine import FlappyEngine
from flappy_games.flappy.level import Course, Level
from flappy_games.flappy.ple_engine import PleEngine
from flappy_games.flappy.ple_sprites import round_centres
from flappy_games.rendering import pygame
from tests.flappy_games.flappy.recordings import RECORDINGS, pilot, read
from tests.support import SHARED, needs_ple, needs_shared, seed


@pytest.mark.parametrize("engine_type", [FlappyEngine, pytest.param(PleEngine, marks=needs_ple)])
@pytest.mark.parametrize(
    ("path", "count"), [(RECORDINGS, 30), pytest.param(SHARED / "games/ple-traces.jsonl.gz", 160, marks=needs_shared)]
)
def test_replays_recordings_of_ple(engine_type, path, count):
    episodes = read(path)
    assert len(episodes) == count
    for episode in episodes:
        level = Level(episode["width"], episode["height"], episode["pipe_gap"])
        engine = engine_type(level, 1, seed())
        engine.follow(Course(level, episode["gaps"], episode["velocity"]))
        states, rewards, crashes = [engine.observations[0].copy()], [], []
        for action in episode["actions"]:
            step = engine.step(np.array([action]))
            states.append(engine.observations[0].copy())
            rewards.append(step.rewards[0])
            crashes.append(step.terminated[0])
        np.testing.assert_array_equal(states, np.float32(episode["states"]))
        assert rewards == episode["rewards"]
        assert crashes == [False] * (len(crashes) - 1) + [episode["terminated"]]


@needs_ple
@pytest.mark.parametrize("width", [95, 99, 102, 107, 120, 135, 151, 177, 255, 288, 298, 331, 1001])
def test_equals_real_ple_across_resets_and_placements(width):
    rng = np.random.default_rng(width)
    level = Level(width, int(rng.integers(180, 700)), int(rng.integers(90, 112))).checked()
    fast, real = FlappyEngine(level, 4, seed(width)), PleEngine(level, 4, seed(width))
    for number in range(1500):
        actions = pilot(fast.observations, rng, 0.005)
        ours, theirs = fast.step(actions), real.step(actions)
        np.testing.assert_array_equal(fast.observations, real.observations)
        np.testing.assert_array_equal(ours[:2], theirs[:2])
        for engine in (fast, real):
            engine.reset(ours.terminated)
        if number % 100 == 0:
            states = fast.state[::-1].copy()
            for engine in (fast, real):
                engine.place(np.ones(4, bool), states)


def test_gaps_cover_ples_range_evenly():
    tops = FlappyEngine(Level(), 168_000, seed()).observations[:, 3].astype(int)
    counts = np.bincount(tops)[25:]
    assert (tops.min(), tops.max()) == (25, 192)
    assert 850 < counts.min() < counts.max() < 1150


def test_a_reset_keeps_the_velocity():
    engine = FlappyEngine(Level(), 1, seed())
    while not engine.step(np.array([0])).terminated[0]:
        pass
    engine.reset(np.array([True]))
    assert engine.observations[0, :2].tolist() == [256, 10]


@pytest.mark.parametrize(
    ("level", "complaint"),
    [(Level(288, 100, 100), "no room"), (Level(100, 512, 100), "too narrow"), (Level(288, 512, 0), "pipe_gap")],
)
def test_levels_that_ple_cannot_play_are_refused(level, complaint):
    with pytest.raises(InputError, match=complaint):
        level.checked()


def test_a_course_survives_its_file(tmp_path):
    course = Course(Level(), [40, 180, 95], -3)
    course.save(tmp_path / "course.json")
    assert Course.load(tmp_path / "course.json") == course
    with pytest.raises(InputError, match="from 25 to 192"):
        Course(Level(), [193])


def test_ples_sprites_round_their_centres_as_pygame_did():
    class Pipe(pygame.sprite.Sprite):
        def move(self, x):
            self.rect = pygame.Rect(0, 0, 52, 10)
            self.rect.center = (x, 5)
            return self.rect.left + 26

    (pipe := Pipe()).move(0)
    round_centres(pipe)
    assert [pipe.move(x) for x in (7.4, 7.5, 8.5, -7.5, -7.4)] == [7, 8, 9, -8, -7]
