import numpy as np
import pytest

from flappy_apex import evaluate
from flappy_core.errors import InputError
from flappy_core.masks import best_action
from flappy_core.policy.layers import Layer
from flappy_core.policy.policy import Policy, softmax
from flappy_core.progress import finish
from flappy_games.flappy import rules
from flappy_games.flappy.engine import FlappyEngine
from flappy_games.flappy.level import Level
from flappy_games.flappy.proof import reach
from flappy_games.flappy.proof.check import check
from flappy_games.flappy.proof.rounding import FLAP, GLIDE, Moves
from flappy_games.flappy.proof.velocities import inherited_velocities
from tests.flappy_games.flappy.proof.brute_force import observe, reachable
from tests.support import a_game, needs_ple, random_policy, seed

SMALL = Level(200, 400, 251)  # three different gaps
Y, VELOCITY, DISTANCE, TOP, BOTTOM, _, SECOND_TOP, _, ONE = np.eye(9)


def rule(margin, second=0.0, level=SMALL):
    """Flaps when the bird's next y is less than `margin` above the gap's bottom, shifted by the second gap."""
    lead = Y + VELOCITY - BOTTOM + (margin + 0.25) * ONE + second * (SECOND_TOP - TOP)
    return Policy.of_layers((Layer.of([lead]), Layer.of([[0, 0], [1, 0]])), game=level._asdict())


def with_planted_state(policy, observation, boost):
    """Adds `boost` to flapping in the states with this y, velocity, distance and gap, and changes nothing else."""
    differences = [
        sign * (row - value * ONE) for row, value in zip(np.eye(9)[:4], observation, strict=False) for sign in (1, -1)
    ]
    lead = policy.layers[0].matrix[0]
    features = Layer.of([lead, *differences], [-np.inf] + [0] * 8, [np.inf] + [1] * 8)
    hidden = Layer.of([[1] + [0] * 9, [0] + [-8] * 8 + [1]], [-np.inf, 0])
    return Policy.of_layers((features, hidden, Layer.of([[0, 0, 0], [1, boost, 0]])), game=policy.game)


def verdict(policy, level=SMALL, budget=10**9):
    return finish(check(policy, level, budget))


@pytest.mark.parametrize("level", [SMALL, Level(130, 400, 252)])
@pytest.mark.parametrize(("margin", "second"), [(23, 0), (24, 0), (25, 0), (210, 0), (25, 1), (28, 1)])
def test_agrees_with_brute_force(level, margin, second):
    policy = rule(margin, second, level)
    proof = verdict(policy, level)
    safe = reachable(policy, level, inherited_velocities(level).velocities) is not None
    assert proof.verdict == ("proved" if safe else "refuted")
    assert proof.pipes_seen == 1 + second
    assert safe or evaluate(policy, course=proof.course, max_score=len(proof.course.gaps) + 1).crashes == 1


def test_brute_force_sees_both_verdicts():
    """So that agreeing with it means something."""
    assert [reachable(rule(margin), SMALL, range(-8, 11)) is None for margin in (23, 25)] == [True, False]


@pytest.mark.parametrize("second", [0, 1])
def test_counts_the_states_that_brute_force_reaches(second):
    policy = rule(40, second)
    states = list(reachable(policy, SMALL, range(-8, 11)))
    seen = observe(SMALL, states)[:, [3, 6][: 1 + second]].tolist()
    assert verdict(policy).states == len({(bird, xs, *tops) for (bird, xs, _), tops in zip(states, seen, strict=True)})


def test_the_verdict_holds_when_states_are_not_remembered(monkeypatch):
    monkeypatch.setattr(reach, "_REMEMBERED_BYTES", 0)
    monkeypatch.setattr(reach, "_MOST_AT_ONCE", 50)
    assert [verdict(rule(margin, 1)).verdict for margin in (20, 40)] == ["refuted", "proved"]


@pytest.fixture(scope="module")
def last_chance():
    """A state inside a later pipe, where a safe policy has to flap or crash."""
    states = [s for s in reachable(rule(25), SMALL, range(-8, 11)) if s[1][0] % 1 or s[1][0] > s[1][1]]
    seen = observe(SMALL, sorted(states))
    return seen[(seen[:, 0] + seen[:, 1] >= seen[:, 4] - 23) & (abs(seen[:, 2] - 30) < 10)][0]


def test_one_planted_bad_state_is_found(last_chance):
    assert verdict(with_planted_state(rule(25), last_chance, boost=0)).verdict == "proved"
    policy = with_planted_state(rule(25), last_chance, boost=-1000)
    proof = verdict(policy)
    assert proof.verdict == "refuted"
    engine, passed = FlappyEngine(SMALL, 1, seed()), []
    engine.follow(proof.course)
    while not engine.step(policy(engine.observations)).terminated[0]:
        passed.append(engine.observations[0, :4].tolist())
    assert passed[-2] == last_chance[:4].tolist()


def test_a_crash_behind_a_near_tie_is_never_proved(last_chance):
    lead = float(rule(25).values(last_chance[None])[1, 0])
    policy = with_planted_state(rule(25), last_chance, boost=-lead + 1e-6)
    assert policy(last_chance) == 1  # here it rounds the safe way
    proof = verdict(policy)
    assert (proof.verdict, proof.course) == ("unknown", None)
    assert "near-tie" in proof.reason


@pytest.mark.parametrize("atoms", [1, 5])
def test_any_order_of_float32_sums_picks_a_move_that_was_followed(atoms):
    rng = np.random.default_rng(0)
    base = random_policy()
    head, nudge = rng.normal(size=(atoms, 9)), np.zeros((atoms, 9))
    nudge[0, :8] = 2e-4 * atoms * (-1) ** np.arange(8)
    last = np.concatenate([head, head, head + nudge])  # the actions nearly tie
    support = None if atoms == 1 else np.linspace(-1, 1, atoms, dtype=np.float32)
    policy = Policy.of_layers((*base.layers[:2], Layer.of(last)), dueling="mean", support=support)
    low, high = np.array([0, -16, 0, 25, 125, 0, 25, 125.0]), np.array([400, 10, 400, 192, 292, 600, 192, 292.0])
    observations = np.float32(rng.uniform(low, high, (100_000, 8)))
    moves, disagreements = Moves(policy, low, high)(observations), 0
    for _ in range(4):
        x = observations.T
        for layer in policy.layers:
            x, sums = np.vstack([x, np.ones_like(x[:1])]), np.float32(0)
            for column in rng.permutation(len(x)):
                sums = sums + layer.matrix[:, column, None] * x[column]
            x = np.clip(sums, layer.low[:, None], layer.high[:, None])
        actions = best_action(x[1:] if support is None else support @ softmax(policy.logits(x)))
        assert (moves & np.where(actions, FLAP, GLIDE)).all()
        disagreements += (actions != policy(observations)).sum()
    assert disagreements > 0
    assert (moves != GLIDE | FLAP).any()


def test_running_out_of_budget_is_unknown():
    proof = verdict(rule(40), budget=1000)
    assert (proof.verdict, proof.as_dict()["proved"]) == ("unknown", False)


def test_running_out_of_memory_is_unknown(monkeypatch):
    monkeypatch.setattr(reach, "_ENTRY_BYTES", 5000)
    assert "memory" in verdict(rule(40, 1)).reason


@pytest.mark.parametrize(
    ("game", "reason"),
    [({"frame_stack": 2}, "stacks frames"), ({"env": "bars"}, "only Flappy Bird"), ({}, "PLE's eight values")],
)
def test_a_policy_that_cannot_be_checked_is_refused_with_the_reason(game, reason):
    with pytest.raises(InputError, match=reason):
        a_game(**game).check(Policy.of_layers([Layer.of(np.zeros((2, 17)))]), 10**9)


@pytest.mark.parametrize("level", [Level(), Level(256, 256, 100)])
def test_inherited_velocities_are_those_that_random_crashes_leave(level):
    engine, rng, left = FlappyEngine(level, 2000, seed()), np.random.default_rng(0), set()
    rates = rng.random(2000) ** 3
    for _ in range(600):
        crashed = engine.step(np.int64(rng.random(2000) < rates)).terminated
        left |= set(engine.observations[crashed, 1].tolist())
        engine.reset(crashed)
    assert inherited_velocities(level) == (sorted(left), False) == (list(range(-8, 11)), False)


def test_a_short_screen_compounds_launches_without_limit():
    level = Level(200, 200, 120)
    assert inherited_velocities(level).bottomless
    # Flapping on the first step is safe at any velocity, but only clipped features can show that.
    lead = rule(40).layers[0].matrix[0]

    def guarded(low):
        features = Layer.of([lead, -VELOCITY - 7 * ONE], [-200, 0], [200, low])
        start = Layer.of([DISTANCE - 236 * ONE], 0, 1)
        both = Layer(*(np.concatenate(pair) for pair in zip(features.arrays, start.arrays, strict=True)))
        return Policy.of_layers((both, Layer.of([[0, 0, 0, 0], [1, 0, 1000, 0]])))

    assert rules.start(level.floats, 0.0)[1][0] + 26 - 40 == 238
    assert verdict(guarded(1), level).verdict == "proved"
    assert "no limit" in verdict(guarded(1e6), level).reason


def test_run_ups_lead_to_crashes():
    policy = rule(30, level=Level())
    starts = finish(check(policy, Level(), 10**9, np.random.default_rng(0))).starts
    engine, crashed = FlappyEngine(Level(), len(starts), seed()), np.zeros(len(starts), bool)
    engine.place(~crashed, starts)
    for _ in range(100):
        crashed |= engine.step(policy(engine.observations)).terminated
    assert crashed.mean() > 0.95


def test_a_trained_policy_is_proved_and_does_not_crash(proved_run):
    assert proved_run.outcome == "proved"
    assert verdict(proved_run.policy, Level()).states == proved_run.summary["proof"]["states"] > 1_000_000
    assert evaluate(proved_run, episodes=500, max_score=400).crashes == 0


@needs_ple
def test_a_refutation_crashes_on_real_ple(proved_run):
    course = verdict(proved_run.policy, Level(pipe_gap=76)).course
    assert evaluate(proved_run, course=course, engine="ple", max_score=len(course.gaps) + 1).crashes == 1
