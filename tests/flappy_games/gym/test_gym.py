import re
import sys
import traceback
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import flappy_apex
from flappy_core.errors import InputError
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from tests.actors.test_actor import flappy_actor, rows_of
from tests.support import DISCOUNT, FLAPPY, RETURN, a_game, run, seed, starts_ray, summary_of


class Counter(gymnasium.Env):
    """Shows (episode, step). Even episodes end after 3 steps, and odd ones hit a time limit after 2."""

    observation_space, action_space = spaces.Box(0, 1e6, (2,)), spaces.Discrete(2)

    def __init__(self, observations=None, actions=None):
        self.episode = -1
        self.observation_space, self.action_space = observations or self.observation_space, actions or self.action_space

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps = self.episode + 1, 0
        return np.float32([self.episode, 0]), {}

    def step(self, action):
        self.steps += 1
        return (
            np.float32([self.episode, self.steps]),
            1.0,
            self.steps == 3,
            self.steps == 2 and self.episode % 2 == 1,
            {},
        )


def corridor(length=6):
    class Corridor(gymnasium.Env):
        """Action 6 is right on even cells and action 5 on odd ones; a wrong one ends the episode."""

        observation_space, action_space = spaces.Discrete(length + 1, start=10), spaces.Discrete(2, start=5)

        def reset(self, *, seed=None, options=None):
            self.cell = 10
            return self.cell, {}

        def step(self, action):
            right = action == 6 - self.cell % 2
            self.cell += int(right)
            return self.cell, float(right), not right or self.cell == 10 + length, False, {}

    return Corridor()


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("frames", [1, 2])
def test_every_autoreset_mode_gives_the_same_transitions(mode, frames):
    def native(num_envs):
        return SyncVectorEnv([Counter] * num_envs, autoreset_mode=mode)

    gymnasium.registry.pop("Counter-v0", None)
    gymnasium.register("Counter-v0", Counter, vector_entry_point=mode and native)
    actor = flappy_actor(games=1, steps=16, game={"env": "Counter-v0", "frame_stack": frames}, n_step=2, discount=0.5)
    rows = rows_of(actor, Policy.of_layers((Layer.of(np.zeros((2, 2 * frames + 1))),)))[:6]
    now, later = rows[:, 2 * frames - 2 : 2 * frames], rows[:, 4 * frames - 2 : 4 * frames]
    assert now.tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [2, 0]]
    assert later.tolist() == [[0, 2], [0, 3], [0, 3], [1, 2], [1, 2], [2, 2]]
    assert rows[:, RETURN].tolist() == [1.5, 1.5, 1, 1.5, 1, 1.5]
    assert rows[:, DISCOUNT].tolist() == [0.25, 0, 0, 0.25, 0.5, 0.25]
    assert (rows[:, 0] == now[:, 0]).all()


def test_the_native_vector_form_is_used_and_games_differ():
    engine = a_game(env="CartPole-v1").engine(4, seed())
    assert type(engine.envs).__name__ == "CartPoleVectorEnv"
    first, second = (a_game(env="Acrobot-v1").engine(4, seed(n)).observations for n in (0, 1))
    assert len({*first[:, 1], *second[:, 1]}) == 8


def test_observations_start_scaled_by_their_bounds():
    task = a_game(env="MountainCar-v0").task()  # its velocity is a hundred times smaller than its position
    features = task.features(task.spec, np.float32([[-1.2, -0.07], [0.6, 0.07]]))
    assert np.ptp(features, axis=0) == pytest.approx([4, 4])


def test_discrete_observations_become_one_hot():
    task = a_game(env="Blackjack-v1").task()
    features = task.features(task.spec, np.array([[31, 0, 1]]))
    assert np.flatnonzero(features).tolist() == [31, 32, 44] and features.sum() == 3


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"actions": spaces.Box(0, 1)}, "Box actions"),
        ({"actions": spaces.MultiBinary(2)}, "MultiBinary actions"),
        ({"observations": spaces.Dict({"a": spaces.Tuple([spaces.Text(5)])})}, r"Text\(.* at a\.0"),
        ({"colour": 1}, "unexpected keyword argument 'colour'"),
    ],
)
def test_an_unsupported_environment_is_refused_by_name(options, complaint):
    with pytest.raises(InputError, match=complaint):
        a_game(env=lambda: Counter(**options)).task()


def test_an_unknown_id_gets_the_nearest():
    with pytest.raises(InputError, match="CartPole"):
        flappy_apex.train(env="Cartpole-v1")


def test_cartpole_is_solved_at_its_own_threshold():
    finished = flappy_apex.train(env="CartPole-v1", serial=True, seed=0, quiet=True, max_updates=30_000)
    assert (finished.outcome, finished.summary["target_score"]) == ("solved", 475)
    env, total, over = gymnasium.make("CartPole-v1"), 0, False
    observation, _ = env.reset(seed=0)
    while not over:
        observation, reward, *endings, _ = env.step(finished.policy(observation))
        total, over = total + reward, any(endings)
    assert total > 300


def test_a_factory_with_offset_spaces_is_learned_and_resumed():
    options = {"env": corridor, "quiet": True}
    first = flappy_apex.train(env_kwargs={"length": 4}, serial=True, seed=0, max_updates=5, **options)
    finished = flappy_apex.train(resume=first, target_score=4, max_updates=5000, **options)
    assert finished.outcome == "solved"
    assert [finished.policy(cell) for cell in range(10, 14)] == [6, 5, 6, 5]
    assert flappy_apex.evaluate(finished).mean == flappy_apex.evaluate(finished, env=corridor).mean == 4


@starts_ray
def test_a_module_in_the_current_folder_with_arguments(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\n"
        "def make(steps, rate):\n"
        "    assert rate == 0.001\n"
        "    return gymnasium.make('MountainCar-v0', max_episode_steps=steps)\n"
        "gymnasium.register('Mine-v0', make)\n"
    )
    arguments = ["--env", "mine:Mine-v0", "--env-kwargs", "{steps: 7, rate: 1e-3}", "--max-updates", 20, "--actors", 1]
    run([*FLAPPY, "train", *arguments, "--run-dir", "run"])
    assert summary_of("run")["best_score"] == -7
    assert "mean -7" in run([*FLAPPY, "evaluate", "run"]).stdout


@starts_ray
@pytest.mark.slow
def test_train_starts_and_ends_its_own_ray_twice_with_a_factory():
    script = """
import gymnasium, psutil, ray, flappy_apex
for steps in (5, 6):
    def short():
        return gymnasium.make("MountainCar-v0", max_episode_steps=steps)
    print(flappy_apex.train(env=short, actors=1, shards=1, max_updates=20, quiet=True).best_score)
print(ray.is_initialized(), [p.name() for p in psutil.Process().children(True) if p.status() != "zombie"])
"""
    assert run([sys.executable, "-c", script]).stdout.splitlines() == ["-5.0", "-6.0", "False []"]


@pytest.mark.parametrize("reward", [float("nan"), 1e39])
def test_one_reward_that_is_not_finite_is_named_in_training_and_in_evaluation(tiny, reward):
    spoiled = [False]

    def spoils():
        def pay(good):
            in_an_evaluation = any(frame.name == "_in_turn" for frame in traceback.extract_stack())
            return reward if spoiled[0] and in_an_evaluation else good

        return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), pay)

    run, spoiled[0] = tiny(env=spoils), True
    for attempt in (lambda: flappy_apex.evaluate(run, env=spoils), lambda: tiny(env=spoils)):
        with pytest.raises(flappy_apex.FlappyError, match=re.escape(f"gave a reward of {reward}")):
            attempt()


def test_a_near_miss_does_not_long_put_off_the_next_evaluation():
    """CartPole's games are confirmed 100 at once, which is many steps but little time."""
    run = flappy_apex.train(env="CartPole-v1", serial=True, seed=4, quiet=True)
    steps = [row["steps"] for row in run.metrics() if row["kind"] == "evaluation"]
    assert run.outcome == "solved" and all(later < 2 * earlier + 10_000 for earlier, later in pairwise(steps))
