import pytest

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


@pytest.mark.parametrize(("needed", "best"), [(9, 21), (9.5, 6), (14, 1)])
def test_games_stop_once_the_needed_mean_is_out_of_reach(needed, best):
    policy = Policy((Layer.of([[0, 0, 0], [0, 0, 1]]),))
    assert finish(play_games(policy, CountingEngine([1, 3, 50]), 20, None, needed))["max"] == best


def test_the_final_score_comes_from_other_games_than_the_pick(proved_run):
    def scores(questions):
        evaluator = Evaluator(GameSettings(pipe_gap=70), EvaluationSettings(), seed())
        exam = evaluator.begin(proved_run.policy.pack(), questions)
        while exam is None:
            exam = evaluator.go_on()
        return exam.scores

    assert scores(Questions()) == scores(Questions()) != scores(Questions(held_out=True))
