"""Slow environments, under a clock that only their steps move."""

import numpy as np
import pytest

import flappy_apex
from distributed.monitoring.display import Display
from tests.distributed.rigs import Shuffled, install
from tests.flappy_games.gym.toys import QUICK, Cue, cue_with
from tests.support import saved_tensors


@pytest.fixture
def slow(monkeypatch):
    now = [1000.0]

    def clock():
        now[0] += 1e-6
        return now[0]

    def make(seconds, **changes):
        def pay(self, action):
            now[0] += seconds
            make.steps += 1
            return Cue.pay(self, action)

        return cue_with(pay=pay, **changes)

    make.steps = 0
    monkeypatch.setattr("time.monotonic", clock)
    return make


def test_cue_is_learned_at_40_ms_a_step_within_a_minute_all_told(slow, capsys):
    run = flappy_apex.train(env=slow(0.04), max_seconds=60, **QUICK | {"quiet": False})
    rows, final = run.metrics(), run.summary["final_evaluation"]
    assert 55 < run.summary["wall_seconds"] < 60.5 and final["mean"] >= 9
    assert 10 <= final["episodes"] < 100 and f"over {final['episodes']} games" in capsys.readouterr().out
    assert next(row["steps"] for row in rows if row["updates"]) < 200
    assert (
        flappy_apex.train(resume=run, env=slow(0.04), quiet=True).summary["wall_seconds"] == run.summary["wall_seconds"]
    )


@pytest.mark.parametrize("rounds", [10, 300])
def test_routine_evaluations_take_at_most_about_a_fifth_of_the_steps(slow, rounds):
    summary = flappy_apex.train(env=slow(0, rounds=rounds), max_steps=8000, evaluation={"episodes": 1}, **QUICK).summary
    final = summary["final_evaluation"]["episodes"] * rounds
    assert 0.05 < (slow.steps - summary["steps"] - final) / slow.steps < 0.23


def test_a_run_with_no_time_for_one_game_keeps_its_policy_and_says_so(slow, capsys):
    run = flappy_apex.train(env=slow(0.1, rounds=500), max_seconds=20, **QUICK | {"quiet": False})
    assert run.summary["wall_seconds"] < 21 and run.policy.updates == run.summary["updates"] > 0
    assert run.best_score is None and "over 0 games" in capsys.readouterr().out
    assert flappy_apex.train(resume=run, env=slow(0, rounds=500), max_seconds=99, max_steps=999).best_score > 300


def test_what_is_learned_does_not_depend_on_the_environments_pace(slow):
    runs = [flappy_apex.train(env=slow(seconds), max_steps=3000, max_seconds=None, **QUICK) for seconds in (0, 1)]
    np.testing.assert_equal(*map(saved_tensors, runs))
    assert runs[0].policy.pack() == runs[1].policy.pack()


def test_calls_stay_short_where_roles_overlap(slow, monkeypatch):
    runtime = install(monkeypatch, Shuffled())
    summary = flappy_apex.train(env=slow(1), max_steps=600, max_seconds=None, **QUICK | {"serial": False}).summary
    assert summary["restarts"] == 0 and sum(what == "play" for _, what, _ in runtime.calls) > 500


def test_every_phase_is_announced(monkeypatch):
    phases = []
    monkeypatch.setattr(Display, "phase", lambda _, activity: phases.append(activity.split()[0].strip(",")))
    flappy_apex.train(env=Cue, max_updates=300, **QUICK)
    assert list(dict.fromkeys(phases)) == [
        "Trying",
        "Compiling",
        "Starting",
        "Evaluating",
        "Filling",
        "Training",
        "Saving",
    ]
