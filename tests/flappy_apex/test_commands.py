import json
import shutil
import sys

import gymnasium
import pytest

import flappy_apex
from flappy_apex import cli
from tests.support import FLAPPY, needs_ple, run


@pytest.fixture
def command(capsys):
    def call(*arguments, status=0):
        assert cli.run([*map(str, arguments), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return call


def test_evaluate_is_seeded_and_takes_a_run_or_a_file(command, proved_run):
    harder = ("--pipe-gap", 66, "--episodes", 20)
    scores = command("evaluate", proved_run.path, *harder)
    assert scores["min"] <= scores["median"] <= scores["max"] and scores["std"] > 0 and scores["episodes"] == 20
    assert scores == command("evaluate", proved_run.path / "policy.msgpack", *harder)
    assert scores != command("evaluate", proved_run.path, *harder, "--seed", 1)
    assert command("evaluate", proved_run.path, "--max-score", 50)["mean"] == 50


@needs_ple
def test_both_engines_give_the_same_scores(proved_run):
    fast, real = (flappy_apex.evaluate(proved_run, 10, engine=e, pipe_gap=75, max_score=50) for e in ("fast", "ple"))
    assert fast == real


def test_a_refutation_replays_in_evaluate_and_in_gymnasium(command, proved_run, tmp_path):
    assert command("prove", proved_run.path)["proved"] is True
    policy = shutil.copy(proved_run.path / "policy.msgpack", tmp_path)
    result = command("prove", policy, "--pipe-gap", 70, status=1)
    assert (result["proved"], result["verdict"]) == (False, "refuted")
    replayed = command("evaluate", policy, "--course", result["course_file"])
    assert replayed["crashes"] == 1 and replayed["max"] <= len(result["course"]["gaps"])

    env = gymnasium.make("flappy_apex:FlappyBird-PLE-v0", pipe_gap=70)
    observation, _ = env.reset(options=json.loads((tmp_path / "policy-refutation.json").read_text()))
    total, crashed = 0, False
    while not crashed:
        observation, reward, crashed, _, _ = env.step(proved_run.policy(observation))
        total += reward
    assert total + 5 == replayed["mean"]


def test_a_spent_budget_is_unknown(command, proved_run):
    assert command("prove", proved_run.path, "--max-states", "1e4", status=1)["verdict"] == "unknown"


def test_solve(command):
    result = command("solve", "--width", 256, "--height", 256, "--pipe-gap", 34)
    assert (result["survivable"], result["narrowest_gap"]) == (False, 35)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("evalute x", "Did you mean evaluate?"),
        ("evaluate missing", "No such file"),
        ("evaluate .", "policy.msgpack: No such file"),
        ("evaluate notes.txt", "not a flappy-apex policy"),
        ("evaluate short.msgpack", "cut short"),
        ("evaluate short.msgpack --episodes 0", "--episodes"),
        ("prove short.msgpack --max-state 5", "Did you mean --max-states?"),
        ("solve --height 50", "no room"),
    ],
)
def test_bad_input_gets_one_line(arguments, complaint, tmp_path, proved_run):
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "short.msgpack").write_bytes((proved_run.path / "policy.msgpack").read_bytes()[:900])
    (line,) = run([*FLAPPY, *arguments.split()], status=2).stderr.splitlines()
    assert line.startswith("error: ") and complaint in line


def test_help_loads_nothing_heavy():
    done = run([sys.executable, "-X", "importtime", "-m", "flappy_apex", "train", "--help"])
    assert "--replay.capacity" in done.stdout
    assert not {"ray", "torch", "numba"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
