"""What only shows with an environment in a command of its own, or on Ray."""

import json
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.support import FLAPPY, LAUNCH, ROOT, environment, run, starts_ray, summary_of, wait_until

CHILDREN = """
import ctypes, multiprocessing, os, subprocess, time
from tests.flappy_games.gym.toys import Cue
print("imported")

class Parent(Cue):
    def __init__(self):
        print("made")
        ctypes.CDLL(None).printf(b"made in C\\n")
        self.child = subprocess.Popen(["sleep", "999"])
        (forked := multiprocessing.get_context("fork").Process(target=time.sleep, args=[999])).start()
        self.forked = forked
        time.sleep(0.05)
        open("log", "a").write("+")

    def close(self):
        self.child.terminate(), self.child.wait(), self.forked.terminate(), self.forked.join()
        open("log", "a").write("-")
"""
FEW = ["--env", "children:Parent", "--actors", 1, "--shards", 1, "--env-copies", 2, "--run-dir", "run"]


@pytest.fixture(autouse=True)
def with_the_toys(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.mark.parametrize("serial", [True, pytest.param(False, marks=starts_ray)])
def test_children_are_ordinary_every_copy_is_closed_and_printing_stays_out_of_results(serial):
    Path("children.py").write_text(CHILDREN)
    trained = run([*FLAPPY, "train", *FEW, "--max-updates", 16, "--serial", serial])
    assert "made" not in trained.stdout and sorted(Path("log").read_text()) == sorted("+-" * 3)
    if serial:
        done = run([*FLAPPY, "evaluate", "run", "--json", "--episodes", 3])
        assert len(json.loads(done.stdout)["returns"]) == 3
        assert {"imported", "made", "made in C"} == set(done.stderr.splitlines())


def test_a_signal_during_a_step_still_saves_and_closes(launch):
    Path("children.py").write_text(CHILDREN + "    def pay(self, _): return time.sleep(0.01) or 0")
    process = launch({"env": "children:Parent", "serial": True, "env_copies": 2, "run_dir": "run"})
    wait_until(lambda: summary_of("run")["updates"])
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 143 and summary_of("run")["checkpoints"]
    assert Path("log").read_text().count("+") == Path("log").read_text().count("-")


SCRIPT = """
import gymnasium, flappy_apex
from tests.flappy_games.gym.toys import Cue
class Mine(Cue): pass
gymnasium.register("Mine-v0", "__main__:Mine")
flappy_apex.train(env={env}, serial={serial}, actors=1, shards=1, max_updates=16, run_dir="run")
"""


@pytest.mark.parametrize(
    ("env", "serial"), [pytest.param("lambda: gymnasium.make('Mine-v0')", False, marks=starts_ray), ("'Mine-v0'", True)]
)
def test_an_id_from_a_script_trains_and_every_hint_works(env, serial):
    output = run([sys.executable, "-c", SCRIPT.format(env=env, serial=serial)]).stdout
    hints = [shlex.split(line)[1:] for line in output.partition("Next:")[2].splitlines()]
    assert summary_of("run")["restarts"] == 0 and "use Python and give env again" in output
    assert [hint[0] for hint in hints] == ["report", "export"]
    run([*FLAPPY, *hints[1]])


@pytest.mark.parametrize("name", ["learner", "actors"])
def test_a_file_that_hides_one_of_the_packages_is_named(name, tmp_path):
    Path(f"{name}.py").write_text("")
    for command in ([sys.executable, "-c", "from flappy_apex import train"], [*LAUNCH, "--serial"]):
        status = 2 if command[1] == "-m" else 1
        assert f"{tmp_path / name}.py hides" in run(command, status, env=environment()).stderr.splitlines()[-1]
