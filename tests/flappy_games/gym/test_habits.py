"""Environments as people write them either train, or are refused with the cause."""

import json
import random
import re
import socket
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

import flappy_apex
from flappy_apex import cli
from flappy_core.errors import FlappyError, InputError
from tests.flappy_games.gym.toys import BRIEF, QUICK, Cue, cue_with, learns
from tests.support import a_game, free_port, saved_tensors, seed


class SeedsGlobally(Cue):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset()

    def draw(self):
        return np.random.uniform(-1, 1, 2)


class MakesItsOwnGenerator(Cue):
    def reset(self, *, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        return super().reset()

    def draw(self):
        return self.rng.uniform(-1, 1, 2)


@pytest.mark.parametrize(
    "env",
    [
        SeedsGlobally,
        MakesItsOwnGenerator,
        cue_with(draw=lambda _: [np.random.uniform(-1, 1), random.random() - 0.5]),
        cue_with(draw=lambda _: (torch.rand(2) - 0.5).numpy()),
    ],
)
def test_a_seed_repeats_whichever_generator_is_used_and_the_users_own_are_left_alone(env):
    def draws():
        return np.random.random(), random.random(), torch.rand(1).item()

    def start(number):
        for reseed in (np.random.seed, random.seed, torch.manual_seed):
            reseed(number)

    weights = []
    for number in (1, 2):
        start(number)
        weights.append(saved_tensors(flappy_apex.train(env=env, **BRIEF | {"max_updates": 300}))["online"])
        after = draws()
        start(number)
        assert after == draws()
    np.testing.assert_equal(*weights)


def test_an_instance_is_refused_as_env_and_from_a_function():
    one = Cue()
    for env, complaint in ((one, "already built"), (lambda: TimeLimit(one, 5), "the same environment each time")):
        with pytest.raises(InputError, match=complaint):
            flappy_apex.train(env=env, **BRIEF)


ARGUMENTS = {
    "goal": (2, 1),
    "rewards": {0: 1.0, (1, 2): [None, {3}]},
    "map": np.eye(2, dtype=np.uint8),
    "far": float("inf"),
    "huge": 2**70,
    "rate": np.float32(0.1),
    "file": Path("a.csv"),
    "texts": ["(1, 2)", "1e3", "1", "null"],
    "deep": [[[[[[[[1]]]]]]]],
}
RECEIVED = []


def takes_anything(**arguments):
    RECEIVED.append(repr(arguments))
    arguments.get("texts", []).clear()
    return Cue()


def test_the_environment_gets_its_arguments_unchanged_every_time():
    RECEIVED.clear()
    run = flappy_apex.train(env=takes_anything, env_kwargs=ARGUMENTS, **BRIEF)
    flappy_apex.evaluate(run, 1)
    flappy_apex.train(resume=run, max_updates=48, quiet=True)
    flappy_apex.train(config=run.path / "config.yaml", quiet=True)
    flappy_apex.train(init_from=run, **BRIEF)
    assert cli.run(["report", str(run.path)]) == 0
    assert set(RECEIVED) == {repr(ARGUMENTS)}
    flappy_apex.evaluate(run, 1, env_kwargs={"goal": 5})
    assert RECEIVED[-1] == repr(ARGUMENTS | {"goal": 5})


def test_an_argument_that_cannot_be_stored_is_asked_for_again():
    run = flappy_apex.train(env=takes_anything, env_kwargs={"a": 1, "cost": abs}, **BRIEF)
    for again in (flappy_apex.evaluate, lambda run, **more: flappy_apex.train(resume=run, max_updates=40, **more)):
        with pytest.raises(InputError, match=r"Pass env_kwargs=\{'cost'"):
            again(run)
        again(run, env_kwargs={"cost": abs})
        assert RECEIVED[-1] == repr({"a": 1, "cost": abs})


def test_arguments_as_typed_keep_their_tuples_and_number_keys():
    run = flappy_apex.train(env=takes_anything, **BRIEF)
    cli.run(
        ["evaluate", str(run.path), "--env-kwargs", "{goal: (2, 1), 'pay': {0: 1.0, (1, 1): 2}, s: '(3)', t: (a b)}"]
    )
    assert RECEIVED[-1] == repr({"goal": (2, 1), "pay": {0: 1.0, (1, 1): 2}, "s": "(3)", "t": "(a b)"})


def test_a_function_is_never_taken_for_another_and_a_game_with_other_spaces_is_refused():
    first, _ = (flappy_apex.train(env=lambda n=n: cue_with(rounds=n)(), **BRIEF) for n in (1, 2))
    with pytest.raises(InputError, match="Pass that function"):
        flappy_apex.evaluate(first)
    for actions in (spaces.Discrete(3), spaces.Discrete(2, start=1)):
        with pytest.raises(InputError, match="does not fit"):
            flappy_apex.evaluate(first, env=cue_with(action_space=actions))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"action_space": spaces.Discrete(3)}, "do not fit the 3 actions"),
        ({"observation_space": spaces.Box(-1, 1, (2,), np.float64)}, "now gives observation .* float64"),
        ({"action_masks": lambda _: [1, 1]}, "now has an action mask"),
    ],
)
def test_resuming_after_the_spaces_changed_names_the_change(changes, complaint):
    run = flappy_apex.train(env=cue_with(), **BRIEF)
    with pytest.raises(InputError, match=complaint):
        flappy_apex.train(env=cue_with(**changes), resume=run, max_updates=64)


@pytest.mark.parametrize("first_seen", [0, 40])
def test_a_value_outside_a_discrete_space_is_named(first_seen):
    shown = iter(range(10**6))
    die = cue_with(observation_space=spaces.Discrete(6), show=lambda _: 6 if next(shown) >= first_seen else 1)
    die.pay = lambda *_: 0
    with pytest.raises(FlappyError, match=r"gave 6, but Discrete\(6\) goes from 0 to 5"):
        flappy_apex.train(env=die, **BRIEF)


def test_the_policy_refuses_such_a_value_too():
    with pytest.raises(InputError, match="observation is 16"):
        flappy_apex.train(env="FrozenLake-v1", **BRIEF).policy(16)


class Centred(gymnasium.ObservationWrapper):
    def __init__(self, env, rate=0.1):
        super().__init__(env)
        self.mean, self.rate = np.zeros(2, np.float32), rate

    def observation(self, observation):
        self.mean = self.mean + self.rate * (observation - self.mean)
        return observation - self.mean


@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward, Centred])
def test_a_wrapper_with_running_statistics_is_refused_as_needless(wrapper):
    with pytest.raises(InputError, match=f"{wrapper.__name__} keeps running statistics.* Leave it out"):
        flappy_apex.train(env=lambda: TimeLimit(wrapper(Cue()), 9), **BRIEF)


def test_wrappers_that_keep_none_or_only_count_are_taken():
    wrappers = [lambda env: Centred(env, rate=0), gymnasium.wrappers.RecordEpisodeStatistics]
    rows = flappy_apex.train(env=Cue, wrappers=wrappers, **BRIEF).metrics()
    assert {row["episode_info"]["episode/l"] for row in rows if "episode_info" in row} == {10}


@pytest.mark.parametrize(
    ("env", "length"),
    [
        (cue_with(rounds=1200, pay=lambda *_: 1), 1200),
        (lambda: TimeLimit(cue_with(rounds=0, pay=lambda *_: 1)(), 1500), 1500),
        (cue_with(rounds=0, pay=lambda *_: 1), 200),
    ],
)
def test_an_environments_own_limit_is_honoured_and_only_an_endless_one_is_stopped(monkeypatch, env, length):
    monkeypatch.setattr("flappy_games.gym.game._ENDLESS_STEPS", 200)
    assert flappy_apex.evaluate(flappy_apex.train(env=Cue, **BRIEF), 2, env=env).returns == [length] * 2


def test_any_info_is_taken_and_its_last_numbers_reach_the_metrics():
    def info(self):
        odd = {"winner": None if self.round % 2 else 3, "path": np.zeros(self.round), "name": "x", 7: np.nan}
        return odd | {"round": self.round, "won": self.round == 10, "more": {"half": np.float32(0.5)}}

    rows = [row for row in flappy_apex.train(env=cue_with(info=info), **BRIEF).metrics() if "episode_info" in row]
    assert rows[0]["episode_info"] == {"winner": 3, "round": 10, "won": 1, "more/half": 0.5}


def test_a_bare_number_does_for_a_box_of_one():
    env = cue_with(observation_space=spaces.Box(-1, 1, (1,)), show=lambda self: float(Cue.show(self)[0]))
    assert learns(env).policy(0.5) == 1


def test_an_id_needs_no_version_and_a_vector_form_that_refuses_the_arguments_is_not_used():
    gymnasium.register("Picky-v3", lambda kind: Cue(), vector_entry_point=lambda num_envs: None, reward_threshold=7)
    game = a_game(env="Picky", env_kwargs={"kind": "ram"})
    assert (game.scoring.target, game.steps_together, len(game.engine(2, seed()).observations)) == (7, False, 2)


@pytest.mark.parametrize(
    "values",
    [
        {"env": "Acrobot-v1", "env_kwargs": {"render_mode": "human"}},
        {"env": lambda: gymnasium.make("CartPole-v1", render_mode="human")},
        {"env": lambda: gymnasium.wrappers.HumanRendering(CartPoleEnv(render_mode="rgb_array"))},
    ],
)
def test_training_does_not_draw(monkeypatch, values):
    for kind in ("cartpole.CartPoleEnv", "acrobot.AcrobotEnv"):
        monkeypatch.setattr(f"gymnasium.envs.classic_control.{kind}.render", lambda _: pytest.fail("it drew"))
    assert flappy_apex.train(**BRIEF | values).summary["updates"] == 32


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"step": lambda self, _: (self.show(), 0, False, {})}, "gave four values, as under the old Gym"),
        ({"reset": lambda self, seed: self.show()}, r"reset must give \(observation, info\)"),
        ({"reset": lambda self: self.show()}, "reset must take seed="),
        ({"pay": lambda *_: None}, "a reward of None"),
        ({"show": lambda _: np.zeros(3)}, r"shape \(3,\), where it must be \(2,\)"),
        ({"action_space": spaces.MultiDiscrete([10] * 30)}, "at most 16,384"),
        ({"action_space": spaces.Box(0, 1)}, "DiscretizeAction"),
        ({"observation_space": spaces.Dict(a=spaces.Text(5))}, "FilterObservation"),
    ],
)
def test_what_cannot_be_played_is_refused_by_its_cause(changes, complaint):
    with pytest.raises(InputError, match=complaint):
        flappy_apex.train(env=cue_with(**changes), **BRIEF)


def test_a_text_that_never_changes_is_left_out():
    space = spaces.Dict(cue=Cue.observation_space, mission=spaces.Text(2, min_length=2, charset="a"))
    env = cue_with(observation_space=space, show=lambda self: {"cue": Cue.show(self), "mission": "aa"})
    assert learns(env).policy({"cue": [-0.5, 0], "mission": "aa"}) == 0


@pytest.mark.parametrize("copies", [1, 2, 5])
def test_no_more_copies_are_open_than_allowed_each_has_its_own_index_and_all_are_closed(copies):
    alive, held = [0], set()

    class Holds(Cue):
        def __init__(self, env_index):
            assert env_index in set(range(copies)) - held
            held.add(env_index)
            alive.append(len(held))
            self.index = env_index

        def close(self):
            held.remove(self.index)

    run = learns(Holds, env_copies=copies)
    assert flappy_apex.evaluate(run, env=Holds).mean > 9
    assert (run.outcome, run.summary["restarts"], max(alive), held) == ("solved", 0, copies, set())


def test_a_second_copy_that_cannot_open_says_what_to_do():
    port = free_port()

    def start(self):
        self.socket = socket.create_server(("127.0.0.1", port))

    env = cue_with(__init__=start, close=lambda self: self.socket.close())
    with pytest.raises(FlappyError, match=r"Address already in use.* --env-copies"), pytest.warns(match="restarting"):
        flappy_apex.train(env=env, **BRIEF)


def failing(every, error):
    steps = iter(range(1, 10**9))

    def pay(self, action):
        if every(next(steps)):
            raise error
        return Cue.pay(self, action)

    return cue_with(pay=pay)


def test_rare_exceptions_are_forgiven_in_training_and_in_long_evaluations_but_they_warn():
    with pytest.warns(RuntimeWarning, match="restarting .*KeyError: 'rare'") as warned:
        run = flappy_apex.train(
            env=failing(lambda n: n % 307 == 0, KeyError("rare")), actors=1, max_steps=4000, **QUICK
        )
    assert run.summary["restarts"] > 5 and run.summary["final_evaluation"]["episodes"] >= 100
    assert len(warned) == (run.path / "errors.log").read_text().count("restarting")


@pytest.mark.parametrize("error", [AssertionError(), SystemExit(0)])
def test_a_lasting_failure_ends_the_run_with_the_users_own_frames(error, capsys):
    with pytest.raises(FlappyError, match=rf"5 times in a row: {type(error).__name__}.*test_habits.py, line \d+"):
        flappy_apex.train(env=failing(lambda n: n > 99, error), run_dir="run", **BRIEF | {"quiet": False})
    for text in (capsys.readouterr().out, Path("run/errors.log").read_text()):
        assert re.search(
            r'toys.py", line \d+, in step\n.*\n.*\n?.*test_habits.py", line \d+, in pay\n +raise error', text
        )
    assert json.loads(Path("run/summary.json").read_text())["outcome"] == "failed"


def test_a_class_in_a_module_can_be_named_but_a_stored_file_cannot_pick_a_function(monkeypatch, tmp_path):
    run = flappy_apex.train(env="tests.flappy_games.gym.toys:Cue", **BRIEF)
    scores = flappy_apex.evaluate(run, 7)
    assert (len(scores.returns), scores.mean) == (7, pytest.approx(np.mean(scores.returns)))
    monkeypatch.setattr(sys, "ran", lambda: pytest.fail("it ran"), raising=False)
    (policy := run.policy).game.update(env="sys:ran")
    with pytest.raises(InputError, match="If you trust that code"):
        flappy_apex.evaluate(policy)


def test_a_policy_can_be_watched_from_python():
    def pole(render_mode=None):
        return CartPoleEnv(render_mode=render_mode)

    flappy_apex.watch(flappy_apex.train(env=pole, **BRIEF), "pole.gif", seconds=0.2, env=pole)
    assert Path("pole.gif").read_bytes().startswith(b"GIF")
    with pytest.raises(InputError, match="cannot be drawn"):
        flappy_apex.watch(flappy_apex.train(env=Cue, **BRIEF), "cue.gif")
