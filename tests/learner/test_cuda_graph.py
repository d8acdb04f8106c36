"""All of the GPU's path that can run without one. `test_cuda.py` has the rest."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flappy_core.errors import DivergedError
from flappy_core.messages import Priorities, Progress
from learner import cuda_graph
from learner.batches import Batch
from learner.blueprint import Blueprint
from learner.learner import _build
from learner.scaling import ReturnScaler
from learner.settings import LearnerSettings, NetworkSettings
from learner.update import Update
from tests.learner.test_learner import GRID_TASK, NETWORKS, make, random_sample
from tests.learner.test_users_code import tried
from tests.support import RETURN

CALLS = 0


@pytest.fixture
def capturing(monkeypatch):
    """Makes learners that do everything but the capture itself."""
    monkeypatch.setattr(cuda_graph, "capture", lambda steps: steps[0]() or steps)

    def learner(**settings):
        (made := make(**settings))._captures = True
        return made

    return learner


def squared(batch, online, target, factor=1.0):
    wanted = batch.returns + factor * batch.discounts * target(batch.next_observations).amax(1)
    errors = online(batch.observations).gather(1, batch.actions[:, None])[:, 0] - wanted
    return errors**2, errors.abs()


def counts_in_a_global(*arguments):
    global CALLS
    CALLS += 1
    return squared(*arguments, factor=float(CALLS < 10**6))


def counts_in_a_default(*arguments, calls=[]):  # noqa: B006
    calls.append(1)
    return squared(*arguments)


def counts_with_an_iterator(*arguments, calls=itertools.count()):  # noqa: B008
    return squared(*arguments, factor=float(next(calls) < 10**6))


def draws_in_python(*arguments):
    return squared(*arguments, factor=float(random.random() > 1e-9))


class Carries(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.carried = step, 0

    def forward(self, x):
        if self.training:
            self.carried = self.carried + (self.step or x.mean())
        return x


HOLDING_STATE = [
    *({"loss": loss} for loss in (counts_in_a_global, counts_in_a_default, counts_with_an_iterator, draws_in_python)),
    {"encoder": lambda: Carries(1)},
    {"encoder": lambda: Carries(None)},
]


@pytest.mark.parametrize("network", NETWORKS)
def test_the_update_that_a_gpu_captures_equals_the_eager_one(network, capturing):
    eager, replayed = make(network=network), capturing(network=network)
    for batches in (37, 3):
        sample = random_sample(batches).pack()
        errors = (Priorities.unpack(one.train(99, Progress(), sample)[2]).priorities for one in (replayed, eager))
        np.testing.assert_allclose(*errors, atol=1e-4)
    assert isinstance(replayed._stepper, cuda_graph.Replayed)


def test_the_trial_leaves_no_trace_in_a_users_buffers(capturing):
    blueprint, sample = tried(lambda: nn.BatchNorm1d(4), squared), random_sample(3).pack()
    eager, replayed = make(blueprint=blueprint), capturing(blueprint=blueprint)
    assert replayed.train(3, Progress(), sample)[0].notices == eager.train(3, Progress(), sample)[0].notices == ()
    assert replayed.get_state() == eager.get_state()


@pytest.mark.parametrize("code", HOLDING_STATE)
def test_code_that_a_graph_would_freeze_is_not_captured(code, capturing):
    learner = capturing(blueprint=Blueprint(NetworkSettings(layers=(4,)), code.get("encoder"), code.get("loss"), b""))
    (notice,) = learner.train(3, Progress(), random_sample(3).pack())[0].notices
    assert "without a CUDA graph" in notice and "your code" in notice


@pytest.mark.parametrize("forgotten", ["online", "target", "average", "momentum", "variance"])
def test_a_graph_that_leaves_a_tensor_unchanged_is_not_used(monkeypatch, capturing, forgotten):
    eager, guarded, sample = make(learning_rate=1e-4), capturing(learning_rate=1e-4), random_sample(3).pack()
    tensor = guarded._update.state[forgotten]
    kept = tensor.clone()
    monkeypatch.setattr(cuda_graph, "capture", lambda steps: [lambda s=s: s() or tensor.copy_(kept) for s in steps])
    report, *payloads = guarded.train(3, Progress(), sample)
    assert tuple(payloads) == eager.train(3, Progress(), sample)[1:]
    assert len(report.notices) == 1 and "disagrees" in report.notices[0]
    assert guarded.train(3, Progress(), sample)[0].notices == ()


class Devices(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = (
            None if "fused_adamw" in str(operation) else operation(*args, **kwargs or {})
        )  # meta has no such kernel
        self.seen |= {
            x.device.type for x in tree_leaves((args, kwargs, result)) if isinstance(x, torch.Tensor) and x.ndim
        }
        return result


@pytest.mark.parametrize("network", NETWORKS)
def test_an_update_reads_no_value_and_keeps_every_tensor_on_the_device(network):
    """Tensors on `meta` have no values, so any wait for one raises."""
    settings, meta = (
        LearnerSettings(batch_size=16, max_grad_norm=1, consistent=True, action_gap=0.5),
        torch.device("meta"),
    )
    blueprint = Blueprint(NetworkSettings(**{"layers": (8, 8)} | network))
    networks, objective = _build(GRID_TASK, blueprint, settings, ReturnScaler(), meta)
    shapes = [(1, 16), (16,), (16,), (16,), (3, 32), (1, 16)]
    dtypes = [torch.int64, *[torch.float32] * 3, torch.bool, torch.bool]
    fields = [torch.empty(2, *shape, dtype=dtype, device=meta) for shape, dtype in zip(shapes, dtypes, strict=True)]
    with torch.no_grad(), Devices() as devices:
        batches = Batch(*fields, objective.prepare([torch.empty(2, 32, 4, device=meta)]))
        update = Update(networks, objective, settings)
        fits = cuda_graph.step_eagerly(update, batches, torch.empty(2, 4, device=meta), ())
    assert (fits.shape, devices.seen) == ((2, 3, 16), {"meta"})


def overlapped_and_in_turn(**settings):
    """What two equal learners give for the same rounds."""
    samples, scales = [random_sample(19, number=number).pack() for number in range(3)], {"scale_returns": True}
    ahead, in_turn = (make(**scales, **settings) for _ in range(2))
    for sample in samples:
        ahead.begin_round(99, Progress(), sample)
    both = [ahead.finish_round() for _ in samples], [in_turn.train(99, Progress(), sample) for sample in samples]
    return [[(report.version, report.metrics, *payloads) for report, *payloads in results] for results in both]


@pytest.mark.parametrize("network", [{}, {"noise": 0.5}])
def test_a_round_gives_the_same_whether_or_not_later_ones_have_begun(network):
    overlapped, in_turn = overlapped_and_in_turn(network=network)
    assert overlapped == in_turn


@pytest.mark.parametrize("method", ["finish_round", "policy", "get_state"])
def test_nothing_is_given_out_after_a_round_that_diverged(method):
    learner, sample = make(), random_sample()
    sample.rows.view(np.float32)[0, 0, RETURN] = np.inf
    learner.begin_round(1, Progress(), sample.pack())
    with pytest.raises(DivergedError):
        getattr(learner, method)()
