import pytest

from actors import scoring
from actors.evaluator import Evaluator
from actors.games.settings import GameSettings
from actors.scoring import play_games
from actors.settings import EvaluationSettings
from flappy_apex.evaluation import finish
from flappy_core.messages import Questions
from flappy_core.policy import Layer, Policy
from tests.support import CountingEngine, seed


def test_each_game_counts_once_up_to_its_limit():
    policy = Policy((Layer.of([[0, 0, 0], [0, 0, 1]]),))
    scores = finish(play_games(policy, CountingEngine([1, 3, 50]), max_score=20, max_steps=None))
    assert scores == {
        "mean": pytest.approx((1 + 6 + 21) / 3),
        "std": pytest.approx(8.4984, abs=1e-4),
        "median": 6,
        "min": 1,
        "max": 21,
        "episodes": 3,
        "crashes": 2,
    }
    assert finish(play_games(policy, CountingEngine([1, 3, 50]), max_score=None, max_steps=4))["max"] == 10


@pytest.mark.parametrize(("needed", "best"), [(1505, 3000), (1506, 2048)])
def test_long_games_stop_once_the_needed_mean_is_out_of_reach(needed, best):
    policy, engine = Policy((Layer.of([[0, 0, 0], [0, 0, 1]]),)), CountingEngine([10, 10**6], lambda t: 1 + 0 * t)
    scores = finish(play_games(policy, engine, 3000, None, needed))
    assert (scores["max"], "cut_short" in scores) == (best, best < 3000)


def examine(policy, pipe_gap, questions):
    evaluator = Evaluator(GameSettings(pipe_gap=pipe_gap), EvaluationSettings(), seed())
    exam = evaluator.begin(policy.pack(), questions)
    while exam is None:
        exam = evaluator.go_on()
    return exam


def test_games_that_were_cut_short_give_no_score(proved_run, monkeypatch):
    monkeypatch.setattr(scoring, "_PATIENCE", 0)
    quick = Questions(score=False, target=990)
    assert examine(proved_run.policy, 70, quick).scores is None
    assert examine(proved_run.policy, 70, Questions(target=990)).scores["mean"] < 990
    assert examine(proved_run.policy, 100, quick).solved


def test_the_final_score_comes_from_other_games_than_the_pick(proved_run):
    def scores(questions):
        return examine(proved_run.policy, 70, questions).scores

    assert scores(Questions()) == scores(Questions()) != scores(Questions(held_out=True))
