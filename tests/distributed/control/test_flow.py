import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from distributed.control.flow import Limiter
from distributed.runtimes.runtime import RoleDiedError
from tests.distributed.rigs import Shuffled, install


@given(st.floats(0.01, 100), st.integers(1, 5000), st.integers(1, 5000), st.integers(1, 5000), st.randoms())
def test_one_side_can_always_go_and_credit_stays_bounded(ratio, warmup, message, round_, rng):
    limiter, stored, restarts = Limiter(ratio, warmup, headroom=round_), 0, 0
    for _ in range(100):
        moves = ["insert"] * limiter.may_insert(stored) + ["sample"] * limiter.may_sample(stored)
        if rng.choice(moves) == "insert":
            limiter.grant_insert(message)
            limiter.settle_insert(message, message, stored)
            stored += message
        else:
            limiter.grant_sample(round_)
        assert -round_ <= limiter.credit <= round_ + (1 + restarts) * message * ratio + 1e-6
        if rng.random() < 0.05:  # every shard restarts, and the message that ends the new warm-up earns some credit
            stored, restarts = 0, restarts + 1


def test_a_limiter_that_would_deadlock_is_refused():
    with pytest.raises(ValueError, match="neither side"):
        Limiter(0, 10, 10)


@pytest.mark.parametrize("slow", ["actor", "learner", "replay"])
@pytest.mark.parametrize("ratio", [0.5, 4])
def test_the_ratio_holds_whichever_side_is_slow(tiny, monkeypatch, slow, ratio):
    install(monkeypatch, Shuffled({slow: 0.02}))
    summary = tiny({"flow.samples_per_insert": ratio, "evaluation.every": 999}, serial=False, max_updates=800).summary
    assert summary["transitions_trained"] / (summary["transitions_inserted"] - 300) == pytest.approx(ratio, rel=0.1)


def test_a_stalled_learner_stops_the_actors(tiny, monkeypatch):
    runtime, polls = install(monkeypatch, Shuffled()), []
    wait = runtime.wait

    def stalling(seconds):
        if any(what == "train" for _, what, _ in runtime.calls):
            polls.append(len(runtime.calls))
            runtime.pace["learner"] = len(polls) > 500
        return wait(0)

    runtime.wait = stalling
    tiny(serial=False, max_updates=200)
    assert polls[100] == polls[499]
    assert runtime.most_queued <= 16


def test_messages_shrink_to_fit_a_small_replay(tiny):
    small = {"replay.capacity": 64, "replay.warmup": 64, "actor.games": 256, "flow.message": 8192, "flow.round": 64}
    summary = tiny(small, max_updates=100).summary
    assert summary["transitions_inserted"] == pytest.approx(64 + 100 * 32 / 4, abs=32)


def test_every_actor_feeds_every_shard(tiny, monkeypatch):
    runtime = install(monkeypatch, Shuffled())
    runtime.parallelism = 0
    runtime.start = super(Shuffled, runtime).start
    tiny(actors=4, max_updates=200)
    names = [name for name, what, _ in runtime.calls if what in ("play", "insert")]
    assert len(set(zip(names[::2], names[1::2], strict=True))) == 4 * 2


@pytest.mark.parametrize("lead", [24, None])
def test_the_learner_waits_for_an_evaluation_that_is_overdue(tiny, monkeypatch, lead):
    install(monkeypatch, Shuffled({"evaluator": 0.002}))
    rows = tiny({"evaluation.lead": lead}, serial=False, max_updates=400).metrics()
    ahead = max(row["updates"] - row["policy_updates"] for row in rows if "score" in row)
    assert ahead <= 24 + 8 if lead else ahead > 100


@pytest.mark.filterwarnings("ignore:restarting learner")
@pytest.mark.parametrize("kills", [0, 3])
def test_a_gpu_is_given_the_next_round_before_the_last_ones_results_are_fetched(tiny, monkeypatch, kills):
    def meddle(_, what):
        return str(what).endswith("_round") and next(halves) in (9, 20, 31)[:kills] and RoleDiedError("killed")

    halves, runtime = itertools.count(), install(monkeypatch, Shuffled({"learner": 0.1}, meddle))
    monkeypatch.setattr("learner.learner.device_name", lambda _: "a GPU")
    summary = tiny({"evaluation.every": 999}, serial=False, max_updates=403).summary
    assert (summary["updates"], summary["restarts"]) == (403, kills)
    order = "".join(what[0] for _, what, _ in runtime.calls if str(what).endswith("_round"))
    assert kills or order.count("b") == order.count("f") > 45
    begun_ahead = [order[:end].count("b") - order[:end].count("f") for end, what in enumerate(order) if what == "f"]
    assert kills or sum(ahead > 1 for ahead in begun_ahead) > 40
