"""What opening a Ray session does to the driver's process, with a stand-in for `ray.init`."""

import socket
import sys
import threading
from types import SimpleNamespace

import pytest

from distributed.monitoring.display import Display
from distributed.plan import make_plan
from distributed.runtimes.on_ray import connecting, placement
from flappy_core.silence import silence
from tests.support import TINY


@pytest.mark.parametrize("joins", [True, False])
def test_a_library_that_restores_stdout_late_cannot_break_the_display(monkeypatch, joins):
    """numba's colorama notes `sys.stdout` as it begins and puts that back as it ends."""
    noted, threads = [], []

    def init(**_):
        noted.append(sys.stdout)
        threads.extend(set(threading.enumerate()) - before)

    def place(*_):
        sys.stdout = noted[0]
        print("still open")
        raise InterruptedError

    monkeypatch.setattr(sys, "stdout", sys.stdout)
    monkeypatch.setattr(connecting, "_init", init)
    monkeypatch.setattr(placement, "place", place)
    monkeypatch.setattr(socket, "create_connection", lambda *_, **__: SimpleNamespace(close=lambda: None))
    plan = make_plan(TINY | {"serial": False, "address": "127.0.0.1:1" if joins else None}, None, print)
    before = set(threading.enumerate())
    with pytest.raises(InterruptedError):
        connecting.open_ray(plan, True, Display().say)
    assert threads == []


def test_silence_hides_output_and_swaps_no_stream(capfd):
    streams = sys.stdout, sys.stderr
    with silence():
        assert (sys.stdout, sys.stderr) == streams
        print("chatter", file=sys.__stdout__, flush=True)
    assert capfd.readouterr().out == ""
