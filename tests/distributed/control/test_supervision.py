import random
from unittest.mock import ANY

import numpy as np
import pytest

import flappy_apex
from distributed.runtimes.roles import Role
from distributed.runtimes.runtime import PayloadLostError, RoleDiedError
from flappy_core.codec import unpack
from flappy_core.errors import DivergedError, FlappyError
from tests.distributed.rigs import Shuffled, install
from tests.support import saved_state, saved_tensors, summary_of


def once(victim, method, error, after=3):
    seen = []

    def meddle(name, what):
        if (name, what) == (victim, method):
            seen.append(what)
            return error if len(seen) == after else None

    return meddle


@pytest.mark.parametrize("number", range(8))
def test_random_deaths_and_lost_payloads_never_stop_a_run_or_store_twice(tiny, monkeypatch, number):
    rng = random.Random(number)

    def meddle(name, what):
        if rng.random() < 0.02:
            return (
                rng.choice([RoleDiedError("killed"), PayloadLostError()])
                if what in ("insert", "train", "play")
                else RoleDiedError("killed")
            )

    runtime = install(monkeypatch, Shuffled(meddle=meddle, seed=number))
    summary = tiny({"checkpoint.seconds": 0.1}, serial=False, max_updates=800, shards=1 + number % 3).summary
    assert (summary["outcome"], summary["updates"]) == ("budget", 800)
    starts = [what for _, what, _ in runtime.calls if isinstance(what, Role)]
    assert 1 < len(starts) - (6 + number % 3) <= summary["restarts"]
    inserted = [arguments[0] for _, what, arguments in runtime.calls if what == "insert"]
    assert len(set(inserted)) == len(inserted)
    assert summary["final_evaluation"]["episodes"] == 4


def test_an_actor_comes_back_with_its_epsilon_and_a_fresh_stream(tiny, monkeypatch):
    runtime = install(monkeypatch, Shuffled(meddle=once("actor-1", "play", RoleDiedError("killed"))))
    run = tiny(serial=False, max_updates=200)
    first, second = (what.build() for name, what, _ in runtime.calls if name == "actor-1" and isinstance(what, Role))
    assert (first._engine.observations != second._engine.observations).any()
    assert len({what.label for name, what, _ in runtime.calls if name == "actor-1" and isinstance(what, Role)}) == 1
    assert run.summary["restarts_by_role"] == {"actor-1": 1}


def test_the_learner_comes_back_from_its_latest_state(tiny, monkeypatch):
    monkeypatch.setattr("distributed.recovery.snapshots._SECONDS", 0)
    runtime = install(monkeypatch, Shuffled(meddle=once("learner", "train", RoleDiedError("killed"), after=20)))
    run = tiny(serial=False, max_updates=200)
    assert run.summary["restarts"] == 1
    assert runtime.calls.count(("learner", "set_state", (ANY,))) == 1


def test_a_restarted_learner_counts_as_the_run_does(tiny, monkeypatch):
    monkeypatch.setattr("distributed.recovery.snapshots._SECONDS", 1e9)
    install(monkeypatch, Shuffled(meddle=once("learner", "train", RoleDiedError("killed"), after=20)))
    run = tiny(serial=False, max_updates=200)
    assert (run.summary["restarts"], run.summary["updates"]) == (1, 200)
    assert unpack(saved_state(run)["learner"])["updates"] == 200
    assert max(row.get("policy_updates", 0) for row in run.metrics()) == 200


def test_a_hung_role_is_replaced(tiny, monkeypatch):
    install(monkeypatch, Shuffled(meddle=once("actor-0", "play", "hang", after=1)))
    summary = tiny({"supervision.timeout": 0.5}, serial=False, actors=1).summary
    assert (summary["updates"], summary["restarts_by_role"]) == (40, {"actor-0": 1})


@pytest.mark.parametrize(("victim", "method"), [("actor-2", "play"), ("replay-0", "sample"), ("evaluator", "begin")])
def test_a_role_that_keeps_failing_ends_the_run_with_its_cause(tiny, monkeypatch, tmp_path, victim, method):
    install(monkeypatch, Shuffled(meddle=lambda *call: call == (victim, method) and KeyError("the real cause")))
    with pytest.raises(FlappyError, match=f"{victim} failed 5 times in a row: KeyError: 'the real cause'"):
        tiny(serial=False, max_updates=10**6, run_dir=tmp_path / "run")
    summary = summary_of(tmp_path / "run")
    assert summary["outcome"] == "failed" and "the real cause" in summary["reason"] and summary["checkpoints"]


def test_a_non_finite_loss_leaves_the_last_good_checkpoint(tiny):
    run = tiny()
    before = saved_tensors(run)
    with pytest.raises(DivergedError, match="no longer finite"):
        flappy_apex.train(resume=run, max_updates=999, learner={"learning_rate": 1e30}, quiet=True)
    assert summary_of(run)["outcome"] == "failed"
    np.testing.assert_equal(saved_tensors(run), before)
    assert flappy_apex.train(resume=run, max_updates=80, quiet=True).summary["updates"] == 80
