"""Run folders of the released formats open whole."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest

import flappy_apex
from distributed.options.resolve import fields
from distributed.options.settings import PLACES
from distributed.options.settings_file import read_settings
from distributed.plan import make_plan
from distributed.recovery.migration import BEFORE_THEY_EXISTED
from flappy_apex import cli
from flappy_core.codec import unpack
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy, load_policy
from flappy_core.transitions import as_records
from flappy_games.catalog import KINDS
from tests.support import ROOT, saved_state

STORED = ROOT / "tests/data/format-1"
every_run = pytest.mark.parametrize("name", ["default", "rainbow", "ben-salem", "stacked", "cartpole", "frozenlake"])


def copy_of(name):
    shutil.copytree(STORED / name, name)
    expected = json.loads((STORED / name / "expected.json").read_text())
    return expected, np.float32(expected["observations"])


@every_run
def test_its_policy_gives_the_same_values_here_and_exported_and_it_has_a_report(name):
    expected, observations = copy_of(name)
    policy = load_policy(name)
    np.testing.assert_allclose(policy.q_values(observations), expected["q_values"], atol=1e-6)
    assert policy(observations).tolist() == expected["actions"]
    for command in ("export", "report", "evaluate"):
        assert cli.run([command, name]) == 0
    actions, values = onnxruntime.InferenceSession(f"{name}/policy.onnx").run(None, {"observation": observations})
    np.testing.assert_allclose(values, expected["q_values"], atol=1e-5)
    assert actions.tolist() == expected["actions"]


@every_run
def test_it_resumes_with_its_replay_and_its_optimiser(name):
    expected, observations = copy_of(name)
    plan = make_plan({"max_updates": 60}, name, print)
    plan.folder.unlock()
    checkpoint, learner = plan.checkpoint, plan.role("learner").build()
    learner.set_state(checkpoint.state["learner"])
    for part, values in expected["as_weights"].items():
        weights = unpack(learner.get_state())["tensors"][part]
        largest = max(np.abs(array).max() for array in weights.values())
        policy = plan.blueprint.policy(plan.task, {key: array / largest for key, array in weights.items()}, 0)
        shaped = observations.reshape(-1, *plan.task.spec.columns[0].shape)
        np.testing.assert_allclose(policy.q_values(shaped), values, rtol=1e-4, atol=1e-5, err_msg=part)
    for scales, sums in zip(
        Policy.unpack(learner.weights()).network.noise, expected.get("noise_sums", []), strict=True
    ):
        np.testing.assert_allclose(scales.sum(1), sums, rtol=1e-5)
    rows = np.concatenate([unpack(checkpoint.read_part(*part))["rows"] for part in checkpoint.parts])
    records = as_records(rows, plan.task.record)
    sums = np.hstack([records[field].sum(0, dtype=np.float64) for field in records.dtype.names])
    np.testing.assert_allclose(sums, expected["replay_sums"])

    before = json.loads((STORED / name / "summary.json").read_text())
    run = flappy_apex.train(resume=name, max_updates=46, quiet=True)
    assert (run.summary["updates"], run.summary["restarts"]) == (46, 0)
    assert run.summary["replay_size"] == before["replay_size"] == 200
    assert before["steps"] <= run.summary["steps"] <= before["steps"] + 32  # with no new warm-up
    assert flappy_apex.train(resume=name, max_updates=80, quiet=True).summary["updates"] == 80


def test_its_metrics_go_on():
    run = flappy_apex.train(resume=shutil.copytree(STORED / "small", "old"), max_updates=60, quiet=True)
    assert [row["updates"] for row in run.metrics() if "score" in row] == [18, 36, 40, 54, 60]
    expected = json.loads((STORED / "small/actions.json").read_text())
    assert load_policy(STORED / "small")(np.array(expected["observations"])).tolist() == expected["actions"]


@every_run
def test_a_new_run_can_start_from_its_policy(name):
    expected, observations = copy_of(name)
    plan = make_plan({"init_from": name, "serial": True}, None, print)
    plan.folder.unlock()
    policy = Policy.unpack(plan.role("learner").build().policy())
    shaped = observations.reshape(-1, *plan.task.spec.columns[0].shape)
    np.testing.assert_allclose(policy.q_values(shaped), expected["q_values"], atol=1e-6)


def test_every_later_setting_has_the_value_that_an_older_run_keeps():
    of_later_games = [
        name for game in KINDS if game.kind not in ("flappy", "bars", "gymnasium") for name in game.own_settings
    ]
    stored = {*read_settings(STORED / "small/config.yaml"), *PLACES, *of_later_games}
    assert set(fields()) - stored == set(BEFORE_THEY_EXISTED)


@pytest.mark.parametrize("name", ["default", "cartpole"])
def test_it_keeps_its_settings_and_its_scaling_when_the_defaults_change(name, monkeypatch):
    copy_of(name)
    later = {"network.layer_norm": True, "learner.max_grad_norm": 1, "actor.n_step": 2, "actor.reward_scale": 7}
    for game in ("flappy_games.flappy.game.Flappy", "flappy_games.gym.game.Gym"):
        monkeypatch.setattr(f"{game}.defaults", lambda *_: later)
    monkeypatch.setattr("flappy_games.flappy.game.flappy_features", lambda *_: Layer.identity(8))
    monkeypatch.setattr("flappy_games.gym.probe.encodings_of", lambda _: ())
    flappy_apex.train(resume=name, max_updates=60, quiet=True)
    before, after = read_settings(STORED / name / "config.yaml"), read_settings(f"{name}/config.yaml")
    assert {key: after[key] for key in before} == before | {"max_updates": "60"}
    assert (after["network.layer_norm"], after["learner.max_grad_norm"]) == ("false", None)
    kept = saved_state(name)["features"]
    np.testing.assert_equal(kept, unpack(load_policy(STORED / name).pack())["features"])
