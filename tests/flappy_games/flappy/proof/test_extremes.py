"""No policy is proved whose float32 arithmetic can overflow, or lose what its choices rest on."""

import numpy as np
import onnxruntime
import pytest

from flappy_apex.onnx_export import to_onnx
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_games.flappy.engine import FlappyEngine
from tests.flappy_games.flappy.proof.brute_force import observe, reachable
from tests.flappy_games.flappy.proof.test_check import BOTTOM, ONE, SMALL, TOP, rule, verdict
from tests.support import seed

LEAD = rule(40).layers[0].matrix[0]


def extreme(rng, shape):
    sizes = 10.0 ** rng.choice([-44, -39, -30, -10, 0, 10, 20, 28, 33, 35, 36, 37, 38], shape)
    return np.clip(sizes * rng.uniform(-3.4, 3.4, shape) * (rng.random(shape) < 0.3), -3.4e38, 3.4e38)


def safe_rule_with_extremes(rng):
    """The safe rule's lead goes through at some scale, beside clipped units and a value with extreme weights."""
    scale = 10.0 ** rng.choice([-38, -20, 0, 0, 0, 20, 34])
    features = Layer.of([LEAD * scale, extreme(rng, 9)], [-np.inf, 0], [np.inf, 1])
    hidden = Layer.of([[1 / scale, 0, 0], extreme(rng, 3)], [-np.inf, -1], [np.inf, 1])
    return Policy.of_layers((features, hidden, Layer.of([extreme(rng, 3), [0, 0, 0], [1, 0, 0]])), dueling="max")


def summed_in_order(policy, observations, order):
    x = observations.T
    with np.errstate(all="ignore"):
        for layer in policy.layers:
            x = np.vstack([x, np.ones_like(x[:1])])
            sums = sum((layer.matrix[:, column, None] * x[column] for column in range(len(x))[::order]), np.float32(0))
            x = np.clip(sums, layer.low[:, None], layer.high[:, None])
    return x


def test_a_proved_policy_with_extreme_weights_gives_no_nan_and_does_not_crash():
    states = observe(SMALL, sorted(reachable(rule(40), SMALL, range(-8, 11)))[::20])
    verdicts = []
    for number in range(150):
        policy = safe_rule_with_extremes(np.random.default_rng(number))
        verdicts.append(verdict(policy).verdict)
        if verdicts[-1] != "proved":
            continue
        exported = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
        for values in (
            policy.values(states),
            exported.run(["q_values"], {"observation": states})[0],
            *(summed_in_order(policy, states, order) for order in (1, -1)),
        ):
            assert np.isfinite(values).all(), number
        engine = FlappyEngine(SMALL, 16, seed(number))
        assert not any(engine.step(policy.act(engine.observations)).terminated.any() for _ in range(300)), number
    assert verdicts.count("proved") > 10 and verdicts.count("unknown") > 10


@pytest.mark.parametrize(("size", "expected"), [(1e20, "proved"), (1e37, "unknown")])
def test_a_clipped_sum_that_can_overflow_is_not_proved(size, expected):
    features = Layer.of([LEAD, size * (30 * TOP - 2 * BOTTOM - ONE)], [-np.inf, 0], [np.inf, 1])
    policy = Policy.of_layers((features, Layer.of([[0, 0, 0], [1, 1e-3, 0]])))
    assert np.isnan(summed_in_order(policy, FlappyEngine(SMALL, 1, seed()).observations, 1)).any() == (size > 1e30)
    assert verdict(policy).verdict == expected
