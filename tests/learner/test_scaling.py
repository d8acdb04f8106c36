"""Learning does not depend on the units of rewards or observations."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from torch import nn

import flappy_apex
from flappy_apex.onnx_export import to_onnx
from flappy_core.errors import InputError
from learner.scaling import ReturnScaler, output_weights, rescale_outputs
from learner.settings import NetworkSettings
from tests.flappy_games.gym.toys import BRIEF, Cue, cue_with, learns
from tests.support import saved_tensors

UNBOUNDED = spaces.Box(-np.inf, np.inf, (2,), np.float64)


@pytest.mark.parametrize(("factor", "term"), [(1e-6, 0), (1e6, 0), (10, 500), (1, -500)])
def test_rewards_of_any_size_are_learned(factor, term):
    env = cue_with(pay=lambda self, action: factor * Cue.pay(self, action) + term, rounds=1 if term else 10)
    assert learns(env, env.rounds * (0.93 * factor + term)).outcome == "solved"


@pytest.mark.parametrize(
    "network", [{}, {"dueling": "none"}, {"split_streams": True, "noise": 0.1}, {"layer_norm": True}]
)
def test_q_values_are_in_the_games_own_units(network):
    env = cue_with(rounds=1, pay=lambda _, action: 3000.0 + 2000 * action)
    run = flappy_apex.train(env=env, network=network, **BRIEF | {"max_updates": 500})
    assert run.policy.q_values([0, 0]) == pytest.approx([3000, 5000], rel=0.06)


@pytest.mark.parametrize(("factor", "term"), [(1e-8, 0), (1e8, 0), (1, 1.7e9)])
def test_observations_of_any_size_are_learned_and_exported(factor, term):
    env = cue_with(observation_space=UNBOUNDED, show=lambda self: factor * np.float64(Cue.show(self)) + term)
    run = learns(env)
    session = onnxruntime.InferenceSession(to_onnx(run.policy).SerializeToString())
    observations = (factor * np.array([[-0.5, 0], [0.5, 0]]) + term).astype(np.float64 if term else np.float32)
    assert run.outcome == "solved" and session.run(None, {"observation": observations})[0].tolist() == [0, 1]


def test_an_encoder_is_refused_values_that_float32_cannot_tell_apart():
    env = cue_with(observation_space=UNBOUNDED, show=lambda self: np.float64(Cue.show(self)) + 1.7e9)
    with pytest.raises(InputError, match="float32 cannot tell apart"):
        flappy_apex.train(env=env, encoder=lambda _: nn.Flatten(), **BRIEF)


@pytest.mark.parametrize("factor", [1e-5, 1e5])
def test_a_value_that_only_a_good_player_sees_is_learned_from(factor):
    class Deep(Cue):
        """A mistake ends it. From round 12 on, the cue is the second value, which was 0 until then."""

        observation_space = UNBOUNDED

        def show(self):
            cue = float(super().show()[0])
            self.values = np.sign(self.values)
            return np.array([np.sign(cue), 0] if self.round < 12 else [0, factor * np.sign(cue)])

        def step(self, action):
            observation, reward, *_ = super().step(action)
            return observation, reward, not reward, self.round == 20, {}

    assert learns(Deep, 20).outcome == "solved"


@pytest.mark.parametrize("dueling", ["mean", "none"])
def test_new_statistics_leave_every_q_value_as_it_was(dueling):
    network, scaler, rng = NetworkSettings(dueling=dueling), ReturnScaler(), np.random.default_rng(0)
    weights = dict(zip(output_weights(network), (rng.normal(size=(3, 4)), rng.normal(size=3)), strict=True))

    def q_values():
        outputs = weights["output.weight"].sum(1) + weights["output.bias"]
        joined = outputs if dueling == "none" else outputs[0] + outputs[1:] - outputs[1:].mean()
        return scaler.scale * joined + scaler.shift

    before = q_values()
    for size in (1e3, 1e-2, 5):
        rescale_outputs(
            weights, network, *scaler.observe(size * rng.random(9), size * rng.random(9), rng.random(9), 16)
        )
        assert q_values() == pytest.approx(before) and scaler.scale != 1


def test_the_statistics_survive_a_resume_and_a_new_run_keeps_the_observations_scaling():
    first = flappy_apex.train(env=Cue, **BRIEF | {"max_updates": 40})
    before, still = saved_tensors(first), {"learning_rate": 1e-30, "average_rate": 1e-30}
    observations = np.random.default_rng(0).uniform(-1, 1, (5, 2))
    second = flappy_apex.train(init_from=first, learner=still, **BRIEF)
    assert second.policy.q_values(observations) == pytest.approx(first.policy.q_values(observations), rel=1e-3)
    resumed = flappy_apex.train(resume=first, max_updates=48, quiet=True)
    whole = flappy_apex.train(env=Cue, **BRIEF | {"max_updates": 48})
    np.testing.assert_equal(saved_tensors(resumed), saved_tensors(whole))
    assert (before["online"]["output.bias"] != saved_tensors(whole)["online"]["output.bias"]).any()
