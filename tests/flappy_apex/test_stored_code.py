"""Code that came with a policy, a run or a sweep runs only if the user names it."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

import flappy_apex
from tests.support import TINY, environment, flags, run, starts_ray, summary_of

ENV = "theirs.mod:Pole-v9"
MODULE = """
import gymnasium
open("ran", "w").close()
gymnasium.register("Pole-v9", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=20)
"""
SCRIPT = Path(sys.executable).with_name("flappy")  # unlike `python -m`, it does not import from the current folder


def flappy(*arguments, status=0, user="me"):
    return run([SCRIPT, *arguments], status, env=environment(XDG_STATE_HOME=Path.cwd() / f".{user}"))


@pytest.fixture(scope="module")
def their_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("theirs"))
        Path("theirs").mkdir()
        Path("theirs/mod.py").write_text(MODULE)
        hints = flappy("train", *flags(TINY), "--env", ENV, "--run-dir", "run", user="them").stdout
        assert f"flappy evaluate run --env {ENV}\n" in hints and f"--resume run --env {ENV} " in hints
        Path("sweep").mkdir()
        Path("sweep/sweep.json").write_text(json.dumps({"base": {"env": ENV}, "points": [{}], "seeds": 1}))
    return folder


@pytest.fixture
def there(their_folder, monkeypatch, request):
    """Gives the name of a user who has not been here before."""
    monkeypatch.chdir(their_folder)
    Path("ran").unlink(missing_ok=True)
    return str(abs(hash(request.node.name)))


@pytest.mark.parametrize(
    "command",
    [
        "evaluate run --episodes 2",
        "watch run --out pole.gif --seconds 1",
        "train --resume run --max-updates 48",
        "train --config run/config.yaml",
    ],
)
def test_it_is_refused_with_the_command_that_would_run_it(there, command):
    (line,) = flappy(*command.split(), status=2, user=there).stderr.splitlines()
    assert not Path("ran").exists()
    assert line.endswith(f"run: flappy {command} --env {ENV}")
    flappy(*shlex.split(line.partition("run: flappy")[2]), user=there)
    assert Path("ran").exists()


def test_sweeps_and_python_refuse_too_and_other_commands_need_no_code(there):
    assert f"--resume sweep --env {ENV}" in flappy("sweep", "--resume", "sweep", status=2, user=there).stderr
    with pytest.raises(flappy_apex.InputError, match=f"pass env='{ENV}'"):
        flappy_apex.evaluate("run")
    flappy("export", "run", user=there)
    flappy("report", "run", user=there)
    assert not Path("ran").exists()


def test_code_that_the_user_named_before_needs_no_repeating_until_it_changes(there):
    flappy("evaluate", "run", "--episodes", 2, user="them")
    Path("theirs/__init__.py").write_text("")
    try:
        flappy("evaluate", "run", status=2, user="them")
    finally:
        os.remove("theirs/__init__.py")


@starts_ray
def test_rays_processes_import_nothing_from_the_current_folder(tmp_path):
    for name in ("torch", "numba", "random", "actors"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    flappy("train", *flags(TINY | {"serial": False, "actors": 1, "shards": 1}), "--run-dir", "run")
    assert summary_of("run")["updates"] == 40 and not Path("ran").exists()
