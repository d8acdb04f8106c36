from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from distributed.monitoring.display import best_score
from flappy_core.messages import EvaluationRequest
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_games.scoring import Results, Scorer, play_games
from tests.flappy_games.gym.toys import cue_with
from tests.support import CountingEngine, a_game, evaluated, random_policy, summary_of


def played(policy, engine, *limits, **named):
    list(play_games(policy, engine, results := Results(), *limits, **named))
    return results.statistics()


def test_each_game_counts_once_up_to_its_limit():
    policy = Policy.of_layers((Layer.of([[0, 0, 0], [0, 0, 1]]),))
    scores = played(policy, CountingEngine([1, 3, 50]), max_score=20, max_steps=None)
    assert scores == {
        "mean": pytest.approx((1 + 6 + 21) / 3),
        "std": pytest.approx(8.4984, abs=1e-4),
        "median": 6,
        "min": 1,
        "max": 21,
        "episodes": 3,
        "crashes": 2,
    }
    assert played(policy, CountingEngine([1, 3, 50]), max_score=None, max_steps=4)["max"] == 10


@pytest.mark.parametrize(("needed", "best"), [(1505, 3000), (1506, 32)])
def test_long_games_stop_once_the_needed_mean_is_out_of_reach(needed, best):
    policy, engine = (
        Policy.of_layers((Layer.of([[0, 0, 0], [0, 0, 1]]),)),
        CountingEngine([10, 10**6], lambda t: 1 + 0 * t),
    )
    assert played(policy, engine, 3000, None, needed)["max"] == best


def test_short_games_give_a_score_and_whole_ones_decide_the_target(proved_run):
    short = EvaluationRequest("rank", cap=200, target=990)
    easy, hard = (evaluated(proved_run.policy, a_game(pipe_gap=gap), short) for gap in (100, 70))
    assert (easy.scores["mean"], easy.solved) == (200, True)
    assert 0 < hard.scores["mean"] < 200 and not hard.solved


def test_every_policy_is_ranked_in_the_same_games_and_reported_in_others(proved_run):
    def scores(purpose, updates):
        policy = replace(proved_run.policy, updates=updates)
        return evaluated(policy, a_game(pipe_gap=70), EvaluationRequest(purpose)).scores

    assert scores("rank", 1) == scores("rank", 2) != scores("report", 1)


@pytest.mark.parametrize(("means", "solved"), [([9, 10, 10], True), ([9, 9], False), ([10, 9], False), ([7], False)])
def test_hard_ranking_games_do_not_keep_a_policy_from_solving(monkeypatch, means, solved):
    def scripted(_, policy, match, results, in_turn):
        for score in means.pop(0) + np.repeat([-10, 10], 50):
            results.add(score, 1, True, False)
        results.mean = round(results.mean)
        yield 0.0

    monkeypatch.setattr(Scorer, "play", scripted)
    assert (evaluated(random_policy(), a_game(), EvaluationRequest("rank", target=10)).solved, means) == (solved, [])


def times_solved(pay, tries):
    game = a_game(env=cue_with(rounds=1, pay=lambda self, _: pay(self.np_random)))
    policy = Policy.of_layers((Layer.of([[0, 0, 0], [0, 0, 1]]),))
    request = EvaluationRequest("rank", target=0, steps=64)
    return sum(evaluated(policy, game, request, number).solved for number in range(tries))


@pytest.mark.parametrize(("mean", "least", "most"), [(-0.3, 0, 0), (-0.01, 0, 1), (0.5, 20, 30)])
def test_noisy_scores_do_not_solve_by_luck(mean, least, most):
    assert (
        least <= times_solved(lambda rng: rng.normal(mean, 3), 30) <= most
    )  # 100 games alone pass the weakest 5 times


def test_a_rare_disaster_seldom_goes_unnoticed():
    """As an Acrobot that sometimes never gets up: the mean is -2.5, and that of the other games is 3.6."""
    assert times_solved(lambda rng: -400 if rng.random() < 0.015 else rng.normal(3.6, 20), 100) <= 5


def test_the_score_of_games_cut_short_says_so_until_whole_ones_replace_it(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("distributed.control.coordinator._SUMMARY_SECONDS", 0)
    shown = set()
    values = {"evaluation.share": 0.1, "evaluation.every": 8, "max_updates": 200, "run_dir": tmp_path / "run"}
    run = tiny(values, env="MountainCar-v0", callback=lambda _: shown.add(best_score(summary_of(tmp_path / "run"))))
    assert "-64 in 64 steps" in shown and best_score(run.summary) == "-200.0"


@pytest.fixture
def slow_games(monkeypatch):
    """On a clock of its own, each step of each game takes a millisecond."""
    clock, act = SimpleNamespace(now=0.0), Policy.act

    def slowly(policy, observations, masks):
        clock.now += len(observations) / 1000
        return act(policy, observations, masks)

    monkeypatch.setattr(Policy, "act", slowly)
    for module in ("actors.evaluator", "flappy_games.scoring"):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(monotonic=lambda: clock.now))


def test_trying_for_the_target_keeps_to_its_time(proved_run, slow_games):
    result = evaluated(proved_run.policy, a_game(), EvaluationRequest("rank", cap=2, target=990, seconds=5))
    assert (result.scores["mean"], result.solved) == (2, False) and result.seconds < 30


def test_a_final_score_rests_on_fewer_games_where_all_would_not_end_in_time(proved_run, tiny, slow_games):
    run = tiny(
        {"evaluation.episodes": 20, "network.layers": [64, 64]},
        init_from=proved_run.path,
        max_updates=1,
        max_seconds=200,
    )
    assert 2 <= run.summary["final_evaluation"]["episodes"] < 20
