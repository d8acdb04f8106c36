from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.nn import functional

from actors.actor import Actor
from actors.settings import ActorSettings, ExplorationSettings
from flappy_core.codec import unpack
from flappy_core.errors import DivergedError
from flappy_core.messages import Priorities, Progress, Sample, Transitions
from flappy_core.policy.features import Features
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_core.spec import ObservationSpec
from flappy_core.task import Task
from learner.batches import Batch, importance_weights
from learner.blueprint import Blueprint
from learner.compiled import tiles
from learner.heads import Head, best_actions
from learner.learner import Learner
from learner.losses import CategoricalLoss, QLoss
from learner.modules import NoisyLinear
from learner.preflight import preflight
from learner.settings import LearnerSettings, NetworkSettings
from learner.shapes import weight_shapes
from replay_server.shard import Shard
from tests.support import RETURN, CountingEngine, played_on, seed, to_rows, to_table

CPU = torch.device("cpu")
MIXING = Layer.of(np.random.default_rng(0).normal(size=(20, 5)), -1.5, 2)
GRID_TASK = Task(ObservationSpec.vector(4), Features(layers=(MIXING,)), actions=3, grid=(5, 4))
COMPILED = [
    {},
    {"dueling": "none", "activation": "hardtanh"},
    {"dueling": "max", "activation": "relu6", "layers": (8, 5, 7)},
    {"layers": ()},
    {"atoms": 7},
    {"atoms": 7, "dueling": "max"},
]
NETWORKS = [
    *COMPILED,
    {"atoms": 7, "dueling": "none", "noise": 0.5},
    {"noise": 0.5, "split_streams": True},
    {"convolutions": (3, 4), "split_streams": True, "layers": (6,)},
    {"convolutions": (3,), "noise": 0.5, "atoms": 3, "layer_norm": True},
]


def plain_task(size):
    return Task(ObservationSpec.vector(size), Features(), actions=2)


@cache
def blueprint_of(task, network):
    if (blueprint := Blueprint(network)).plain_stack:
        return blueprint
    observations = np.float32(np.random.default_rng(0).normal(size=(8, task.spec.size)))
    return preflight(task, blueprint, LearnerSettings(batch_size=16), observations)[0]


def make(task=GRID_TASK, network=None, device="cpu", beta=0.4, blueprint=None, **settings):
    blueprint = blueprint or blueprint_of(task, NetworkSettings(**{"layers": (8, 8)} | (network or {})))
    settings = LearnerSettings(**{"batch_size": 16} | settings)
    return Learner(task, blueprint, settings, beta=beta, device=device, seed=seed())


def random_sample(batches=1, size=16, number=0):
    rng = np.random.default_rng(number)
    rows = np.float32(rng.normal(size=(batches, size, 11)) * 2)
    rows[..., -3], rows[..., -1] = rng.integers(3, size=rows.shape[:2]), rng.choice([0, 0.9], rows.shape[:2])
    keys = np.arange(batches * size).reshape(batches, size)
    return Sample(0, keys, np.float32(rng.uniform(0.1, 1, keys.shape)), to_rows(rows))


def named(learner):
    return unpack(learner.get_state())["tensors"]


def tensors(learner):
    """Each part of the state as one vector, in an order that both kinds of network share."""
    return {part: np.concatenate([a[name].ravel() for name in sorted(a)]) for part, a in named(learner).items()}


@pytest.mark.parametrize(
    ("settings", "errors", "slopes", "losses"),
    [
        ({"double": True}, [0.5, 3.0], [0.5, 1.0], [0.125, 2.5]),
        ({"double": False}, [-2.0, 3.0], [-1.0, 1.0], [1.5, 2.5]),
        ({"double": True, "loss": "squared"}, [0.5, 3.0], [1.0, 6.0], [0.25, 9.0]),
    ],
)
def test_loss_worked_out_by_hand(settings, errors, slopes, losses):
    # First: action 1 is worth 2.5, pays 1, and leads where the online net prefers action 0, which the target values
    # at 2 (its own best is 7). Second: action 0 is worth -2, and crashes for -5.
    online = torch.tensor([[9.0, -2.0, 4.0, 0.0], [2.5, 9.0, 3.0, 1.0]])
    target = torch.tensor([[2.0, 50.0], [7.0, 60.0]])
    taken, weights = torch.tensor([[1, 0]]), torch.tensor([0.5, 0.25])
    loss = QLoss(LearnerSettings(**settings))
    batch = Batch(taken, torch.tensor([1.0, -5.0]), torch.tensor([0.5, 0.0]), weights, *torch.empty(2, 0, 0), ())
    gradient, fit = loss.fit(online, target, batch)
    assert fit.errors.tolist() == [errors]
    assert loss.losses(fit.errors).tolist() == [losses]
    assert gradient.tolist() == [[0, slopes[1] * 0.25], [slopes[0] * 0.5, 0]]


@pytest.mark.parametrize(("kind", "expected"), [("mean", [9, 11]), ("max", [8, 10])])
def test_dueling_heads_worked_out_by_hand(kind, expected):
    head = Head(NetworkSettings(dueling=kind), 2, CPU)
    assert head.join(torch.tensor([[10.0], [1.0], [3.0]]))[:, 0].tolist() == expected


@pytest.mark.parametrize("actions", [3, 201, 5000])
def test_the_best_action_is_the_first_of_the_highest(actions):
    values = np.float32(np.random.default_rng(0).integers(-40, 0, (actions, 50)))
    assert best_actions(torch.tensor(values)).tolist() == [values.argmax(0).tolist()]
    assert best_actions(torch.full((actions, 1), np.nan)).item() in range(actions)


def test_categorical_projection_worked_out_by_hand():
    network = NetworkSettings(atoms=3, value_min=-1, value_max=1)
    loss = CategoricalLoss(LearnerSettings(), network, Head(network, 2, CPU))
    probabilities = torch.tensor([[0.5, 0.25, 0.25]] * 3).T
    projected = loss.project(probabilities, torch.tensor([0.5, -9.0, 0.0]), torch.tensor([0.5, 0.0, 1.0]))
    assert projected.T.tolist() == [[0, 0.625, 0.375], [1, 0, 0], [0.5, 0.25, 0.25]]


def test_importance_weights_worked_out_by_hand():
    assert importance_weights(np.array([0.01, 0.04, 0.16]), 0.5).tolist() == pytest.approx([1, 0.5, 0.25])


def test_how_batches_are_grouped_into_rounds_does_not_change_the_update():
    whole, singly, sample = make(), make(), random_sample(batches=6)
    whole.train(6, Progress(), sample.pack())
    for batch in zip(sample.keys, sample.probabilities, sample.rows, strict=True):
        singly.train(1, Progress(), Sample(0, *(field[None] for field in batch)).pack())
    np.testing.assert_allclose(tensors(whole)["momentum"], tensors(singly)["momentum"], atol=1e-6)


@pytest.mark.parametrize("network", [{}, {"atoms": 51, "value_min": -50, "value_max": 50}])
def test_actors_and_the_learner_give_a_transition_the_same_priority(network):
    game = played_on(CountingEngine([7], lambda t: 0.1 * t))
    place = {"index": 0, "actors": 1, "games": 1, "steps": 16, "seed": seed()}
    actor = Actor(game, ActorSettings(discount=0.8, n_step=2), ExplorationSettings(base=1), **place)
    learner = make(plain_task(2), network)
    played = Transitions.unpack(actor.play(learner.weights(), Progress())[1])
    sample = Sample(0, np.arange(16)[None], np.ones((1, 16), np.float32), played.rows[None])
    learned = Priorities.unpack(learner.train(1, Progress(), sample.pack())[2])
    assert played.priorities.max() > 0.1
    np.testing.assert_allclose(learned.priorities, played.priorities, atol=1e-4)


def taped_outputs(weights, noise, network, observations):
    """The same network written with torch's own functions: (N, actions, atoms)."""

    def linear(x, name):
        weight, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
        if noise:
            weight = weight + weights[f"{name}.weight_scale"] * noise[name][0]
            bias = bias + weights[f"{name}.bias_scale"] * noise[name][1]
        return functional.linear(x, weight, bias)

    features = np.clip(observations @ MIXING.matrix[:, :-1].T + MIXING.matrix[:, -1], MIXING.low, MIXING.high)
    activation, x = getattr(functional, network.activation), torch.tensor(features).view(-1, 1, 5, 4)
    for depth in range(len(network.convolutions)):
        padded = functional.pad(x, (0, x.shape[3] % 2, 0, x.shape[2] % 2))
        kernel, bias = (weights[f"convolutions.{depth}.{part}"] for part in ("weight", "bias"))
        x = activation(functional.conv2d(padded, kernel, bias, stride=2))
    x = x.flatten(1)
    for depth in range(len(network.layers)):
        x = linear(x, f"hidden.{depth}")
        if network.layer_norm:
            x = functional.layer_norm(x, x.shape[1:], weights[f"norms.{depth}.weight"], weights[f"norms.{depth}.bias"])
        x = activation(x)
    if network.split_streams:
        outputs = torch.cat(
            [linear(half, name) for half, name in zip(x.chunk(2, 1), ("value", "advantage"), strict=True)], 1
        )
    else:
        outputs = linear(x, "output")
    outputs = outputs.view(len(x), -1, network.atoms)
    if network.dueling == "none":
        return outputs
    value, advantages = outputs[:, :1], outputs[:, 1:]
    centre = advantages.mean(1, keepdim=True) if network.dueling == "mean" else advantages.amax(1, keepdim=True)
    return value + advantages - centre


def taped_losses(online, target, noises, network, settings, rows):
    """Each transition's loss and error."""
    support, now, after = torch.linspace(-5, 5, network.atoms), rows[:, :4], rows[:, 4:8]
    actions, returns, discounts = torch.tensor(rows[:, -3:]).T
    outputs = taped_outputs(online, noises[0], network, now)
    predicted = outputs[range(16), actions.long()]
    with torch.no_grad():
        later = taped_outputs(target, noises[1], network, after)
        chooser = taped_outputs(online, noises[0], network, after) if settings.double else later
        later = later[range(16), (chooser[..., 0] if network.atoms == 1 else chooser.softmax(2) @ support).argmax(1)]
    if network.atoms == 1:
        lags = (outputs.amax(1) - predicted).detach()[:, 0]
        wanted = returns + discounts * later[:, 0] - settings.action_gap * lags
        measure = functional.huber_loss if settings.loss == "huber" else functional.mse_loss
        return measure(predicted[:, 0], wanted, reduction="none"), predicted[:, 0] - wanted
    moved = (returns[:, None] + discounts[:, None] * support).clamp(-5, 5)
    nearness = (1 - (moved[:, None] - support[:, None]).abs() / (support[1] - support[0])).clamp(min=0)
    wanted = (nearness * later.softmax(1)[:, None]).sum(2)
    each = functional.kl_div(predicted.log_softmax(1), wanted, reduction="none").sum(1)
    return each, (predicted.softmax(1) - wanted) @ support


def last_noises(learner):
    """Of the online and the target network."""
    modules = [getattr(learner._networks, name, torch.nn.Module()) for name in ("training", "frozen")]
    return [{name: m._noise for name, m in each.named_modules() if isinstance(m, NoisyLinear)} for each in modules]


OTHER_SETTINGS = {"double": False, "loss": "squared", "amsgrad": True, "weight_decay": 0.1, "max_grad_norm": 0.05}
OTHER_SETTINGS |= {"action_gap": 0.3}


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("settings", [{}, OTHER_SETTINGS])
def test_every_gradient_equals_autograds_and_every_step_equals_torchs_adam(network, settings):
    """Adam makes a whole step of a gradient that is zero but for rounding, so torch's gets the learner's gradient."""
    learner = make(network=network, final_rate_share=1, learning_rate=0.01, target_rate=0.3, **settings)
    network, settings = learner._blueprint.network, learner._settings
    online = {name: torch.tensor(array, requires_grad=True) for name, array in named(learner)["online"].items()}
    assert {name: tuple(tensor.shape) for name, tensor in online.items()} == weight_shapes(GRID_TASK, network)
    target = {name: tensor.detach().clone() for name, tensor in online.items()}
    optimiser = torch.optim.AdamW(online.values(), 0.01, weight_decay=settings.weight_decay, amsgrad=settings.amsgrad)
    for number in range(6):
        sample = random_sample(number=number)
        report, _, priorities = learner.train(1, Progress(), sample.pack())
        each, errors = taped_losses(online, target, last_noises(learner), network, settings, to_table(sample.rows[0]))
        weights = torch.tensor(sample.probabilities[0] ** -0.4)
        optimiser.zero_grad()
        (loss := (each * weights / weights.max()).mean()).backward()
        assert report.metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
        np.testing.assert_allclose(Priorities.unpack(priorities).priorities, errors.detach().abs(), atol=1e-4)
        for name, gradient in learner._networks.named(learner._networks.gradient).items():
            np.testing.assert_allclose(gradient, online[name].grad, rtol=1e-3, atol=1e-5, err_msg=name)
            online[name].grad.copy_(gradient)
        norm = torch.nn.utils.clip_grad_norm_(online.values(), settings.max_grad_norm or np.inf)
        assert report.metrics["gradient_norm"] == pytest.approx(norm.item(), rel=1e-4) and norm > 0.05
        optimiser.step()
        target = {name: 0.7 * target[name] + 0.3 * tensor.detach() for name, tensor in online.items()}
        for part, expected in (("online", online), ("target", target)):
            for name, array in named(learner)[part].items():
                np.testing.assert_allclose(array, expected[name].detach(), atol=2e-6, err_msg=f"{part} {name}")


class AsAModule(Blueprint):
    compiled = False


@pytest.mark.parametrize("network", COMPILED)
@pytest.mark.parametrize("settings", [{}, OTHER_SETTINGS])
def test_the_compiled_mlp_and_an_equal_module_make_the_same_updates(network, settings):
    compiled = make(network=network, batch_size=64, learning_rate=1e-3, **settings)
    module = make(blueprint=AsAModule(compiled._blueprint.network), **compiled._settings.model_dump())
    assert isinstance(module._networks.training, torch.nn.Module) and not hasattr(compiled._networks, "training")
    module.set_state(compiled.get_state())
    before, sample = tensors(compiled), random_sample(20, size=64).pack()
    ours, theirs = (Priorities.unpack(one.train(20, Progress(), sample)[2]) for one in (compiled, module))
    np.testing.assert_allclose(ours.priorities, theirs.priorities, atol=1e-4)
    assert np.abs(tensors(compiled)["online"] - before["online"]).max() > 5e-3
    for part, vector in tensors(compiled).items():
        np.testing.assert_allclose(tensors(module)[part], vector, atol=2e-5, rtol=1e-4, err_msg=part)


@pytest.mark.parametrize("network", COMPILED)
@pytest.mark.parametrize("double", [True, False])
def test_the_compiled_products_give_torchs_gradient(network, double):
    compiled, plain = (make(network=network, batch_size=128, double=double, threads=count) for count in (1, 2))
    assert [one._networks._online._forward[0].func is tiles.activate for one in (compiled, plain)] == [True, False]
    sample = random_sample(size=128).pack()
    ours, theirs = (Priorities.unpack(one.train(1, Progress(), sample)[2]) for one in (compiled, plain))
    np.testing.assert_allclose(ours.priorities, theirs.priorities, atol=1e-5)
    gradients = [tensors(one)["momentum"] for one in (compiled, plain)]
    assert np.abs(gradients[1]).max() > 1e-4
    np.testing.assert_allclose(*gradients, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("network", NETWORKS)
def test_the_exported_policy_gives_torchs_values(network):
    learner = make(network=network, average_rate=1)
    learner.train(3, Progress(), random_sample(batches=3).pack())
    policy, network = Policy.unpack(learner.policy()), learner._blueprint.network
    observations = np.float32(np.random.default_rng(1).normal(size=(203, 4)))
    weights = {name: torch.tensor(array) for name, array in named(learner)["online"].items()}
    outputs = taped_outputs(weights, None, network, observations)
    expected = outputs[..., 0] if network.atoms == 1 else outputs.softmax(2) @ torch.linspace(-5, 5, network.atoms)
    np.testing.assert_allclose(policy.values(observations).T, expected, atol=1e-5)
    assert (policy(observations) == expected.argmax(1).numpy()).mean() > 0.99
    assert policy.updates == 3 and not policy.network.noise
    drawn = Policy.unpack(learner.weights()).with_noise(np.random.default_rng(0))
    assert np.allclose(drawn.values(observations).T, expected, atol=1e-5) != bool(network.noise)


@pytest.mark.parametrize(
    ("unit", "episodes", "copied"), [("updates", [0] * 6, [3, 6]), ("episodes", [0, 2, 3, 4, 5, 7], [3, 6])]
)
def test_a_hard_update_copies_once_a_period(unit, episodes, copied):
    learner, changes = make(target_update="hard", target_period=3, target_unit=unit), []
    for number, count in enumerate(episodes, 1):
        before = tensors(learner)
        learner.train(1, Progress(0, count), random_sample().pack())
        after = tensors(learner)
        if (after["target"] != before["target"]).any():
            changes.append(number)
            np.testing.assert_allclose(after["target"], (after if unit == "updates" else before)["online"], atol=1e-7)
    assert changes == copied


def test_the_learning_rate_falls_linearly_then_stays():
    learner = make(learning_rate=0.01, decay_updates=4, final_rate_share=0.2)
    rates = [learner.train(2, Progress(), random_sample(batches=2).pack())[0].learning_rate for _ in range(3)]
    assert rates == pytest.approx([0.006, 0.002, 0.002])


def test_a_warm_up_starts_with_small_steps():
    learner = make(learning_rate=0.01, warmup_updates=4, final_rate_share=1)
    before, rates = tensors(learner)["online"], [learner.train(1, Progress(), random_sample().pack())[0].learning_rate]
    assert np.abs(tensors(learner)["online"] - before).max() == pytest.approx(0.0025, rel=1e-3)  # Adam's first step
    rates += [learner.train(2, Progress(), random_sample(2).pack())[0].learning_rate for _ in range(2)]
    assert rates == pytest.approx([0.005, 0.01, 0.01])


def test_the_kept_policy_is_a_running_average():
    learner, online = make(average_rate=0.25), []
    for _ in range(5):
        learner.train(1, Progress(), random_sample().pack())
        online.append(tensors(learner)["online"])
    np.testing.assert_allclose(tensors(learner)["average"], 0.75 * np.mean(online[:4], 0) + 0.25 * online[4], atol=1e-6)


def learn_from(transitions, task, rounds, network=None):
    learner = make(
        task, network, beta=1, batch_size=64, learning_rate=0.01, decay_updates=50 * rounds, final_rate_share=0.01
    )
    shard = Shard(10_000, task.spec, 0.6, 0, seed())
    shard.insert(transitions.pack())
    for _ in range(rounds):
        before = shard.report().mass
        assert shard.update(learner.train(50, Progress(), shard.sample(50, 64, 1.0)[1])[2]).mass != before
    return Policy.unpack(learner.policy())


@pytest.mark.parametrize("network", [{}, {"dueling": "max"}, {"atoms": 41}, {"layer_norm": True}])
def test_recovers_the_values_of_a_small_mdp(network):
    # A chain of three. Stopping pays 1, 0 and 0.5; going on pays nothing until it leaves the last state, for 3 or 1.
    here = np.eye(3)
    stops = [[*here[s], *here[s], 0, pay, 0] for s, pay in enumerate([1, 0, 0.5])]
    moves = [[*here[s], *here[s + 1], 1, 0, 0.5] for s in (0, 1)]
    exits = [[*here[2], *here[2], 1, pay, 0] for pay in (2.5, 1.5)]
    rows = to_rows(stops + moves + exits)
    policy = learn_from(Transitions(rows, np.ones(7, np.float32)), plain_task(3), 30, network | {"layers": (32,)})
    np.testing.assert_allclose(policy.values(np.float32(here)), [[1, 0, 0.5], [0.5, 1, 2]], atol=0.06)


def test_a_time_limit_is_not_a_crash():
    game = played_on(CountingEngine([10**9], lambda t: 1 + 0 * t))
    place = {"index": 0, "actors": 1, "games": 1, "steps": 200, "seed": seed()}
    actor = Actor(game, ActorSettings(discount=0.8, time_limit=4), ExplorationSettings(base=1), **place)
    task = replace(plain_task(2), features=Features(layers=(Layer.of([[0, 0, 1]]),)))
    transitions = Transitions.unpack(actor.play(make(task).weights(), Progress())[1])
    assert learn_from(transitions, task, 20, {"layers": (64,)}).values(np.zeros((1, 2), np.float32)) == pytest.approx(
        5, abs=0.05
    )


def test_noise_is_new_in_each_update_and_does_not_depend_on_where_a_round_is_cut():
    whole, cut, sample = make(network={"noise": 0.5}), make(network={"noise": 0.5}), random_sample(16).pack()
    whole.train(16, Progress(), sample)
    cut.train(5, Progress(), sample)
    earlier = last_noises(cut)[0]["output"][0]
    cut.train(11, Progress(), b"")
    np.testing.assert_equal(named(cut), named(whole))
    online, target = (noise["output"][0] for noise in last_noises(cut))
    assert (online != earlier).all() and (online != target).all()


def test_a_non_finite_loss_is_an_error():
    sample = random_sample()
    sample.rows.view(np.float32)[0, 0, RETURN] = np.inf
    with pytest.raises(DivergedError, match="no longer finite"):
        make().train(1, Progress(), sample.pack())
