import warnings

import pytest
import torch

from flappy_core.errors import InputError
from learner.devices import pick_device


def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def old_driver(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("the driver is too old", stacklevel=1))


def no_kernels(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no kernel image is available\nCompile with more flags")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)


@pytest.mark.parametrize(
    ("machine", "cause", "lines"),
    [(no_gpu, "finds no CUDA GPU", 0), (old_driver, "too old", 1), (no_kernels, "(no kernel image is available)", 1)],
)
def test_a_gpu_that_cannot_be_used_is_named_in_one_line(monkeypatch, machine, cause, lines):
    machine(monkeypatch)
    said = []
    assert pick_device("auto", said.append).type == "cpu"
    assert [cause in line for line in said] == [True] * lines
    with pytest.raises(InputError) as refusal:
        pick_device("cuda", said.append)
    assert cause in str(refusal.value)
