"""Encoders, losses, wrappers, callbacks and starting weights, as users give them."""

import itertools
import json
import os
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from torch import nn

import flappy_apex
from distributed.options.settings_file import read_settings
from flappy_apex import InputError, cli
from tests.distributed.rigs import Shuffled, install
from tests.learner.test_users_code import double_dqn
from tests.support import (
    FLAPPY,
    LAUNCH,
    ROOT,
    run,
    saved_state,
    saved_tensors,
    starts_ray,
    summary_of,
    wait_until,
    without_phases,
)

# Plays as a machine would that has neither torch nor the user's code.
PLAY_WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, mine=None, onnxscript=None, ray=None)
import flappy_apex
from flappy_apex import cli
assert cli.run(["export", sys.argv[1]]) == 0
print(flappy_apex.evaluate(sys.argv[1], seed=5).mean)
"""


def resume(folder, **changes):
    return flappy_apex.train(resume=folder, quiet=True, **changes)


def small_encoder(space, width=8):
    return nn.Sequential(nn.BatchNorm1d(space.shape[0]), nn.Linear(space.shape[0], width), nn.Dropout(0.1), nn.Tanh())


def loads_torch(pid):
    return "libtorch" in Path(f"/proc/{pid}/maps").read_text()


@starts_ray
@pytest.mark.slow
def test_an_encoder_solves_cartpole_on_ray_through_a_kill_and_a_resume_and_plays_without_torch(launch):
    shutil.copy(ROOT / "examples/encoder.py", "mine.py")
    values = {"env": "CartPole-v1", "encoder": "mine:Encoder", "actors": 2, "shards": 1, "seed": 1, "run_dir": "run"}
    process = launch(values | {"until": "budget"})
    wait_until(lambda: summary_of("run")["updates"] > 100)
    workers = summary_of("run")["workers"]
    assert [name for name, worker in workers.items() if loads_torch(worker["pid"])] == ["learner"]
    os.kill(workers["learner"]["pid"], signal.SIGKILL)
    wait_until(lambda: summary_of("run")["workers"]["learner"] != workers["learner"])
    updates = summary_of("run")["updates"]
    wait_until(lambda: summary_of("run")["updates"] > updates + 100)
    process.send_signal(signal.SIGTERM)
    assert (process.communicate()[1], summary_of("run")["restarts_by_role"]) == ("", {"learner": 1})
    assert saved_tensors("run")["online"]["encoder.embed.0.num_batches_tracked"] > 100

    run([*LAUNCH, "--resume", "run", "--until", "score"])
    assert summary_of("run")["outcome"] == "solved"
    os.remove("mine.py")
    assert float(run([sys.executable, "-c", PLAY_WITHOUT_TORCH, "run"]).stdout.split()[-1]) > 400


@starts_ray
@pytest.mark.slow
def test_what_a_script_defines_works_on_ray(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/helpers.py").write_text("import torch\nclass Squash(torch.nn.Tanh): pass\n")
    script = """
import sys, gymnasium, torch, flappy_apex
sys.path.append("elsewhere")
from helpers import Squash
class Encoder(torch.nn.Sequential):
    def __init__(self, space):
        super().__init__(torch.nn.Linear(*space.shape, 8), Squash())
def loss(batch, online, target):
    return (online(batch.observations) - 3).square().mean(1), batch.returns
class Paid(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 2.0
rows = []
def callback(row):
    rows.append(row)
    return row["updates"] >= 400
wrappers = [Paid, lambda env: gymnasium.wrappers.TimeLimit(env, 5)]
run = flappy_apex.train(env="CartPole-v1", encoder=Encoder, loss=loss, wrappers=wrappers, callback=callback, actors=1,
                        shards=1, quiet=True, learner={"learning_rate": 0.02, "average_rate": 1})
print(run.outcome, run.best_score, run.policy.q_values([0] * 4).round().tolist(), rows == run.metrics())
"""
    assert run([sys.executable, "-c", script]).stdout == "stopped 10.0 [3.0, 3.0] True\n"


def test_an_encoder_and_a_loss_resume_exactly_and_a_function_has_to_be_passed_again(tiny):
    own = {"encoder": partial(small_encoder, width=6), "loss": double_dqn}
    whole, first = tiny(max_updates=100, **own), tiny(max_updates=51, **own)
    assert read_settings(first.path / "config.yaml")["loss"] == "tests.learner.test_users_code:double_dqn"
    with pytest.raises(InputError, match="Pass that function as encoder="):
        resume(first, max_updates=100)
    with pytest.raises(InputError, match=r"another network\. encoder\.1\.weight is \(6, 8\) there and \(8, 8\) here"):
        resume(first, max_updates=100, encoder=small_encoder)
    np.testing.assert_equal(saved_tensors(resume(first, max_updates=100, encoder=own["encoder"])), saved_tensors(whole))
    with pytest.raises(InputError, match="plain stack of linear layers, and this network has an encoder"):
        cli.run(["prove", str(whole.path)])


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"encoder": "Encoder"}, "must be MODULE:NAME"),
        ({"encoder": "nowhere:Encoder"}, "No module named 'nowhere'"),
        ({"loss": "json:nothing"}, "has no attribute 'nothing'"),
        ({"loss": "math:pi"}, "must be a class or a function"),
        ({"encoder": nn.Identity()}, "already built"),
        ({"encoder": lambda: nn.Identity()}, "takes 0 positional arguments"),
        ({"encoder": small_encoder, "until": "proof"}, "until proof is out of reach"),
        ({"wrappers": [gymnasium.wrappers.FlattenObservation]}, "wrappers is a setting of gymnasium games"),
        ({"env": "CartPole-v1", "wrappers": lambda env: None}, "must give an environment"),
        ({"callback": "log"}, "must be a function"),
        ({"init_from": "missing"}, "init_from: cannot read"),
    ],
)
def test_a_mistake_is_refused_before_a_folder_is_made(tiny, tmp_path, values, complaint):
    with pytest.raises(InputError, match=complaint):
        tiny(values)
    assert not list(tmp_path.iterdir())


def test_the_command_says_in_one_line_why_a_module_cannot_be_stored():
    Path("mine.py").write_text(
        "import torch\nclass Branches(torch.nn.Module):\n    def __init__(self, space): super().__init__()\n"
        "    def forward(self, x): return x if x.sum() > 0 else -x\n"
    )
    done = run([*FLAPPY, "train", "--encoder", "mine:Branches"], status=2)
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: the network cannot be stored") and line.endswith("(mine.py, line 4)")
    assert not without_phases(done.stdout) and not Path("runs").exists()


@pytest.mark.parametrize("network", [{"noise": 0.5}, {"split_streams": True}])
def test_a_newly_trained_noisy_or_split_stream_policy_is_proved(network):
    finished = flappy_apex.train(serial=True, seed=1, width=256, height=256, network=network, quiet=True)
    assert finished.outcome == "proved" and cli.run(["prove", str(finished.path)]) == 0


def test_wrappers_apply_in_order_and_are_stored_with_the_policy():
    Path("mine.py").write_text(
        "from gymnasium.wrappers import TimeLimit, TransformReward\n"
        "def add(env): return TransformReward(TimeLimit(env, 4), lambda reward: reward + 1)\n"
        "def triple(env): return TransformReward(env, lambda reward: 3 * reward)\n"
    )
    wrappers = ["--wrapper", "mine:add", "--wrapper", "mine.py:triple"]
    command = [*FLAPPY, "train", "--env", "CartPole-v1", "--serial", "--max-updates", 2, "--run-dir", "run", *wrappers]
    assert "flappy evaluate run --wrapper mine:add --wrapper mine:triple\n" in run(command).stdout
    assert json.loads(run([*FLAPPY, "evaluate", "run", "--json"]).stdout)["mean"] == 4 * 3 * (1 + 1)


def test_a_callback_sees_every_row_and_a_true_result_ends_the_run_cleanly(tiny):
    rows = []
    stopped = tiny(max_updates=10**6, callback=lambda row: rows.append(row) or row.get("policy_updates") == 32)
    assert rows == stopped.metrics() and {row["kind"] for row in rows} == {"progress", "evaluation", "checkpoint"}
    assert (stopped.outcome, stopped.summary["updates"], stopped.summary["checkpoints"]) == ("stopped", 32, ["000001"])
    assert stopped.best_score == stopped.summary["final_evaluation"]["mean"]
    np.testing.assert_equal(saved_tensors(resume(stopped, max_updates=64)), saved_tensors(tiny(max_updates=64)))


@pytest.mark.parametrize("kind", [PermissionError, SystemExit, KeyboardInterrupt])
def test_an_exception_in_a_callback_reaches_the_caller_after_the_run_is_saved(tiny, kind):
    def callback(row):
        if row["updates"] >= 16:
            raise kind("the log is read-only")

    with pytest.raises(kind, match="read-only"):
        tiny(max_updates=10**6, callback=callback, run_dir="run")
    assert summary_of("run")["reason"] == f"the callback raised {kind.__name__}"
    assert saved_state("run")["pipeline"]["counts"]["updates"] == summary_of("run")["updates"] >= 16


STILL = {"learner.learning_rate": 1e-30, "max_updates": 1, "serial": True, "quiet": True, "evaluation.episodes": 2}


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ({"network.layers": [5, 7], "network.dueling": "max", "view": "two-pipes"}, {"pipe_gap": 80, "height": 400}),
        ({"network.split_streams": True, "network.noise": 0.5, "network.atoms": 5}, {"network.noise": 0.1}),
        ({"env": "CartPole-v1", "network.layer_norm": True}, {"loss": double_dqn}),
        ({"env": "CartPole-v1", "encoder": small_encoder}, {}),
    ],
)
def test_a_run_starts_from_a_policys_weights_network_and_game(tiny, source, changes):
    first = tiny(source)
    second = flappy_apex.train(init_from=first, **STILL | changes)
    tensors, policy = saved_tensors(second), second.policy
    observations = np.random.default_rng(0).normal(size=(50, policy.spec.size)) * (1 if "env" in source else 90)
    if "encoder" in source:  # whose running statistics move whatever the rate is
        weights = first.policy.network.weights
        factors = [tensors["target"][name] / weights[name] for name in ("encoder.1.weight", "output.weight")]
        np.testing.assert_allclose(factors[0], 1)
        np.testing.assert_allclose(factors[1], factors[1].mean(), rtol=1e-5)  # the learner has units of its own
    else:
        np.testing.assert_allclose(policy.q_values(observations), first.policy.q_values(observations), atol=1e-5)
    assert policy.game == first.policy.game | {k: v for k, v in changes.items() if k in policy.game}
    assert next(row for row in second.metrics() if "score" in row)["policy_updates"] == 0
    shutil.rmtree(first)
    assert resume(second, max_updates=3).summary["updates"] == 3


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"network.layers": [8]}, r"has network.layers \[16\], and this run has \[8\]"),
        ({"recipe": "rainbow"}, "has network.atoms 1"),
        ({"view": "raw"}, "has view one-pipe"),
        ({"frame_stack": 2}, r"takes observation \(8,\)"),
        ({"env": "CartPole-v1"}, "plays flappy"),
        ({"encoder": small_encoder}, "has encoder None"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused_with_the_difference(tiny, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        flappy_apex.train(init_from=tiny(), **STILL | changes)


def test_the_starting_policy_is_kept_where_training_overlaps_its_evaluation(tiny, proved_run, monkeypatch):
    install(monkeypatch, Shuffled({"evaluator": 1e-6}))
    values = {"init_from": proved_run, "network.layers": [64, 64], "learner.learning_rate": 1, "max_updates": 8}
    wrecked = tiny(values | {"learner.warmup_updates": 0}, serial=False)
    assert [row["score"] > 500 for row in wrecked.metrics() if "score" in row] == [True, False]
    assert (wrecked.policy.updates, wrecked.best_score) == (0, 1000)


def test_a_policy_that_is_already_proved_needs_no_update(proved_run):
    again = flappy_apex.train(init_from=proved_run, serial=True, quiet=True)
    assert (again.outcome, again.summary["updates"], again.best_score) == ("proved", 0, 1000)


@pytest.mark.parametrize("released", [False, True])
def test_a_game_with_discrete_values_that_the_policy_never_had_is_refused(tiny, released):
    lake = ROOT / "tests/data/format-1/frozenlake" if released else tiny(env="FrozenLake-v1")
    for attempt in (flappy_apex.evaluate, lambda policy, **game: flappy_apex.train(init_from=policy, **STILL | game)):
        with pytest.raises(InputError, match="discrete values that the policy has no feature for"):
            attempt(lake, env_kwargs={"map_name": "8x8"})


def test_a_later_failure_names_its_line_in_the_users_code(tiny):
    calls = itertools.count()

    def tiring(*given):
        return double_dqn(*given) if next(calls) < 9 else {}["more"]

    with pytest.raises(flappy_apex.FlappyError, match=r"KeyError: 'more' \(test_own_code\.py, line \d+\)"):
        tiny(loss=tiring)
