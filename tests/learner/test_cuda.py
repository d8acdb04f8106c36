"""`make gpu-check` runs these. They need no Ray."""

import numpy as np
import pytest
import torch
from torch import nn

import flappy_apex
from flappy_core.messages import Priorities, Progress
from learner import cuda_graph
from learner.update import Update
from tests.learner.test_cuda_graph import overlapped_and_in_turn, squared
from tests.learner.test_learner import NETWORKS, make, random_sample, tensors
from tests.learner.test_users_code import Computes, Counts, Everything, tried
from tests.support import saved_tensors

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("settings", [{}, {"double": False, "amsgrad": True, "weight_decay": 0.1, "cuda_graph": False}])
def test_a_gpu_gives_the_cpus_errors_and_a_state_that_the_cpu_takes(network, settings, monkeypatch):
    def same_noise(size, device):
        return torch.arange(size, device=device).sin()

    monkeypatch.setattr(torch, "randn", same_noise)
    on_gpu, on_cpu = (make(network=network, device=name, learning_rate=1e-3, **settings) for name in ("cuda", "cpu"))
    for number, batches in enumerate((4, 19, 1)):
        sample = random_sample(batches, number=number).pack()
        ours, theirs = (learner.train(batches, Progress(), sample) for learner in (on_gpu, on_cpu))
        np.testing.assert_allclose(*(Priorities.unpack(one[2]).priorities for one in (ours, theirs)), atol=5e-3)
        assert (ours[0].device, ours[0].notices) == (torch.cuda.get_device_name(), ())
    assert isinstance(on_gpu._stepper, cuda_graph.Replayed) == settings.get("cuda_graph", True)
    on_cpu.set_state(on_gpu.get_state())
    assert on_cpu.get_state() == on_gpu.get_state()


@pytest.mark.parametrize("network", [{}, {"atoms": 7, "noise": 0.5, "dueling": "max"}])
def test_a_rounds_updates_never_wait_for_the_gpu(network):
    learner, sample = make(network=network, device="cuda"), random_sample(40)
    learner.train(40, Progress(), sample.pack())
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.begin_round(40, Progress(), sample.pack())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.isfinite(Priorities.unpack(learner.finish_round()[2]).priorities).sum() == 40 * 16


@pytest.mark.parametrize("network", [{}, {"noise": 0.5}])
def test_a_round_gives_the_same_whether_or_not_later_ones_have_begun(network):
    overlapped, in_turn = overlapped_and_in_turn(network=network, device="cuda")
    assert overlapped == in_turn


@pytest.mark.parametrize(
    "code",
    [
        {"encoder": Everything, "noise": 0.5, "layers": (8,)},
        {"encoder": lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5), Counts())},
        {"loss": squared, "layers": (8,)},
    ],
)
def test_a_users_captured_code_follows_the_eager_one_as_noise_and_units_change(code):
    settings = {"blueprint": tried(**code), "device": "cuda", "learning_rate": 1e-4, "scale_returns": True}
    captured, eager = make(**settings), make(**settings, cuda_graph=False)
    for number in range(3):
        sample = random_sample(19, number=number).pack()
        ours, theirs = (learner.train(19, Progress(), sample) for learner in (captured, eager))
        assert ours[0].notices == ()
        np.testing.assert_allclose(*(Priorities.unpack(one[2]).priorities for one in (ours, theirs)), atol=2e-3)


def test_an_encoder_that_draws_on_the_cpu_is_not_captured():
    learner = make(blueprint=tried(lambda: Computes(lambda x: x)), device="cuda")
    learner._networks.training.encoder.function = lambda x: x * (torch.rand(()) > 1e-9)
    (notice,) = learner.train(3, Progress(), random_sample(3).pack())[0].notices
    assert "draws on the CPU" in notice


@pytest.mark.parametrize("wait", [lambda fit: fit.errors.sum().item(), lambda _: torch.cuda.synchronize()])
def test_an_update_that_cannot_be_captured_runs_eagerly_and_says_so(monkeypatch, wait):
    def waits(self, *arguments, update=Update.__call__):
        wait(fit := update(self, *arguments))
        return fit

    monkeypatch.setattr(Update, "__call__", waits)
    guarded, eager, sample = make(device="cuda"), make(device="cuda", cuda_graph=False), random_sample(5).pack()
    (notice,) = guarded.train(5, Progress(), sample)[0].notices
    eager.train(5, Progress(), sample)
    assert "capturing it failed" in notice and torch.cuda.current_stream() == torch.cuda.default_stream()
    np.testing.assert_equal(tensors(guarded), tensors(eager))
    assert torch.randn(1000, device="cuda").std() > 0.5  # the caller's own torch still works
    assert make(device="cuda", cuda_graph=False, network={"noise": 0.5}).train(5, Progress(), sample)[0].updates == 5


def test_a_serial_run_is_proved_on_the_gpu(capsys):
    run = flappy_apex.train(serial=True, seed=1)
    assert (run.outcome, run.summary["device"]) == ("proved", torch.cuda.get_device_name())
    assert torch.cuda.get_device_name() in capsys.readouterr().out


@pytest.mark.parametrize("changes", [{}, {"network.noise": 0.5}, {"network.atoms": 11}, {"view": "pixels"}])
def test_two_halves_give_exactly_the_whole_and_a_cpu_goes_on(tiny, changes):
    whole = tiny(changes, device="cuda", max_updates=122)
    halves = flappy_apex.train(resume=tiny(changes, device="cuda", max_updates=61), max_updates=122, quiet=True)
    np.testing.assert_equal(saved_tensors(halves), saved_tensors(whole))
    later = flappy_apex.train(resume=halves, device="cpu", max_updates=150, quiet=True)
    assert (later.summary["updates"], later.summary["device"]) == (150, "CPU")
