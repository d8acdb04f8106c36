"""A user's encoder and loss, in the learner and in the stored policy."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

from flappy_apex.onnx_export import to_onnx
from flappy_core.errors import InputError
from flappy_core.messages import Priorities, Progress
from flappy_core.policy.policy import Policy
from learner.blueprint import Blueprint
from learner.preflight import preflight
from learner.settings import LearnerSettings, NetworkSettings
from tests.learner.test_learner import GRID_TASK, make, named, random_sample, tensors
from tests.support import to_table

OBSERVATIONS = np.float32(np.random.default_rng(0).normal(size=(8, 4)))


def tried(encoder=None, loss=None, **network):
    blueprint = Blueprint(NetworkSettings(**{"layers": ()} | network), encoder, loss)
    return preflight(GRID_TASK, blueprint, LearnerSettings(batch_size=16), OBSERVATIONS)[0]


class Computes(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(4, 4)

    def forward(self, x):
        return self.function(self.linear(x))


class Everything(nn.Module):
    """Attention under a mask of infinities, shared and frozen weights, a lazy layer, and work in place."""

    def __init__(self):
        super().__init__()
        self.embed, self.again = nn.LazyLinear(8), nn.Linear(8, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.attention, self.unused = nn.MultiheadAttention(8, 2, batch_first=True), nn.Linear(2, 2)
        self.tied, self.frozen = nn.Linear(8, 8), nn.Linear(8, 8).requires_grad_(False)
        self.tied.weight = self.again.weight
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4), persistent=False)

    def forward(self, x):
        x = self.layer(self.embed(x.mul_(0.5)[..., None]))
        x = self.attention(x, x, x, attn_mask=self.mask)[0]
        x = functional.scaled_dot_product_attention(*[x[:, None]] * 3)[:, 0]
        return self.frozen(self.tied(self.again(x))).flatten(1)


def test_attention_trains_and_is_stored_and_exported_with_its_trained_weights():
    learner = make(blueprint=tried(Everything, noise=0.5, layers=(8,)), average_rate=1, weight_decay=0.5)
    before = named(learner)["online"]
    learner.train(5, Progress(), random_sample(5).pack())
    after = named(learner)["online"]
    assert (after["encoder.layer.self_attn.in_proj_weight"] != before["encoder.layer.self_attn.in_proj_weight"]).all()
    assert (after["encoder.frozen.weight"] == before["encoder.frozen.weight"]).all()
    module, policy = learner._networks.evaluating, Policy.unpack(learner.policy())
    for layer in (*module.hidden, module.output):
        layer._noise.clear()
    exported = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
    for count in (1, 8):
        with torch.no_grad():
            outputs = module(torch.tensor(OBSERVATIONS[:count])).T
        expected = outputs[:, :1] + outputs[:, 1:] - outputs[:, 1:].mean(1, keepdim=True)
        np.testing.assert_allclose(policy.q_values(OBSERVATIONS[:count]), expected, atol=1e-5)
        np.testing.assert_allclose(exported.run(None, {"observation": OBSERVATIONS[:count]})[1], expected, atol=1e-5)
    assert policy(OBSERVATIONS[:0]).shape == (0,) and __file__.encode() not in policy.pack()


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("passes", torch.zeros(()))

    def forward(self, x):
        if self.training:
            self.passes = self.passes + 1
        return x


@pytest.fixture(scope="module")
def with_buffers():
    return tried(lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5), Counts()), dueling="none")


def test_only_the_trained_pass_uses_dropout_and_moves_the_statistics(with_buffers):
    learner, sample = make(blueprint=with_buffers, target_rate=0.25, beta=0), random_sample()
    rows, seen = to_table(sample.rows[0]), {}
    for name in ("training", "evaluating", "frozen"):
        encoder = getattr(learner._networks, name).encoder
        encoder.register_forward_hook(lambda _, __, output, name=name: seen.update({name: output.detach()}))
    learner.train(1, Progress(), sample.pack())
    assert 0.3 < (seen["training"] == 0).float().mean() < 0.7
    for name in ("evaluating", "frozen"):  # by the first running statistics, a mean of 0 and a variance of 1
        np.testing.assert_allclose(seen[name], rows[:, 4:8], rtol=1e-4)
    state = named(learner)
    np.testing.assert_allclose(state["online"]["encoder.0.running_mean"], 0.1 * rows[:, :4].mean(0), rtol=1e-5)
    np.testing.assert_allclose(state["target"]["encoder.0.running_mean"], 0.025 * rows[:, :4].mean(0), rtol=1e-5)
    learner.train(2, Progress(), random_sample(2).pack())
    assert [named(learner)["online"][f"encoder.{name}"] for name in ("2.passes", "0.num_batches_tracked")] == [3, 3]

    weights = {name: np.float64(array) for name, array in named(learner)["online"].items()}
    mean, variance, gain, shift = (weights[f"encoder.0.{n}"] for n in ("running_mean", "running_var", "weight", "bias"))
    features = (OBSERVATIONS - mean) / np.sqrt(variance + 1e-5) * gain + shift
    expected = features @ weights["output.weight"].T + weights["output.bias"]
    np.testing.assert_allclose(Policy.unpack(learner.weights()).q_values(OBSERVATIONS), expected, atol=1e-5)


@pytest.mark.parametrize("unit", ["updates", "episodes"])
def test_a_hard_update_copies_the_buffers_with_the_weights(with_buffers, unit):
    learner = make(blueprint=with_buffers, target_update="hard", target_period=3, target_unit=unit)
    passes = []
    for episodes in range(7):
        learner.train(1, Progress(0, episodes), random_sample().pack())
        passes.append(named(learner)["target"]["encoder.2.passes"].item())
    assert passes == {"updates": [0, 0, 3, 3, 3, 6, 6], "episodes": [0, 0, 0, 3, 3, 3, 6]}[unit]


def test_dropout_repeats_after_a_restore_and_leaves_the_users_generator_and_module_alone(with_buffers):
    mine = nn.Linear(4, 4)
    kept, generator = mine.weight.clone(), torch.get_rng_state()
    whole, restored = make(blueprint=with_buffers), make(blueprint=with_buffers)
    whole.train(3, Progress(), random_sample(3).pack())
    restored.set_state(whole.get_state())
    for learner in (whole, restored, make(blueprint=tried(lambda: mine))):
        learner.train(3, Progress(), random_sample(3, number=1).pack())
    assert whole.get_state() == restored.get_state()
    assert torch.equal(generator, torch.get_rng_state()) and torch.equal(kept, mine.weight) and mine.training


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.stack = (
            nn.Linear(1, 4),
            nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1),
        )

    def forward(self, x):
        return self.stack(self.embed(x[..., None]), src_key_padding_mask=(0 * x + torch.arange(4)) > 2).mean(1)


class Bagged(nn.EmbeddingBag):
    def forward(self, x):
        return super().forward((x > 0).long())


@pytest.mark.parametrize("encoder", [lambda: Computes(lambda x: x.view(len(x), -1)), Padded, lambda: Bagged(2, 4)])
def test_common_idioms_are_stored_with_the_values_that_training_has(encoder):
    learner = make(blueprint=tried(encoder, dueling="none"))
    learner.train(2, Progress(), random_sample(2).pack())
    expected = learner._networks.evaluating(torch.tensor(OBSERVATIONS[:5])).detach().T
    np.testing.assert_allclose(Policy.unpack(learner.weights()).q_values(OBSERVATIONS[:5]), expected, atol=1e-5)


class Unregistered(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = torch.randn(4, 4)

    def forward(self, x):
        return x @ self.projection


@pytest.mark.parametrize(
    ("encoder", "reason"),
    [
        (lambda: "network", "must give a torch.nn.Module, and gave str"),
        (lambda: Computes(lambda x: x[..., None]), r"must give \(N, features\).*shape \(2, 4, 1\)"),
        (lambda: Computes(lambda x: x.flatten()[None]), r"must give \(N, features\).*shape \(1, 8\)"),
        (lambda: Computes(torch.squeeze), r"for N = 1 it gave shape \(4,\)\. squeeze"),
        (lambda: Computes(lambda x: (x, x)), "gave a tuple"),
        (lambda: Computes(lambda x: x.double()), "must give float32"),
        (lambda: nn.Linear(5, 4), "the encoder fails: RuntimeError: mat1 and mat2"),
        (lambda: Computes(lambda x: 1 / 0), r"ZeroDivisionError.*\(test_users_code\.py, line \d+\)"),
        (
            lambda: Computes(lambda x: x if x.sum() > 0 else -x),
            "cannot be stored as ONNX.*branches on a tensor's value",
        ),
        (lambda: Computes(lambda x: torch.linalg.eigvalsh(x.view(-1, 2, 2))), "cannot be stored as ONNX.*eigh"),
        (lambda: Computes(functional.dropout), "random in evaluation mode"),
        (lambda: Computes(lambda x: x - x.mean(0)), "depends on the others in the batch"),
        (lambda: Computes(torch.log), "NaN or infinity"),
        (Unregistered, "register_buffer"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused_with_the_reason(encoder, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        tried(encoder)
    assert "\n" not in str(refusal.value)


def double_dqn(batch, online, target):
    with torch.no_grad():
        best = online(batch.next_observations).argmax(1, keepdim=True)
    wanted = batch.returns + batch.discounts * target(batch.next_observations).gather(1, best)[:, 0]
    values = online(batch.observations).gather(1, batch.actions[:, None])[:, 0]
    return functional.huber_loss(values, wanted, reduction="none"), values - wanted


@pytest.mark.parametrize("network", [{"layers": (8,)}, {"layers": (8,), "dueling": "max", "noise": 0.5}])
def test_a_users_double_dqn_equals_the_built_in_one(network):
    ours, theirs = make(network=network), make(blueprint=tried(loss=double_dqn, **network))
    theirs.set_state(ours.get_state())
    first, second = (learner.train(6, Progress(), random_sample(6).pack()) for learner in (ours, theirs))
    assert first[0].metrics == pytest.approx(second[0].metrics, rel=1e-4)
    np.testing.assert_allclose(*(Priorities.unpack(each[2]).priorities for each in (first, second)), atol=1e-4)
    np.testing.assert_allclose(tensors(ours)["momentum"], tensors(theirs)["momentum"], atol=1e-6)


def test_a_loss_can_ask_either_network_about_either_observation():
    asked = {}

    def loss(batch, online, target):
        for network, name in ((online, "online"), (target, "target")):
            for observations, when in ((batch.observations, "now"), (batch.next_observations, "next")):
                logits = network.logits(observations)
                torch.testing.assert_close(network(observations), logits.softmax(2) @ network.support)
                asked[name, when] = logits
        return asked["online", "next"].square().sum((1, 2)), batch.returns

    learner, sample = make(blueprint=tried(loss=loss, atoms=5), target_rate=0.01), random_sample()
    learner.train(1, Progress(), sample.pack())
    policy, rows = Policy.unpack(learner.weights()), to_table(sample.rows[0])
    priorities = Priorities.unpack(learner.train(1, Progress(), sample.pack())[2]).priorities
    assert [logits.requires_grad for logits in asked.values()] == [True, True, False, False]
    for when, observations in (("now", rows[:, :4]), ("next", rows[:, 4:8])):
        values = asked["online", when].detach().softmax(2) @ torch.linspace(-5, 5, 5)
        np.testing.assert_allclose(values, policy.q_values(observations), atol=1e-5)
        assert not torch.allclose(asked["online", when], asked["target", when])
    assert priorities.tolist() == np.abs(rows[:, -2]).tolist()


@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda b, online, _: online(b.observations).mean(), r"\(losses, priorities\).*gave shape \(\)"),
        (lambda b, online, _: (online(b.observations), b.returns), r"gave shape \(16, 3\) and shape \(16,\)"),
        (lambda b, _, target: (target(b.observations)[:, 0], b.returns), "no gradient"),
        (lambda b, online, _: (online(b.observations)[:, 0], b.returns / 0), "NaN or infinity"),
        (lambda b, *_: b.rewards, r"an update fails: AttributeError.*rewards.*test_users_code\.py"),
    ],
)
def test_a_loss_that_cannot_work_is_refused_with_the_reason(loss, reason):
    with pytest.raises(InputError, match=reason):
        tried(loss=loss)
