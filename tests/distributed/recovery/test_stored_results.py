"""Nothing that is done to a run folder makes its best policy worse, or changes what it has reported."""

import ast
import json
import os
import shutil
import signal
import sys

import pytest

import flappy_apex
from distributed.control.evaluation import early_evaluations
from distributed.options.settings_file import read_settings
from flappy_core.errors import InputError
from flappy_core.policy.policy import load_policy
from flappy_games.flappy.level import Level
from flappy_games.flappy.proof.check import check
from tests.support import ROOT, TINY, random_policy, run, summary_of, wait_until

DEFAULT = {"serial": True, "seed": 3, "quiet": True}


def resume(folder, **changes):
    return flappy_apex.train(resume=folder, quiet=True, **changes)


@pytest.mark.slow
def test_random_histories_never_make_the_stored_policy_worse():
    seen = ast.literal_eval(run([sys.executable, "-m", "tests.distributed.recovery.sequences", 0, 5], cwd=ROOT).stdout)
    assert {"resume finished", "resume killed", "resume interrupted", "damage", "delete", "copy", "proof"} <= set(seen)


@pytest.mark.parametrize("lost", [(), ("ledger.msgpack",), ("policy.msgpack",), ("ledger.msgpack", "summary.json")])
def test_falling_back_keeps_a_proved_policy(lost):
    proved = resume(flappy_apex.train(max_updates=100, width=256, height=256, **DEFAULT), max_updates=10**5)
    policy = proved.policy.pack()
    os.truncate(proved.path / "checkpoints/000002/replay-0-0.msgpack", 100)
    for name in lost:
        (proved.path / name).unlink()
    assert (proved.outcome, resume(proved).outcome, load_policy(proved).pack()) == ("proved", "proved", policy)
    assert resume(proved, until="budget", max_updates=300).policy.pack() == policy


def test_a_kill_keeps_the_better_policy_and_the_raised_budget(launch):
    first = flappy_apex.train(env="CartPole-v1", until="budget", max_updates=300, run_dir="run", **DEFAULT)
    process = launch({"resume": "run", "max_updates": 10**7})
    wait_until(lambda: summary_of("run")["outcome"] == "running" and summary_of("run")["best_score"] == 500)
    process.kill()
    process.wait()
    policy = load_policy("run")
    steps = first.summary["steps"] + 2000
    again = resume("run", max_steps=steps)
    assert (again.summary["budget"], again.policy.pack()) == ("max_steps", policy.pack())


def test_a_finished_runs_figures_stand(proved_run, tiny, tmp_path, capsys):
    for finished in (proved_run, tiny()):
        copy = shutil.copytree(finished, tmp_path / finished.outcome)
        again = flappy_apex.train(resume=copy, actors=2)
        assert again.summary == summary_of(copy) == summary_of(finished) | {"policy": str(copy / "policy.msgpack")}
        assert again.metrics() == finished.metrics()
        assert f"after {finished.summary['wall_seconds']:.1f} s" in capsys.readouterr().out


@pytest.mark.parametrize("released", [False, True])
def test_a_run_killed_before_its_first_checkpoint_resumes(launch, tmp_path, released):
    process = launch(TINY | {"max_updates": 10**7, "run_dir": "run"})
    wait_until(lambda: summary_of("run")["updates"])
    process.kill()
    process.wait()
    if released:
        (tmp_path / "run/ledger.msgpack").unlink()
    policy = load_policy("run")
    again = resume("run", max_updates=8)
    assert (again.summary["updates"], again.summary["seed"], again.policy.pack()) == (8, 7, policy.pack())


def test_a_policy_is_ranked_even_if_its_check_is_cut_off(monkeypatch):
    def endless_check(policy, level, max_states, rng):
        if max_states == 1:  # only to load the kernels
            return
        signal.raise_signal(signal.SIGINT)
        while True:
            yield 0.0

    monkeypatch.setattr("flappy_games.flappy.proof.check.check", endless_check)
    with pytest.raises(KeyboardInterrupt):
        flappy_apex.train(run_dir="run", evaluation={"every": 1024}, **DEFAULT)
    summary = summary_of("run")
    assert (summary["outcome"], summary["updates"], load_policy("run").updates) == ("interrupted", 1024, 1024)
    assert summary["best_score"] > 100 and summary["best_score_cap"] == 200


def test_a_lower_target_is_met_by_the_stored_policy_rather_than_a_worse_one(tiny):
    first = flappy_apex.train(until="budget", max_updates=1024, **DEFAULT)
    policy = first.policy.pack()
    again = resume(first, target_score=3, max_updates=10**5)
    assert (again.outcome, again.summary["updates"], again.policy.pack()) == ("solved", 1024, policy)


def test_the_default_run_scores_every_evaluation_from_the_start(proved_run):
    rows = [row for row in proved_run.metrics() if row["kind"] == "evaluation"]
    assert [row["policy_updates"] for row in rows][:6] == [*early_evaluations(512), 512] == [0, 32, 64, 128, 256, 512]
    assert {row["score_cap"] for row in rows} == {200} and rows[0]["score"] < 1 and rows[-1]["score"] == 200


def test_settings_that_were_refused_do_not_stand(tiny, monkeypatch):
    first = tiny()
    with monkeypatch.context() as patch, pytest.raises(InputError, match="no CUDA GPU"):
        patch.setattr("torch.cuda.is_available", lambda: False)
        resume(first, device="cuda", max_updates=80)
    assert summary_of(first)["best_updates"] == first.summary["best_updates"]
    assert read_settings(first.path / "config.yaml")["device"] == "auto"
    assert resume(first).summary == first.summary


def test_stored_json_has_no_nan(tiny, monkeypatch):
    monkeypatch.setattr(
        "distributed.monitoring.recording.Tally.row", lambda *_: {"mean_q": float("nan"), "a": {"b": 1e999}}
    )
    for line in (tiny().path / "metrics.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_a_ray_jobs_run_outlives_its_folder(tiny, tmp_path, monkeypatch):
    (job := tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1").mkdir(parents=True)
    shutil.copytree(tiny(), job / "brought")
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    monkeypatch.chdir(job)
    assert tiny(run_dir=None).path.parent == home / "runs"
    assert tiny(run_dir="mine", mirror="backup").path == home / "mine" and summary_of(home / "backup")["updates"] == 40
    assert resume("brought", max_updates=50).path == home / "brought"


def test_a_stored_proof_that_does_not_hold_is_dropped(proved_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(
        "flappy_games.flappy.proof.check.check", lambda policy, *_, **__: check(policy, Level(pipe_gap=60), 10**9)
    )
    again = flappy_apex.train(resume=shutil.copytree(proved_run, "copy"), max_updates=proved_run.summary["updates"])
    assert (again.outcome, again.summary["proof"]) == ("budget", None) and "no longer holds" in capsys.readouterr().out


def test_a_folder_of_the_users_own_is_not_resumed_into(tmp_path):
    (tmp_path / "config.yaml").write_text(mine := "# my notes\nserial: true\n")
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="not a run folder"):
        resume(".")
    assert (tmp_path / "config.yaml").read_text() == mine


def test_another_games_policy_in_the_folder_is_named_and_left_alone(tiny):
    (policy := random_policy(pipe_gap=90)).save((folder := tiny().path) / "policy.msgpack")
    with pytest.raises(InputError, match=r"policy\.msgpack is a policy for another game"):
        resume(folder, max_updates=80)
    assert load_policy(folder).pack() == policy.pack()


def test_a_users_environment_is_not_evaluated_before_training(tiny):
    assert next(row for row in tiny(env="CartPole-v1").metrics() if "score" in row)["policy_updates"] == 16
