import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.actor import Actor
from actors.choosing import choose
from actors.exploration import epsilon
from actors.n_step import NStepBuffer
from actors.settings import ActorSettings, ExplorationSettings
from flappy_core.codec import pack
from flappy_core.messages import Progress, Transitions
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy
from flappy_core.spec import ObservationSpec
from flappy_core.transitions import as_records
from flappy_games.flappy.engine import FlappyEngine
from flappy_games.flappy.level import Level
from tests.support import ACTION, DISCOUNT, RETURN, CountingEngine, a_game, played_on, random_policy, seed, to_table

GREEDY = ExplorationSettings(base=0)
# Q is the step's number for action 1, and -1 for action 0.
STEP_VALUES = Policy.of_layers((Layer.of([[0, 0, -1], [0, 1, 0]]),)).pack()


def counted(lengths, steps, messages=1, **settings):
    """Transitions, priorities and reports from an actor on counting games."""
    place = {"index": 0, "actors": 1, "games": len(lengths), "steps": steps, "seed": seed()}
    actor = Actor(played_on(CountingEngine(lengths)), ActorSettings(**{"discount": 0.5} | settings), GREEDY, **place)
    reports, payloads = zip(*(actor.play(STEP_VALUES, Progress()) for _ in range(messages)), strict=True)
    sent = [Transitions.unpack(payload) for payload in payloads]
    return np.concatenate([to_table(t.rows) for t in sent]), np.concatenate([t.priorities for t in sent]), reports


def flappy_actor(index=0, exploration=GREEDY, games=16, steps=200, game=None, **settings):
    place = {"index": index, "actors": 8, "games": games, "steps": steps, "seed": seed(index)}
    return Actor(a_game(**game or {}), ActorSettings(**settings), exploration, **place)


def rows_of(actor, policy=None, progress=Progress(), starts=None):  # noqa: B008
    return to_table(Transitions.unpack(actor.play((policy or random_policy()).pack(), progress, starts)[1]).rows)


@pytest.mark.parametrize("length", [1, 2, 3, 4])
def test_every_step_of_an_episode_gives_one_transition(length):
    rows, _, _ = counted([length], steps=12, n_step=3)
    assert rows[:, :2].tolist() == [[step // length, step % length] for step in range(12)]


def test_returns_worked_out_by_hand():
    rows, priorities, _ = counted([4], steps=4, n_step=3)
    assert rows[:, RETURN].tolist() == [1 + 2 / 2 + 3 / 4, 2 + 3 / 2 + 4 / 4, 3 + 4 / 2, 4]
    assert rows[:, DISCOUNT].tolist() == [1 / 8, 0, 0, 0]
    assert rows[:, ACTION].tolist() == [1] * 4
    assert priorities.tolist() == [2.75 + 3 / 8 - 0, 4.5 - 1, 5 - 2, 4 - 3]


def test_a_tail_cut_by_the_time_limit_carries_its_own_discount_and_last_observation():
    rows, priorities, _ = counted([99], steps=4, n_step=3, time_limit=4)
    assert rows[:, DISCOUNT].tolist() == [1 / 8, 1 / 8, 1 / 4, 1 / 2]
    assert rows[:, 2:4].tolist() == [[0, 3], [0, 4], [0, 4], [0, 4]]
    assert priorities[-1] == 4 + 4 / 2 - 3


@given(
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=4),
    n=st.integers(1, 6),
    steps=st.integers(1, 7),
    limit=st.integers(1, 10),
)
def test_transitions_match_a_naive_assembly_and_never_mix_episodes(lengths, n, steps, limit):
    rows, _, _ = counted(lengths, steps, messages=3, n_step=n, time_limit=limit)
    expected = []
    for time in range(3 * steps):
        for game, length in enumerate(lengths):
            episode, step = divmod(time, min(length, limit))
            last = min(step + n, length, limit)
            total = sum((t + 1) * 0.5 ** (t - step) for t in range(step, last))
            name = 1000 * game + episode
            expected.append([name, step, name, last, 1, total, 0 if last == length else 0.5 ** (last - step)])
    assert rows.tolist() == expected


def test_reports_count_whole_episodes():
    _, _, (report,) = counted([4, 3], steps=8, n_step=1)
    assert (report.transitions, report.episodes, report.score_sum, report.length_sum) == (16, 4, 2 * 10 + 2 * 6, 14)


def test_the_ladder_gives_each_actor_its_own_epsilon():
    rates = [epsilon(ExplorationSettings(base=0.4, spread=7), index, 8, Progress()) for index in range(8)]
    assert rates == pytest.approx([0.4 ** (1 + index) for index in range(8)])


@pytest.mark.parametrize(
    ("settings", "progress", "expected"),
    [
        ({"base": 0.4, "spread": 0, "opening": 100}, Progress(25, 0), 0.75),
        ({"base": 0.4, "spread": 0, "opening": 100}, Progress(90, 0), 0.4),
        ({"schedule": "exponential", "decay": 0.5}, Progress(3, 100), 0.125),
        ({"schedule": "exponential", "decay": 0.5}, Progress(30, 0), 0.05),
        ({"schedule": "linear", "end": 0, "horizon": 10, "unit": "episodes"}, Progress(999, 4), 0.6),
        ({"schedule": "linear", "end": 0.2, "horizon": 10}, Progress(11, 0), 0.2),
    ],
)
def test_schedules_follow_the_whole_runs_counts(settings, progress, expected):
    assert epsilon(ExplorationSettings(**settings), 5, 8, progress) == pytest.approx(expected)


def test_an_actor_explores_at_its_rate():
    rows = rows_of(flappy_actor(exploration=ExplorationSettings(base=0.4), games=64))
    assert (rows[:, ACTION] != random_policy()(rows[:, :8])).mean() == pytest.approx(0.2, abs=0.015)


def test_actors_get_different_pipes():
    first, second = (rows_of(flappy_actor(index, steps=1))[:, 3] for index in (0, 1))
    assert (first != second).mean() > 0.8
    assert len(set(first)) > 10


def test_a_share_of_the_games_rehearse_from_given_states():
    state = FlappyEngine(Level(), 1, seed()).state
    state[0, 3] = 123.5  # no played state has a fraction
    rows = rows_of(flappy_actor(rehearsal=0.25), starts=pack(state)).reshape(200, 16, -1)
    assert (rows[:, :, 0] % 1 == 0.5).any(0).tolist() == [True] * 4 + [False] * 12


def test_a_return_stops_before_an_action_that_exploring_chose():
    place = {"index": 0, "actors": 1, "games": 1, "steps": 400, "seed": seed()}
    settings, wild = ActorSettings(n_step=3, discount=0.5, cut_returns=True), ExplorationSettings(base=0.9, spread=0)
    rows = rows_of(Actor(played_on(CountingEngine([999])), settings, wild, **place), Policy.unpack(STEP_VALUES))
    greedy = rows[:, ACTION] == 1
    lengths = 1 + greedy[1:-1] + (greedy[1:-1] & greedy[2:])
    assert (rows[:-2, DISCOUNT] == 0.5**lengths).all() and (rows[:-2, 3] == rows[:-2, 1] + lengths).all()
    assert set(lengths) == {1, 2, 3}


@pytest.mark.parametrize(("cut_loops", "lengths"), [(True, [4, 3, 2, 1, 4]), (False, [4] * 5)])
def test_a_return_stops_where_an_observation_comes_back(cut_loops, lengths):
    path = np.float32([0, 1, 2, 3, 3, 4, 5, 6, 7])[:, None, None]
    buffer = NStepBuffer(5, 1, ObservationSpec.vector(1), n=4, discount=0.5, cut_loops=cut_loops)
    buffer.observations[:], buffer.next_observations[:], buffer.filled = path[:-1], path[1:], 8
    assert as_records(buffer.flush().rows, buffer.record)["discount"].tolist() == [0.5**n for n in lengths]


def test_a_persistent_action_is_held_for_k_steps_with_probability_one_over_k():
    games, held = 100_000, np.zeros((100_000, 2), np.int64)
    values, draws = np.float32([[0], [-np.inf], [0]]).repeat(games, 1), np.random.default_rng(0).random(games)
    chosen = np.zeros(games, np.int64), np.zeros(games, np.float32), np.zeros(games, np.bool_)
    choose(values, draws, 1.0, False, np.ones(games, np.bool_), held, *chosen, np.empty(games, np.float32))
    assert np.bincount(chosen[0]) / games == pytest.approx([0.5, 0, 0.5], abs=0.01)
    assert [(held[:, 1] + 1 >= k).mean() for k in (1, 2, 10)] == pytest.approx([1, 0.5, 0.1], abs=0.01)
    first, still = chosen[0].copy(), held[:, 1] > 0
    choose(values, draws, 0.0, False, np.ones(games, np.bool_), held, *chosen, np.empty(games, np.float32))
    assert (chosen[0] == np.where(still, first, 0)).all()
