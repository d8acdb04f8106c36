"""Code that came with a policy, a run or a sweep runs only if the user names it."""

import json
import os
import shlex
import sys
from contextlib import nullcontext
from dataclasses import replace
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


OWN = """
import torch
from examples.munchausen import munchausen
open("ran", "w").close()
def wrap(env): return env
def encoder(space): return torch.nn.Flatten()
"""
NAMED = {"wrappers": ["own:wrap"], "encoder": "own:encoder", "loss": "own:munchausen"}


def test_wrappers_encoders_and_losses_follow_the_same_rule(monkeypatch, tmp_path):
    Path("own.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    flappy_apex.train(env="CartPole-v1", run_dir="run", quiet=True, **TINY | NAMED)
    del sys.modules["own"]
    os.remove("ran")
    for command, needed in {
        "evaluate run": "--wrapper own:wrap",
        "train --resume run": "--wrapper own:wrap --encoder own:encoder --loss own:munchausen",
        "train --resume run --wrapper own:wrap --encoder own:encoder": "--loss own:munchausen",
        "train --config run/config.yaml --loss none": "--wrapper own:wrap --encoder own:encoder",
        "train --init-from run": "--wrapper own:wrap --encoder own:encoder",
    }.items():
        assert flappy(*command.split(), status=2, user=hash(command)).stderr.endswith(f"flappy {command} {needed}\n")
        assert not Path("ran").exists()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    with pytest.raises(flappy_apex.InputError, match="pass wrappers="):
        flappy_apex.evaluate("run")
    flappy_apex.evaluate("run", wrappers="own:wrap")
    assert flappy_apex.evaluate("run").episodes == 100 and Path("ran").exists()
    del sys.modules["own"]


@pytest.mark.parametrize("package", [False, True])
def test_a_folder_of_the_same_name_elsewhere_on_the_path_hides_nothing(monkeypatch, package):
    for folder in ("theirs", "elsewhere/theirs"):
        Path(folder).mkdir(parents=True)
    Path("theirs/mod.py").write_text(MODULE + "def wrap(env): return env")
    if package:
        Path("theirs/__init__.py").touch()
    monkeypatch.setenv("PYTHONPATH", str(Path("elsewhere").absolute()))
    flappy("train", *flags(TINY), "--env", ENV, "--wrapper", "theirs.mod:wrap", "--run-dir", "run")
    flappy("evaluate", "run", "--episodes", 2)
    assert "If you trust" in flappy("evaluate", "run", status=2, user="another").stderr
    shipped = "import_users_module('theirs.mod'); print(paths_to_ship(['theirs.mod'])[-1])"
    imports = "from flappy_core.user_code import *; from distributed.runtimes.on_ray.shipping import *"
    assert run([sys.executable, "-Pc", f"{imports}; {shipped}"]).stdout.strip() == str(Path("theirs").absolute())


@pytest.mark.parametrize("flag", ["--env", "--wrapper"])
def test_a_module_that_an_installed_one_hides_is_said_to_be(flag):
    Path("csv.py").write_text("def make(env=None): return env")
    assert "csv.py hides csv.py" in flappy("train", "--env", "CartPole-v1", flag, "csv:make", status=2).stderr


@pytest.mark.parametrize(
    ("wrapper", "runs"),
    [("gymnasium.wrappers:RecordEpisodeStatistics", True), ("builtins:print", False), ("pytest:main", False)],
)
def test_a_stored_file_cannot_pick_a_function_from_an_installed_package(tiny, wrapper, runs):
    policy = tiny(env="CartPole-v1").policy
    policy = replace(policy, game=policy.game | {"wrappers": [wrapper]})
    with nullcontext() if runs else pytest.raises(flappy_apex.InputError, match="If you trust that code"):
        assert flappy_apex.evaluate(policy, 3).episodes == 3
