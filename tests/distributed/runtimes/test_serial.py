import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import flappy_apex
from flappy_core.errors import InputError
from tests.support import TINY, flags, needs_ple, run, saved_tensors, summary_of, without_phases


def test_a_seed_gives_the_same_weights_and_another_seed_does_not(tiny):
    first, again, other = (saved_tensors(tiny(seed=seed))["online"]["hidden.0.weight"] for seed in (1, 1, 2))
    assert (first == again).all() and (first != other).all()


def test_a_runs_config_repeats_it(tiny):
    first = tiny(seed=None)
    again = flappy_apex.train(config=first.path / "config.yaml", quiet=True)
    assert again.path.parent.name == "runs"
    np.testing.assert_equal(saved_tensors(again), saved_tensors(first))


def test_the_command_fills_the_run_folder_without_ray(tmp_path):
    done = run([sys.executable, "-X", "importtime", "-m", "distributed.launch", *flags(TINY), "--run-dir", "my run"])
    assert "ray" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "max_updates (40) was reached" in done.stdout and "flappy evaluate 'my run'" in done.stdout
    assert "\x1b" not in done.stdout
    names = {"config.yaml", "metrics.jsonl", "policy.msgpack", "checkpoints", "tensorboard", "summary.json", ".lock"}
    assert {path.name for path in (tmp_path / "my run").iterdir()} == names | {"ledger.msgpack"}
    summary = summary_of(tmp_path / "my run")
    assert (summary["outcome"], summary["updates"], summary["transitions_trained"]) == ("budget", 40, 40 * 32)
    assert summary["best_score"] == summary["final_evaluation"]["mean"]
    assert len(summary["workers"]) == 3 + 2 + 2


def test_tensorboard_gets_the_same_metrics(tiny):
    finished = tiny()
    board = EventAccumulator(str(finished.path / "tensorboard")).Reload()
    for name in ("loss", "score"):
        rows = [row for row in finished.metrics() if name in row]
        assert [event.value for event in board.Scalars(name)] == pytest.approx([row[name] for row in rows], rel=1e-5)


@pytest.mark.parametrize(("budget", "limit", "count"), [("max_steps", 1024, "steps"), ("max_episodes", 20, "episodes")])
def test_each_budget_ends_the_run(tiny, budget, limit, count):
    summary = tiny({budget: limit}, max_updates=None).summary
    assert (summary["outcome"], summary["budget"]) == ("budget", budget)
    assert limit <= summary[count] <= limit + 8


def test_a_target_score_ends_the_run_as_solved():
    finished = flappy_apex.train(serial=True, seed=5, target_score=20, quiet=True)
    assert finished.outcome == "solved"
    assert flappy_apex.evaluate(finished, seed=99).mean > 12


def test_the_best_policy_is_kept_and_not_the_last(tiny, monkeypatch):
    means = iter([0, 1, 9, 3, 2, 777])

    def scripted(_, policy, match, results, in_turn):
        results.add(next(means), 1, True, False)
        yield 0.0

    monkeypatch.setattr("flappy_games.scoring.Scorer.play", scripted)
    finished = tiny(max_updates=64)
    assert (finished.policy.updates, finished.best_score) == (32, 777)


def test_a_level_that_cannot_be_survived_trains_for_score(tiny, capsys):
    finished = flappy_apex.train(**TINY | {"until": "proof", "pipe_gap": 50})
    assert "no proof exists" in without_phases(capsys.readouterr().out).splitlines()[0]
    assert finished.summary["until"] == "score"


def test_a_folder_that_holds_a_run_is_never_overwritten(tiny):
    first = tiny()
    before = (first.path / "policy.msgpack").read_bytes()
    with pytest.raises(InputError, match="--resume"):
        tiny(run_dir=first.path, seed=8)
    assert (first.path / "policy.msgpack").read_bytes() == before


@needs_ple
def test_real_ple_gives_the_same_training_as_the_fast_engine(tiny):
    np.testing.assert_equal(saved_tensors(tiny(engine="ple")), saved_tensors(tiny()))
