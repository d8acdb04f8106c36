import contextlib
import itertools
import signal
import subprocess

import psutil
import pytest
from hypothesis import settings

import flappy_apex
from tests.support import LAUNCH, TINY, flags

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def tiny(tmp_path):
    """Trains a tiny serial run with some settings changed."""
    numbers = itertools.count()

    def train(changes=(), **more):
        values = TINY | {"run_dir": tmp_path / f"run{next(numbers)}"} | dict(changes) | more
        return flappy_apex.train(quiet=True, **values)

    return train


@pytest.fixture(scope="session")
def proved_run(tmp_path_factory):
    """A policy trained from nothing, with default settings, until it is proved."""
    return flappy_apex.train(serial=True, seed=3, quiet=True, run_dir=tmp_path_factory.mktemp("proved") / "run")


@pytest.fixture
def launch():
    """Starts the training command in a session of its own, and ends whatever is left of it."""
    started = []

    def start(values, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
        started.append(subprocess.Popen([*LAUNCH, *flags(values)], **pipes | options))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with contextlib.suppress(psutil.Error):
                    member.kill()
        process.communicate()
